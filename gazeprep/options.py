"""The options of `build` and `convert`. The command line, `help()` and experiment manifests are derived from these.

The options that decide a row's pixels are in `recipe.RecipeOptions`, and a dataset's own are in its manifest.
"""

import math
import os
import re
from dataclasses import dataclass
from typing import Any, cast

from gazeprep._util.names import Names, name_list
from gazeprep._util.options import Options, option
from gazeprep._util.paths import PathLike
from gazeprep.errors import UsageError
from gazeprep.recipe import CODECS, MAX_SIZE, Recipe, RecipeOptions
from gazeprep.view_table import FACE_VIEWS, MODES, VIEWS, NormalizedCamera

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


def _distance(view: str, target: str, usual: str) -> Any:
    return option(
        None,
        f"The distance from the normalized camera to the {target}, in millimetres. Give it together with "
        f"`--{view}-focal` or `--{view}-fov`.",
        metavar="MM",
        limits=(10, 10_000),
        default_in_words=f"{_usual_camera(usual).distance:g}",
    )


def _focal(target: str, usual: str) -> Any:
    camera = _usual_camera(usual)
    return option(
        None,
        f"The focal length of the {target}'s normalized camera, in pixels of the stored image.",
        metavar="PX",
        limits=(1, 10**6),
        default_in_words=f"{camera.focal:g} for an image {camera.width} px wide, and in proportion for other widths",
    )


def _fov(view: str, target: str) -> Any:
    return option(
        None,
        f"The field of view of the {target}'s normalized camera, in degrees across the image's width.",
        metavar="DEGREES",
        limits=(0.5, 120),
        default_in_words=f"follows from --{view}-focal",
    )


def _usual_camera(view: str) -> NormalizedCamera:
    return cast(NormalizedCamera, VIEWS[view].framing)


@dataclass(frozen=True, kw_only=True)
class RowOptions(Options):
    """Which rows of a release or a store are wanted."""

    split: Names = option(
        None,
        "Use only these splits, such as `train,val`, separated by commas.",
        metavar="A,B",
        parse=name_list,
        default_in_words="all splits",
    )
    subjects: Names = option(
        None,
        "Use only these subjects, separated by commas.",
        metavar="A,B",
        parse=name_list,
        default_in_words="all subjects",
    )


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(RowOptions):
    """Which frames of a release are read. The protocol decides what is not given."""

    cameras: Names = option(
        None,
        "Use only these cameras, separated by commas.",
        metavar="A,B",
        parse=name_list,
        default_in_words="the protocol's cameras",
    )
    stride: int | None = option(
        None,
        "Use every Nth frame, starting with frame 0.",
        metavar="N",
        limits=(1, 2**31 - 1),
        default_in_words="the protocol's stride",
    )
    protocol: str | None = option(
        None,
        "A named choice of frames, cameras and test folds, such as the one that a paper used.",
        metavar="NAME",
        default_in_words="the dataset's default protocol",
    )


@dataclass(frozen=True, kw_only=True)
class ContentOptions(SelectionOptions, RecipeOptions):
    """All that decides what a store holds, apart from the raw data and the dataset's own options."""

    eyes: str | tuple[int, int] | None = option(
        None,
        "Also store a normalized image of each eye, with this width and height in pixels, such as `60x36`.",
        metavar="WxH",
        parse=_parse_eyes,
        default_in_words="no eye images",
    )
    detector_model: PathLike = option(
        DEFAULT_PACK,
        "The detector's weights: the name of an InsightFace pack, or a folder with its ONNX files.",
        metavar="PACK",
        parse=os.fspath,
    )
    norm_distance: float | None = _distance("norm", "face", usual="norm")
    norm_focal: float | None = _focal("face", usual="norm")
    norm_fov: float | None = _fov("norm", "face")
    eye_distance: float | None = _distance("eye", "eye", usual="eye_left")
    eye_focal: float | None = _focal("eye", usual="eye_left")
    eye_fov: float | None = _fov("eye", "eye")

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
        None,
        "How many worker processes to start on this machine.",
        limits=(1, MAX_WORKERS),
        metavar="N",
        default_in_words="as many as the CPUs and the memory allow, at 1 GiB each",
    )
    scheduler: str | None = option(
        None,
        "Run on the Dask cluster with this address, such as `tcp://node:8786`.",
        metavar="ADDRESS",
        default_in_words="run on this machine",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers is not None and self.scheduler is not None:
            raise UsageError("give either workers or scheduler: a scheduler has its own workers")


@dataclass(frozen=True, kw_only=True)
class WritingOptions(WorkerOptions):
    """How a store is written, by `build` or by `convert`."""

    shard_size: int | None = option(
        None,
        "How many rows each image file (shard) of the store holds.",
        metavar="ROWS",
        limits=(1, 65_536),
        default_in_words="4 to 256, growing with the number of rows",
    )
    overwrite: bool = option(
        False, "Make every row again, and replace the existing store once the new one is complete."
    )
    drop_missing: bool = option(
        False, "Allow rows of the existing store to be deleted although they cannot be made again."
    )


@dataclass(frozen=True, kw_only=True)
class BuildOptions(WritingOptions, ContentOptions):
    """All options of `build`, apart from the dataset's own."""

    like: PathLike | None = option(
        None,
        "Take the options from this store, and compare the result with it. Options that you give override the store's.",
        metavar="STORE",
        parse=os.fspath,
        default_in_words="none",
    )
    device: str = option(
        "auto",
        "Where the detector runs. `auto` uses every NVIDIA GPU that works, and the CPU if there is none. The detector "
        "cannot use `mps`.",
        metavar="auto|cpu|cuda[:N]",
        parse=_parse_detector_device,
    )
    keep_missing: bool = option(False, "Keep the rows of the existing store whose raw data are gone.")
    accept_changes: bool = option(
        False,
        "Update the store although the raw data are another copy, which differs from the one that it was built from.",
    )
    recheck: bool = option(
        False, "Read every picture and video, even if its time stamps have not changed, and verify the existing store."
    )
    strict: bool = option(False, "Fail if any sample was lost to bad input. The store is still written.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_missing and self.drop_missing:
            raise UsageError("give either --keep-missing or --drop-missing")


@dataclass(frozen=True, kw_only=True)
class ConvertOptions(WritingOptions, RowOptions):
    """All options of `convert`."""

    codec: str | None = option(
        None,
        "How the new store's images are compressed. Only `jpeg` loses detail.",
        choices=CODECS,
        default_in_words="the store's codec",
    )
    view: str | None = option(None, "Keep only this view.", choices=FACE_VIEWS, default_in_words="keep all views")


@dataclass(frozen=True, kw_only=True)
class PullOptions(Options):
    """All options of `pull`."""

    workers: int = option(8, "How many transfers run at the same time.", limits=(1, 64), metavar="N")
    anonymous: bool = option(False, "Read from a public S3 bucket without credentials.")
    endpoint_url: str | None = option(
        None,
        "The address of the S3 server.",
        metavar="URL",
        default_in_words="the one in your AWS configuration, or else Amazon's",
    )
    overwrite: bool = option(False, "Replace a different store at the destination once the copy is complete.")
    drop_missing: bool = option(False, "Let `--overwrite` replace a store although it has rows that the copy lacks.")


def _count_or_names(value: int | Names) -> int | Names:
    return value if isinstance(value, int) else name_list(value)


@dataclass(frozen=True, kw_only=True)
class SynthOptions(Options):
    """All options of `synthesize`. The dataset's writer decides what is not given."""

    subjects: int | Names = option(
        None,
        "How many subjects to render, or their names in the real dataset, separated by commas. If you give one name "
        "that is a number, put a comma after it.",
        metavar="N|A,B",
        parse=_count_or_names,
        default_in_words="3",
    )
    cameras: int | Names = option(
        None,
        "How many cameras to render, or their names in the real dataset, separated by commas.",
        metavar="N|A,B",
        parse=_count_or_names,
        default_in_words="a number that depends on the dataset",
    )
    recordings: int | Names = option(
        None,
        "How many recordings each subject has, or their names in the real dataset, separated by commas.",
        metavar="N|A,B",
        parse=_count_or_names,
        default_in_words="a few, depending on the dataset",
    )
    frames: int | None = option(
        None,
        "How many frames to render for each subject, camera and recording. Videos have 30 frames a second.",
        metavar="N",
        limits=(1, 9999),
        default_in_words="2 to 40, depending on the dataset",
    )
    independent: bool = option(
        False,
        "Give every frame of a video a new head pose, gaze target and light, and add no faults. This makes better "
        "training data.",
    )
    seed: int = option(0, "The random seed for the people's faces and movements.", limits=(0, 2**32 - 1), metavar="N")
    scale: float = option(
        1.0,
        "The size of the pictures, as a fraction of the real dataset's. The calibration is scaled to match.",
        metavar="F",
        limits=(0.05, 1),
    )
    noise: float = option(
        0.0,
        "The amount of sensor noise. With 1, the files are about as large as the real ones.",
        metavar="F",
        limits=(0, 10),
    )
    workers: int | None = option(
        None,
        "How many threads render. The result is the same for any number.",
        limits=(1, 256),
        metavar="N",
        default_in_words="one for each CPU, up to 8",
    )
