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
from gazeprep.datasets.manifest import dataset_options, find_manifest, installed_readers
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.self_checks import Verdict, drop_contradicted
from gazeprep.datasets.table import Check, Problem, Table
from gazeprep.media.headers import MediaError
from gazeprep.media.video_index import video_length
from gazeprep.options import SelectionOptions

_SHOWN = 10  # lines of each kind in the text; the JSON has them all
_MOST_THREADS = 8
_SLACK = 2  # frames by which a video may outlast a table that does not state its length
_WHOLE_TABLE = "(any)"  # in place of a subject, since a table keeps one account of the frames that got no row
# The commonest reasons. A reader's docstring explains the others.
_SKIP_REASONS = {
    "stride": "only every Nth frame is taken, as --stride or the protocol says",
    "no_pictures": "the subject has annotations, but none of its pictures or videos is in this copy",
    "beyond_protocol": "the protocol leaves them out; --protocol chooses another",
    "no_label": "no time in the table covers them",
}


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
        title = f"{self.title}, {self.patch_size} px patches," if self.patch_size else self.title
        paragraphs = [
            [f"{title} at {self.root}"],
            self._subject_table(),
            self._legend(),
            _names("Subjects of the full release that this copy lacks", self.missing_subjects),
            _names("Subjects that the published release does not have", self.unexpected_subjects),
            _section("Incomplete subjects", [f"{it.subject}: {why}" for it in self.subjects for why in it.shortfalls]),
            _section("Missing pictures and videos", [file for it in self.subjects for file in it.missing_media]),
            self.where_to_get.splitlines(),
            _section("Pictures without annotation", [file for it in self.subjects for file in it.unannotated_pictures]),
            _section("Videos that do not fit their labels", [text for it in self.subjects for text in it.odd_videos]),
            _section("Bad files and lines", self.problems),
            self._check_table(),
            _section("Self-checks that only warn, and cost no sample", self.warnings),
            _section("Failed self-checks, which cost the recording's samples", self.failures),
            [self._conclusion()],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def _subject_table(self) -> list[str]:
        if not self.subjects:
            return []
        width = max(len("subject"), *(len(report.subject) for report in self.subjects))
        lines = [f"{'subject':<{width}}  {'samples':>9}  {'lost':>7}  skipped"]
        for report in self.subjects:
            skipped = ", ".join(f"{count:,} {reason}" for reason, count in report.skipped.most_common())
            lines.append(f"{report.subject:<{width}}  {report.samples:>9,}  {report.lost:>7,}  {skipped}".rstrip())
        return lines

    def _legend(self) -> list[str]:
        """What the subject table's words mean, as far as they occur in it."""
        lines = []
        if any(report.subject == _WHOLE_TABLE for report in self.subjects):
            lines.append(f"The line {_WHOLE_TABLE} counts the frames that get no row, whoever their subject is.")
        if any(report.lost for report in self.subjects):
            lines.append("Lost frames have a missing or bad file or annotation. The causes are listed below.")
        if reasons := {reason for report in self.subjects for reason in report.skipped}:
            lines.append("Skipped frames are left out on purpose.")
            lines += [f"  {reason}: {meaning}" for reason, meaning in _SKIP_REASONS.items() if reason in reasons]
        if reasons - _SKIP_REASONS.keys():
            module = installed_readers()[self.dataset].module
            lines.append(f"  For what this dataset's own reasons mean, run: python -m pydoc {module}")
        return lines

    def _check_table(self) -> list[str]:
        if not self.checks:
            return []
        lines = ["Self-checks compare the annotations with each other, to reveal wrong units or axes:"]
        for name, checks, worst in self._by_name():
            passed = f"{sum(check.passed for check in checks):,} of {len(checks):,} passed"
            lines.append(f"  {name}: {passed} (worst {round(worst.value, 3):g} {worst.unit}, limit {worst.limit:g})")
        return lines

    def _conclusion(self) -> str:
        if self.verdict.stops:
            return f"Failed: {self.verdict}."
        return f"OK: {self.samples:,} samples can be built." if self.ok else "Failed: no sample can be built."

    def _by_name(self) -> list[tuple[str, list[Check], Check]]:
        groups = defaultdict(list)
        for check in self.checks:
            groups[check.name].append(check)
        return [
            (name, checks, max(checks, key=lambda check: (not check.passed, check.value / (check.limit or 1))))
            for name, checks in groups.items()
        ]


@SelectionOptions.document
def check(dataset: str, raw: str | os.PathLike[str] | None = None, **options: Any) -> CheckResult:
    """Check a dataset's raw files before a build: what is there, what is damaged, and whether the labels add up.

    This reads every selected annotation, and runs the reader's self-checks, which compare annotations with each other.
    It lists the folders of the pictures and videos, and reads the published videos' headers, but it decodes nothing.

    Args:
        dataset: The name of an installed dataset, such as "mpii", or "custom" for your own recordings.
        raw: The release, a folder up to two levels above it, or its archive. The default is `$GAZEPREP_RAW/DATASET`,
            or else `raw/DATASET`.
        **options: The options below, and the dataset's own, as for `build`.

    Returns:
        A report to print. It counts each subject's samples and skipped frames. It names bad input, pictures without an
        annotation, videos that cannot be opened or have the wrong length, and what is missing, with where to get it.
        Its `ok` is false if no sample can be built, or if failed self-checks would stop a build.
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
        result.where_to_get = (
            f"A partial copy can be built. The rest comes from {manifest.url}\n{manifest.parts}".strip()
        )
    return result


def _check_sources(release: Release, sources: list[Source], result: CheckResult) -> list[SubjectReport]:
    """The report of these sources' subject, or of each subject where one source holds several."""
    reports = {subject: SubjectReport(subject) for subject in sources[0].prefix[:1]}
    whole = next(iter(reports.values()), SubjectReport(_WHOLE_TABLE))  # counts the frames that got no row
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
        finding = f"has {length} frames, but its labels are for {expected}"
    report.samples -= lost
    report.lost += lost
    report.odd_videos.append(f"{media} {finding} ({lost} samples lost)")


def _names(heading: str, names: list[str]) -> list[str]:
    more = ", ..." if len(names) > _SHOWN else ""
    return [f"{heading} ({len(names):,}): {', '.join(names[:_SHOWN])}{more}"] if names else []


def _section(heading: str, items: Sequence[object]) -> list[str]:
    if not items:
        return []
    more = [f"  ... and {len(items) - _SHOWN:,} more, which --json lists"] if len(items) > _SHOWN else []
    return [f"{heading} ({len(items):,}):", *(f"  {item}" for item in items[:_SHOWN]), *more]
