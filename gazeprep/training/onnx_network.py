"""An exported model, run by ONNX Runtime. It needs no torch."""

import logging
from pathlib import Path

import onnxruntime

from gazeprep._util.arrays import Array
from gazeprep._util.onnx_sessions import GpuError, gpu_errors, start_session, wanted_gpu
from gazeprep.errors import GazeprepError, UsageError

log = logging.getLogger(__name__)
INPUT = "patches"


class OnnxNetwork:
    """The network in a file of `export_model`. See `prediction.predictor.Network`.

    Args:
        path: The file.
        device: "cpu", "cuda" or "cuda:N". None is a GPU, if ONNX Runtime has one.

    Raises:
        GazeprepError: The file cannot be run, or there is no such device.
    """

    def __init__(self, path: Path, device: str | None = "cpu"):
        try:
            self._start(path, wanted_gpu(device))
        except GpuError as error:
            if device and device != "auto":
                raise UsageError(f"--device {device} cannot be used: {error}") from None
            self._start(path, None)
            log.warning("the model falls back to the CPU, since %s", error)
        self.feature_count = int(self._session.get_outputs()[-1].shape[1])

    def __call__(self, patches: Array) -> tuple[Array, Array | None, Array]:
        """Gaze, head pose and features of uint8 RGB patches (B, H, W, 3), in the frame of their view."""
        with gpu_errors(self._gpu):
            gaze, *head, features = self._session.run(None, {INPUT: patches})
        return gaze, head[0] if head else None, features

    def _start(self, path: Path, gpu: int | None) -> None:
        options = onnxruntime.SessionOptions()
        # Between frames, spinning threads would take the cores from the detector and the camera.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session, self._gpu = start_session(path.read_bytes(), options, gpu), gpu
        except GpuError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise GazeprepError(f"ONNX Runtime cannot run {path}: {error}") from None
