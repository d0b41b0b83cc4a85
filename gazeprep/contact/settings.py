"""The method's thresholds. Imports no NumPy, so that `--help` can use it."""

from dataclasses import dataclass

from gazeprep._util.options import Options, option

_LONGEST = 2**31  # seconds


@dataclass(frozen=True)
class Settings(Options):
    """How a detector is fitted. Distances on the camera plane are the degrees that they span from the median face."""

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
    """How frames with eye contact become glances. All values are seconds."""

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
