"""Which rows a store gets, in which order and in which shards."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.release import Source
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.pipeline.survey import Surveyed
from gazeprep.recipe import Recipe
from gazeprep.store.reader import Run, Store

MAX_SHARD_SIZE = 65_536


@dataclass(frozen=True)
class Piece:
    """Consecutive rows: those of one source, or (with none) rows that only an existing store has."""

    prefix: tuple[str, ...]
    source: Source | None
    digests: Array
    video_frames: int = 0
    media_sizes: Array | None = None


@dataclass
class Plan:
    recipe: Recipe
    card: dict[str, Any]
    pieces: list[Piece]
    extra: dict[str, str]
    skipped: dict[str, dict[str, int]] = field(default_factory=dict)  # per subject
    problems: list[dict[str, Any]] = field(default_factory=list)
    chosen_shard_size: int | None = None

    @cached_property
    def digests(self) -> Array:
        return np.concatenate([np.empty(0, np.uint64), *(piece.digests for piece in self.pieces)])

    @cached_property
    def bounds(self) -> Array:
        """The first row of each piece, and the number of rows."""
        return np.cumsum([0, *(len(piece.digests) for piece in self.pieces)])

    @property
    def rows(self) -> int:
        return len(self.digests)

    @property
    def shard_size(self) -> int:
        """A power of two that gives at least 64 shards, so that a small plan still fills many cores."""
        return self.chosen_shard_size or min(max(2 ** (self.rows // 64).bit_length() // 2, 4), 256)

    def per_shard(self, marked: Array) -> Array:
        """For each shard, whether any of its rows is marked."""
        return np.logical_or.reduceat(marked, np.arange(0, self.rows, self.shard_size))

    def identity(self, afresh: bool) -> str:
        """Equal for builds whose finished shards are interchangeable."""
        settings = f"{self.recipe.fingerprint} {self.shard_size} {afresh}".encode()
        return hashlib.sha256(settings + self.digests.tobytes()).hexdigest()[:16]


def check_shard_size(shard_size: int | None) -> None:
    if shard_size is not None and not 1 <= shard_size <= MAX_SHARD_SIZE:
        raise UsageError(f"shard size is {shard_size}; it must lie between 1 and {MAX_SHARD_SIZE}")


def plan_build(
    recipe: Recipe, card: dict[str, Any], surveyed: list[Surveyed], current: Store | None, shard_size: int | None
) -> Plan:
    """The surveyed rows, and those of the `current` store whose raw data are no longer there."""
    pieces = [Piece(s.source.prefix, s.source, s.digests, s.video_frames, s.media_sizes) for s in surveyed if s.runs]
    extra = {name: kind for s in surveyed for name, kind in s.extra.items()}
    plan = Plan(recipe, card, pieces, extra, chosen_shard_size=shard_size)
    skipped: dict[str, Counter[str]] = defaultdict(Counter)
    for s in surveyed:
        subject = "".join(s.source.prefix[:1])
        skipped[subject] += s.skipped
        plan.problems += [asdict(problem) | {"subject": subject} for problem in s.problems]
    plan.skipped = {subject: dict(counts) for subject, counts in skipped.items() if counts}
    if current:
        _keep_absent(plan, surveyed, current)
    return plan


def _keep_absent(plan: Plan, surveyed: list[Surveyed], current: Store) -> None:
    """Labs delete raw subjects to make room for the next, so absence alone removes no row."""
    readable = {s.source.prefix for s in surveyed if s.source.has_pictures and (s.runs or not s.problems)}
    planned = {key: rows for s in surveyed for key, rows in s.runs.items()}
    try:
        runs = current.runs()
        kept, lost = [], 0
        for run in runs:
            key = (run.subject, run.recording, run.camera_id)
            if any(key[:length] in readable for length in range(4)):
                lost += max(run.stop - run.start - planned.get(key, 0), 0)
            else:
                kept.append(run)
        plan.pieces = sorted(plan.pieces + kept_pieces(current, kept), key=lambda piece: piece.prefix)
    except GazeprepError as error:
        if sum(planned.values()) < len(current):
            raise GazeprepError(f"{error} Its raw data are not all there, so --overwrite would lose rows.") from None
        return
    if lost > len(current) / 2:
        raise GazeprepError(
            f"{current.path} would lose {lost} of its {len(current)} rows, which these annotations no longer have. "
            "Choose another --out, or add --overwrite."
        )
    carry_log(plan, current, {run.subject for run in kept} - {key[0] for key in planned})


def kept_pieces(store: Store, runs: list[Run]) -> list[Piece]:
    digests = store.read("digest") if runs else np.empty(0)
    return [Piece((run.subject, run.recording, run.camera_id), None, digests[run.start : run.stop]) for run in runs]


def carry_log(plan: Plan, store: Store, subjects: set[str]) -> None:
    """Take over the store's account of these subjects."""
    if subjects:
        try:
            log = store.log
        except StoreError:  # no row depends on it, and nothing could restore it
            return
        plan.skipped = {subject: counts for subject, counts in plan.skipped.items() if subject not in subjects}
        plan.skipped |= {subject: counts for subject, counts in log["skipped"].items() if subject in subjects}
        known = {(problem["file"], problem["line"]) for problem in plan.problems}
        plan.problems += [
            p for p in log["problems"] if p["subject"] in subjects and (p["file"], p["line"]) not in known
        ]
