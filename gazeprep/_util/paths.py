"""Paths, as people give them."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gazeprep._util.archives import folder_entries, in_archive

PathLike = str | os.PathLike[str]


def in_store(path: Path) -> bool:
    """Whether writing here would put something other than Zarr into a store."""
    return any((place / "zarr.json").exists() for place in (path, *path.parents))


def cache_folder() -> Path:
    """Where stores go that are given no place: $GAZEPREP_CACHE, else stores/."""
    return Path(os.environ.get("GAZEPREP_CACHE") or "stores").expanduser().resolve()


def in_any_case(path: Path) -> Path:
    """`path`; or, if there is none, an entry of its folder whose name differs only in letter case."""
    if not os.access(path, os.F_OK):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            names = _names_by_lower_case(path.parent, path.parent.stat().st_mtime_ns)
            return path.parent / names.get(path.name.lower(), path.name)
    return path


@lru_cache(maxsize=16)
def _names_by_lower_case(folder: Path, modified: int) -> dict[str, str]:
    """Kept while the folder is unchanged, since listing it for each missing file would take quadratic time."""
    # Names alone, since a million paths would take gigabytes.
    listed = [entry.name for entry in folder_entries(folder)] if in_archive(folder) else os.listdir(folder)  # noqa: PTH208
    names = sorted(listed, reverse=True)
    return {name if name.islower() else name.lower(): name for name in names}
