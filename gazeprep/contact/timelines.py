"""`gazeprep contact attention`: videos, a store or a table of predictions to glances and a timeline."""

import logging
import math
import tempfile
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from gazeprep._util.outputs import Output, output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.spreadsheet import write_csv
from gazeprep._util.strict_json import write_json
from gazeprep.contact.detector import EyeContactDetector
from gazeprep.contact.fitting import fit_observed
from gazeprep.contact.glances import GlanceRule, Timeline
from gazeprep.contact.observations import observe
from gazeprep.contact.plots import plot_timelines
from gazeprep.contact.predictions import RECORDING, Predictions, detector_for
from gazeprep.datasets.custom.media import is_media
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.store.reader import open_store

log = logging.getLogger(__name__)
_TIMELINES_PER_PICTURE = 16
_EVERYTHING, _SUMMARY, _GLANCES = "attention.json", "attention.csv", "glances.csv"
_PREDICTIONS, _PLANE = "predictions.csv", "plane.png"
Recording = tuple[str, ...]  # subject, recording, camera_id


@dataclass
class Attention:
    rule: GlanceRule
    timelines: dict[Recording, Timeline]
    files: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, predictions: Predictions, rule: GlanceRule) -> "Attention":
        time, members = predictions.identity["time"], defaultdict(list)
        names = list(zip(*(predictions.identity[name].tolist() for name in RECORDING), strict=True))
        for row in np.argsort(time)[: np.isfinite(time).sum()].tolist():
            members[names[row]].append(row)
        timelines = {}
        for name, rows in sorted(members.items()):
            if (same := np.diff(time[rows]) == 0).any():
                raise GazeprepError(f"{_title(name)} has two frames at {time[rows][same.argmax()]:g} s")
            if len(rows) > 1:
                timelines[name] = Timeline.of(time[rows], predictions.eye_contact[rows], rule)
        if not timelines:
            raise GazeprepError("no recording has two frames with time stamps: attention needs video")
        if left_out := len(time) - sum(len(members[name]) for name in timelines):
            log.warning("%d frames are left out: they have no time stamp, or are their recording's only one", left_out)
        return cls(rule, timelines)

    def to_dict(self) -> dict[str, Any]:
        recordings = [
            dict(zip(RECORDING, name, strict=True))
            | timeline.metrics()
            | {"glance_list": list(map(asdict, timeline.glances)), "spans": list(map(asdict, timeline.spans))}
            for name, timeline in self.timelines.items()
        ]
        return {"rule": asdict(self.rule), "recordings": recordings, "files": self.files}

    def __str__(self) -> str:
        text = (
            "{0}: {glances} glances, {shifts_toward} shifts toward and {shifts_away} away; {contact_seconds:.1f} s of "
            "eye contact, {away_seconds:.1f} s away, {unknown_seconds:.1f} s unknown"
        )
        return "\n".join([*(text.format(_title(n), **t.metrics()) for n, t in self.timelines.items()), *self.files])

    def write(self, output: Output) -> None:
        """Draft the tables and the pictures."""
        items = list(self.timelines.items())
        write_csv(
            output.draft(_SUMMARY),
            [*RECORDING, *items[0][1].metrics()],
            ([*n, *_rounded(*t.metrics().values())] for n, t in items),
        )
        write_csv(
            output.draft(_GLANCES),
            [*RECORDING, "start_seconds", "end_seconds", "seconds", "shift_toward", "shift_away"],
            (
                [*name, *_rounded(one.start, one.end, one.duration, int(one.shift_toward), int(one.shift_away))]
                for name, timeline in items
                for one in timeline.glances
            ),
        )
        everything = {name: value for name, value in self.to_dict().items() if name != "files"}
        write_json(output.draft(_EVERYTHING), everything)
        pictures = _timeline_names(len(items))
        for start, picture in zip(range(0, len(items), _TIMELINES_PER_PICTURE), pictures, strict=True):
            page = items[start : start + _TIMELINES_PER_PICTURE]
            plot_timelines([(_title(name), timeline) for name, timeline in page], output.draft(picture))
        self.files += [str(output.folder / name) for name in (_SUMMARY, _GLANCES, _EVERYTHING, *pictures)]


def attention(
    source: PathLike,
    out: PathLike | None = None,
    *,
    run: PathLike | None = None,
    fitted: PathLike | EyeContactDetector | None = None,
    max_gap: float = GlanceRule.max_gap,
    min_glance: float = GlanceRule.min_glance,
    max_hold: float = GlanceRule.max_hold,
    fov: float | None = None,
    calibration: PathLike | None = None,
    stride: int | None = None,
    detector_model: PathLike | None = None,
    landmarks: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Attention:
    """When, how often and how long people look. With `out`, tables and pictures go into that folder.

    `source` is a CSV file of predictions; or, with a `run`, a store, a video or a folder of videos. Without a `fitted`
    detector, one is fitted on the source itself, with `settings`.
    """
    rule, path = GlanceRule(max_gap, min_glance, max_hold), Path(source).expanduser()
    is_table, is_store = (
        path.suffix.lower() in (".csv", ".tsv"),
        path.suffix in (".zarr", ".zip") or (path / "zarr.json").exists(),
    )
    reading: dict[str, Any] = {
        "fov": fov,
        "calibration": calibration,
        "stride": stride,
        "workers": workers,
        "scheduler": scheduler,
    }
    if is_table and (run or fitted or settings):
        raise UsageError(f"{path} is read as finished predictions, so a run and a detector do not apply")
    if (is_table or is_store) and any(value is not None for value in (*reading.values(), detector_model, landmarks)):
        raise UsageError(f"the options for reading a video do not apply to {path}")
    if not is_table and run is None:
        raise UsageError(f"finding eye contact in {path} needs a gaze model: give --run")
    if fitted and settings:
        raise UsageError(f"{', '.join(settings)}: a fitted detector has its settings already")
    names = [_EVERYTHING, _SUMMARY, _GLANCES]
    inputs = [path, calibration, fitted]
    if is_table:
        inputs.append(path.with_name(_PLANE))  # it explains the predictions, and stays as long as they do
    else:
        names += [_PREDICTIONS, *_timeline_names(_most_recordings(path, is_store)), *([] if fitted else [_PLANE])]

    guard = output_folder(out, "contact attention", names, overwrite=overwrite, inputs=inputs) if out else nullcontext()
    with guard as output:
        if run is None:
            predictions = Predictions.read(path)
        else:
            detector = detector_for(run, fitted) if fitted else EyeContactDetector(**settings)
            # Beside the results, where a cluster's workers can see it too.
            with tempfile.TemporaryDirectory(dir=output.scratch if output else None) as scratch:
                if not is_store:
                    from gazeprep.pipeline.build import build
                    from gazeprep.training.checkpoint import build_options

                    framing = build_options(run, detector_model, landmarks)
                    path = build("custom", path, Path(scratch, "faces.zarr"), progress=progress, **framing, **reading)
                seen = observe(run, path, force=force, device=device, progress=progress)
            if not fitted:
                fit_observed(detector, seen, output, _PLANE)
            predictions = Predictions.of(detector, seen)
            if output:
                predictions.files += [] if fitted else [str(output.folder / _PLANE)]
                predictions.write(output, _PREDICTIONS)
        result = Attention.of(predictions, rule)
        result.files += predictions.files
        if output:
            result.write(output)
    return result


def _most_recordings(source: Path, is_store: bool) -> int:
    if is_store:
        return len(open_store(source).spans())
    return max(sum(is_media(file.name) for file in source.rglob("*")), 1)


def _timeline_names(recordings: int) -> list[str]:
    pages = math.ceil(recordings / _TIMELINES_PER_PICTURE)
    return ["timeline.png", *(f"timeline-{page}.png" for page in range(2, pages + 1))]


def _title(name: Recording) -> str:
    """Without the fields that a lab did not give."""
    return " ".join(unquote(part) for part in name if part not in ("", "unknown", "0")) or "the recording"


def _rounded(*values: float) -> list[float]:
    return [round(value, 6) for value in values]
