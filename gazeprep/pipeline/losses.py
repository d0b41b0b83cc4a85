"""What an update would give up, and whether the user has chosen that."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, lookup
from gazeprep.datasets.release import Release
from gazeprep.errors import GazeprepError
from gazeprep.options import BuildOptions
from gazeprep.pipeline.plan import NONE, Donor, Plan
from gazeprep.pipeline.reuse import can_give, same_media
from gazeprep.pipeline.survey import Survey
from gazeprep.status import Status
from gazeprep.store.inventory import describe, has_content

log = logging.getLogger(__name__)


def require_same_copy(plan: Plan, here: Donor, before: Path | None, now: Path, own_data: bool, advice: str) -> None:
    """Refuse input that disagrees with the store, unless it is the store's own input, edited.

    Args:
        plan: With the content of every row that the store has too.
        here: The store.
        before: Where its rows came from, if that is known.
        now: Where the plan's rows come from.
        own_data: Whether these are a lab's own files, of which any share may be made anew.
        advice: How to go on regardless, for the message.
    """
    found = lookup(here.rows["key"], plan.rows["key"])
    common = has_content(here.rows) & (here.rows["digest"] != 0) & (found >= 0)
    common[common] = plan.rows["media_size"][found[common]] >= 0
    rows, theirs = plan.rows[found[common]], here.rows[common]
    other_media, other_labels = np.zeros((2, len(here.rows)), bool)
    is_known = (rows["media_digest"] != 0) & ((theirs["media_digest"] != 0) | (rows["source"] != NONE))
    # A size that is all that the store knows, and that still fits, is no evidence against the file.
    is_known &= (theirs["media_digest"] != 0) | (rows["media_size"] != theirs["media_size"])
    other_media[common] = is_known & ~same_media(rows, theirs, here.store)
    other_labels[common] = (rows["digest"] != theirs["digest"]) & can_give(here.store, plan)
    other_frames = _exchanged_frames(plan.rows, here.rows)
    differing, compared = other_media | other_labels | other_frames, common | other_frames

    if before is None:
        is_other_copy = _is_most_of_a_subject(here.rows, other_media | other_frames, compared)
    elif before == now:
        unrelated = (other_media & other_labels) | other_frames
        is_other_copy = not own_data and _is_most_of_a_subject(here.rows, unrelated, compared)
    else:
        is_other_copy = bool(differing.any())
    if is_other_copy:
        origin = f", which was made from {before}" if before not in (None, now) else ""
        raise GazeprepError(
            f"{now} disagrees with {here.store.path}{origin}. It has other pictures or annotations for "
            f"{differing.sum()} rows:{describe(here.rows[differing])}Nothing was changed. If it is other data, {advice}"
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
    plan: Plan, old: Donor, raw: Survey, release: Release, options: BuildOptions, keeps_absent: bool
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
    """
    if options.drop_missing:
        return
    _require_no_hidden_rows(old, raw.plan.rows)
    missing, absent = _missing_rows(plan, old, raw, release)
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
        log.warning("%d rows are kept from the store, though their raw data are gone or unreadable.", len(kept))


def _missing_rows(plan: Plan, old: Donor, raw: Survey, release: Release) -> tuple[Array, Array]:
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
        unlisted &= ~np.isin(theirs["media_digest"], rows["media_digest"][rows["media_digest"] != 0])
    streams = set(theirs["stream"][unlisted].tolist())
    gone = {stream for stream in streams if not release.holds_media(*stream)}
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


def require_no_spoilt_rows(plan: Plan, statuses: Array, here: Donor) -> None:
    """Refuse to trade rows for a note that their media are damaged. `statuses` are the planned rows', as made."""
    made = plan.rows[["key", "status"]].copy()
    made["status"] = statuses
    spoilt = here.rows[has_content(here.rows) & np.isin(here.rows["key"], made["key"][~has_content(made)])]
    if len(spoilt):
        raise GazeprepError(
            f"{here.store.path} has {len(spoilt)} good rows whose media are now damaged:{describe(spoilt)}Restore "
            "those files, or delete them and add --keep-missing. --drop-missing gives up these rows, and any others "
            "whose raw data are gone."
        )
