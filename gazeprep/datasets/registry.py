"""From a dataset's name and a user's options to an open release."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gazeprep._util.archives import through_archives
from gazeprep.datasets.manifest import Manifest, find_manifest, installed_readers
from gazeprep.datasets.release import Release, Selection
from gazeprep.errors import UsageError
from gazeprep.options import SelectionOptions


@SelectionOptions.document
def make_selection(**given: Any) -> Selection:
    """A selection from the options below and the dataset's own. None leaves the choice to the protocol."""
    own = {name: it for name, it in given.items() if name not in SelectionOptions.declared() and it is not None}
    common = dict(vars(SelectionOptions.of(given, others=given)))
    return Selection(splits=common.pop("split"), options=own, **common)


def open_release(dataset: str, raw: str | os.PathLike[str] | None, selection: Selection) -> Release:
    """Open a raw release with its dataset's reader.

    Args:
        dataset: The name of an installed dataset.
        raw: The release, a folder a little above it, or its archive. The default is $GAZEPREP_RAW/<dataset>, else
            raw/<dataset>.
        selection: What to read. Where the dataset has a manifest, the reader gets it checked and filled in.

    Raises:
        UsageError: The dataset is unknown, or the selection cannot work.
        GazeprepError: The release is not there.
    """
    readers = installed_readers()
    if dataset not in readers:
        raise UsageError(f"unknown dataset {dataset!r}; choose from {', '.join(readers)}")
    path = raw_path(dataset, raw)
    if manifest := find_manifest(dataset):
        selection = complete_selection(dataset, manifest, selection)
        if any(layout.in_archives for layout in manifest.layouts.values()):
            path = through_archives(path)
    return readers[dataset].load()(path, selection)


def raw_path(dataset: str, raw: str | os.PathLike[str] | None) -> Path:
    """The absolute path of a dataset's raw data: `raw`, or else the default."""
    path = Path(os.environ.get("GAZEPREP_RAW") or "raw", dataset) if raw is None else Path(raw)
    return path.expanduser().resolve()


def complete_selection(dataset: str, manifest: Manifest, selection: Selection) -> Selection:
    """The selection in canonical form, with the protocol's choices and the options' defaults filled in."""
    protocol = manifest.default_protocol if selection.protocol is None else selection.protocol
    if protocol not in manifest.protocols:
        raise UsageError(f"{dataset} has no protocol {protocol!r}; choose from {', '.join(manifest.protocols)}")
    if foreign := selection.options.keys() - manifest.options.keys():
        raise UsageError(f"--{min(foreign).replace('_', '-')} does not apply to {dataset}")
    own = {name: it.default for name, it in manifest.options.items()}
    own |= {name: manifest.options[name].declaration().checked(name, it) for name, it in selection.options.items()}
    cameras = selection.cameras
    if cameras is None:
        cameras = manifest.protocols[protocol].cameras or manifest.cameras or None
    everyone = [subject for members in manifest.splits.values() for subject in members]
    return Selection(
        protocol,
        _known_names(dataset, "split", selection.splits, manifest.splits, aliases=manifest.split_aliases),
        _known_names(dataset, "subject", selection.subjects, everyone, in_words=manifest.subjects_in_words),
        _known_names(dataset, "camera", cameras, manifest.cameras),
        selection.stride or manifest.protocols[protocol].stride,
        own,
    )


def _known_names(
    dataset: str,
    what: str,
    names: tuple[str, ...] | None,
    known: Iterable[str],
    aliases: Mapping[str, str] = {},
    in_words: str = "",
) -> tuple[str, ...] | None:
    """`names`, sorted and spelt as in `known`, which must hold them. Where nothing is known, any name will do."""
    if names is None or not known:
        return names
    spellings = {**{name.lower(): name for name in known}, **aliases}
    hint = f"its {what}s are {in_words}" if in_words else f"choose from {', '.join(known)}"
    if not names:
        raise UsageError(f"no {what} is named; {hint}")
    if unknown := [repr(name) for name in names if name.lower() not in spellings]:
        raise UsageError(f"{dataset} has no {what} {', '.join(unknown)}; {hint}")
    return tuple(sorted({spellings[name.lower()] for name in names}))
