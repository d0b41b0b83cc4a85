"""The method's thresholds. Imports no NumPy, so that `--help` can use it.

`scripts/eye_contact.py tune` is the experiment behind the defaults.
"""

from dataclasses import dataclass

from gazeprep._util.options import Options, option

_LONGEST = 2**31  # seconds


@dataclass(frozen=True)
class Settings(Options):
    """How a detector is fitted. Distances on the camera plane are the degrees that they span from the median face."""

    min_confidence: float = option(0.6, "A face with a lower detection score counts as none.", limits=(0, 1))
    min_cluster: float = option(
        0.03, "The share of the gaze points that makes a cluster.", limits=(0.005, 0.5), metavar="SHARE"
    )
    max_offset: float = option(
        15.0, "How far from the camera the device's cluster may lie.", limits=(0, 80), metavar="DEGREES"
    )
    margin: float = option(5.0, "Points this near the device's cluster are unused.", limits=(0, 80), metavar="DEGREES")
    components: int = option(32, "The PCA's components; 0 for no PCA.", limits=(0, 2**16), metavar="N")
    kernel: str = option("rbf", "The SVM's kernel.", choices=("rbf", "linear"))
    cost: float = option(1.0, "The SVM's C.", limits=(1e-3, 100), metavar="C")
    seed: int = option(0, "The seed for the subsamples.", limits=(0, 2**31))


@dataclass(frozen=True)
class GlanceRule(Options):
    """How frames with eye contact become glances. All values are seconds."""

    max_gap: float = option(
        0.5,
        "An interruption up to this long, such as a blink, ends no glance.",
        limits=(0, _LONGEST),
        metavar="SECONDS",
    )
    min_glance: float = option(
        0.3, "A shorter glance is flicker, and counts as away.", limits=(0, _LONGEST), metavar="SECONDS"
    )
    max_hold: float = option(
        1.0, "A frame stands until the next, but at most this long.", limits=(1e-6, _LONGEST), metavar="SECONDS"
    )
