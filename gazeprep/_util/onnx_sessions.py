"""Starting an ONNX model on the CPU or on an NVIDIA GPU, for the detector and for exported models alike.

ONNX Runtime is imported on first use, since a build without a detector does not need it.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from gazeprep.errors import GazeprepError, UsageError

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",  # the default search takes seconds for each new input size
    "cudnn_conv_use_max_workspace": "0",
    "arena_extend_strategy": "kSameAsRequested",  # the default doubles its memory each time that it runs out
    "use_tf32": "0",  # TF32 keeps only 10 bits, and results should agree with the CPU's
}
_INSTALL = "pip uninstall onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
_TRIAL_SIDE = 128


class GpuError(GazeprepError):
    """ONNX Runtime cannot use a GPU."""


def has_cuda_runtime() -> bool:
    """Whether the installed ONNX Runtime is the one for GPUs. That does not mean that a GPU works."""
    import onnxruntime

    return _CUDA in onnxruntime.get_available_providers()


def wanted_gpu(device: str | None) -> int | None:
    """The number of the GPU that a single process should try, or None for the CPU.

    Args:
        device: "cpu", "cuda" or "cuda:N". None or "auto" is the first GPU, if the runtime for GPUs is installed.

    Raises:
        UsageError: It is none of these.
    """
    if not device or device == "auto":
        return 0 if has_cuda_runtime() else None
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,3})?", device):
        raise UsageError(f"device is {device!r}; ONNX Runtime takes cpu, cuda or cuda:N")
    return None if device == "cpu" else int(device.partition(":")[2] or 0)


def require_cuda_runtime() -> None:
    """Raise GpuError unless `has_cuda_runtime`."""
    if not has_cuda_runtime():
        raise GpuError(f"the installed ONNX Runtime has no CUDA. To get it: {_INSTALL}")


def start_session(model: str | bytes, options: Any, gpu: int | None) -> Any:
    """Start a model that takes one batch of pictures.

    Args:
        model: The file's path, or its bytes.
        options: An `onnxruntime.SessionOptions`.
        gpu: The GPU's number, or None for the CPU.

    Returns:
        An `onnxruntime.InferenceSession`.

    Raises:
        GpuError: The model does not run on that GPU.
    """
    import onnxruntime

    if gpu is None:
        return onnxruntime.InferenceSession(model, options, [_CPU])
    require_cuda_runtime()
    providers = [(_CUDA, {"device_id": str(gpu), **_CUDA_OPTIONS}), _CPU]
    # ONNX Runtime prints its failures to standard output, where they would spoil a command's JSON.
    with gpu_errors(gpu), redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()  # finds the libraries that pip has installed
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
        if session.get_providers()[0] != _CUDA:  # without its libraries, it takes the CPU all the same
            raise RuntimeError(f"CUDA did not start. It needs NVIDIA's driver, and these packages: {_INSTALL}")
        # A missing cuDNN, or a card that is too old, shows only when something is computed.
        session.run(None, _trial_input(session))
    return session


@contextmanager
def gpu_errors(gpu: int | None) -> Iterator[None]:
    """Turn what ONNX Runtime raises on the GPU with this number into a GpuError. With None, change nothing."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no other base
        if gpu is None or isinstance(error, GpuError):
            raise
        raise GpuError(f"ONNX Runtime cannot use cuda:{gpu}: {str(error).strip()}") from None


def _trial_input(session: Any) -> dict[str, np.ndarray]:
    """A batch of one black picture."""
    wanted = session.get_inputs()[0]
    shape = [1, *(side if isinstance(side, int) else _TRIAL_SIDE for side in wanted.shape[1:])]
    return {wanted.name: np.zeros(shape, np.uint8 if wanted.type == "tensor(uint8)" else np.float32)}
