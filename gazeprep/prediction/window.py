"""The live overlay of a camera."""

import logging
import os
import sys
from contextlib import suppress

import cv2

from gazeprep.prediction.overlay import draw_faces
from gazeprep.prediction.streams import FrameResult

log = logging.getLogger(__name__)
_TITLE = "gazeprep"
_ENDING_KEYS = (ord("q"), 27)  # and Escape


class Window:
    """Shows frames with their predictions, if that is `wanted` and this machine can."""

    def __init__(self, wanted: bool):
        self._is_open = False
        if not wanted:
            return
        # Without a display, OpenCV's Qt ends the process instead of raising.
        if sys.platform != "linux" or os.environ.get("DISPLAY"):
            with suppress(cv2.error):  # a headless build
                cv2.namedWindow(_TITLE, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)
                self._is_open = True
        if not self._is_open:
            log.warning("no window can be opened here, so nothing is shown. Ctrl-C ends the prediction.")

    def show(self, result: FrameResult) -> bool:
        """Show one frame. Returns False once the user has pressed q or Escape, or closed the window."""
        if not self._is_open or result.ideal is None:
            return True
        cv2.imshow(_TITLE, cv2.cvtColor(draw_faces(result.ideal, result.faces), cv2.COLOR_RGB2BGR))
        if cv2.waitKey(1) in _ENDING_KEYS:
            return False
        try:
            return bool(cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) != 0)  # -1 where a toolkit cannot tell
        except cv2.error:  # the window is gone
            return False

    def close(self) -> None:
        """Close the window, if it is still there."""
        if self._is_open:
            with suppress(cv2.error):
                cv2.destroyWindow(_TITLE)
