"""InsightFace's networks, run on small renderings of the ideal frame."""

import math
from typing import Any

import cv2
import numpy as np
import onnxruntime
from insightface.app.common import Face
from insightface.model_zoo.landmark import Landmark
from insightface.model_zoo.scrfd import SCRFD

from gazeprep._util.arrays import Array
from gazeprep._util.onnx_sessions import gpu_errors, start_session
from gazeprep.detect.detector import LEAST_SCORE, Detection
from gazeprep.detect.packs import Pack
from gazeprep.geometry import crop_warp, resize_warp, square_box, transform_pixels
from gazeprep.media.ideal import IdealFrame

_LANDMARK_INPUT, _LANDMARK_CONTEXT = 192, 1.5  # the 106-point model sees 1.5 boxes at 192 px
_GRID = 32  # input pixels per cell of the detector's coarsest output
_MOST_GPU_SESSIONS = 8  # the input sizes of upright and of sideways frames, and the two windows


class InsightFace:
    """A `Detector` made of a pack's SCRFD detector and, if the pack has it loaded, its 106-point model.

    Args:
        pack: The weights.
        gpu: The number of the GPU to run on, or None for one thread of the CPU.

    Raises:
        GpuError: That GPU cannot be used.
    """

    def __init__(self, pack: Pack, gpu: int | None = None):
        self._pack, self._gpu = pack, gpu
        self._detector = self._start_detector()
        self._detectors_by_size: dict[tuple[int, int], SCRFD] = {}
        if pack.landmarks:
            self._landmarks = Landmark(str(pack.landmarks), self._start_session(str(pack.landmarks)))

    def detect_whole(self, ideal: IdealFrame, longest_side: int, shrink: float) -> list[Detection]:
        """The faces in the whole frame, shown `longest_side` pixels long. See `Detector.detect_whole`."""
        scale = longest_side / max(ideal.size)
        width, height = (_GRID * math.ceil(side * scale / _GRID - 1e-9) for side in ideal.size)
        return self._detect(ideal, resize_warp(scale), (width, height), shrink, LEAST_SCORE)

    def detect_around(
        self, ideal: IdealFrame, face: Detection, longest_side: int, size: int, least_score: float
    ) -> list[Detection]:
        """The faces in `size` pixels about `face`. See `Detector.detect_around`."""
        warp = resize_warp(longest_side / max(ideal.size))
        centre = transform_pixels(face.bbox.reshape(2, 2), warp).mean(axis=0)
        # A window that starts on the grid gives nearly the boxes of the whole input. A small one has less room to move.
        step = min(_GRID, size // 4)
        warp[:2, 2] -= step * np.rint((centre - size / 2) / step)
        return self._detect(ideal, warp, (size, size), math.inf, least_score)

    def landmarks(self, ideal: IdealFrame, bbox: Array) -> Array:
        """The 106 points (106, 2) of the face in a box (4,), all in ideal-frame pixels."""
        square, outward = square_box(bbox), np.array([-1, -1, 1, 1])
        warp = crop_warp(square + (_LANDMARK_CONTEXT - 1) / 2 * (square[2] - square[0]) * outward, _LANDMARK_INPUT)
        picture = _render_bgr(ideal, warp, (_LANDMARK_INPUT, _LANDMARK_INPUT), math.inf)
        # Stated about the middle of the input, this box makes insightface's own warp the identity.
        face = Face(bbox=_LANDMARK_INPUT / 2 * (1 + outward / _LANDMARK_CONTEXT))
        with gpu_errors(self._gpu):
            points = self._landmarks.get(picture, face)
        return transform_pixels(points.astype(float), np.linalg.inv(warp))

    def _detect(
        self, ideal: IdealFrame, warp: Array, size: tuple[int, int], shrink: float, least_score: float
    ) -> list[Detection]:
        picture = _render_bgr(ideal, warp, size, shrink)
        with gpu_errors(self._gpu):
            boxes, keypoints = self._detector_for(size).detect(picture, input_size=size, det_thresh=least_score)
        scale, shift = warp[0, 0], warp[:2, 2]
        # Boxes count from the picture's edge, half a pixel before the first pixel's centre.
        return [
            Detection(
                bbox=(box[:4] - 0.5 - np.tile(shift, 2)) / scale,
                score=float(box[4]),
                keypoints=(points - 0.5 - shift) / scale,
                input_side=float((box[2:4] - box[:2]).max()),
            )
            for box, points in zip(boxes.astype(float), keypoints.astype(float), strict=True)
        ]

    def _detector_for(self, size: tuple[int, int]) -> SCRFD:
        """On a GPU, a session plans anew whenever its input changes size, so the first few sizes each get their own.

        Padding the inputs to a few sizes would do that too, but the boxes would then differ from the CPU's.
        """
        by_size = self._detectors_by_size
        if self._gpu is not None and size not in by_size and len(by_size) < _MOST_GPU_SESSIONS:
            by_size[size] = self._start_detector()
        return by_size.get(size, self._detector)

    def _start_detector(self) -> SCRFD:
        # By default, insightface keeps a further session for every input size, without limit.
        path = str(self._pack.detector)
        return SCRFD(path, self._start_session(path), static_shape_sessions=False)

    def _start_session(self, path: str) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3  # the files state the output sizes for 640 px, and any other draws a warning
        return start_session(path, options, self._gpu)


def _render_bgr(ideal: IdealFrame, warp: Array, size: tuple[int, int], shrink: float) -> Array:
    return cv2.cvtColor(ideal.render([ideal.window(warp, size)], shrink)[0], cv2.COLOR_RGB2BGR)
