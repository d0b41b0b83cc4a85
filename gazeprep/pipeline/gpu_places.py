"""Which workers of a build may use a GPU.

Each process that uses a GPU keeps its own CUDA context and models there until it ends, so only a few fit. A GPU
therefore has a few places, each of which is a lock file on its machine. This also holds for workers that join late,
and for builds that run at the same time.
"""

import ctypes
import os
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gazeprep._util.locks import locked
from gazeprep.errors import GazeprepError

_MOST_PLACES = 4  # processes take turns on a GPU, so more of them gain little
_BYTES_PER_PLACE = 3 * 2**30
_COMPUTE_MODE, _EXCLUSIVE_PROCESS = 20, 3  # as cuda.h numbers them
_held: dict["Gpu", ExitStack] = {}  # this process's places


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU.

    Attributes:
        number: The N of cuda:N in this process, which depends on CUDA_VISIBLE_DEVICES.
        uuid: Its name in all processes.
        memory: Its whole memory in bytes.
        is_exclusive: Whether it admits only one process, as many clusters set it to.
    """

    number: int
    uuid: str
    memory: int
    is_exclusive: bool = False

    @property
    def places(self) -> int:
        """How many processes may use it."""
        return 1 if self.is_exclusive else min(max(self.memory // _BYTES_PER_PLACE, 1), _MOST_PLACES)


def visible_gpus() -> list[Gpu]:
    """The GPUs that NVIDIA's driver shows to this process. Asking takes none of their memory."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, gpus = ctypes.c_int(), []
    if not hasattr(driver, "cuDeviceGetUuid_v2"):  # older than CUDA 11.4, and so too old for ONNX Runtime
        return []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):  # each returns 0 on success
        return []
    for number in range(count.value):
        handle, mode = ctypes.c_int(), ctypes.c_int()
        uuid, memory = ctypes.create_string_buffer(16), ctypes.c_size_t()
        driver.cuDeviceGet(ctypes.byref(handle), number)
        driver.cuDeviceGetUuid_v2(uuid, handle)
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), handle)
        driver.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, handle)
        gpus.append(Gpu(number, uuid.raw.hex(), memory.value, mode.value == _EXCLUSIVE_PROCESS))
    return gpus


def take_place(gpus: list[Gpu]) -> Gpu | None:
    """Take a place on one of these GPUs until the process ends, unless it has one. None if all places are taken."""
    for gpu in gpus:
        if gpu in _held:
            return gpu
    # Every GPU gets its first worker before any gets a second.
    for place, gpu in ((place, gpu) for place in range(_MOST_PLACES) for gpu in gpus if place < gpu.places):
        file, stack = Path(tempfile.gettempdir(), f"gazeprep-{os.getuid()}-gpu-{gpu.uuid}-{place}.lock"), ExitStack()
        with suppress(GazeprepError, PermissionError):  # the place is taken
            stack.enter_context(locked(file, wait=False))
            _held[gpu] = stack
            return gpu
    return None
