"""The options of training and of applying a run. Imports no NumPy or torch, so that `--help` can use it."""

import os
from dataclasses import dataclass

from gazeprep._util.options import Options, option
from gazeprep._util.paths import PathLike
from gazeprep.options import RowOptions
from gazeprep.view_table import FACE_VIEWS

_MOST = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """All that decides the weights, apart from the data. A checkpoint records them."""

    backbone: str = option("resnet18", "gazetr, or any timm model.", metavar="NAME")
    pretrained: bool = option(True, "Start from ImageNet weights.")
    head_pose: bool | None = option(None, "Learn the head's rotation too; by default for crop, if a row has one.")
    epochs: int = option(25, "Passes over the training rows.", limits=(1, _MOST))
    batch_size: int = option(64, "Samples in a step, over all processes together.", limits=(2, _MOST))
    lr: float = option(1e-4, "Adam's learning rate.", limits=(1e-38, 1e38))
    lr_step: int = option(10, "Divide the rate by 10 this often.", limits=(1, _MOST), metavar="EPOCHS")
    jitter: float = option(0.0, "Shift and rescale boxes by up to F; needs a margin of 1.5 F.", metavar="F")
    mirror: float = option(0.0, "The chance that a sample is flipped, with its labels.", limits=(0, 1), metavar="P")
    seed: int = option(0, "The seed for the first weights, the order, jitter, flips and dropout.", limits=(0, _MOST))
    precision: str = option(
        "auto", "auto is mixed on a GPU, and float32 on a CPU.", choices=("auto", "float32", "bfloat16", "float16")
    )


@dataclass(frozen=True, kw_only=True)
class FoldOptions(RowOptions):
    """Which rows are trained on, or tested."""

    fold: int | None = option(None, "A fold of the store's protocol, counted from 0.", metavar="N")
    sample_lists: PathLike | None = option(
        None, "The lists that repeat and mirror the protocol's samples.", metavar="DIR", parse=os.fspath
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(Settings, FoldOptions):
    """All that decides a run, apart from its stores."""

    view: str | None = option(None, "What the model sees; by default crop, if the stores have it.", choices=FACE_VIEWS)


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """Where a model runs, and what feeds it."""

    device: str | None = option(
        None,
        "Where the model runs; by default an NVIDIA GPU, if one works, and else the CPU. mps is Apple's GPU.",
        metavar="cpu|cuda[:N]|mps",
    )
    workers: int | None = option(None, "Loading threads; by default one for each core.", limits=(0, _MOST))


@dataclass(frozen=True, kw_only=True)
class TrainOptions(DeviceOptions, RunOptions):
    """All options of `train`."""

    save_every: float = option(120.0, "How much work a kill may cost.", metavar="SECONDS")


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(DeviceOptions):
    """How a run is applied to a store."""

    force: bool = option(False, "Accept patches that are not made like the training data.")
    batch_size: int = option(64, "Samples that the model takes at a time.", limits=(1, _MOST))
