"""The options of training and of applying a run. Imports no NumPy or torch, so that `--help` can use it."""

import os
from dataclasses import dataclass

from gazeprep._util.names import Names, name_list
from gazeprep._util.options import Options, option
from gazeprep._util.paths import PathLike
from gazeprep.options import RowOptions
from gazeprep.view_table import FACE_VIEWS

_MOST = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """All that decides the weights, apart from the data. A checkpoint records them."""

    backbone: str = option(
        "resnet18", "The network: the name of any timm model, or `gazetr` for GazeTR-Hybrid.", metavar="NAME"
    )
    pretrained: bool = option(True, "Whether to start from ImageNet weights, which are downloaded once.")
    head_pose: bool | None = option(
        None,
        "Whether the model learns the head pose as well as the gaze.",
        default_in_words="yes for the crop view if any row has a head pose, and otherwise no",
    )
    epochs: int = option(25, "How many passes to make over the training rows.", limits=(1, _MOST), metavar="N")
    batch_size: int = option(
        64, "How many samples each step takes, counted over all GPUs together.", limits=(2, _MOST), metavar="N"
    )
    lr: float = option(
        1e-4, "The learning rate with which the Adam optimizer starts.", limits=(1e-38, 1e38), metavar="RATE"
    )
    lr_step: int = option(
        10,
        "Divide the learning rate by 10 each time this many epochs have passed.",
        limits=(1, _MOST),
        metavar="EPOCHS",
    )
    jitter: float = option(
        0.0,
        "Shift and rescale each crop's box at random, by up to this fraction of its width. The store needs a "
        "`--margin` of 1.5 times as much.",
        metavar="F",
    )
    mirror: float = option(
        0.0,
        "The probability that a sample is flipped left to right, together with its labels.",
        limits=(0, 1),
        metavar="P",
    )
    seed: int = option(
        0,
        "The random seed for the initial weights, the order of the samples, jitter, flips and dropout.",
        limits=(0, _MOST),
        metavar="N",
    )
    precision: str = option(
        "auto",
        "The floating-point type to train in. `auto` uses mixed precision on an NVIDIA GPU, and `float32` elsewhere.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )


@dataclass(frozen=True, kw_only=True)
class FoldOptions(RowOptions):
    """Which rows are trained on, or tested."""

    fold: int | None = option(
        None,
        "Which fold of the store's protocol to use, counted from 0. Its subjects are left out of training, and are "
        "the ones that are scored.",
        metavar="N",
        default_in_words="no fold",
    )
    sample_lists: PathLike | None = option(
        None,
        "A folder of lists that say which samples to use, repeat and mirror, such as MPIIGaze's `Evaluation Subset`.",
        metavar="DIR",
        parse=os.fspath,
        default_in_words="use each row once",
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(Settings, FoldOptions):
    """All that decides a run, apart from its stores."""

    split: Names = option(
        None,
        "Train on these splits, separated by commas. Validation and test splits are refused.",
        metavar="A,B",
        parse=name_list,
        default_in_words="the splits named train or all",
    )
    view: str | None = option(
        None,
        "Which view of the face the model is trained on.",
        choices=FACE_VIEWS,
        default_in_words="crop if all the stores have it, and otherwise norm",
    )


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """Where a model runs, and what feeds it."""

    device: str | None = option(
        None,
        "Where the model runs. `cuda` is an NVIDIA GPU, and `mps` is Apple's GPU.",
        metavar="cpu|cuda[:N]|mps",
        default_in_words="an NVIDIA GPU if one works, and otherwise the CPU",
    )
    workers: int | None = option(
        None,
        "How many threads load the samples.",
        limits=(0, _MOST),
        metavar="N",
        default_in_words="one for each CPU core, up to 8",
    )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(DeviceOptions, RunOptions):
    """All options of `train`."""

    save_every: float = option(
        120.0,
        "How many seconds pass between the saved states from which interrupted training resumes.",
        metavar="SECONDS",
    )


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(DeviceOptions):
    """How a run is applied to a store."""

    force: bool = option(False, "Run the model even on faces that are framed differently from its training data.")
    batch_size: int = option(64, "How many samples the model takes at a time.", limits=(1, _MOST), metavar="N")
