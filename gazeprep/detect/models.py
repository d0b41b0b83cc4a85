"""InsightFace's networks, run on small renderings of the ideal frame."""

import math
from functools import lru_cache

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.detect.detector import LEAST_SCORE, Detection
from gazeprep.detect.packs import Pack
from gazeprep.geometry import crop_warp, resize_warp, square_box, transform_pixels
from gazeprep.media.ideal import IdealFrame

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_LANDMARK_INPUT, _LANDMARK_CONTEXT = 192, 1.5  # the 106-point model sees 1.5 boxes at 192 px
_GRID = 32  # input pixels per cell of the detector's coarsest output


class InsightFace:
    """A `Detector` made of a pack's SCRFD detector and, if the pack has it loaded, its 106-point model.

    It uses one CPU thread, or CUDA where ONNX Runtime has it.
    """

    def __init__(self, pack: Pack):
        import onnxruntime
        from insightface.model_zoo import get_model

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        has_cuda = _CUDA in onnxruntime.get_available_providers()
        providers = [_CUDA, _CPU] if has_cuda else [_CPU]
        self._detector = get_model(str(pack.detector), providers=providers, sess_options=options)
        self._detector.prepare(0, det_thresh=LEAST_SCORE)
        if pack.landmarks:
            self._landmarks = get_model(str(pack.landmarks), providers=providers, sess_options=options)
        # ONNX Runtime falls back to the CPU without a word, so ask the session what it got.
        self.device = describe_device(self._detector.session.get_providers()[0], has_cuda)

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
        from insightface.app.common import Face

        square, outward = square_box(bbox), np.array([-1, -1, 1, 1])
        warp = crop_warp(square + (_LANDMARK_CONTEXT - 1) / 2 * (square[2] - square[0]) * outward, _LANDMARK_INPUT)
        picture = _render_bgr(ideal, warp, (_LANDMARK_INPUT, _LANDMARK_INPUT), math.inf)
        # Stated about the middle of the input, this box makes insightface's own warp the identity.
        face = Face(bbox=_LANDMARK_INPUT / 2 * (1 + outward / _LANDMARK_CONTEXT))
        return transform_pixels(self._landmarks.get(picture, face).astype(float), np.linalg.inv(warp))

    def _detect(
        self, ideal: IdealFrame, warp: Array, size: tuple[int, int], shrink: float, least_score: float
    ) -> list[Detection]:
        picture = _render_bgr(ideal, warp, size, shrink)
        boxes, keypoints = self._detector.detect(picture, input_size=size, det_thresh=least_score)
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


@lru_cache(maxsize=2)
def load_models(pack: Pack) -> InsightFace:
    """Start a pack's networks, once in each process."""
    return InsightFace(pack)


def describe_device(provider: str, has_cuda: bool) -> str:
    """Words for the log, from the ONNX Runtime provider that a session got and whether CUDA's is installed."""
    if provider == _CUDA:
        return "CUDA"
    if has_cuda:
        return "CPU (onnxruntime-gpu is installed, but CUDA did not start)"
    return "CPU (for CUDA, replace onnxruntime with onnxruntime-gpu)"


def _render_bgr(ideal: IdealFrame, warp: Array, size: tuple[int, int], shrink: float) -> Array:
    return cv2.cvtColor(ideal.render([ideal.window(warp, size)], shrink)[0], cv2.COLOR_RGB2BGR)
