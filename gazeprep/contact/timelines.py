"""`gazeprep contact attention`: videos, a store or a table of predictions to glances and a timeline."""

import logging
import math
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
from sklearn.utils import gen_batches

from gazeprep._util.outputs import Output, output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.spreadsheet import write_csv
from gazeprep._util.strict_json import write_json
from gazeprep.contact.detector import EyeContactDetector
from gazeprep.contact.fitting import fit_observed
from gazeprep.contact.glances import Timeline
from gazeprep.contact.observations import TRACK, Observations, observe
from gazeprep.contact.plots import plot_timelines
from gazeprep.contact.predictions import RECORDING, Predictions, detector_for
from gazeprep.contact.settings import ContactOptions, GlanceRule, Settings
from gazeprep.contact.videos import observe_videos
from gazeprep.datasets.custom.media import is_media
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.store.reader import open_store

log = logging.getLogger(__name__)
_TIMELINES_PER_PICTURE = 16
_EVERYTHING, _SUMMARY, _GLANCES = "attention.json", "attention.csv", "glances.csv"
_VIDEO_OPTIONS = ("fov", "calibration", "stride", "detector_model", "landmarks", "follow", "workers")
_PREDICTIONS, _PLANE = "predictions.csv", "plane.png"
_NAME = [*RECORDING, TRACK]
Name = tuple[Any, ...]  # subject, recording, camera_id and track


@dataclass
class Attention:
    """The result of `attention`.

    Attributes:
        rule: The rule that made the glances.
        timelines: A timeline for each tuple of subject, recording, camera_id and track.
        files: The files that were written.
    """

    rule: GlanceRule
    timelines: dict[Name, Timeline]
    files: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, predictions: Predictions, rule: GlanceRule) -> "Attention":
        """From the frames of any number of recordings, in any order."""
        frames = pd.DataFrame({TRACK: 0} | predictions.identity | {"contact": predictions.eye_contact})
        timed = frames.dropna(subset="time").sort_values("time")
        if len(doubled := timed[timed.duplicated([*_NAME, "time"])]):
            first = doubled.iloc[0]
            raise GazeprepError(
                f"{_title(tuple(first[_NAME]), first[TRACK] > 0)} has two frames at {first['time']:g} s"
            )
        usable = timed[timed.duplicated(_NAME, keep=False)]
        if usable.empty:
            raise GazeprepError("no recording has two frames with time stamps: attention needs video")
        if left_out := len(frames) - len(usable):
            log.warning("%d frames are left out: they have no time stamp, or are their recording's only one", left_out)
        timelines = {
            (*recording, int(track)): Timeline.of(rows["time"], rows["contact"], rule)
            for (*recording, track), rows in usable.groupby(_NAME)
        }
        return cls(rule, timelines)

    def to_dict(self) -> dict[str, Any]:
        """The rule and each timeline's metrics, glances and spans, as `--json` prints them."""
        recordings = [
            dict(zip(_NAME, name, strict=True))
            | timeline.metrics()
            | {"glance_list": list(map(asdict, timeline.glances)), "spans": list(map(asdict, timeline.spans))}
            for name, timeline in self.timelines.items()
        ]
        return {"rule": asdict(self.rule), "recordings": recordings, "files": self.files}

    def __str__(self) -> str:
        text = (
            "{0}: {glances} glances, {shifts_toward} shifts toward the device and {shifts_away} away from it; "
            "{contact_seconds:.1f} s of eye contact, {away_seconds:.1f} s looking away, {unknown_seconds:.1f} s unknown"
        )
        return "\n".join([*(text.format(title, **it.metrics()) for title, it in self._titled()), *self.files])

    def write(self, output: Output) -> None:
        """Draft the tables and the pictures."""
        items = list(self.timelines.items())
        summary = [[*name, *_rounded(*timeline.metrics().values())] for name, timeline in items]
        write_csv(output.draft(_SUMMARY), [*_NAME, *items[0][1].metrics()], summary)
        write_csv(
            output.draft(_GLANCES),
            [*_NAME, "start_seconds", "end_seconds", "seconds", "shift_toward", "shift_away"],
            (
                [*name, *_rounded(one.start, one.end, one.duration, int(one.shift_toward), int(one.shift_away))]
                for name, timeline in items
                for one in timeline.glances
            ),
        )
        write_json(
            output.draft(_EVERYTHING), {name: value for name, value in self.to_dict().items() if name != "files"}
        )
        for picture, page in zip(
            _timeline_names(len(items)), gen_batches(len(items), _TIMELINES_PER_PICTURE), strict=True
        ):
            plot_timelines(self._titled()[page], output.draft(picture))
        self.files = output.files

    def _titled(self) -> list[tuple[str, Timeline]]:
        shared = {name[:-1] for name in self.timelines if name[-1]}  # the recordings with several tracks
        return [(_title(name, name[:-1] in shared), timeline) for name, timeline in self.timelines.items()]


@Settings.document
@GlanceRule.document
def attention(
    source: PathLike,
    out: PathLike | None = None,
    *,
    run: PathLike | None = None,
    fitted: PathLike | EyeContactDetector | None = None,
    force: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool = True,
    **given: Any,
) -> Attention:
    """Find when, how often and how long people look at the device.

    A store has one face in each frame, and so one timeline for each recording. In a video, each face is tracked as
    `Preprocessor` describes, and its gaze starts at a fitted origin. If a video has several tracks, each timeline runs
    from its face's first frame to its last. A lone track covers the whole video. A track is left out unless its face
    reaches `min_confidence` in two frames.

    To see whose timeline a track is, look at the columns `box_x1` to `box_y2` of `predictions.csv`, which give the
    face's box in the undistorted frame. `gazeprep predict` may number the tracks differently, since it finds smaller
    faces and leaves no track out.

    | File in `out` | Content |
    |---|---|
    | `attention.csv` | The `Timeline.metrics` of each recording and track |
    | `glances.csv` | Each glance's start, end and duration, and whether the shifts toward and away were seen |
    | `attention.json` | Both of these, with the rule and the whole timeline |
    | `timeline.png` | Each timeline before and after the rule, 16 to a picture |
    | `predictions.csv` | With a `run`, the answer for each frame. Give it as the source to try another rule. |
    | `plane.png` | If a detector was fitted, the gaze points and their clusters |

    Args:
        source: A CSV file of predictions, which needs the columns `time` and `eye_contact`, and may have `subject`,
            `recording`, `camera_id` and `track`. With a `run`, it is a store, a video or a folder of videos.
        out: A folder for the tables and pictures. Without it, nothing is written.
        run: The gaze model: a run's folder, a checkpoint file or, for videos, an exported model.
        fitted: An eye-contact detector, or its file. Without it, one is fitted on the source.
        force: Accept patches that are not made like the run's training data.
        overwrite: Replace an earlier result in `out`.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default an NVIDIA GPU, if one works.
        progress: Whether to show progress bars.
        **given: The options below, of which those of `Settings` apply only if a detector is fitted. Videos also take
            `fov`, `calibration`, `stride`, `detector_model`, `landmarks` and `follow`, as `gazeprep.predict` does, and
            `workers`, the number of videos to work on at once.

    Returns:
        The timelines.

    Raises:
        NoContactCluster: A detector was to be fitted, and the gaze does not show both a device and something else.
    """
    rule, path = GlanceRule.of(given, [*Settings.declared(), *_VIDEO_OPTIONS]), Path(source).expanduser()
    video = {name: given[name] for name in _VIDEO_OPTIONS if given.get(name) is not None}
    settings = {name: given[name] for name in Settings.declared() if name in given}
    _check_options(path, run, fitted, settings, video)
    names, inputs = [_EVERYTHING, _SUMMARY, _GLANCES], [path, video.get("calibration"), fitted]
    if run is None:
        inputs.append(path.with_name(_PLANE))  # it explains the predictions, and stays as long as they do
    else:
        names += [_PREDICTIONS, *_timeline_names(_most_recordings(path)), *([] if fitted else [_PLANE])]

    guard = output_folder(out, "contact attention", names, overwrite=overwrite, inputs=inputs) if out else nullcontext()
    with guard as output:
        if run is None:
            predictions = Predictions.read(path)
        else:
            detector = detector_for(run, fitted) if fitted else EyeContactDetector(**settings)
            if _is_store(path):
                seen = observe(run, path, ContactOptions(force=force, device=device), progress)
            else:
                least = detector.settings.min_confidence
                seen = observe_videos(run, path, least, progress, force=force, device=device, **video)
            predictions = _predict(detector, seen, output, fit_first=not fitted)
        result = Attention.of(predictions, rule)
        if output:
            result.write(output)
    return result


def _check_options(source: Path, run: object, fitted: object, settings: dict[str, Any], video: dict[str, Any]) -> None:
    is_table = source.suffix.lower() in (".csv", ".tsv")
    if is_table and (run or fitted or settings):
        raise UsageError(f"{source} is read as finished predictions, so --run, --fitted and settings do not apply")
    if video and (is_table or _is_store(source)):
        raise UsageError(f"{source} is not a video, so these options do not apply: {', '.join(video)}")
    if not is_table and run is None:
        raise UsageError(f"finding eye contact in {source} needs a gaze model: give --run")
    if fitted and settings:
        raise UsageError(f"the detector in --fitted keeps the settings of its fit: leave out {', '.join(settings)}")


def _predict(detector: EyeContactDetector, seen: Observations, output: Output | None, fit_first: bool) -> Predictions:
    if fit_first:
        fit_observed(detector, seen, output, _PLANE)
    predictions = Predictions.of(detector, seen)
    if output:
        predictions.write(output, _PREDICTIONS)
    return predictions


def _is_store(source: Path) -> bool:
    return source.suffix in (".zarr", ".zip") or (source / "zarr.json").exists()


def _most_recordings(source: Path) -> int:
    if _is_store(source):
        return len(open_store(source).spans())
    return max(sum(is_media(file.name) for file in source.rglob("*")), 1)


def _timeline_names(recordings: int) -> list[str]:
    pages = math.ceil(recordings / _TIMELINES_PER_PICTURE)
    return ["timeline.png", *(f"timeline-{page}.png" for page in range(2, pages + 1))]


def _title(name: Name, with_track: bool) -> str:
    """Without the fields that a lab did not give."""
    recording = " ".join(unquote(part) for part in name[:-1] if part not in ("", "unknown", "0")) or "the recording"
    return f"{recording} track {name[-1]}" if with_track else recording


def _rounded(*values: float) -> list[float]:
    return [round(value, 6) for value in values]
