"""`gazeprep train`: stores to a run."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import timm
import torch
import torch.distributed

from gazeprep import __version__
from gazeprep._util.outputs import Output, output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.dataset import GazeDataset, StoreLike
from gazeprep.loading.loader import Loader
from gazeprep.loading.sampler import ShardSampler
from gazeprep.training.checkpoint import (
    MODEL_FILE,
    RESUME_FILE,
    Checkpoint,
    Record,
    save_checkpoint,
    saved_checkpoint,
)
from gazeprep.training.curve import CURVE_FILES, Point, describe_point, has_curve, write_curve
from gazeprep.training.data import describe_run, same_samples, training_set
from gazeprep.training.devices import choose_device
from gazeprep.training.learner import Learner
from gazeprep.training.options import TrainOptions
from gazeprep.training.selection import open_stores

log = logging.getLogger(__name__)
_POINTS_PER_EPOCH = 20
_LEAST_STEPS_PER_POINT = 10


@TrainOptions.document
def train(stores: StoreLike | Sequence[StoreLike], out: PathLike, *, progress: bool = True, **given: Any) -> Path:
    """Train the reference model of the CROp paper on one store or several, or resume an interrupted run.

    The model is a backbone and one linear layer, which gives the gaze's pitch and yaw, and nine numbers that an SVD
    turns into the head's rotation. The loss is the angle between the gaze directions plus the angle between the
    rotations. The optimizer is Adam. The input size is the store's. The backbone is any timm model, or `gazetr` for
    GazeTR-Hybrid. The paper states no batch size. On an NVIDIA GPU, the default precision is bfloat16 if the GPU has
    it, and otherwise float16. The last layer and the loss always stay in float32.

    By default, it trains on the labelled rows of the splits `train`, `training` and `all`. It never trains on a split
    whose name means validation or testing, such as `val`, `dev` or `my_test`, nor on any subject with a row in one. The
    samples of each epoch's last, partial batch are left out. A row without a head pose still teaches gaze. So does a
    store whose head poses cannot be corrected to the others' face model, as `GazeDataset` describes.

    The folder `out` is called a run. None of its files is a pickle.

    | File | Content |
    |---|---|
    | `model.safetensors` | The last epoch's weights, with a checksum. This file alone also serves as a run. |
    | `curve.csv`, `curve.png` | The errors on the training batches; under `torchrun`, on those of the first process |
    | `resume.safetensors` | The weights, the optimizer and the step, until training ends |

    The header of the weights records the settings, how the patches were made, and each store's subjects and licence.

    After an interruption, the same call resumes. On a CPU with the same number of threads, the weights then equal those
    of an unbroken run, bit for bit. On a GPU the batches are the same, but the rounding may differ. A folder that holds
    a run with other settings or data is refused, and a finished run is never overwritten.

    To use several GPUs, run `torchrun --nproc-per-node 4 -m gazeprep train STORE --out RUN`.

    Args:
        stores: One store or several. Their patches must be made alike, as `evaluate` describes.
        out: The run's folder.
        progress: Whether to show a progress bar.
        **given: The options below.

    Returns:
        The run's folder.

    Raises:
        GazeprepError: The selection has no training rows, the folder holds another run, or training diverged.
    """
    options = TrainOptions.of(given)
    folder, target = Path(out).expanduser().resolve(), choose_device(options.device)
    samples = training_set(open_stores(stores), options)
    record = describe_run(samples, options)

    with (
        _process_group(target) as rank,
        output_folder(folder, "train", wait=False) if rank == 0 else nullcontext() as output,
    ):
        earlier = _earlier_state(folder, record)
        if earlier and earlier.path.name == MODEL_FILE:
            log.info("%s is already trained.", folder)
        else:
            if output:
                # A run may lack its ledger. Its checkpoint has just been read, and vouches for the curve beside it.
                output.claim([MODEL_FILE, RESUME_FILE], lambda _: earlier is not None)
                output.claim(CURVE_FILES, lambda _: earlier is not None and has_curve(folder))
            if earlier and earlier.record.mixes_head_zeros:
                log.warning(
                    "This run began with head poses of several face models. The rest of it corrects them to one."
                )
            for store, added in zip(samples.stores, samples.head_zero.added_degrees, strict=True):
                if record.settings.head_pose and added is None:
                    log.warning("%s teaches only gaze, since the offset of its face model is unknown.", store.path)
            loop = _TrainingLoop(output, record, samples, Learner(record, target, earlier), earlier)
            loop.train(options.workers, options.save_every, progress)
    return folder


class _TrainingLoop:
    """Only the first process has an output, and its share of each batch makes the curve."""

    def __init__(
        self, output: Output | None, record: Record, samples: GazeDataset, learner: Learner, resumed: Checkpoint | None
    ):
        self.output, self.record, self.samples, self.learner = output, record, samples, learner
        self.sampler = ShardSampler(samples, record.settings.seed)
        processes, batch_size = self.sampler.num_replicas, record.settings.batch_size
        self.share = min(batch_size, len(samples)) // processes
        if batch_size % processes or self.share < 2:  # batch normalization needs two
            raise UsageError(
                f"each process needs an equal share of a batch, of at least 2 samples. The batch size is {batch_size}, "
                f"the number of processes {processes}, and the number of training samples {len(samples)}."
            )
        self.epoch_steps = max(len(samples) // batch_size, 1)
        self.curve: list[Point] = resumed.state["curve"] if resumed else []
        self.sums = torch.tensor(resumed.state["sums"] if resumed else [[0.0] * 2] * 2, device=learner.device)
        if resumed and resumed.state["processes"] != processes:
            log.warning("The number of processes has changed, so the batches differ from those of an unbroken run.")

    def train(self, workers: int | None, save_every: float, progress: bool) -> None:
        learner, first = self.learner, self.sampler.rank == 0
        total, saved = self.epoch_steps * self.record.settings.epochs, time.monotonic()
        points = min(max(self.epoch_steps // _LEAST_STEPS_PER_POINT, 1), _POINTS_PER_EPOCH)
        if first:
            resuming = f", resuming at step {learner.steps}" if learner.steps else ""
            samples = f"{len(self.samples)} samples ({self.record.preprocessing})"
            log.info("Training %s on %s, on %s%s.", self.record.settings.backbone, samples, learner.device, resuming)
        with progress_bar("training", total - learner.steps, "steps", progress and first, lasting=True) as bar:
            for batch in self._batches(workers):
                self.sums += learner.step(batch)
                bar.update()
                if first and learner.steps * points % self.epoch_steps < points:
                    bar.set_postfix_str(describe_point(self._add_point()), refresh=False)
                if self.output and learner.steps < total and time.monotonic() - saved >= save_every:
                    state, tensors = learner.state()
                    self._save(self.output, RESUME_FILE, state | {"sums": self.sums.tolist()}, tensors)
                    saved = time.monotonic()
        if self.output:
            self._save(self.output, MODEL_FILE, {}, learner.model.state_dict())
            self.output.remove(RESUME_FILE)

    def _batches(self, workers: int | None) -> Iterator[dict[str, Any]]:
        """From the step that the learner is at. An epoch's remainder is left out; it is another each time."""
        loader = Loader(self.samples, self.share, device=self.learner.device, threads=workers, sampler=self.sampler)
        for epoch in range(self.learner.steps // self.epoch_steps, self.record.settings.epochs):
            done = self.learner.steps % self.epoch_steps
            self.learner.set_epoch(epoch)
            loader.set_epoch(epoch, start=done)
            yield from islice(loader, self.epoch_steps - done)

    def _add_point(self) -> Point:
        (gaze, head), (count, heads) = self.sums.tolist()
        self.sums.zero_()
        self.curve.append(
            {
                "epoch": self.learner.steps / self.epoch_steps,
                "lr": self.learner.optimizer.param_groups[0]["lr"],
                "gaze_degrees": math.degrees(gaze / count),
                "head_degrees": math.degrees(head / heads) if heads else None,
            }
        )
        return self.curve[-1]

    def _save(self, output: Output, name: str, state: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in self.learner.model.state_dict().values()):
            raise GazeprepError(f"training diverged by step {self.learner.steps}: start a new run with a lower --lr")
        versions = {"gazeprep": __version__, "torch": torch.__version__, "timm": timm.__version__}
        state |= {"curve": self.curve, "processes": self.sampler.num_replicas, "versions": versions}
        if self.curve:
            try:
                write_curve(output, self.curve)
            except GazeprepError as error:  # a curve that was edited meanwhile must not cost the weights
                log.warning("The learning curve is not written: %s", error)
            output.publish(keep_earlier=True)
        save_checkpoint(output.draft(name), self.record, state, tensors)
        output.publish(keep_earlier=True)


def _earlier_state(folder: Path, record: Record) -> Checkpoint | None:
    """The finished or interrupted run in the folder, which must be this very one."""
    if (earlier := saved_checkpoint(folder)) is None:
        return None
    old, new = (asdict(r.settings) | asdict(r.preprocessing) for r in (earlier.record, record))
    differences = [f"{name} is {old[name]} there, not {new[name]}" for name in new if old[name] != new[name]]
    if not differences and not same_samples(earlier.record.data, record.data):
        differences = ["its training samples differ"]
    if differences:
        raise GazeprepError(f"{folder} holds another run ({'; '.join(differences)}). Choose another --out.")
    return earlier


@contextmanager
def _process_group(device: torch.device) -> Iterator[int]:
    """Joins the other processes of a torchrun, if any, and gives this one's rank."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    joins = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not torch.distributed.is_initialized()
    if joins:
        torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        if joins:
            torch.distributed.barrier()  # no process returns before the model is written
    finally:
        if joins:
            torch.distributed.destroy_process_group()
