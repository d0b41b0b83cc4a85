"""Checking a raw release before the long job: what is there, what is damaged, and whether its geometry adds up."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from gazeprep._util.progress import progress_bar
from gazeprep.datasets.files import Listing
from gazeprep.datasets.manifest import dataset_options
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.table import Check, Problem

_SHOWN = 10  # lines of each kind in the text; the JSON has them all


@dataclass
class SubjectReport:
    """What a check found of one subject."""

    subject: str
    samples: int = 0  # annotated, usable and with their media on disk
    skipped: Counter[str] = field(default_factory=Counter)  # frames by reason
    lost: int = 0  # to problems and to missing media
    missing_media: list[str] = field(default_factory=list)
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

    @property
    def samples(self) -> int:
        """How many samples can be built."""
        return sum(report.samples for report in self.subjects)

    @property
    def failures(self) -> list[Check]:
        """The confirmed self-checks that failed; a build would stop at them."""
        return [check for check in self.checks if check.confirmed and not check.passed]

    @property
    def warnings(self) -> list[Check]:
        """The failed self-checks that would not stop a build."""
        return [check for check in self.checks if not check.confirmed and not check.passed]

    @property
    def ok(self) -> bool:
        """Whether a build can succeed: there are samples, and no confirmed self-check failed."""
        return self.samples > 0 and not self.failures

    def to_dict(self) -> dict[str, Any]:
        """The result as `gazeprep check --json` prints it."""
        return {
            "dataset": self.dataset,
            "root": str(self.root),
            "selection": dict.fromkeys(dataset_options()) | self.selection.to_dict(),
            "patch_size": self.patch_size,
            "ok": self.ok,
            "samples": self.samples,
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
        lines += _section("Problems", self.problems)
        if self.checks:
            lines += ["", "Self-checks (passed, and the worst value):"]
            for name, checks, worst in self._by_name():
                passed = f"{sum(check.passed for check in checks):,} of {len(checks):,}"
                lines.append(f"  {name}: {passed}, {worst.value:.3g} {worst.unit} (limit {worst.limit:g})")
        lines += _section("Warnings", self.warnings) + _section("Failed self-checks", self.failures)
        if self.failures:
            verdict = "Failed: these annotations contradict the reader, so their labels would be wrong."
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
    """Read every selected annotation of a raw release and list the media's folders. No picture is decoded.

    Args:
        dataset: The name of an installed dataset.
        raw: The release, or a folder a little above it. The default is $GAZEPREP_RAW/<dataset>, else raw/<dataset>.
        **options: `protocol`, `split`, `subjects`, `cameras`, `stride` and the dataset's own options, as for `build`.

    Returns:
        The samples by subject, what is missing or damaged, and the self-checks. Print it to read it.
    """
    release = open_release(dataset, raw, make_selection(**options))
    release.slow_checks = True
    result = CheckResult(dataset, release.card()["title"], release.root, release.selection, release.patch_size)
    sources = progress_bar("checking", None, "files", items=release.sources())
    for _, group in groupby(sources, key=lambda source: source.prefix[:1]):
        result.subjects += _check_sources(release, list(group), result)
    present = [report.subject for report in result.subjects]
    expected = release.expected_subjects()
    if expected is not None:
        result.missing_subjects = [subject for subject in expected if subject not in present]
        result.unexpected_subjects = [subject for subject in present if subject not in expected]
    return result


def _check_sources(release: Release, sources: list[Source], result: CheckResult) -> list[SubjectReport]:
    """The report of these sources' subject, or of each subject where one source holds several."""
    reports = {subject: SubjectReport(subject) for subject in sources[0].prefix[:1]}
    whole = next(iter(reports.values()), SubjectReport("(any)"))  # counts the frames that got no row
    listing = cache(Listing)
    for source in sources:
        table = release.read(source)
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
    if sources[0].prefix:
        frames = whole.samples + whole.lost + whole.skipped.total()
        whole.shortfalls = release.missing_parts(whole.subject, sources, frames)
    elif whole.lost or whole.skipped:
        return [*reports.values(), whole]
    return list(reports.values())


def _section(heading: str, items: Sequence[object]) -> list[str]:
    if not items:
        return []
    more = [f"  ... and {len(items) - _SHOWN:,} more (see --json)"] if len(items) > _SHOWN else []
    return ["", f"{heading} ({len(items):,}):", *(f"  {item}" for item in items[:_SHOWN]), *more]
