"""Which datasets are installed, and what their manifests say. Nothing here imports NumPy or a reader.

A dataset is a reader with the manifest `<name>.toml` in the same package. The built-in ones are the folders beside this
file, whose `reader.py` defines `READER`. Other packages name theirs by an entry point. Such a package is imported to
read its manifest, so its `__init__.py` should be light.

A plug-in may do without a manifest. With one:

- the reader gets a selection that is checked and filled in, with its own options in `selection.options`, and the
  options of other datasets are refused;
- `Release.card` comes from the manifest, and `check` names the subjects that are missing;
- a user who names another dataset is told, by the layouts, that the folder holds this one.

A small manifest:

```toml
title = "My lab"
licence = "CC BY 4.0"
citation = ""
url = ""
head_model = "none"
origin = "between the eyes"
default_protocol = "all"

[splits]
all = ["ann", "bo", "cy"]

[protocols.all]
folds = [["ann"], ["bo"], ["cy"]]

[options.labels]
type = "text"
choices = ["first", "revised"]
default = "revised"
help = "Which round of labels to read."

[layouts.raw]
title = "My lab"
example = "ann/gaze.txt"
patterns = ['[a-z]+/gaze[.]txt']
```
"""

import logging
import os
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.resources import files
from importlib.util import find_spec
from typing import Any, Literal

import msgspec

from gazeprep._util.options import Option as Declaration
from gazeprep.errors import GazeprepError

log = logging.getLogger(__name__)

# An entry point in this group names a callable (raw: Path, selection: Selection) -> Release.
ENTRY_POINT_GROUP = "gazeprep.datasets"


class Protocol(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A named selection of frames."""

    stride: int = 1
    cameras: tuple[str, ...] = ()  # none means all
    folds: tuple[tuple[str, ...], ...] = ()  # the held-out subjects of each fold; a split's name stands for its own
    rules: dict[str, Any] = {}  # further conditions on frames, which the dataset's reader applies


class Option(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An option of `build` and `check` that only this dataset takes."""

    type: Literal["text", "number", "path"]
    help: str
    default: str | float | None = None
    choices: tuple[str, ...] = ()  # of a text, in lower case
    limits: tuple[float, float] | None = None  # of a number: the least and the greatest
    unit: str = ""  # of a number
    default_in_words: str = ""  # what happens without it, where `default` alone does not say

    def declaration(self) -> Declaration:
        """The option in the form that gazeprep's own have."""
        by_type: dict[str, dict[str, Any]] = {
            "text": {"parse": str.lower if self.choices else None},
            "number": {"type": float, "metavar": self.unit.upper() or None},
            "path": {"parse": os.fspath, "metavar": "FILE"},
        }
        declared = Declaration(self.default, self.help, self.choices, self.limits, **by_type[self.type])
        return declared._replace(default_in_words=self.default_in_words)


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one download of a dataset is recognized on disk."""

    title: str
    example: str  # a path that it holds, for messages
    # It is recognized by any of these paths below its root. Each part of one is a regular expression for a name in
    # lower case, and the path of a folder ends in "/".
    patterns: tuple[str, ...]
    refusal: str = ""  # why it cannot be built, where it cannot
    in_archives: bool = False  # whether it can be read from a zip or tar, through the methods of `Release.root`


class Exports(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What other programs expect of this dataset's exported files."""

    view: str = "norm"  # the view that is exported unless the user names one
    # The camera frame is aimed at the face, so GazeHub labels crops with `camera/gaze`, as it is published.
    crops_have_camera_gaze: bool = False
    gazehub_layout: str | None = None  # whose label fields GazeHub's files have
    gazehub_subject_prefix: str = ""
    # By camera, or "*" for any, a sample's name: a format with subject, recording, frame and frame_from_1.
    gazehub_origin: dict[str, str] = {}
    h5_subject_prefix: str = ""
    whole_frames: bool = False  # subjects go in the order of `splits`, and rows frame by frame, each with every camera


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that is known of a dataset without its files."""

    title: str
    licence: str
    citation: str
    url: str
    head_model: str  # the face model that its head poses refer to
    origin: str  # where its gaze starts
    default_protocol: str
    protocols: dict[str, Protocol]
    # Degrees to add to the pitch of a head pose in this dataset's face model to get the pitch of the same head in the
    # generic six-point face; None if unknown. Exactly: head_generic = head @ Rx(-offset), where Rx(a) is the
    # right-handed turn by a about the head's x axis; pitch is asin(head[1, 2]), positive for a face that looks up.
    head_pitch_offset_degrees: float | None = None
    has_head_pose: bool = True  # without, only a detector can frame the normalized views
    cameras: tuple[str, ...] = ()  # none if any name may occur
    splits: dict[str, tuple[str, ...]] = {}  # each split's subjects; none if any name may occur
    split_aliases: dict[str, str] = {}  # other names, each to its split
    subjects_in_words: str = ""  # shown in place of a long list when a subject is unknown
    options: dict[str, Option] = {}
    layouts: dict[str, Layout] = {}  # the usual download comes first
    bulk_folders: str = "(?!)"  # a regular expression for the folders of media, which no search for a release enters
    expected: dict[str, Any] = {}  # what a complete release holds, for its reader's `missing_parts`
    parts: str = ""  # how the download is divided, for those who lack some of it
    exports: Exports = Exports()
    leaderboard_split: str | None = None  # the split whose predictions the dataset's evaluation server takes
    sample_lists: str | None = None  # "module:function" that reads lists of (key, mirrored) from a folder
    synth: dict[str, dict[str, Any]] = {}  # options of `synthesize` for the "demo" and for a "miniature" experiment

    def folds(self, protocol: str) -> tuple[tuple[str, ...], ...]:
        """The subjects that each fold of a protocol holds out."""
        return tuple(
            tuple(subject for name in fold for subject in self.splits.get(name, [name]))
            for fold in self.protocols[protocol].folds
        )


def installed_readers() -> dict[str, EntryPoint]:
    """The reader of each dataset by name, not yet imported. A plug-in cannot replace a built-in reader."""
    readers = {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}
    for folder in files(__package__).iterdir():
        if folder.joinpath(f"{folder.name}.toml").is_file():
            target = f"{__package__}.{folder.name}.reader:READER"
            readers[folder.name] = EntryPoint(folder.name, target, ENTRY_POINT_GROUP)
    return dict(sorted(readers.items()))


@cache
def find_manifest(dataset: str) -> Manifest | None:
    """A dataset's manifest; None if the dataset is not installed, or is a plug-in without one.

    Raises:
        GazeprepError: The manifest is invalid, or its package cannot be imported.
    """
    reader = installed_readers().get(dataset)
    try:
        module = find_spec(reader.module) if reader else None
        if module is None or not module.parent:
            return None
        file = files(module.parent) / f"{dataset}.toml"
        return msgspec.toml.decode(file.read_bytes(), type=Manifest) if file.is_file() else None
    except Exception as error:  # importing a plug-in's package can raise anything
        raise GazeprepError(f"the manifest {dataset}.toml cannot be read: {error}") from error


def load_manifest(dataset: str) -> Manifest:
    """The manifest of a dataset that must have one.

    Raises:
        GazeprepError: None is installed, or it is invalid.
    """
    manifest = find_manifest(dataset)
    if manifest is None:
        raise GazeprepError(f"no manifest of the dataset {dataset} is installed")
    return manifest


def installed_manifests() -> dict[str, Manifest]:
    """Every manifest by its dataset's name. A broken plug-in is left out, so that it stops no other dataset."""
    manifests = {}
    for dataset in installed_readers():
        try:
            if manifest := find_manifest(dataset):
                manifests[dataset] = manifest
        except GazeprepError as error:
            log.debug("%s", error)
    return manifests


def dataset_options(type: str | None = None) -> dict[str, Option]:
    """The own options of all installed datasets by name, or only those of one `type`."""
    options = {name: option for it in installed_manifests().values() for name, option in it.options.items()}
    return {name: option for name, option in options.items() if type in (None, option.type)}
