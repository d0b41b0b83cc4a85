"""The options of eye-contact detection. Imports no NumPy, so that `--help` can use it."""

from dataclasses import dataclass

from gazeprep._util.options import Options, option
from gazeprep.options import RowOptions
from gazeprep.training.options import InferenceOptions

_LONGEST = 2**31  # seconds


@dataclass(frozen=True, kw_only=True)
class ContactOptions(InferenceOptions, RowOptions):
    """The options that `fit`, `predict` and `evaluate` share: which rows of the stores they read, and how."""

    overwrite: bool = option(False, "Replace earlier results.")


@dataclass(frozen=True)
class Settings(Options):
    """How an eye-contact detector is fitted.

    Distances on the camera plane are given in degrees, as seen from a face at the median distance. The variant in the
    paper of Bâce, Staal and Bulling is `margin=0, components=0`.

    The defaults were chosen on synthetic recordings of six people. One option was varied at a time, and detectors that
    were fitted on four people were scored on all frames of the other two, in turn. Differences under 0.01 are noise.

    | Option | Matthews correlation by value, with the default in bold |
    |---|---|
    | `min_confidence` | 0.5: 0.899, **0.6: 0.895**, 0.7: 0.887, 0.75: 0.883 |
    | `min_cluster` | 0.01: 0.894, **0.03: 0.895**, 0.1: 0.893 |
    | `margin` | 0: 0.891, 2: 0.892, 3: 0.890, **5: 0.895**, 8: 0.894 |
    | `components` | 4: 0.865, 8: 0.892, 16: 0.895, **32: 0.895**, 64: 0.892, 0: 0.896 |
    | `kernel` | **rbf: 0.895**, linear: 0.870 |
    | `cost` | 0.1: 0.879, **1: 0.895**, 10: 0.892 |

    In those recordings, the device's cluster lies 9.3° from the camera (8.6° to 10.4° for single people). When the
    frames with eye contact are removed, the nearest cluster lies at 15.6° (12.6° to 22.5°). So the default `max_offset`
    of 15° does not catch every recording in which nobody looks at the device.
    """

    min_confidence: float = option(
        0.6, "Ignore faces whose detection score is lower than this.", limits=(0, 1), metavar="SCORE"
    )
    min_cluster: float = option(
        0.03, "The smallest fraction of all gaze points that counts as a cluster.", limits=(0.005, 0.5), metavar="F"
    )
    max_offset: float = option(
        15.0,
        "How far from the camera the cluster of looks at the device may lie, in degrees.",
        limits=(0, 80),
        metavar="DEGREES",
    )
    margin: float = option(
        5.0,
        "Gaze points that lie outside the device's cluster, but within this many degrees of it, are left out of the "
        "fit.",
        limits=(0, 80),
        metavar="DEGREES",
    )
    components: int = option(
        32,
        "How many principal components of the model's features the classifier uses. With 0 it uses the features as "
        "they are.",
        limits=(0, 2**16),
        metavar="N",
    )
    kernel: str = option(
        "rbf", "The kernel of the classifier, which is a support vector machine.", choices=("rbf", "linear")
    )
    cost: float = option(
        1.0,
        "The classifier's penalty C for a misclassified frame. A higher value fits the frames more closely.",
        limits=(1e-3, 100),
        metavar="C",
    )
    seed: int = option(0, "The random seed for choosing the frames to fit on.", limits=(0, 2**31), metavar="N")


@dataclass(frozen=True)
class GlanceRule(Options):
    """How frames with eye contact become glances. All values are seconds of the frames' own time stamps.

    A frame lasts until the next one, but no longer than `max_hold`, and the remaining time is unknown. Eye contact on
    both sides of an interruption of up to `max_gap` is then joined into one glance. A glance that is still shorter than
    `min_glance` counts as looking away.

    On the synthetic recordings that `Settings` describes, a person's number of glances is off by 49% on average without
    these rules, and by 5% with the defaults. A `min_glance` of 0.5 gives 2%, but only because those recordings have no
    glance under a second. Real glances can be that short.
    """

    max_gap: float = option(
        0.5,
        "An interruption of up to this many seconds, such as a blink, does not end a glance.",
        limits=(0, _LONGEST),
        metavar="SECONDS",
    )
    min_glance: float = option(
        0.3,
        "Eye contact that lasts fewer seconds than this counts as looking away.",
        limits=(0, _LONGEST),
        metavar="SECONDS",
    )
    max_hold: float = option(
        1.0,
        "A frame's result holds until the next frame, but for at most this many seconds. The time after that counts "
        "as unknown.",
        limits=(1e-6, _LONGEST),
        metavar="SECONDS",
    )
