"""`gazeprep convert`: re-encode a store or cut it down, without the raw data."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.names import name_list
from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.options import ConvertOptions
from gazeprep.pipeline.cluster import connect
from gazeprep.pipeline.destination import Destination
from gazeprep.pipeline.losses import require_same_copy
from gazeprep.pipeline.plan import NONE, Action, Donor, Plan, rows_without_raw_data
from gazeprep.pipeline.reuse import can_give, open_donor, require_known_arrays, take_from
from gazeprep.pipeline.update import Update
from gazeprep.recipe import Recipe
from gazeprep.revisions import revisions_for
from gazeprep.store.card import info
from gazeprep.store.existing import existing_store
from gazeprep.store.inventory import describe, require_rows_kept
from gazeprep.store.reader import Store, open_store, select_spans
from gazeprep.store.workspace import Workspace
from gazeprep.view_table import get_view

log = logging.getLogger(__name__)
_OVERWRITE = "choose another place. If it is right, add --overwrite."


@ConvertOptions.document
def convert(store: PathLike, out: PathLike, *, progress: bool = True, **given: Any) -> Path:
    """Re-encode a store or cut it down, without the raw data.

    Args:
        store: A store's folder or zip.
        out: The folder to write. With `overwrite`, it may be `store` itself.
        progress: Whether to show a progress bar.
        **given: The options below.

    Returns:
        The new store's path.
    """
    options = ConvertOptions.of(given)
    workspace = Workspace(Path(out).expanduser().resolve())
    with workspace.locked():
        source = open_store(store)
        require_known_arrays(source)
        here = existing_store(workspace.store, options.overwrite)
        destination = Destination(workspace, here, options)
        in_place = destination.current if source.path == workspace.store else None
        donor = in_place or open_donor(source)
        plan, source_rows = _plan(
            donor, _recipe(source, options.codec, options.view), name_list(options.split), name_list(options.subjects)
        )
        if here and not options.overwrite and here.recipe.differences(plan.recipe):
            raise GazeprepError(f"{here.path} is another store. Choose another place, or add --overwrite.")
        if current := destination.current:
            if not options.overwrite:
                before = destination.stamps.origin_of(current.store)
                require_same_copy(plan, current, before, source.path, False, _OVERWRITE)
            if not options.drop_missing:
                require_rows_kept(current.store, plan.rows if in_place else donor.rows, source.recipe.dataset)

        for earlier in destination.donors():
            if can_give(earlier.store, plan):
                take_from(plan, earlier)
        rest = plan.rows["donor"] == NONE
        plan.rows["donor"][rest], plan.rows["donor_row"][rest] = plan.donor_number(donor), source_rows[rest]
        plan.rows["action"] = Action.TAKE
        with connect(options.workers, options.scheduler) as cluster:
            cluster.require([source.path, workspace.folder])
            Update(destination, cluster, plan, source.path, progress).run()
    log.info("%s", info(workspace.store).summary())
    return workspace.store


def _recipe(source: Store, codec: str | None, view: str | None) -> Recipe:
    recipe = source.recipe
    if codec and codec != recipe.codec:
        recipe = replace(recipe, codec=codec, was_jpeg=recipe.was_jpeg or recipe.codec == "jpeg")
    if view:
        if view not in source.views:
            raise UsageError(f"{source.path} cannot be cut down to {view!r}: its face views are {recipe.mode}")
        recipe = replace(recipe, mode=view, eyes=None, margin=recipe.margin if get_view(view).has_context else 0.0)
    return recipe.canonical()


def _plan(
    source: Donor, recipe: Recipe, splits: tuple[str, ...] | None, subjects: tuple[str, ...] | None
) -> tuple[Plan, Array]:
    """The plan of the selected rows, and their indices in the source."""
    store = source.store
    [spans] = select_spans([store], splits, subjects)
    if not spans:
        raise GazeprepError(f"{store.path} has no rows in this selection")
    indices = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    rows = source.rows[indices]
    if not rows["intact"].all():
        raise StoreError(
            f"{store.path} is damaged. Run `gazeprep verify` on it, then build or pull it again to repair these rows:"
            + describe(rows[~rows["intact"] & (rows["key"] != 0)])
        )
    recipe = replace(recipe, splits=splits or recipe.splits, subjects=subjects or recipe.subjects)
    revisions = {part: store.attrs.revisions.get(part, 1) for part in revisions_for(recipe, 1)}
    plan = Plan(recipe, revisions, store.attrs.dataset, rows_without_raw_data(rows), store.attrs.extra)
    # Without a cut, the account of subjects that have no rows is kept too.
    everyone = {*store.log.skipped, *(problem.subject for problem in store.log.problems)}
    plan.carry_log(store, {span.subject for span in spans} if splits or subjects else everyone)
    return plan, indices
