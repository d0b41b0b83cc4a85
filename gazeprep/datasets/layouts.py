"""Finding a release at or below the folder that a user names, and saying what lies there instead.

Letter case, `__MACOSX`, hidden files and a web server's `index.html` change nothing, in a folder or in an archive.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from gazeprep._util.archives import in_archive, must_be_extracted, on_disk
from gazeprep.datasets.files import Listing
from gazeprep.datasets.manifest import Layout, installed_manifests, load_manifest
from gazeprep.errors import GazeprepError

_DEPTH = 3  # two folders above a release that unpacked into a folder of its own name
_NAMED_DEPTH = 10
_MAX_FOLDERS = 2000
_MAX_ENTRIES = 5000
_ARCHIVE = r".*\.(zip|tar|tgz|gz|bz2|xz|zst|7z|rar)([._-].*)?"


def walk(raw: Path, follow: str = "(?!)") -> Iterator[list[Listing]]:
    """List the folders at and below `raw`, within fixed bounds and never inside any dataset's `bulk_folders`.

    Args:
        raw: The folder to start from.
        follow: A regular expression for the folders that are entered beyond the usual depth.

    Yields:
        The listings of one depth at a time.
    """
    bulk = [manifest.bulk_folders for manifest in installed_manifests().values()]
    paths, budget = [raw], _MAX_FOLDERS
    for depth in range(_NAMED_DEPTH):
        level = [Listing(path, _MAX_ENTRIES) for path in paths]
        yield level
        named, others = [], []
        for folder in level:
            for name, true in folder.folders.items():
                if re.fullmatch(follow, name):
                    named.append(folder.path / true)
                elif depth < _DEPTH and not any(re.fullmatch(pattern, name) for pattern in bulk):
                    others.append(folder.path / true)
        paths = named[:_MAX_FOLDERS] + others[:budget]
        budget = max(budget - len(others), 0)
        if not paths:
            return


def find_root(raw: Path, dataset: str) -> tuple[Path, str]:
    """Find the release nearest to `raw`.

    Returns:
        Its root, and the name of its layout in the dataset's manifest.

    Raises:
        GazeprepError: There is none that can be built, or there are several.
    """
    manifest = load_manifest(dataset)
    usable = {name: layout for name, layout in manifest.layouts.items() if not layout.refusal}
    for level in walk(raw):
        found = [(folder.path, name) for folder in level for name in usable if has_layout(folder, usable[name])]
        if len({path.resolve() for path, _ in found}) > 1:
            places = ", ".join(str(path) for path, _ in found)
            raise GazeprepError(f"{raw} holds several releases of {manifest.title}: {places}. Point --raw at one.")
        if found and in_archive(raw) and not usable[found[0][1]].in_archives:
            raise must_be_extracted(on_disk(raw))
        if found:
            return found[0]
    raise not_found(raw, dataset)


def not_found(raw: Path, dataset: str) -> GazeprepError:
    """The error for a `raw` without a release of the dataset: what is there, and what to do."""
    wanted = next(iter(load_manifest(dataset).layouts.values()))
    if raw.is_file():
        if re.fullmatch(_ARCHIVE, raw.name.lower()):
            return must_be_extracted(raw)
        return GazeprepError(f"{raw} is a file. Point --raw at the folder of {wanted.title}.")
    if not raw.exists():
        return GazeprepError(f"{raw} does not exist. Point --raw, or $GAZEPREP_RAW, at the folder of {wanted.title}.")
    next(raw.iterdir(), None)  # raises if the folder may not be listed
    advice = _describe_content(raw, dataset, wanted)
    return GazeprepError(f"{raw} does not hold {wanted.title} (it has no file like {wanted.example}). {advice}")


def has_layout(folder: Listing, layout: Layout) -> bool:
    """Whether the folder is the root of a download with this layout."""
    return any(_has_path(folder, pattern.split("/")) for pattern in layout.patterns)


def _has_path(folder: Listing, parts: list[str], above: tuple[str, ...] = ()) -> bool:
    """Whether `folder`, reached by the names `above`, holds the rest of a pattern's `parts`."""
    remaining = parts[len(above) :]
    # Matched from the root, so that a part can refer to a group in an earlier one.
    pattern = "/".join(f"(?:{part})" for part in parts[: len(above) + 1])
    entries = folder.files if len(remaining) == 1 else folder.folders
    names = [name for name in entries if re.fullmatch(pattern, "/".join([*above, name]))]
    if not any(remaining[1:]):
        return bool(names)
    return any(_has_path(Listing(folder.child(name), _MAX_ENTRIES), parts, (*above, name)) for name in names)


def _describe_content(raw: Path, dataset: str, wanted: Layout) -> str:
    folders = [folder for level in walk(raw) for folder in level]
    for folder in folders:
        if "zarr.json" in folder.files:
            return f"{folder.path} is a store, not raw data. To cut from a master, give it to `build` as --raw."
    known = [(name, it) for name, manifest in installed_manifests().items() for it in manifest.layouts.values()]
    others = [(at.path, name, it) for at in folders for name, it in known if it is not wanted and has_layout(at, it)]
    for path, name, layout in others:
        if name == dataset:
            return f"{path} is {layout.title}. {layout.refusal}"
    for parent in raw.parents[:3]:
        if has_layout(Listing(parent, _MAX_ENTRIES), wanted):
            return f"It lies inside the release: point --raw at {parent}."
    findings = []
    if others:
        path, name, layout = others[0]
        advice = layout.refusal or f"Name the dataset {name}, or point --raw elsewhere."
        findings.append(f"{path} is {layout.title}. {advice}")
    if archives := [path for folder in folders for path in folder.files_like(_ARCHIVE).values()]:
        in_place = wanted.in_archives and not in_archive(raw) and archives[0].suffix.lower() in (".zip", ".tar")
        advice = "point --raw at it, or extract it" if in_place else "extract it first"
        findings.append(f"{archives[0]} is an archive: if it is the release, {advice}.")
        if len(archives) > 1:
            findings.append(f"If the release comes in parts, extract all of them: there are {len(archives)} archives.")
    names = [*folders[0].folders.values(), *folders[0].files.values()]
    content = f"It holds {', '.join(names[:6])}{', ...' if len(names) > 6 else ''}" if names else "It is empty"
    return " ".join(findings) or f"{content}. Point --raw at the release or at most two folders above it."
