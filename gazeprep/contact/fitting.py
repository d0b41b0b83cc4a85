"""`gazeprep contact fit`: unlabelled stores to a detector."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.outputs import Output, output_file
from gazeprep._util.paths import PathLike
from gazeprep.contact.detector import EyeContactDetector
from gazeprep.contact.observations import Observations, model_checksum, observe
from gazeprep.contact.plots import plot_plane
from gazeprep.contact.settings import ContactOptions, Settings
from gazeprep.errors import GazeprepError
from gazeprep.training.selection import Stores


@dataclass(frozen=True)
class Fit:
    """The result of `fit`.

    Attributes:
        detector: The fitted detector.
        frames: How many frames were read.
        faces: How many of them have a usable face.
        files: The detector's file and the picture of the gaze points, if they were written.
    """

    detector: EyeContactDetector
    frames: int
    faces: int
    files: list[Path]

    def to_dict(self) -> dict[str, Any]:
        """The counts, the settings and the files, as `--json` prints them."""
        found = self.detector.clusters.summary() if self.detector.clusters else {}
        return {
            "frames": self.frames,
            "faces": self.faces,
            **found,
            "settings": asdict(self.detector.settings),
            "files": list(map(str, self.files)),
        }

    def __str__(self) -> str:
        text = (
            "{faces} of {frames} frames have a usable face. In {rays_away} of them the gaze misses the camera plane.\n"
            "Clusters of gaze points: {clusters}. The one taken for the device lies {device_degrees:.1f} degrees from "
            "the camera, at ({device_mm[0]:.0f}, {device_mm[1]:.0f}) mm.\n"
            "{positives} frames were labelled as eye contact and {negatives} as looking away. {unused} were too near "
            "the device's cluster to tell."
        )
        values = self.to_dict()
        return "\n".join([text.format(**values, rays_away=self.faces - values["points"]), *values["files"]])


@ContactOptions.document
@Settings.document
def fit(
    run: PathLike,
    stores: Stores,
    out: PathLike | None = None,
    *,
    progress: bool = True,
    **given: Any,
) -> Fit:
    """Fit an eye-contact detector to a gaze model's features, without labels.

    `EyeContactDetector.fit` describes the method. Each gaze ray starts at the origin that the store has for the face:
    the annotated one or, in a store that was built with a face detector, the fitted one. Where a store of crops has no
    such origin, the ray starts on the line of sight to the box, at the distance at which the box is 190 mm wide.

    On the synthetic people of the manual's eye-contact guide, the origin is off by the amounts below, as the median
    and the 95th percentile. An error in distance mostly scales the plane about the camera, which keeps the clusters.

    | Origin | Position | Distance | Direction |
    |---|---|---|---|
    | Fitted to five landmarks | 15, 39 mm | 3.2%, 8.2% | 0.2°, 0.4° |
    | From the box, which is narrower than 190 mm for these faces | 58, 97 mm | 12.1%, 19.5% | 1.2°, 2.3° |

    Args:
        run: The gaze model: a run's folder, or a checkpoint file.
        stores: One store or several, of people who look both at a device next to the camera and elsewhere. Their
            patches must be made like the run's training data.
        out: The file to save the detector in. A picture of the gaze points is written beside it as `NAME-plane.png`,
            even if the fit is refused. Without `out`, nothing is written.
        progress: Whether to show progress bars.
        **given: The options below.

    Returns:
        The detector, with counts of what it was fitted on.

    Raises:
        NoContactCluster: The gaze does not show both a device and something else.
    """
    options = ContactOptions.of(given, others=Settings.declared())
    detector = EyeContactDetector(**asdict(Settings.of(given, others=ContactOptions.declared())))
    picture = f"{Path(out or '').expanduser().resolve().stem}-plane.png"
    guard = nullcontext() if out is None else output_file(out, "contact fit", picture, overwrite=options.overwrite)
    with guard as output:
        seen = observe(run, stores, options, progress)
        fit_observed(detector, seen, output, picture)
        detector.model_checksum = model_checksum(run)
        if output:
            output.draft(output.main).write_bytes(detector.to_bytes())
    return Fit(
        detector,
        len(seen.gaze),
        int(np.sum(seen.faces(detector.settings.min_confidence))),
        [output.path, output.folder / picture] if output else [],
    )


def fit_observed(detector: EyeContactDetector, seen: Observations, output: Output | None, picture: str) -> None:
    """Fit, and draft the gaze plane as `picture`. If the fit is refused, the picture is published alone."""
    try:
        detector.fit(seen.features, seen.origin, seen.gaze, seen.confidence)
    except GazeprepError as error:
        if output is None or detector.clusters is None:
            raise
        plot_plane(detector.clusters, output.draft(picture))
        output.publish(keep_earlier=True)
        raise type(error)(f"{error} The gaze points are drawn in {output.folder / picture}.") from None
    if output and detector.clusters:
        plot_plane(detector.clusters, output.draft(picture))
