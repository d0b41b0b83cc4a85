"""Reading a release on the workers. The driver learns only which rows there are, and their digests."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.progress import progress_bar
from gazeprep.datasets.frames import CONTENT
from gazeprep.datasets.release import Release, Source
from gazeprep.datasets.self_checks import Verdict, drop_contradicted
from gazeprep.datasets.table import EXTRA, Check, Problem, Table
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.cluster import Workers
from gazeprep.pipeline.digests import row_digests
from gazeprep.pipeline.plan import Plan, new_rows
from gazeprep.recipe import Recipe
from gazeprep.revisions import revisions_for
from gazeprep.store.inventory import set_keys


@dataclass
class Surveyed:
    """What one source holds."""

    source: Source
    rows: Array  # planned rows
    skipped: Counter[str]
    problems: list[Problem] = field(default_factory=list)
    failed_checks: list[Check] = field(default_factory=list)
    extra: dict[str, str] = field(default_factory=dict)  # a lab's own columns and their data types
    video_frames: int = 0
    contradicted: int = 0  # rows lost to a failed self-check


@dataclass
class Survey:
    """What a release holds."""

    plan: Plan  # to decode every row
    readable: set[tuple[str, ...]]  # the prefixes of the sources that have their annotations and pictures
    failed_checks: list[Check]
    verdict: Verdict = field(default_factory=Verdict)
    problem_sources: list[tuple[str, ...]] = field(default_factory=list)  # the source's prefix for each logged problem


def index_packed_subjects(workers: Workers, release: Release, progress: bool) -> None:
    """Have the workers enter the subjects that are compressed in an archive, before the driver lists them."""
    packed = release.packed_subjects()
    with progress_bar("indexing", len(packed), "subjects", progress) as bar:
        for _ in workers.map(_enter, None, packed):
            bar.update(1)


def _enter(_: None, folder: Path) -> bool:
    return folder.is_dir()


def survey(workers: Workers, release: Release, recipe: Recipe, with_stamps: bool, progress: bool) -> Survey:
    """Read all of a release's selected annotations; `with_stamps`, also ask the file system about each media file."""
    sources = release.sources()
    size = min(math.ceil(len(sources) / (8 * workers.count)), release.sources_per_task) or 1
    batches = [sources[start : start + size] for start in range(0, len(sources), size)]
    results = {}
    with progress_bar("planning", len(sources), "files", progress) as bar:
        for index, surveyed in workers.map(survey_sources, (release, with_stamps), batches):
            results[index] = surveyed
            bar.update(len(surveyed))
    return _combine(release, recipe, [surveyed for index in sorted(results) for surveyed in results[index]])


def _combine(release: Release, recipe: Recipe, surveyed: list[Surveyed]) -> Survey:
    rows = new_rows(sum(len(one.rows) for one in surveyed))
    plan = Plan(recipe, revisions_for(recipe, release.revision), release.card(), rows, {})
    plan.is_packed = bool(release.packed_subjects())
    result = Survey(plan, set(), [])
    skipped: dict[str, Counter[str]] = defaultdict(Counter)
    start = 0
    for number, one in enumerate(surveyed):
        one.rows["source"] = number
        rows[start : start + len(one.rows)] = one.rows
        start += len(one.rows)
        subject = "".join(one.source.prefix[:1])
        skipped[subject] += one.skipped
        plan.sources.append(one.source)
        plan.extra |= one.extra
        plan.log.problems += [replace(problem, subject=subject) for problem in one.problems]
        result.problem_sources += [one.source.prefix] * len(one.problems)
        plan.video_frames += one.video_frames
        result.failed_checks += one.failed_checks
        result.verdict.add(one.source, len(one.rows), one.contradicted, one.failed_checks)
        if one.source.has_pictures and (len(one.rows) or not one.problems):
            result.readable.add(one.source.prefix)
    plan.log.skipped = {subject: dict(counts) for subject, counts in skipped.items() if counts}
    return result


def survey_sources(shared: tuple[Release, bool], sources: list[Source]) -> list[Surveyed]:
    """A worker's share of `survey`."""
    return [_survey_source(*shared, source) for source in sources]


def _survey_source(release: Release, with_stamps: bool, source: Source) -> Surveyed:
    table = read_source(release, source)
    if not source.has_pictures:
        return Surveyed(source, new_rows(0), table.skipped + Counter(no_pictures=len(table)))
    rows = new_rows(len(table))
    set_keys(rows, table.columns)
    rows["digest"], rows["label_digest"] = row_digests(table)
    rows["source_row"] = np.arange(len(table))
    if with_stamps:
        rows[list(CONTENT.names or ())] = release.frames(table).stat_all()
        if (rows["media_size"] < 0).any():
            require_present(release, source)
    steps = np.diff(table["position"])
    return Surveyed(
        source,
        rows,
        table.skipped,
        table.problems,
        [check for check in table.checks if not check.passed],
        {name: _data_type(values) for name, values in table.columns.items() if name.startswith(EXTRA)},
        0 if release.patch_size else int(steps[steps > 0].sum()),
        table.contradicted,
    )


def read_source(release: Release, source: Source) -> Table:
    """A source's table, less what its self-checks rule out. Problems are believed only if its disk is still there."""
    try:
        table = release.read(source)
    except FileNotFoundError:
        require_present(release, source)
        raise
    if source.has_pictures:
        table = drop_contradicted(table, source.file)
    if table.problems:
        require_present(release, source)
    return table


def require_present(release: Release, source: Source) -> None:
    """Tell bad files from a disk that has gone away: the source must still be listed as it was."""
    if not release.still_has(source):
        raise GazeprepError(
            f"{release.root / source.file} or its pictures vanished during the build: is the disk gone?"
        )


def _data_type(values: Array) -> str:
    return "string" if values.dtype.kind in "OU" else "float64"
