"""`gazeprep info`: what a store holds, how it was made and on what terms."""

import textwrap
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import in_bytes
from gazeprep.problems import Problem
from gazeprep.recipe import Recipe
from gazeprep.status import BAD_MEDIA, Status
from gazeprep.store.command import command_for
from gazeprep.store.reader import Store, open_store

_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Card:
    """A store in numbers and words. `str` gives what `gazeprep info` prints."""

    store: str  # its path
    format_version: int
    recipe: dict[str, Any]
    fingerprint: str  # a hash of the recipe
    command: str  # the one that builds such a store
    bytes: int
    rows: int
    labelled: int  # rows with gaze
    good: dict[str, int]  # per view
    failed: dict[str, dict[str, int]]  # per view, by status
    skipped: dict[str, int]  # frames that got no row, by reason
    problems: list[dict[str, Any]]  # bad input, each with its file, line, reason and samples lost
    subjects: dict[str, int]  # rows of each, as for cameras and splits
    cameras: dict[str, int]
    splits: dict[str, int]
    dataset: dict[str, Any]  # its title, licence and citation
    conventions: dict[str, str]
    versions: dict[str, str | None]  # of the libraries that wrote it

    @property
    def bad_input(self) -> bool:
        """Whether damaged or missing raw files cost any sample."""
        return bool(self.problems) or any(s.label in counts for s in BAD_MEDIA for counts in self.failed.values())

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for JSON."""
        return dict(vars(self))

    def summary(self) -> str:
        """A few lines on how many rows are usable, and on what was left out and why."""
        subjects = f"{len(self.subjects)} subject{'s' * (len(self.subjects) != 1)}"
        lines = [f"The store has {self.rows} rows of {subjects}, {self.labelled} with a gaze label."]
        for view, good in self.good.items():
            failed = f", {self.rows - good} without an image ({_counts(self.failed[view])})" * bool(self.failed[view])
            lines.append(f"  {view} view: {good} usable{failed}")
        if self.skipped:
            lines.append(f"  frames left out of the store: {_counts(self.skipped)}")
        for problem in self.problems[:_PROBLEMS_SHOWN]:
            lines.append(f"  {Problem(**problem)} (samples lost: {problem['samples']})")
        if len(self.problems) > _PROBLEMS_SHOWN:
            lines.append(
                f"  and {len(self.problems) - _PROBLEMS_SHOWN} more problems, which `gazeprep info --json` lists"
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        always = ("mode", "detector", "size", "codec")
        defaults = Recipe(self.recipe["dataset"]).to_dict()
        recipe = {name: value for name, value in self.recipe.items() if name in always or value != defaults.get(name)}
        entries = {
            "recipe": _settings(recipe),
            "fingerprint": f"{self.fingerprint} (format {self.format_version}, gazeprep {self.versions['gazeprep']})",
            "size": in_bytes(self.bytes),
            "splits": _counts(self.splits),
            "subjects": _counts(self.subjects),
            "cameras": _counts(self.cameras),
            **{name.replace("_", " "): text for name, text in (self.conventions | self.dataset).items()},
        }
        body = (
            textwrap.fill(str(text), 110, initial_indent=f"{name:<14}", subsequent_indent=" " * 14)
            for name, text in entries.items()
            if text
        )
        return "\n".join([self.store, self.summary(), "", f"{'command':<14}{self.command}", *body])


def info(store: PathLike | Store) -> Card:
    """Describe a store, which is given open, as a folder or as a zip.

    Returns:
        Its card: the rows that are usable and those that were lost, by reason; its size, recipe and conventions; the
        command that builds it; and its dataset's licence and citation.
    """
    store = open_store(store)
    statuses = {view: _tally(store.read(f"{view}/status"), store.attrs.statuses) for view in store.views}
    counts: dict[str, Counter[str]] = {field: Counter() for field in ("subject", "camera_id", "split")}
    for span in store.spans():
        for field, counter in counts.items():
            counter[getattr(span, field)] += len(span)
    log = store.log
    return Card(
        store=str(store.path),
        format_version=store.attrs.format_version,
        recipe=store.recipe.to_dict(),
        fingerprint=store.attrs.fingerprint,
        command=command_for(store.recipe),
        bytes=store.size(),
        rows=len(store),
        labelled=int(finite_rows(store.read("camera/gaze")).sum()),
        good={view: tally.pop(Status.OK.label, 0) for view, tally in statuses.items()},
        failed=statuses,
        skipped=log.frames_without_row(),
        problems=[asdict(problem) for problem in log.problems],
        subjects=dict(counts["subject"]),
        cameras=dict(sorted(counts["camera_id"].items())),
        splits=dict(counts["split"]),
        dataset=store.attrs.dataset,
        conventions=store.attrs.conventions,
        versions=store.attrs.versions,
    )


def terms(store: Store) -> str:
    """A notice of the dataset's licence and citation, which apply to every copy of its store."""
    dataset = store.attrs.dataset
    lines = [f"  {field}: {dataset[field]}" for field in ("licence", "citation", "url") if dataset.get(field)]
    return "\n".join([f"The licence of {dataset.get('title') or store.recipe.dataset} applies to this copy.", *lines])


def _tally(statuses: Array, codes: dict[str, int]) -> dict[str, int]:
    counts = np.bincount(statuses, minlength=256)
    return {name: int(counts[code]) for name, code in codes.items() if counts[code]}


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def _settings(values: dict[str, Any]) -> str:
    shown = {name: ",".join(map(str, value)) if isinstance(value, list) else value for name, value in values.items()}
    return " ".join(f"{name}={value}" for name, value in shown.items())
