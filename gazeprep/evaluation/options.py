"""The options of `score`. Imports no NumPy, so that `--help` can use it."""

from dataclasses import dataclass

from gazeprep._util.options import Options, option
from gazeprep.view_table import FACE_VIEWS

CAMERA = "camera"
FRAMES = (CAMERA, *FACE_VIEWS)


@dataclass(frozen=True, kw_only=True)
class FrameOptions(Options):
    """The frames that tables of predictions are in."""

    frame: str = option("norm", "The frame of the predictions: the camera's, or a view's.", choices=FRAMES)
    against_frame: str | None = option(None, "That of the other predictions, if it differs.", choices=FRAMES)
