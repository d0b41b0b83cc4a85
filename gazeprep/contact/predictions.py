"""`gazeprep contact predict`: eye contact for each frame, and the table that holds it."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep._util.outputs import Output, output_file
from gazeprep._util.paths import PathLike
from gazeprep._util.sheet import read_sheet
from gazeprep._util.spreadsheet import write_csv
from gazeprep.contact.detector import EyeContactDetector
from gazeprep.contact.observations import BOX, IDENTITY, TRACK, Observations, model_checksum, observe
from gazeprep.contact.settings import ContactOptions
from gazeprep.errors import GazeprepError
from gazeprep.training.selection import Stores

RECORDING = IDENTITY[:3]


@dataclass
class Predictions:
    """Eye contact in N frames: the result of `predict`.

    Attributes:
        identity: Arrays (N,) that name each frame: `subject`, `recording`, `camera_id`, `frame`, and `time` in seconds.
            For videos there are also `track`, and the face's box from `box_x1` to `box_y2`.
        eye_contact: (N,) 1 for eye contact, 0 for none, or NaN for a frame without a usable face.
        score: (N,) The classifier's score, which is above 0 for eye contact.
        files: The files that were written.
    """

    identity: dict[str, Array]
    eye_contact: Array
    score: Array
    files: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, detector: EyeContactDetector, seen: Observations) -> "Predictions":
        """What a fitted detector says of these frames."""
        faces = seen.faces(detector.settings.min_confidence)
        score = np.where(faces, detector.decision_function(seen.features), np.nan)
        return cls(seen.identity, np.where(faces, score > 0, np.nan), score)

    @classmethod
    def read(cls, path: Path) -> "Predictions":
        """Read a table as `write` makes it. Only `time` and `eye_contact` are needed. Raises BadFile if unfit."""
        sheet = read_sheet(path, "eye_contact")
        if "time" not in sheet.columns:
            raise BadFile(path, "has no column time, in seconds")
        for row, detail in sheet.misshapen.items():
            raise BadFile(path, f"line {sheet.lines[row]} has {detail}")
        (time, no_number), (contact, no_truth) = sheet.numbers("time"), sheet.numbers("eye_contact", truth=True)
        track = sheet.numbers(TRACK)[0] if TRACK in sheet.columns else np.zeros(len(sheet))
        for wrong, fault in (
            (~((track >= 0) & (track < 2**31) & (track.round() == track)), "track is not a whole number"),
            (no_number | np.isinf(time), "time is not a number of seconds"),
            (no_truth | ~(np.isin(contact, (0, 1)) | np.isnan(contact)), "eye_contact is not 1, 0 or empty"),
        ):
            if wrong.any():
                raise BadFile(path, f"line {sheet.lines[wrong.argmax()]}: {fault}")
        names = {name: np.array(sheet.columns.get(name, [""] * len(sheet)), object) for name in IDENTITY[:4]}
        return cls(names | {"time": time, TRACK: track.astype(int)}, contact, np.full(len(sheet), np.nan))

    def write(self, output: Output, name: str) -> None:
        """Draft the table under this name."""
        verdicts = [None if np.isnan(value) else int(value) for value in self.eye_contact]
        columns = {name: self.identity[name].tolist() for name in IDENTITY}
        columns |= {"eye_contact": verdicts, "score": self.score.round(4).tolist()}
        columns |= {name: self.identity[name].tolist() for name in (TRACK, *BOX) if name in self.identity}
        write_csv(output.draft(name), list(columns), zip(*columns.values(), strict=True))
        self.files = output.files

    def to_dict(self) -> dict[str, Any]:
        """The counts and the files, as `--json` prints them."""
        contact, away = (int(np.sum(self.eye_contact == value)) for value in (1, 0))
        frames = len(self.eye_contact)
        return {
            "frames": frames,
            "contact": contact,
            "away": away,
            "unknown": frames - contact - away,
            "files": self.files,
        }

    def __str__(self) -> str:
        counts = "{frames} frames: {contact} with eye contact, {away} without, {unknown} with no usable face"
        return "\n".join([counts.format(**self.to_dict()), *self.files])


@ContactOptions.document
def predict(
    run: PathLike,
    detector: PathLike | EyeContactDetector,
    stores: Stores,
    out: PathLike | None = None,
    *,
    progress: bool = True,
    **given: Any,
) -> Predictions:
    """Say for each frame of a store whether there is eye contact.

    Args:
        run: The gaze model: a run's folder, or a checkpoint file.
        detector: A detector that was fitted with this model, or its file.
        stores: One store or several, whose patches are made like the run's training data.
        out: A CSV file to write, with a row for each frame. `attention` reads it. Without `out`, nothing is written.
        progress: Whether to show progress bars.
        **given: The options below.

    Returns:
        The answer for each frame.

    Raises:
        GazeprepError: The detector was fitted with another model. It records the checksum of its model's checkpoint.
    """
    options, detector = ContactOptions.of(given), detector_for(run, detector)
    with nullcontext() if out is None else output_file(out, "contact predict", overwrite=options.overwrite) as output:
        predictions = Predictions.of(detector, observe(run, stores, options, progress))
        if output:
            predictions.write(output, output.main)
    return predictions


def detector_for(run: PathLike, detector: PathLike | EyeContactDetector) -> EyeContactDetector:
    """The detector, loaded if it is a file. Raises GazeprepError if it was fitted on another run's features."""
    loaded = detector if isinstance(detector, EyeContactDetector) else EyeContactDetector.load(detector)
    if loaded.model_checksum not in (None, model_checksum(run)):
        name = "the detector" if loaded is detector else detector
        raise GazeprepError(f"{name} was fitted with another model than {run}. Use that model, or fit a new detector.")
    return loaded
