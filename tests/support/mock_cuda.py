"""Stands in for NVIDIA's driver and for onnxruntime-gpu. The models really run, but on the CPU."""

import tempfile

import onnxruntime
import pytest

from gazeprep.detect.detector import load_detector
from gazeprep.pipeline import gpu_places, worker_detector

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
FAULTS = ("no libraries", "no context", "no kernels")
sessions = []  # the CUDA options of each session that was asked for a GPU
_patches = pytest.MonkeyPatch()


def install(folder, gibibytes=(24,), fault=None):
    """Give this process GPUs with this much memory, whose places lie in `folder`, and perhaps one of `FAULTS`."""
    uninstall()

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **more):
            super().__init__(model, options, [CPU], **more)
            self.on_gpu = providers[0] != CPU
            if self.on_gpu:
                sessions.append(providers[0][1])
                if fault == "no context":
                    raise RuntimeError("CUDA failure 2: out of memory")

        def get_providers(self):
            return [CUDA, CPU] if self.on_gpu and fault != "no libraries" else [CPU]

        def run(self, *arguments):
            if self.on_gpu and fault == "no kernels":
                raise RuntimeError("no kernel image is available for execution on the device")
            return super().run(*arguments)

    gpus = [gpu_places.Gpu(number, f"mock{number}", size * 2**30) for number, size in enumerate(gibibytes)]
    _patches.setattr(onnxruntime, "InferenceSession", Session)
    _patches.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    _patches.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcublasLt.so.13"))
    _patches.setattr(worker_detector, "visible_gpus", lambda: gpus)
    _patches.setattr(tempfile, "tempdir", str(folder))


def remove_runtime():
    """Let this process have the ONNX Runtime without CUDA, whichever is installed."""
    uninstall()
    _patches.setattr(onnxruntime, "get_available_providers", lambda: [CPU])


def uninstall():
    _patches.undo()
    sessions.clear()
    load_detector.cache_clear()
    worker_detector._try_gpu.cache_clear()
    while gpu_places._held:
        gpu_places._held.popitem()[1].close()


def used_gpus():
    return {options["device_id"] for options in sessions}
