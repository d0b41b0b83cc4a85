"""Checking a raw release before the long job: what is there, what is damaged, and whether its geometry adds up."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from gazeprep._util.archives import shared_indexes
from gazeprep._util.file_errors import BadFile
from gazeprep._util.progress import progress_bar
from gazeprep._util.threads import in_threads
from gazeprep.datasets.files import Listing
from gazeprep.datasets.manifest import dataset_options, find_manifest
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.self_checks import Verdict, drop_contradicted
from gazeprep.datasets.table import Check, Problem, Table
from gazeprep.media.headers import MediaError
from gazeprep.media.video_index import video_length

_SHOWN = 10  # lines of each kind in the text; the JSON has them all
_MOST_THREADS = 8
_SLACK = 2  # frames by which a video may outlast a table that does not state its length


@dataclass
class SubjectReport:
    """What a check found of one subject."""

    subject: str
    samples: int = 0  # annotated, usable and with their media on disk
    skipped: Counter[str] = field(default_factory=Counter)  # frames by reason
    lost: int = 0  # to problems and to missing media
    missing_media: list[str] = field(default_factory=list)
    unannotated_pictures: list[str] = field(default_factory=list)
    odd_videos: list[str] = field(default_factory=list)  # unreadable, or of another length than their tables
    shortfalls: list[str] = field(default_factory=list)  # what a complete release has and this copy lacks


@dataclass
class CheckResult:
    """What `check` found. Partial copies are normal, so what is missing or damaged does not fail the check."""

    dataset: str
    title: str
    root: Path
    selection: Selection
    patch_size: int | None
    subjects: list[SubjectReport] = field(default_factory=list)
    missing_subjects: list[str] = field(default_factory=list)
    unexpected_subjects: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    verdict: Verdict = field(default_factory=Verdict)  # of the self-checks
    where_to_get: str = ""  # said where parts of the release are missing

    @property
    def samples(self) -> int:
        """How many samples can be built."""
        return sum(report.samples for report in self.subjects)

    @property
    def failures(self) -> list[Check]:
        """The confirmed self-checks that failed. Each costs its recording's rows."""
        return [check for check in self.checks if check.contradicts]

    @property
    def warnings(self) -> list[Check]:
        """The failed self-checks that cost no row."""
        return [check for check in self.checks if not check.confirmed and not check.passed]

    @property
    def ok(self) -> bool:
        """Whether a build can succeed: there are samples, and failed self-checks cost no large share."""
        return self.samples > 0 and not self.verdict.stops

    def to_dict(self) -> dict[str, Any]:
        """The result as `gazeprep check --json` prints it."""
        return {
            "dataset": self.dataset,
            "root": str(self.root),
            "selection": dict.fromkeys(dataset_options()) | self.selection.to_dict(),
            "patch_size": self.patch_size,
            "ok": self.ok,
            "samples": self.samples,
            "contradicted": self.verdict.contradicted,
            "where_to_get": self.where_to_get,
            "subjects": [vars(report) | {"skipped": dict(report.skipped)} for report in self.subjects],
            "missing_subjects": self.missing_subjects,
            "unexpected_subjects": self.unexpected_subjects,
            "problems": [asdict(problem) for problem in self.problems],
            "checks": [
                {
                    "name": name,
                    "passed": sum(check.passed for check in checks),
                    "of": len(checks),
                    "worst": asdict(worst),
                }
                for name, checks, worst in self._by_name()
            ],
            "failures": [asdict(check) for check in self.failures],
            "warnings": [asdict(check) for check in self.warnings],
        }

    def __str__(self) -> str:
        lines = [f"{self.title}{f', {self.patch_size} px patches,' if self.patch_size else ''} at {self.root}"]
        if self.subjects:
            width = max(len("subject"), *(len(report.subject) for report in self.subjects))
            lines += ["", f"{'subject':<{width}}  {'samples':>9}  {'lost':>7}  skipped"]
            for report in self.subjects:
                skipped = ", ".join(f"{count:,} {reason}" for reason, count in report.skipped.most_common())
                lines.append(f"{report.subject:<{width}}  {report.samples:>9,}  {report.lost:>7,}  {skipped}".rstrip())
        for heading, names in (("Missing", self.missing_subjects), ("Unexpected", self.unexpected_subjects)):
            if names:
                more = ", ..." if len(names) > _SHOWN else ""
                lines += ["", f"{heading} subjects ({len(names)}): {', '.join(names[:_SHOWN])}{more}"]
        lines += _section("Incomplete", [f"{it.subject}: {text}" for it in self.subjects for text in it.shortfalls])
        lines += _section("Missing media", [file for report in self.subjects for file in report.missing_media])
        if self.where_to_get:
            lines += ["", self.where_to_get]
        lines += _section("Pictures without annotation", [f for it in self.subjects for f in it.unannotated_pictures])
        lines += _section("Videos", [text for report in self.subjects for text in report.odd_videos])
        lines += _section("Problems", self.problems)
        if self.checks:
            lines += ["", "Self-checks (passed, and the worst value):"]
            for name, checks, worst in self._by_name():
                passed = f"{sum(check.passed for check in checks):,} of {len(checks):,}"
                lines.append(f"  {name}: {passed}, {worst.value:.3g} {worst.unit} (limit {worst.limit:g})")
        lines += _section("Warnings", self.warnings) + _section("Failed self-checks", self.failures)
        if self.verdict.stops:
            verdict = f"Failed: {self.verdict}."
        else:
            verdict = f"OK: {self.samples:,} samples can be built." if self.ok else "Failed: no sample can be built."
        return "\n".join([*lines, "", verdict])

    def _by_name(self) -> list[tuple[str, list[Check], Check]]:
        groups = defaultdict(list)
        for check in self.checks:
            groups[check.name].append(check)
        return [
            (name, checks, max(checks, key=lambda check: (not check.passed, check.value / check.limit)))
            for name, checks in groups.items()
        ]


def check(dataset: str, raw: str | os.PathLike[str] | None = None, **options: Any) -> CheckResult:
    """Read every selected annotation of a raw release and list the media's folders. Nothing is decoded.

    Args:
        dataset: The name of an installed dataset.
        raw: The release, or a folder a little above it. The default is $GAZEPREP_RAW/<dataset>, else raw/<dataset>.
        **options: `protocol`, `split`, `subjects`, `cameras`, `stride` and the dataset's own options, as for `build`.

    Returns:
        The samples by subject, what is missing or damaged, and the self-checks. Print it to read it.
    """
    release = open_release(dataset, raw, make_selection(**options))
    release.require_labels(fits_origin=True)
    release.slow_checks = True
    result = CheckResult(dataset, release.card()["title"], release.root, release.selection, release.patch_size)
    with shared_indexes(release.root):
        if packed := release.packed_subjects():
            entered = in_threads(Listing, packed, min(os.cpu_count() or 1, _MOST_THREADS))
            deque(progress_bar("indexing", len(packed), "subjects", items=entered), maxlen=0)
        sources = progress_bar("checking", None, "files", items=release.sources())
        for _, group in groupby(sources, key=lambda source: source.prefix[:1]):
            result.subjects += _check_sources(release, list(group), result)
    present = [report.subject for report in result.subjects]
    expected = release.expected_subjects()
    if expected is not None:
        result.missing_subjects = [subject for subject in expected if subject not in present]
        result.unexpected_subjects = [subject for subject in present if subject not in expected]
    lacking = (it.shortfalls or it.missing_media or it.skipped["no_pictures"] for it in result.subjects)
    manifest = find_manifest(dataset)
    if manifest and manifest.url and (result.missing_subjects or any(lacking)):
        result.where_to_get = f"What is missing comes from {manifest.url}. {manifest.parts}".strip()
    return result


def _check_sources(release: Release, sources: list[Source], result: CheckResult) -> list[SubjectReport]:
    """The report of these sources' subject, or of each subject where one source holds several."""
    reports = {subject: SubjectReport(subject) for subject in sources[0].prefix[:1]}
    whole = next(iter(reports.values()), SubjectReport("(any)"))  # counts the frames that got no row
    listing = cache(Listing)
    for source in sources:
        table = release.read(source)
        if source.has_pictures:
            table = drop_contradicted(table, source.file)
            result.verdict.add(source, len(table), table.contradicted, table.checks)
        if source.has_pictures and not source.missing_annotations:
            with suppress(BadFile):  # which is among the table's problems
                whole.unannotated_pictures += release.unannotated_pictures(source)
        result.problems += table.problems
        result.checks += table.checks
        whole.skipped += table.skipped
        whole.lost += sum(problem.samples for problem in table.problems)
        if not source.has_pictures:
            whole.skipped += Counter(no_pictures=len(table))
            continue
        for (subject, media), rows in Counter(zip(table["subject"], table["media"], strict=True)).items():
            report = reports.setdefault(subject, SubjectReport(subject))
            folder, _, name = media.rpartition("/")
            if name.lower() in listing(release.root / folder).files:
                report.samples += rows
            else:
                report.lost += rows
                report.missing_media.append(media)
        # A lab's own tables are made from their videos. A published video is one source.
        if len(table) and table["media_kind"][0] == "video" and not release.own_data:
            _check_video(release.root, table, whole)
    if sources[0].prefix:
        frames = whole.samples + whole.lost + whole.skipped.total()
        annotated = [source for source in sources if not source.missing_annotations]
        whole.shortfalls = release.missing_parts(whole.subject, annotated, frames) if annotated else []
    elif whole.lost or whole.skipped:
        return [*reports.values(), whole]
    return list(reports.values())


def _check_video(root: Path, table: Table, report: SubjectReport) -> None:
    """Compare the length of a source's video with its table's, and count the rows that a build would lose."""
    media, stated = table["media"][0], int(table["frame_count"][0])
    if media in report.missing_media:
        return
    listed = len(table) + table.skipped.total() + sum(problem.samples for problem in table.problems)
    expected = listed if stated < 0 else stated
    try:
        length = video_length(root / media, expected)
    except MediaError as error:
        lost, finding = len(table), str(error)
    else:
        lost = int((table["position"] >= length).sum()) if stated in (-1, length) else len(table)
        if not lost and abs(length - expected) <= _SLACK:
            return
        finding = f"has {length} frames for {expected} table rows"
    report.samples -= lost
    report.lost += lost
    report.odd_videos.append(f"{media} {finding} ({lost} lost)")


def _section(heading: str, items: Sequence[object]) -> list[str]:
    if not items:
        return []
    more = [f"  ... and {len(items) - _SHOWN:,} more (see --json)"] if len(items) > _SHOWN else []
    return ["", f"{heading} ({len(items):,}):", *(f"  {item}" for item in items[:_SHOWN]), *more]
