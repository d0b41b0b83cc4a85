"""The detector of each worker: on a GPU for the workers that get a place there, and on the CPU for the others."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass
from functools import cache

from gazeprep._util.onnx_sessions import GpuError, has_cuda_runtime, require_cuda_runtime
from gazeprep.detect.detector import Detector, load_detector
from gazeprep.detect.packs import Pack
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.cluster import Workers
from gazeprep.pipeline.gpu_places import take_place, visible_gpus

log = logging.getLogger(__name__)
_starting = threading.Lock()  # the threads of a worker share one detector


@dataclass(frozen=True)
class WorkerDetector:
    """Which detector a build's workers start, and where.

    Attributes:
        name: The recipe's `detector`.
        pack: Its weights, if it needs any.
        device: The build's option: "auto", "cpu", "cuda" or "cuda:N".
    """

    name: str
    pack: Pack | None
    device: str

    @property
    def title(self) -> str:
        """Its name in messages."""
        return self.pack.name if self.pack else self.name

    def load(self) -> Detector:
        """Start it once in this process. Raises GazeprepError if a GPU was asked for, and none works."""
        with _starting:
            return load_detector(self.name, self.pack, _choose_gpu(self)[0])

    def require_gpu(self, workers: Workers) -> None:
        """Raise GazeprepError if a GPU was asked for, and the workers cannot have it."""
        if self.device.startswith("cuda") and {kind for kind, _ in workers.on_each(_describe, self)} == {"the CPU"}:
            raise GazeprepError(
                f"--device {self.device} cannot be used: the workers of another build or cluster have taken all places "
                "on the GPU. End those, or give --device cpu."
            )

    def log_devices(self, workers: Workers) -> None:
        """Say where it runs, and warn of a GPU that should work but does not."""
        described = workers.on_each(_describe, self)
        for failure in sorted({failure for _, failure in described if failure}):
            log.warning("the detector falls back to the CPU, since %s", failure)
        counts = sorted(Counter(kind for kind, _ in described).items())
        places = " and on ".join(f"{kind} in {count} of {len(described)} workers" for kind, count in counts)
        if counts:
            log.info("The detector (%s) runs on %s.", self.title, places if len(counts) > 1 else counts[0][0])


def _describe(wanted: WorkerDetector) -> tuple[str, str]:
    with _starting:
        gpu, failure = _choose_gpu(wanted)
    return "the CPU" if gpu is None else "CUDA", failure


def _choose_gpu(wanted: WorkerDetector) -> tuple[int | None, str]:
    """The number of this process's GPU, or None for the CPU; and what went wrong with the GPU, if anything did."""
    if wanted.device == "cpu" or (wanted.device == "auto" and not has_cuda_runtime()):
        return None, ""
    try:
        gpu = _take_gpu(wanted.device)
        failure = "" if gpu is None else _try_gpu(wanted.name, wanted.pack, gpu)
    except GpuError as error:
        failure = str(error)
    if failure and wanted.device != "auto":
        raise GazeprepError(f"--device {wanted.device} cannot be used: {failure}")
    return None if failure else gpu, failure


@cache
def _try_gpu(name: str, pack: Pack | None, gpu: int) -> str:
    """Why the detector does not start on a GPU; empty if it does. A failure is kept, so that no task tries again."""
    try:
        load_detector(name, pack, gpu)
    except GpuError as error:
        return str(error)
    return ""


def _take_gpu(device: str) -> int | None:
    """The number of a GPU on which this process has a place. None if all are taken; GpuError if there is no GPU."""
    require_cuda_runtime()
    visible, number = visible_gpus(), device.partition(":")[2]
    allowed = [gpu for gpu in visible if not number or gpu.number == int(number)]
    if not allowed:
        raise GpuError(f"NVIDIA's driver shows {len(visible)} GPUs to a worker")
    gpu = take_place(allowed)
    return gpu.number if gpu else None
