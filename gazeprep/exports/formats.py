"""The formats that `export` writes, and their options. Imports no numpy, so that `--help` can use it.

A new format is a module like `gazehub.py` and a line in `FORMATS`. What it needs to know of a dataset stands under
`[exports]` in that dataset's manifest. Its module has two functions:

    leave_out(samples: Samples, options) -> None
        Drops the samples that the format cannot hold.
    write(faces: Faces, parts: list[Part], output: Output, options) -> Generator[int]
        Writes the files below `output.drafts`, and yields the number of samples as they are written.
"""

import os
from dataclasses import dataclass

from gazeprep._util.options import option
from gazeprep._util.paths import PathLike
from gazeprep.options import MAX_WORKERS, RowOptions, WorkerOptions
from gazeprep.recipe import RecipeOptions
from gazeprep.view_table import FACE_VIEWS

# The first line of a label file, in each of GazeHub's layouts.
GAZEHUB_HEADERS = {
    "mpii": "Face Left Right Origin WhichEye 3DGaze 3DHead 2DGaze 2DHead Rmat Smat GazeOrigin",
    "eyediap": "Face Left Right metapath 3DGaze 3DHead 2DGaze 2DHead Rvec Svec GazeOrigin",
    "xgaze": "face gaze head origin cam_index frame_index normmat",
    "gaze360": "Face Left Right Origin 3DGaze 2DGaze",
}


@dataclass(frozen=True, kw_only=True)
class ExportOptions(RowOptions):
    """The options that every format takes."""

    view: str | None = option(
        None,
        "Which view's images and labels to export.",
        choices=FACE_VIEWS,
        default_in_words="norm, or crop for a dataset that is usually trained on crops",
    )
    size: int | None = option(
        None,
        "Resize the faces to this width and height in pixels. Most trainers expect 224.",
        limits=RecipeOptions.declared()["size"].limits,
        metavar="PX",
        default_in_words="the store's size",
    )
    sample_lists: PathLike | None = option(
        None,
        "A folder of lists that say which samples to export, repeat and mirror, such as MPIIGaze's `Evaluation "
        "Subset`.",
        metavar="DIR",
        parse=os.fspath,
        default_in_words="export each row once",
    )
    workers: int | None = option(
        None,
        "How many threads or processes write the files.",
        limits=(1, MAX_WORKERS),
        metavar="N",
        default_in_words="one for each CPU, and at most 8 for gazehub",
    )
    overwrite: bool = option(False, "Replace an earlier export once the new one is complete.")


@dataclass(frozen=True, kw_only=True)
class H5Options(ExportOptions, WorkerOptions):
    """The options of `xgaze-h5`, which can also run on a Dask scheduler."""

    partial_frames: bool = option(
        False,
        "For `xgaze-h5`: keep the frames that lack some cameras. Programs that take the camera from the row number "
        "then get it wrong.",
    )


@dataclass(frozen=True, kw_only=True)
class GazeHubOptions(ExportOptions):
    """The options of `gazehub`."""

    layout: str | None = option(
        None,
        "For `gazehub`: the dataset whose columns the label files have.",
        choices=GAZEHUB_HEADERS,
        default_in_words="the store's own dataset, or else mpii",
    )


@dataclass(frozen=True)
class Format:
    """One format of exported files.

    Attributes:
        module: The module with its `leave_out` and `write`.
        options: The options that it takes.
        has_eyes: Whether it holds a store's eye views, so that a row needs them to be good.
    """

    module: str
    options: type[ExportOptions] = ExportOptions
    has_eyes: bool = False


FORMATS = {
    "xgaze-h5": Format("gazeprep.exports.xgaze_h5", H5Options),
    "gazehub": Format("gazeprep.exports.gazehub", GazeHubOptions, has_eyes=True),
}
# Each option of any format, with a class that declares it.
ALL_OPTIONS = {name: it.options for it in FORMATS.values() for name in it.options.declared()}
