"""InsightFace's networks, run on small renderings of the ideal frame."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.detect.packs import Pack
from gazeprep.geometry import crop_warp, square_box, transform_pixels
from gazeprep.media.ideal import IdealFrame, scaling

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_LANDMARK_INPUT, _LANDMARK_CONTEXT = 192, 1.5  # the 106-point model sees 1.5 boxes at 192 px


@dataclass(frozen=True)
class Detection:
    """In ideal-frame pixels."""

    bbox: Array
    score: float
    keypoints: Array  # eyes, nose tip and mouth corners, left to right in the picture
    seen_at: float  # the box's longer side in the detector's input

    @property
    def side(self) -> float:
        return float((self.bbox[2:] - self.bbox[:2]).max())

    @property
    def centre(self) -> Array:
        """Between the eyes and the mouth, where the datasets have their origin."""
        return (2 * self.keypoints[:2].mean(axis=0) + self.keypoints[3:].mean(axis=0)) / 3

    def contains(self, pixel: Array) -> bool:
        return bool(((self.bbox[:2] <= pixel) & (pixel <= self.bbox[2:])).all())


class Models:
    def __init__(self, pack: Pack):
        import onnxruntime
        from insightface.model_zoo import get_model

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        has_cuda = _CUDA in onnxruntime.get_available_providers()
        providers = [_CUDA, _CPU] if has_cuda else [_CPU]
        self._detector = get_model(str(pack.detector), providers=providers, sess_options=options)
        self._detector.prepare(0, det_thresh=0.5)
        if pack.landmarks:
            self._landmarks = get_model(str(pack.landmarks), providers=providers, sess_options=options)
        # ONNX Runtime falls back to the CPU without a word, so ask the session what it got.
        self.device = describe_device(self._detector.session.get_providers()[0], has_cuda)

    def detect_whole(self, ideal: IdealFrame, longest_side: int, shrink: float) -> list[Detection]:
        scale = longest_side / max(ideal.size)
        width, height = (32 * math.ceil(side * scale / 32 - 1e-9) for side in ideal.size)
        return self._detect(ideal, scaling(scale), (width, height), shrink)

    def detect_around(self, ideal: IdealFrame, face: Detection, longest_side: int, size: int) -> list[Detection]:
        """In a window of the input that `detect_whole` would make. It starts on the network's coarsest grid, so
        that the boxes are nearly those of that whole input."""
        warp = scaling(longest_side / max(ideal.size))
        centre = transform_pixels(face.bbox.reshape(2, 2), warp).mean(axis=0)
        warp[:2, 2] -= 32 * np.rint((centre - size / 2) / 32)
        return self._detect(ideal, warp, (size, size), math.inf)

    def landmarks(self, ideal: IdealFrame, bbox: Array) -> Array:
        """The 106 points (106, 2) of the face in this box."""
        from insightface.app.common import Face

        warp = crop_warp(_grown(bbox, _LANDMARK_CONTEXT), _LANDMARK_INPUT)
        picture = _render_bgr(ideal, warp, (_LANDMARK_INPUT, _LANDMARK_INPUT), math.inf)
        # Stated about the middle of the input, this box makes insightface's own warp the identity.
        face = Face(bbox=_LANDMARK_INPUT / 2 * (1 + np.array([-1, -1, 1, 1]) / _LANDMARK_CONTEXT))
        return transform_pixels(self._landmarks.get(picture, face).astype(float), np.linalg.inv(warp))

    def _detect(self, ideal: IdealFrame, warp: Array, size: tuple[int, int], shrink: float) -> list[Detection]:
        boxes, keypoints = self._detector.detect(_render_bgr(ideal, warp, size, shrink), input_size=size)
        scale, shift = warp[0, 0], warp[:2, 2]
        # Boxes count from the picture's edge, half a pixel before the first pixel's centre.
        return [
            Detection(
                (box[:4] - 0.5 - np.tile(shift, 2)) / scale,
                float(box[4]),
                (points - 0.5 - shift) / scale,
                float((box[2:4] - box[:2]).max()),
            )
            for box, points in zip(boxes.astype(float), keypoints.astype(float), strict=True)
        ]


@lru_cache(maxsize=2)
def load_models(pack: Pack) -> Models:
    return Models(pack)


def describe_device(provider: str, has_cuda: bool) -> str:
    if provider == _CUDA:
        return "CUDA"
    if has_cuda:
        return "CPU (onnxruntime-gpu is installed, but CUDA did not start)"
    return "CPU (for CUDA, replace onnxruntime with onnxruntime-gpu)"


def _grown(bbox: Array, context: float) -> Array:
    square = square_box(bbox)
    return square + (context - 1) / 2 * (square[2] - square[0]) * np.array([-1, -1, 1, 1])


def _render_bgr(ideal: IdealFrame, warp: Array, size: tuple[int, int], shrink: float) -> Array:
    return cv2.cvtColor(ideal.render([ideal.window(warp, size)], shrink)[0], cv2.COLOR_RGB2BGR)
