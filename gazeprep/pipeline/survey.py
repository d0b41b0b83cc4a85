"""Reading a release's annotations on the workers. The driver learns only which rows there are, and their digests."""

import copy
import hashlib
import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from tqdm import tqdm

from gazeprep._util.arrays import Array, run_starts
from gazeprep.datasets.release import Release, Source
from gazeprep.datasets.table import EXTRA, Check, Problem, Table
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.cluster import Workers

_SOURCES_PER_TASK = 128
RunKey = tuple[str, str, str]  # subject, recording, camera_id


@dataclass
class Surveyed:
    """What one source holds."""

    source: Source
    digests: Array
    runs: dict[RunKey, int]  # rows of each
    video_frames: int  # how many lie between the first and the last row of each video
    skipped: Counter[str]
    problems: list[Problem] = field(default_factory=list)
    failed_checks: list[Check] = field(default_factory=list)
    extra: dict[str, str] = field(default_factory=dict)  # a lab's own columns and their data types
    media_sizes: Array | None = None


def survey(workers: Workers, release: Release, sources: list[Source], recheck: bool, progress: bool) -> list[Surveyed]:
    size = min(math.ceil(len(sources) / (8 * workers.count)), _SOURCES_PER_TASK) or 1
    batches = [sources[start : start + size] for start in range(0, len(sources), size)]
    results = {}
    with tqdm(desc="planning", total=len(sources), unit="file", leave=False, delay=2, disable=not progress) as bar:
        for index, surveyed in workers.map(survey_sources, (release, recheck), batches):
            results[index] = surveyed
            bar.update(len(surveyed))
    return [surveyed for index in sorted(results) for surveyed in results[index]]


def survey_sources(shared: tuple[Release, bool], sources: list[Source]) -> list[Surveyed]:
    return [_survey_source(*shared, source) for source in sources]


def _survey_source(release: Release, recheck: bool, source: Source) -> Surveyed:
    table = read_source(release, source)
    if not source.has_pictures:
        return Surveyed(source, np.empty(0, np.uint64), {}, 0, table.skipped + Counter(no_pictures=len(table)))
    keys = [table[name] for name in ("subject", "recording", "camera_id")]
    starts = run_starts(*keys)
    lengths = np.diff(starts, append=len(table)).tolist()
    steps = np.diff(table["position"])
    surveyed = Surveyed(
        source,
        row_digests(table),
        dict(zip(zip(*(column[starts] for column in keys), strict=True), lengths, strict=True)),
        0 if release.patch_size else int(steps[steps > 0].sum()),
        table.skipped,
        table.problems,
        [check for check in table.checks if not check.passed],
        {name: _data_type(values) for name, values in table.columns.items() if name.startswith(EXTRA)},
    )
    if recheck:
        from gazeprep.datasets.frames import media_size

        sizes = {media: media_size(release.root / media) for media in set(table["media"])}
        surveyed.media_sizes = np.array([sizes[media] for media in table["media"]], np.int64)
    return surveyed


def read_source(release: Release, source: Source) -> Table:
    try:
        table = release.read(source)
    except FileNotFoundError:
        require_present(release, source)
        raise
    if table.problems:
        require_present(release, source)
    return table


def require_present(release: Release, source: Source) -> None:
    """Tell bad files from a disk that has gone away: the source must still be listed as it was."""
    narrowed = copy.copy(release)
    narrowed.selection = replace(release.selection, subjects=source.prefix[:1] or release.selection.subjects)
    try:
        present = release.root.is_dir() and source in narrowed.sources()
    except (GazeprepError, FileNotFoundError, NotADirectoryError):
        present = False
    if not present:
        raise GazeprepError(
            f"{release.root / source.file} or its pictures vanished during the build: is the disk gone?"
        )


def row_digests(table: Table) -> Array:
    """64 bits per row of its key, annotations and calibration. Where the media lie is no part of it."""
    if not len(table):
        return np.empty(0, np.uint64)
    numeric = [values.reshape(len(table), -1) for values in table.columns.values() if values.dtype.kind in "biuf"]
    # Single precision, one NaN and one zero: machines differ in the last bits of what readers compute.
    numbers = np.concatenate(numeric, axis=1, dtype=np.float32, casting="unsafe")
    numbers += 0
    numbers[np.isnan(numbers)] = np.nan
    names = [name for name, values in table.columns.items() if values.dtype.kind in "OU" and name != "media"]
    exact = ["frame", *(name for name in table.columns if name.startswith(EXTRA))]
    texts = zip(*(table[name].tolist() for name in names + exact), strict=True)
    digests = b"".join(
        hashlib.sha256(ascii(text).encode() + row.tobytes()).digest()[:8]
        for text, row in zip(texts, numbers, strict=True)
    )
    return np.frombuffer(digests, "<u8")


def _data_type(values: Array) -> str:
    return "string" if values.dtype.kind in "OU" else "float64"
