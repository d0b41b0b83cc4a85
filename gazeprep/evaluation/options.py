"""The options of `score`. Imports no NumPy, so that `--help` can use it."""

from dataclasses import dataclass

from gazeprep._util.options import Options, option
from gazeprep.view_table import FACE_VIEWS

CAMERA = "camera"
FRAMES = (CAMERA, *FACE_VIEWS)


@dataclass(frozen=True, kw_only=True)
class FrameOptions(Options):
    """The frames that tables of predictions are in."""

    frame: str | None = option(
        None,
        "The coordinate frame that the predictions are in: the camera's, or that of the view which the model saw.",
        choices=FRAMES,
        default_in_words="camera for a file that `score` or `evaluate` wrote, and otherwise norm",
    )
    against_frame: str | None = option(
        None,
        "The coordinate frame of the predictions given by `--against`.",
        choices=FRAMES,
        default_in_words="camera for a file that `score` or `evaluate` wrote, and otherwise the same as --frame",
    )
