"""Which rows may be trained on, and which are for testing."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array
from gazeprep._util.names import name_list, same_people
from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import find_manifest
from gazeprep.datasets.sample_lists import apply_sample_lists
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.selection import lists_by_store
from gazeprep.store.folds import TRAINING_SPLITS, is_held_out, protocol_folds
from gazeprep.store.reader import RowSpan, Store, open_store, rows_of, select_spans
from gazeprep.training.options import FoldOptions

log = logging.getLogger(__name__)
Stores = PathLike | Store | Sequence[PathLike | Store]


def open_stores(stores: Stores) -> list[Store]:
    """One store or several, opened. Raises UsageError if there is none, or one is given twice."""
    opened = [open_store(store) for store in ([stores] if isinstance(stores, str | os.PathLike | Store) else stores)]
    if not opened:
        raise UsageError("give at least one store")
    if len({store.path for store in opened}) < len(opened):
        raise UsageError("a store is given twice")
    return opened


def fold_subjects(store: Store, fold: int) -> set[str]:
    """The subjects that a fold of the store's protocol holds out."""
    protocol, folds = store.recipe.protocol, protocol_folds(store)
    if not 0 <= fold < len(folds):
        has = f"folds 0 to {len(folds) - 1}" if folds else "no folds; choose with --subjects"
        raise UsageError(f"there is no fold {fold} of {store.path}: its protocol ({protocol or 'none'}) has {has}")
    return set(folds[fold])


def training_spans(stores: Sequence[Store], options: FoldOptions) -> list[list[RowSpan]]:
    """For each store, the selected rows of subjects that no split and no fold holds out."""
    splits, names, fold = name_list(options.split), name_list(options.subjects), options.fold
    if refused := [name for name in splits or () if is_held_out(name)]:
        raise UsageError(f"split {', '.join(refused)} is for validation or testing, and is never trained on")
    # Over all stores, since one may hold a subject's training rows and another their test rows.
    held_out = {(s.recipe.name, span.subject) for s in stores for span in s.spans() if is_held_out(span.split)}
    if fold is not None:
        held_out |= {(store.recipe.name, name) for store in stores for name in fold_subjects(store, fold)}
    chosen = []
    for store, spans in zip(stores, select_spans(stores, splits, names), strict=True):
        of_this_dataset = [subject for dataset, subject in held_out if dataset == store.recipe.name]
        barred = sorted(same_people((span.subject for span in spans), of_this_dataset))
        if names and barred:
            raise UsageError(f"cannot train on {', '.join(barred)} of {store.path}: held out for validation or testing")
        if barred:
            log.info("Subjects of %s that are held out for testing: %s", store.path.name, ", ".join(barred))
        kept = [
            span for span in spans if span.subject not in barred and (splits or span.split.lower() in TRAINING_SPLITS)
        ]
        if not kept:
            present = ", ".join(sorted({span.split for span in store.spans()}))
            raise GazeprepError(f"{store.path} has no training rows in this selection; its splits are {present}")
        chosen.append(kept)
    return chosen


@dataclass(frozen=True)
class TestSelection:
    """The N test samples of one store.

    Attributes:
        spans: The rows that were chosen.
        description: How, in words.
        notes: What a reader of the score should know about them.
        rows: (N,) Each sample's row: those of the spans, or as sample lists order and repeat them.
        sample_lists: The folder of those lists, if any.
        mirrored: (N,) Whether the lists mirror each sample; None without lists.
    """

    store: Store
    spans: list[RowSpan]
    description: str
    notes: list[str]
    rows: Array
    sample_lists: PathLike | None = None
    mirrored: Array | None = None

    @property
    def subjects(self) -> pd.Categorical:
        """(N,) Each sample's subject."""
        span_of_sample = np.searchsorted([span.stop for span in self.spans], self.rows, "right")
        return pd.Categorical([span.subject for span in self.spans])[span_of_sample]


def choose_test_rows(
    stores: Sequence[Store],
    options: FoldOptions,
    untested: Callable[[Store, list[RowSpan]], set[str]] | None = None,
    why: str = "",
) -> list[TestSelection]:
    """The test samples of each store.

    Args:
        stores: The stores.
        options: The rows that are asked for.
        untested: Gives a store's subjects to leave out if no rows are asked for, unless that is everyone.
        why: Describes those subjects, such as "that were trained on".
    """
    splits, names, fold = name_list(options.split), name_list(options.subjects), options.fold
    named = {"split": splits, "subjects": names, "fold": None if fold is None else (str(fold),)}
    description = ", ".join(f"{what} {','.join(values)}" for what, values in named.items() if values is not None)
    chosen = []
    all_lists = lists_by_store(options.sample_lists, stores)
    for store, spans, lists in zip(stores, select_spans(stores, splits, names), all_lists, strict=True):
        skipped = untested(store, spans) if untested else set()
        present = {span.subject for span in spans}
        manifest = find_manifest(store.recipe.dataset)
        listed = manifest.splits if manifest else {}
        expected = {name for part in splits or listed for name in listed.get(part, ()) if name in (names or [name])}
        notes, wanted = [], present
        if fold is not None:
            wanted = fold_subjects(store, fold)
            expected &= wanted
        elif not description:
            seen = present & skipped
            if seen and seen != present:
                wanted = present - seen
                rows = sum(len(span) for span in spans if span.subject in seen)
                notes.append(f"subjects {why} are not tested ({len(seen)} of {len(present)}, with {rows} rows)")
        if absent := expected - present:
            notes.append(
                f"the store lacks {len(absent)} of the {len(expected)} subjects of this selection in the full dataset"
            )
        if not wanted & present:
            raise GazeprepError(f"{store.path} has no rows in this selection ({description})")
        if damage := {name: value for name in ("box_noise", "occlusion") if (value := getattr(store.recipe, name))}:
            notes.append(
                "the store was built with deliberate disturbances: "
                + ", ".join(f"{n} {v:g}" for n, v in damage.items())
            )
        default = "all rows" if wanted == present else f"all but the subjects {why}"
        tested = [span for span in spans if span.subject in wanted]
        selection = TestSelection(store, tested, description or default, notes, rows_of(tested))
        chosen.append(selection if lists is None else _listed(selection, lists))
    return chosen


def _listed(selection: TestSelection, folder: PathLike) -> TestSelection:
    store, subjects, notes = selection.store, {span.subject for span in selection.spans}, list(selection.notes)
    listed = apply_sample_lists(folder, store.recipe.dataset, store.read("key", selection.rows))
    if not len(listed.positions):
        raise GazeprepError(f"the sample lists in {folder} name no row of this selection of {store.path}")
    if absent := [key for key in listed.absent if key.split("/")[1] in subjects]:
        notes.append(f"the store lacks {len(absent)} listed samples of these subjects, such as {absent[0]}")
    description = f"{selection.description}, by the sample lists"
    rows = selection.rows[listed.positions]
    return TestSelection(store, selection.spans, description, notes, rows, folder, listed.mirrored)


def default_view(stores: Sequence[Store]) -> str:
    """The view that a model sees unless another is named: the crop, if all the stores have it."""
    return "crop" if all("crop" in store.views for store in stores) else "norm"


def names_in(spans: Sequence[RowSpan]) -> tuple[list[str], list[str]]:
    """The splits and the subjects of these spans, each sorted."""
    return sorted({span.split for span in spans}), sorted({span.subject for span in spans})
