"""What a gaze model sees in videos: one row for each frame of each tracked face."""

from collections import defaultdict
from threading import Event
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep._util.threads import in_threads
from gazeprep.contact.observations import BOX, IDENTITY, TRACK, Observations
from gazeprep.datasets.release import Source
from gazeprep.datasets.table import Table
from gazeprep.errors import GazeprepError
from gazeprep.options import WorkerOptions
from gazeprep.prediction.predictor import Predictor
from gazeprep.prediction.streams import MediaFiles

Sighting = dict[str, Any]  # a face's `confidence`, `features`, `origin`, `gaze` and each edge of its BOX
Track = dict[int, Sighting]  # by row of the file's table


def observe_videos(
    run: PathLike,
    media: PathLike,
    min_confidence: float,
    progress: bool,
    stride: int | None = None,
    workers: int | None = None,
    follow: bool = False,
    **options: Any,
) -> Observations:
    """Run a model on a video or a folder of them.

    Args:
        run: The gaze model.
        media: The file or the folder.
        min_confidence: A track is left out unless the detector is this sure of it in two frames.
        progress: Whether to show a progress bar.
        stride: Take every Nth frame.
        workers: How many files are worked on at once.
        follow, **options: For `Predictor`.

    Raises:
        GazeprepError: No frame can be read.
    """
    files = MediaFiles(media, stride, options.get("fov"), options.get("calibration"))
    threads = WorkerOptions.of({"workers": workers}).workers or 1
    predictor, stop = Predictor(run, follow=follow, **options), Event()
    predictor.preprocessor.detector  # noqa: B018  (loaded once, before the threads)

    def observe_file(source: Source) -> list[dict[str, Array]]:
        table, tracks = files.table(source), defaultdict[int, Track](dict)
        readable = np.zeros(len(table), bool)
        for row, result in enumerate(files.results(predictor, table)):
            if stop.is_set():
                return []
            readable[row] = result.ideal is not None
            for number, face in enumerate(result.faces):
                sighting = {"confidence": face.score, "features": face.features, "origin": face.origin}
                sighting |= {"gaze": face.gaze} | dict(zip(BOX, face.bbox.round(1), strict=True))
                tracks[number if face.track is None else face.track][row] = sighting
            bar.update()
        kept = [
            track
            for _, track in sorted(tracks.items())
            if sum(sighting["confidence"] >= min_confidence for sighting in track.values()) >= min(2, len(table))
        ]
        return _track_rows(table, readable, kept, predictor.network.feature_count) if len(table) else []

    with progress_bar("attention", None, "frames", progress) as bar:
        parts = [part for parts in in_threads(observe_file, files.sources, threads, stop) for part in parts]
    if not any(part["readable"].any() for part in parts):
        raise GazeprepError(f"{media} has no frame that can be read")
    joined = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    count = len(joined["readable"])
    return Observations(
        {name: joined.pop(name) for name in (*IDENTITY, TRACK, *BOX)},
        **joined,
        head_degrees=np.full((count, 2), np.nan),
        label=np.full(count, np.nan),
        visibility=np.full(count, "", object),
    )


def _track_rows(table: Table, readable: Array, tracks: list[Track], feature_count: int) -> list[dict[str, Array]]:
    """Each track's rows, from its first sighting to its last. A file with one track, or none, keeps all its frames."""
    parts = []
    for number, track in enumerate(tracks or [{}]):
        rows = np.arange(min(track), max(track) + 1) if len(tracks) > 1 else np.arange(len(table))
        seen = {
            **{name: np.full(len(rows), np.nan) for name in ("confidence", *BOX)},
            "features": np.full((len(rows), feature_count), np.nan, np.float32),
            "origin": np.full((len(rows), 3), np.nan),
            "gaze": np.full((len(rows), 3), np.nan),
        }
        for row, sighting in track.items():
            for name, value in sighting.items():
                seen[name][row - rows[0]] = value
        identity = {name: table[name][rows] for name in IDENTITY} | {TRACK: np.full(len(rows), number)}
        parts.append(identity | seen | {"readable": readable[rows]})
    return parts
