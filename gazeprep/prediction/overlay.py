"""Predictions drawn on the ideal frame, as a picture or a video."""

from fractions import Fraction

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.outputs import Output
from gazeprep.datasets.custom.media import OVERLAYS
from gazeprep.datasets.table import Table
from gazeprep.geometry import crop_rotation, transform_pixels
from gazeprep.media.ideal import IdealFrame
from gazeprep.media.writing import VideoWriter, write_jpeg
from gazeprep.prediction.predictor import GazeFace
from gazeprep.reporting.drawing import draw_gaze, draw_head, draw_outline

_PICTURE, _VIDEO = OVERLAYS
_LONGEST_SIDE = 1920
_BOX_COLOUR = (255, 255, 255)


def overlay_names(file: str) -> tuple[str, str]:
    """The names of a media file's overlay: if it is a picture, and if it is a video."""
    return file + _PICTURE, file + _VIDEO


class Overlay:
    """The overlay of one media `file`, whose frames `table` lists. Without an output, nothing is drawn."""

    def __init__(self, output: Output | None, file: str, table: Table):
        self._output, self._file, self._table = output, file, table
        self._video: VideoWriter | None = None

    def add(self, ideal: IdealFrame, faces: list[GazeFace]) -> None:
        """Draft the next frame with its faces."""
        if self._output is None:
            return
        image, is_video = draw_faces(ideal, faces), self._table["media_kind"][0] == "video"
        name = self._file + (_VIDEO if is_video else _PICTURE)
        if not is_video:
            write_jpeg(self._output.draft(name), image, 92)
            return
        height, width = (side - side % 2 for side in image.shape[:2])  # H.264 needs even sides
        if self._video is None:
            self._video = VideoWriter(self._output.draft(name), (width, height), _frame_rate(self._table["time"]))
        self._video.write(np.ascontiguousarray(image[:height, :width]))

    def close(self) -> None:
        """Finish the video, if it is one."""
        if self._video:
            self._video.close()


def draw_faces(ideal: IdealFrame, faces: list[GazeFace]) -> Array:
    """The frame as an RGB picture (H, W, 3), with each face's box, track, head axes and gaze."""
    image, warp = ideal.overview(_LONGEST_SIDE)
    for face in faces:
        corners = transform_pixels(face.bbox[[[0, 1], [2, 1], [2, 3], [0, 3]],], warp)
        points, side = transform_pixels(face.keypoints, warp), float((corners[2] - corners[0]).max())
        # As seen along the ray to the face, so that a look into the lens is a dot wherever the face is.
        toward_face = crop_rotation(face.bbox, ideal.K)
        draw_outline(image, corners, _BOX_COLOUR)
        draw_head(image, points[2], toward_face @ face.head, 0.3 * side)
        draw_gaze(image, points[:2].mean(axis=0), toward_face @ face.gaze, side)
        if face.track is not None:
            place = np.rint(corners[0] + (0.04 * side, 0.16 * side)).astype(int).tolist()
            cv2.putText(image, str(face.track), place, cv2.FONT_HERSHEY_SIMPLEX, side / 200, _BOX_COLOUR, 2)
    return image


def _frame_rate(times: Array) -> Fraction:
    """The mean rate, so that the overlay lasts as long as the video."""
    times = times[~np.isnan(times)]  # lost frames have no time, and are not drawn
    rate = (len(times) - 1) / (times[-1] - times[0]) if len(times) and times[-1] > times[0] else 1
    return Fraction(max(rate, 1e-3)).limit_denominator(1001)
