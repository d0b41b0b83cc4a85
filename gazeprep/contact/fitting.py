"""`gazeprep contact fit`: unlabelled stores to a detector."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.names import Names
from gazeprep._util.outputs import Output, output_file
from gazeprep._util.paths import PathLike
from gazeprep.contact.detector import EyeContactDetector
from gazeprep.contact.observations import Observations, model_checksum, observe
from gazeprep.contact.plots import plot_plane
from gazeprep.contact.settings import Settings
from gazeprep.errors import GazeprepError
from gazeprep.training.selection import Stores


@dataclass(frozen=True)
class Fit:
    """A fitted detector, the number of frames and of usable faces that it saw, and the files written."""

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
            "{faces} of {frames} frames have a usable face; {rays_away} of their gaze rays miss the camera plane.\n"
            "Clusters: {clusters}. The device's lies at ({device_mm[0]:.0f}, {device_mm[1]:.0f}) mm, "
            "{device_degrees:.1f} degrees from the camera.\n"
            "{positives} positives, {negatives} negatives, {unused} unused in the margin."
        )
        values = self.to_dict()
        return "\n".join([text.format(**values, rays_away=self.faces - values["points"]), *values["files"]])


@Settings.document
def fit(
    run: PathLike,
    stores: Stores,
    out: PathLike | None = None,
    *,
    split: Names = None,
    subjects: Names = None,
    force: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Fit:
    """Fit a detector on a run's features, using no label.

    Args:
        run: The gaze model: a run's folder, or a checkpoint file.
        stores: One store or several, of people who look at a device next to the camera, and elsewhere.
        out: The detector's file. A picture of the gaze plane goes beside it, even if the fit is refused.
        split, subjects: Take only these rows.
        force: Accept patches that are not made like the run's training data.
        overwrite: Replace an earlier result in `out`.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default an NVIDIA GPU, if one works.
        progress: Whether to show progress bars.
        **settings: The options below.

    Raises:
        NoContactCluster: The gaze does not show both a device and something else.
    """
    detector = EyeContactDetector(**settings)
    picture = f"{Path(out or '').expanduser().resolve().stem}-plane.png"
    with nullcontext() if out is None else output_file(out, "contact fit", picture, overwrite=overwrite) as output:
        seen = observe(run, stores, split, subjects, force=force, device=device, progress=progress)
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
        raise type(error)(f"{error} See {output.folder / picture}.") from None
    if output and detector.clusters:
        plot_plane(detector.clusters, output.draft(picture))
