"""The options of `build` and `convert`. The command line, `help()` and experiment manifests are derived from these.

The options that decide a row's pixels are in `recipe.RecipeOptions`, and a dataset's own are in its manifest.
"""

import math
import os
import re
from dataclasses import dataclass
from typing import Any

from gazeprep._util.names import Names, name_list
from gazeprep._util.options import Options, option
from gazeprep._util.paths import PathLike
from gazeprep.errors import UsageError
from gazeprep.recipe import CODECS, MAX_SIZE, Recipe, RecipeOptions
from gazeprep.view_table import FACE_VIEWS, MODES

DEFAULT_PACK = "buffalo_l"
MAX_WORKERS = 1024


def _parse_eyes(eyes: str | tuple[int, int]) -> tuple[int, int]:
    sides = re.split("[xX×]", eyes.strip()) if isinstance(eyes, str) else [str(side) for side in eyes]
    if len(sides) != 2 or not all(re.fullmatch(r"\d{1,4}", side) and 4 <= int(side) <= MAX_SIZE for side in sides):
        raise UsageError(f"eyes is {eyes!r}; give the width and height, each from 4 to {MAX_SIZE}, such as 60x36")
    return int(sides[0]), int(sides[1])


def _parse_detector_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device):
        raise UsageError(f"device is {device!r}; the detector runs on auto, cpu, cuda or cuda:N")
    return device


def _distance(whose: str) -> Any:
    return option(None, f"The distance of the {whose} normalized camera.", metavar="MM", limits=(10, 10_000))


def _focal(whose: str) -> Any:
    return option(None, f"The {whose} camera's focal length, for the patch as stored.", metavar="PX", limits=(1, 10**6))


def _fov(whose: str) -> Any:
    return option(
        None, f"Or the {whose} camera's field of view across the patch.", metavar="DEGREES", limits=(0.5, 120)
    )


@dataclass(frozen=True, kw_only=True)
class RowOptions(Options):
    """Which rows of a release or a store are wanted."""

    split: Names = option(None, "Splits, separated by commas.", metavar="A,B", parse=name_list)
    subjects: Names = option(None, "Subjects, separated by commas.", metavar="A,B", parse=name_list)


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(RowOptions):
    """Which frames of a release are read. The protocol decides what is not given."""

    cameras: Names = option(None, "Cameras, separated by commas.", metavar="A,B", parse=name_list)
    stride: int | None = option(None, "Take every Nth frame, from frame 0.", metavar="N", limits=(1, 2**31 - 1))
    protocol: str | None = option(None, "A selection that the dataset's manifest names.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class ContentOptions(SelectionOptions, RecipeOptions):
    """All that decides what a store holds, apart from the raw data and the dataset's own options."""

    eyes: str | tuple[int, int] | None = option(
        None, "Add the two eye views, with this width and height, such as 60x36.", metavar="WxH", parse=_parse_eyes
    )
    detector_model: PathLike = option(
        DEFAULT_PACK, "The name or the folder of an InsightFace pack.", metavar="PACK", parse=os.fspath
    )
    norm_distance: float | None = _distance("face's")
    norm_focal: float | None = _focal("face's")
    norm_fov: float | None = _fov("face's")
    eye_distance: float | None = _distance("eyes'")
    eye_focal: float | None = _focal("eyes'")
    eye_fov: float | None = _fov("eyes'")

    def recipe(self, dataset: str) -> Recipe:
        """The recipe, still without its selection and its detector's weights."""
        eyes = _parse_eyes(self.eyes) if self.eyes else None
        norm_camera, eye_camera = self._camera("norm", self.size), self._camera("eye", eyes[0] if eyes else None)
        if norm_camera and "norm" not in MODES[self.mode]:
            raise UsageError(f"mode {self.mode} has no normalized face to choose a camera for")
        as_given = {name: getattr(self, name) for name in RecipeOptions.declared()}
        return Recipe(dataset, eyes=eyes, norm_camera=norm_camera, eye_camera=eye_camera, **as_given)

    def _camera(self, view: str, width: int | None) -> tuple[float, float] | None:
        distance, focal, fov = (getattr(self, f"{view}_{part}") for part in ("distance", "focal", "fov"))
        if (distance, focal, fov) == (None, None, None):
            return None
        # Papers differ in both, and one without the other would pass for a paper's camera that it is not.
        if distance is None or (focal is None) == (fov is None):
            raise UsageError(f"give --{view}-distance with either --{view}-focal or --{view}-fov")
        if width is None:
            raise UsageError("a camera for the eyes needs --eyes")
        focal = focal or width / 2 / math.tan(math.radians(fov) / 2)
        if not 10 <= (millimetres := width * distance / focal) <= 1000:
            raise UsageError(
                f"that {view} camera shows {millimetres:.3g} mm. Its distance is in mm, its focal length in px."
            )
        return focal, distance


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """Where the work runs."""

    workers: int | None = option(
        None, "Local processes; by default what the CPUs and memory allow, at 1 GiB each.", limits=(1, MAX_WORKERS)
    )
    scheduler: str | None = option(None, "Run on this Dask cluster instead.", metavar="ADDRESS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers is not None and self.scheduler is not None:
            raise UsageError("give either workers or scheduler: a scheduler has its own workers")


@dataclass(frozen=True, kw_only=True)
class WritingOptions(WorkerOptions):
    """How a store is written, by `build` or by `convert`."""

    shard_size: int | None = option(
        None, "Rows per shard; by default 4 to 256, by the number of rows.", metavar="ROWS", limits=(1, 65_536)
    )
    overwrite: bool = option(False, "Make every row afresh, and replace the store once the new one is whole.")
    drop_missing: bool = option(False, "Give up the store's rows that cannot be made again.")


@dataclass(frozen=True, kw_only=True)
class BuildOptions(WritingOptions, ContentOptions):
    """All options of `build`, apart from the dataset's own."""

    like: PathLike | None = option(
        None, "Repeat this store's recipe, and say whether the result agrees.", metavar="STORE", parse=os.fspath
    )
    device: str = option(
        "auto",
        "Where the detector runs. auto uses every NVIDIA GPU that works, and else the CPU. It cannot use mps.",
        metavar="auto|cpu|cuda[:N]",
        parse=_parse_detector_device,
    )
    keep_missing: bool = option(False, "Keep the store's rows whose raw data are gone.")
    accept_changes: bool = option(False, "Update the store from another copy of the data that disagrees with it.")
    recheck: bool = option(False, "Read all media, whatever their time stamps say, and verify the store.")
    strict: bool = option(False, "Fail if bad input cost any sample. The store is still written.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_missing and self.drop_missing:
            raise UsageError("give either --keep-missing or --drop-missing")


@dataclass(frozen=True, kw_only=True)
class ConvertOptions(WritingOptions, RowOptions):
    """All options of `convert`."""

    codec: str | None = option(None, "Encode the images with this codec.", choices=CODECS)
    view: str | None = option(None, "Keep this view alone.", choices=FACE_VIEWS)


@dataclass(frozen=True, kw_only=True)
class PullOptions(Options):
    """All options of `pull`."""

    workers: int = option(8, "Transfers at a time.", limits=(1, 64))
    anonymous: bool = option(False, "S3: a public bucket, without credentials.")
    endpoint_url: str | None = option(None, "S3: a server other than Amazon's.", metavar="URL")
    overwrite: bool = option(False, "Replace another store at the destination once the copy is whole.")
    drop_missing: bool = option(False, "Overwrite even if that store has rows that the copy lacks.")


def _count_or_names(value: int | Names) -> int | Names:
    return value if isinstance(value, int) else name_list(value)


@dataclass(frozen=True, kw_only=True)
class SynthOptions(Options):
    """All options of `synthesize`. The dataset's writer decides what is not given."""

    subjects: int | Names = option(
        None,
        "A count, or names as in the release. After a lone numeric name, add a comma.",
        metavar="N|A,B",
        parse=_count_or_names,
    )
    cameras: int | Names = option(None, "A count, or names as in the release.", metavar="N|A,B", parse=_count_or_names)
    recordings: int | Names = option(
        None, "For each subject: a count, or names as in the release.", metavar="N|A,B", parse=_count_or_names
    )
    frames: int | None = option(
        None, "For each subject, camera and recording; videos have 30 a second.", metavar="N", limits=(1, 9999)
    )
    independent: bool = option(False, "Videos for training: a fresh pose, target and light in each frame, no faults.")
    seed: int = option(0, "Chooses the people and all that they do.", limits=(0, 2**32 - 1))
    scale: float = option(1.0, "Shrink the pictures and their calibration.", metavar="F", limits=(0.05, 1))
    noise: float = option(0.0, "Sensor noise; 1 gives files of the real size.", metavar="F", limits=(0, 10))
    workers: int | None = option(None, "Threads, which do not change the result.", limits=(1, 256))
