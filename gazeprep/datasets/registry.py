"""From a dataset's name to its reader."""

import os
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from gazeprep._util.names import Names, name_list
from gazeprep.datasets.release import Release, Selection
from gazeprep.errors import UsageError

# Another package adds a reader by naming, in this group, a callable (raw: Path, selection: Selection) -> Release.
ENTRY_POINT_GROUP = "gazeprep.datasets"

_READERS = {
    "mpii": "gazeprep.datasets.mpii:Mpii",
    "xgaze": "gazeprep.datasets.xgaze:open_xgaze",
    "eyediap": "gazeprep.datasets.eyediap:Eyediap",
    "eve": "gazeprep.datasets.eve:Eve",
    "custom": "gazeprep.datasets.custom:Custom",
}


def make_selection(
    protocol: str | None = None,
    split: Names = None,
    subjects: Names = None,
    cameras: Names = None,
    stride: int | None = None,
    annotations: str | None = None,
    fov: float | None = None,
    calibration: str | os.PathLike[str] | None = None,
) -> Selection:
    """A selection from options as the command line names them."""
    file = None if calibration is None else os.fspath(calibration)
    return Selection(
        protocol, name_list(split), name_list(subjects), name_list(cameras), stride, annotations, fov, file
    )


def open_release(dataset: str, raw: str | os.PathLike[str] | None, selection: Selection) -> Release:
    """The release at or a little below `raw`, which defaults to $GAZEPREP_RAW/<dataset>, else raw/<dataset>."""
    reader = _reader(dataset)
    path = Path(os.environ.get("GAZEPREP_RAW") or "raw", dataset) if raw is None else Path(raw)
    return reader(path.expanduser().resolve(), selection)


def _reader(dataset: str) -> Callable[[Path, Selection], Release]:
    if dataset in _READERS:
        return resolve_name(_READERS[dataset])
    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if dataset not in plugins.names:
        raise UsageError(f"unknown dataset {dataset!r}; choose from {', '.join([*_READERS, *sorted(plugins.names)])}")
    return plugins[dataset].load()
