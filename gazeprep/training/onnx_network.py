"""An exported model, run by ONNX Runtime. It needs no torch."""

import re
from pathlib import Path
from typing import Any

import onnxruntime

from gazeprep._util.arrays import Array
from gazeprep.errors import GazeprepError, UsageError

INPUT = "patches"
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class OnnxNetwork:
    """The network in a file of `export_model`. See `prediction.predictor.Network`.

    Args:
        path: The file.
        device: "cpu", "cuda" or "cuda:N". None is a GPU, if ONNX Runtime has one.

    Raises:
        GazeprepError: The file cannot be run, or there is no such device.
    """

    def __init__(self, path: Path, device: str | None = "cpu"):
        if device and not re.fullmatch(r"cpu|cuda(:\d+)?", device):
            raise UsageError(f"device is {device!r}; choose cpu, cuda or cuda:N")
        providers: list[Any] = [_CPU]
        if device != "cpu" and _CUDA in onnxruntime.get_available_providers():
            providers.insert(0, (_CUDA, {"device_id": (device or "").partition(":")[2] or "0"}))
        options = onnxruntime.SessionOptions()
        # Between frames, spinning threads would take the cores from the detector and the camera.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, providers)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise GazeprepError(f"ONNX Runtime cannot run {path}: {error}") from None
        if device not in (None, "cpu") and _CUDA not in self._session.get_providers():
            raise UsageError(f"ONNX Runtime has no {device}: replace onnxruntime with onnxruntime-gpu")
        self.feature_count = int(self._session.get_outputs()[-1].shape[1])

    def __call__(self, patches: Array) -> tuple[Array, Array | None, Array]:
        """Gaze, head pose and features of uint8 RGB patches (B, H, W, 3), in the frame of their view."""
        gaze, *head, features = self._session.run(None, {INPUT: patches})
        return gaze, head[0] if head else None, features
