"""`gazeprep convert`: re-encode a store or cut it down, without the raw data."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import lookup
from gazeprep._util.names import name_list
from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.options import ConvertOptions
from gazeprep.pipeline.cluster import connect
from gazeprep.pipeline.destination import Destination
from gazeprep.pipeline.plan import Donor, Plan, new_rows
from gazeprep.pipeline.reuse import open_donor, require_known_arrays, same_pixels
from gazeprep.pipeline.update import Update
from gazeprep.recipe import Recipe
from gazeprep.revisions import revisions_for
from gazeprep.status import Status
from gazeprep.store.card import info
from gazeprep.store.existing import existing_store
from gazeprep.store.inventory import describe, require_rows_kept
from gazeprep.store.reader import Store, open_store, select_spans
from gazeprep.store.workspace import Workspace
from gazeprep.view_table import get_view

log = logging.getLogger(__name__)


@ConvertOptions.document
def convert(store: PathLike, out: PathLike, *, progress: bool = True, **given: Any) -> Path:
    """Re-encode a store or cut it down, without the raw data.

    The result follows its source: the same call writes it anew whenever the source has changed.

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
        plan = _plan(donor, options)
        current = destination.current
        if here and not options.overwrite and here.recipe.differences(plan.recipe):
            raise GazeprepError(f"{here.path} is another store. Choose another place, or add --overwrite.")
        if current and not options.drop_missing:
            follows = bool(destination.is_origin(current.store, source.path))
            require_rows_kept(current.store, plan.rows if in_place else donor.rows, source.recipe.name, follows)
        if not in_place:
            _take_finished_rows(plan, destination.donors())
        with connect(options.workers, options.scheduler) as cluster:
            cluster.require([source.path, workspace.folder])
            origin = destination.stamps.origin_of(source) if in_place else source.path
            Update(destination, cluster, plan, origin, progress).run()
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
        # Crops need no pose. But if labels start at the fitted origin, predictions must get theirs by the same fit.
        if "detection/origin" in source:
            is_fitted = (source["camera/origin"][:] == source["detection/origin"][:]).all(axis=1)
            recipe = replace(recipe, fits_origin=bool(is_fitted.any()))
    return recipe.canonical()


def _take_finished_rows(plan: Plan, earlier: list[Donor]) -> None:
    """Take the rows that earlier conversions have made from this very source."""
    for donor in reversed(earlier):
        if donor.store.attrs.made_from == plan.made_from and same_pixels(donor.store.recipe, plan.recipe):
            found = lookup(plan.rows["key"], donor.rows["key"])
            theirs = donor.rows[found]
            usable = (found >= 0) & theirs["intact"] & (theirs["status"] != Status.NOT_WRITTEN)
            plan.rows["donor"][usable], plan.rows["donor_row"][usable] = plan.donor_number(donor), found[usable]


def _plan(source: Donor, options: ConvertOptions) -> Plan:
    """The plan to take the selected rows from the source."""
    store, splits, subjects = source.store, name_list(options.split), name_list(options.subjects)
    recipe = _recipe(store, options.codec, options.view)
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
    plan = Plan(recipe, revisions, store.attrs.dataset, new_rows(0), store.attrs.extra)
    plan.made_from = store.attrs.content_hash
    plan.keep(source, indices)
    # Without a cut, the account of subjects that have no rows is kept too.
    everyone = {*store.log.skipped, *(problem.subject for problem in store.log.problems)}
    plan.carry_log(store, {span.subject for span in spans} if splits or subjects else everyone)
    return plan
