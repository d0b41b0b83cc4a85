"""What an update would give up, and whether the user has chosen that."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, lookup
from gazeprep.datasets.release import Release
from gazeprep.errors import GazeprepError
from gazeprep.options import BuildOptions
from gazeprep.pipeline.plan import NONE, Donor, Plan
from gazeprep.pipeline.reuse import can_give
from gazeprep.pipeline.survey import Survey
from gazeprep.problems import Problem
from gazeprep.status import Status
from gazeprep.store.inventory import describe, has_content, other_media

log = logging.getLogger(__name__)


def require_same_copy(plan: Plan, old: Donor, release: Release, is_origin: bool | None, before: Path | None) -> None:
    """Refuse raw data that disagree with a store, unless they are the store's own, edited.

    Args:
        plan: With the content of every row that the store has too.
        old: A store that the plan replaces.
        release: The raw data.
        is_origin: Whether the store was made from this very folder or file; None if that is not known.
        before: Where it was made from, for the message.
    """
    found = lookup(old.rows["key"], plan.rows["key"])
    common = has_content(old.rows) & (old.rows["digest"] != 0) & (found >= 0)
    common[common] = plan.rows["media_size"][found[common]] >= 0
    rows, theirs = plan.rows[found[common]], old.rows[common]
    media, labels, frames = np.zeros((3, len(old.rows)), bool)
    # Two masters of the same raw data hold other pixels, but they know the same files' sizes.
    is_master = release.is_partial and not release.patch_size
    media[common] = rows["media_size"] != theirs["media_size"] if is_master else other_media(rows, theirs)
    if can_give(old.store, plan):  # other options or revisions read the annotations differently
        labels[common] = rows["digest"] != theirs["digest"]
        frames = _exchanged_frames(plan.rows, old.rows)

    if is_origin is False:
        is_other_copy = bool((media | labels | frames).any())
    elif is_origin is None and not release.own_data:
        is_other_copy = bool((media | frames).any())
    elif is_origin and release.own_data:
        is_other_copy = False
    else:  # single retakes and corrections are edits, but not a new picture and new labels nearly everywhere
        is_other_copy = _is_most_of_a_subject(old.rows, (media & labels) | frames, common | frames)
    if is_other_copy:
        differing = old.rows[media | labels | frames]
        origin = f", which was made from {before}" if before not in (None, release.origin) else ""
        raise GazeprepError(
            f"{release.origin} disagrees with {old.store.path}{origin}. It has other pictures or annotations for "
            f"{len(differing)} rows:{describe(differing)}Nothing was changed. If it is other data, choose another "
            "--out. If it is right, --accept-changes makes these rows from it."
        )


def _exchanged_frames(rows: Array, theirs: Array) -> Array:
    """Which of a store's rows are not listed any more, in a recording that lists new frames instead."""
    with_new_frames = set(rows["stream"][~np.isin(rows["key"], theirs["key"])].tolist())
    exchanged = has_content(theirs) & ~np.isin(theirs["key"], rows["key"])
    exchanged[exchanged] = [stream in with_new_frames for stream in theirs["stream"][exchanged].tolist()]
    return exchanged


def _is_most_of_a_subject(rows: Array, marked: Array, among: Array) -> bool:
    if not marked.any():
        return False
    counts, totals = (Counter(stream[0] for stream in rows["stream"][mask].tolist()) for mask in (marked, among))
    return any(2 * count > totals[subject] for subject, count in counts.items())


def settle_missing(
    plan: Plan, old: Donor, raw: Survey, release: Release, options: BuildOptions, keeps_absent: bool, edited: bool
) -> None:
    """Keep, drop or refuse the rows of a store that the raw data can no longer give.

    Args:
        plan: It gains the rows that are kept.
        old: A store that the plan replaces.
        raw: What the raw data hold of that store's selection.
        release: The raw data.
        options: They hold the user's choice.
        keeps_absent: Whether rows whose files were merely deleted stay unasked. Labs build published releases a few
            subjects at a time, and delete those to make room.
        edited: Whether the annotations are the store's own and sound, so that a line is gone only on purpose.
    """
    if options.drop_missing:
        return
    _require_no_hidden_rows(old, raw.plan.rows)
    missing, absent = _missing_rows(plan, old, raw, release, edited)
    if not missing.any():
        return
    precious = missing & has_content(old.rows)
    selected = old.store.recipe.is_selected_by(plan.recipe)
    cannot_stay = precious & ~(old.rows["intact"] & can_give(old.store, plan) & selected)
    undecided = precious & ~(absent & keeps_absent) & (not options.keep_missing)
    if cannot_stay.any() or undecided.any():
        raise GazeprepError(_refusal(old, precious, release, can_stay=not cannot_stay.any()))
    kept = np.flatnonzero(precious | (missing & absent & old.rows["intact"] & precious.any()))
    if len(kept):
        planned = {stream[0] for stream in plan.rows["stream"].tolist()}
        plan.keep(old, kept)
        plan.carry_log(old.store, {stream[0] for stream in old.rows["stream"][kept].tolist()} - planned)
        plan.extra = plan.extra | old.store.attrs.extra
        log.warning("%d rows stay in the store as they are, though their raw data are gone or unusable.", len(kept))


def discount_kept_rows(plan: Plan, raw: Survey) -> None:
    """Where bad annotations give no row but the plan keeps the store's, the log must not count that sample as lost."""
    kept = plan.rows[["stream", "key"]][plan.rows["source"] == NONE]
    streams = kept["stream"][~np.isin(kept["key"], raw.plan.rows["key"])].tolist()
    by_source = Counter(stream[:length] for stream in streams for length in range(4))
    problems = list(plan.log.problems)  # the survey's come first
    for number, prefix in enumerate(raw.problem_sources):
        if saved := min(problems[number].samples, by_source[prefix]):
            problems[number] = replace(problems[number], samples=problems[number].samples - saved)
            by_source[prefix] -= saved
    plan.log = replace(plan.log, problems=problems)


def _missing_rows(plan: Plan, old: Donor, raw: Survey, release: Release, edited: bool) -> tuple[Array, Array]:
    """Two masks of the store's rows: those that cannot be made again, and those of them that are merely deleted."""
    rows, theirs = raw.plan.rows, old.rows
    known = (theirs["key"] != 0) & (theirs["status"] != Status.NOT_WRITTEN)
    known &= ~np.isin(theirs["key"], plan.rows["key"][plan.rows["source"] == NONE])  # kept from another store
    found = lookup(theirs["key"], rows["key"])
    listed = np.flatnonzero(known & (found >= 0) & has_content(theirs))
    missing, absent = np.zeros((2, len(theirs)), bool)
    missing[listed] = rows["media_size"][found[listed]] < 0
    absent[listed] = missing[listed] & (rows["digest"][found[listed]] == theirs["digest"][listed])

    unlisted = known & (found < 0)
    if release.own_data:  # a renamed file is not lost
        new = rows[~np.isin(rows["key"], theirs["key"]) & (rows["media_digest"] != 0)]
        unlisted &= ~np.isin(theirs["media_digest"], new["media_digest"])
        unlisted &= (theirs["media_digest"] != 0) | ~np.isin(theirs["media_size"], new["media_size"][new["size_tells"]])
    streams = set(theirs["stream"][unlisted].tolist())
    gone = {stream for stream in streams if not (edited and release.holds_media(*stream))}
    unread = {stream for stream in gone if not any(stream[:length] in raw.readable for length in range(4))}
    missing[unlisted] = [stream in gone for stream in theirs["stream"][unlisted].tolist()]
    absent[unlisted] = [stream in unread for stream in theirs["stream"][unlisted].tolist()]
    return missing, absent


def _require_no_hidden_rows(old: Donor, rows: Array) -> None:
    """Damage may hide which rows a store has. The raw data must then have as many to take their place."""
    hidden = np.count_nonzero(old.rows["key"] == 0)
    if old.store.attrs.complete and hidden > np.count_nonzero(~np.isin(rows["key"], old.rows["key"])):
        raise GazeprepError(
            f"{old.store.path} is damaged, and the raw data do not have all of its {hidden} damaged rows. Restore the "
            "raw data, pull the store again from a good copy, or give those rows up with --drop-missing."
        )


def _refusal(old: Donor, lost: Array, release: Release, can_stay: bool) -> str:
    holder = old.store.path if old.store.attrs.complete else f"the interrupted build in {old.store.path}"
    if can_stay:
        advice = "Restore their raw data, or choose: --keep-missing keeps them, --drop-missing gives them up."
    elif old.rows["intact"][lost].all():
        advice = (
            "They were made with other options or by an earlier revision, so they cannot be kept. Restore their raw "
            "data, choose another --out, or give them up with --drop-missing."
        )
    else:
        advice = (
            "Some of them are damaged, so they cannot be kept. Restore their raw data, pull the store again from a "
            "good copy, or give them all up with --drop-missing."
        )
    rows = old.rows[lost]
    return f"{holder} has {len(rows)} rows that {release.root} can no longer give:{describe(rows)}{advice}"


def require_no_spoilt_rows(plan: Plan, statuses: Array, problems: list[Problem], here: Donor) -> None:
    """Refuse to trade rows for a note that their media are damaged. `statuses` are the planned rows', as made."""
    made = plan.rows[["key", "status"]].copy()
    made["status"] = statuses
    spoilt = here.rows[has_content(here.rows) & np.isin(here.rows["key"], made["key"][~has_content(made)])]
    if len(spoilt):
        example = "".join(f"\nFor one, {problem}" for problem in problems[:1])
        raise GazeprepError(
            f"{here.store.path} has {len(spoilt)} good rows whose media are now damaged:{describe(spoilt)}Restore "
            "those files, or delete them and add --keep-missing. --drop-missing gives up these rows, and any others "
            f"whose raw data are gone.{example}"
        )
