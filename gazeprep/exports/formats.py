"""The formats that `export` writes, and their options. Imports no numpy, so that `--help` can use it.

A new format is a module like `gazehub.py` and a line in `FORMATS`. Its module has two functions:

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
        None, "The pixels, and the frame of the labels: norm, unless the dataset's custom is crop.", choices=FACE_VIEWS
    )
    size: int | None = option(
        None, "Resize the faces; most trainers expect 224.", limits=RecipeOptions.declared()["size"].limits
    )
    sample_lists: PathLike | None = option(
        None, "Follow the dataset's evaluation lists in this folder.", metavar="DIR", parse=os.fspath
    )
    workers: int | None = option(None, "Threads or processes; by default one per CPU.", limits=(1, MAX_WORKERS))
    overwrite: bool = option(False, "Replace an earlier export once the new one is whole.")


@dataclass(frozen=True, kw_only=True)
class H5Options(ExportOptions, WorkerOptions):
    """The options of `xgaze-h5`, which can also run on a Dask scheduler."""

    partial_frames: bool = option(False, "xgaze-h5: keep frames that lack a camera, which breaks row % 18.")


@dataclass(frozen=True, kw_only=True)
class GazeHubOptions(ExportOptions):
    """The options of `gazehub`."""

    layout: str | None = option(None, "gazehub: whose label fields.", choices=GAZEHUB_HEADERS)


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
