"""`gazeprep contact fit`: unlabelled stores to a detector."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.names import Names
from gazeprep._util.paths import PathLike
from gazeprep.contact.clusters import NoContactCluster
from gazeprep.contact.detector import EyeContactDetector
from gazeprep.contact.observations import Observations, Stores, model_checksum, observe
from gazeprep.contact.outputs import claim
from gazeprep.contact.plots import plot_plane


@dataclass(frozen=True)
class Fit:
    detector: EyeContactDetector
    frames: int
    faces: int
    files: list[Path]

    def to_dict(self) -> dict[str, Any]:
        found = self.detector.clusters.summary() if self.detector.clusters else {}
        files = list(map(str, self.files))
        return {
            "frames": self.frames,
            "faces": self.faces,
            **found,
            "settings": asdict(self.detector.settings),
            "files": files,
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
    """Fit a detector on a run's features, using no label. `settings` are those of `Settings`.

    It is saved as `out`, with a picture of the gaze plane beside it; that picture is drawn even if the fit is refused.
    """
    detector = EyeContactDetector(**settings)
    files = [] if out is None else [claim(out, overwrite)]
    files += [file.with_name(f"{file.stem}-plane.png") for file in files]
    seen = observe(run, stores, split, subjects, force=force, device=device, progress=progress)
    fit_observed(detector, seen, files[1] if files else None)
    detector.model_checksum = model_checksum(run)
    if files:
        detector.save(files[0])
    return Fit(detector, len(seen.gaze), int(np.sum(seen.faces(detector.settings.min_confidence))), files)


def fit_observed(detector: EyeContactDetector, seen: Observations, picture: Path | None) -> None:
    try:
        detector.fit(seen.features, seen.origin, seen.gaze, seen.confidence)
    except NoContactCluster as error:
        raise NoContactCluster(f"{error} See {picture}." if picture and detector.clusters else str(error)) from None
    finally:
        if picture and detector.clusters:
            plot_plane(detector.clusters, picture)
