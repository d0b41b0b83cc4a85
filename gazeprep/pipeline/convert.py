"""`gazeprep convert`: re-encode a store or cut it down, without the raw data."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from gazeprep._util.names import Names, name_list
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.pipeline.cluster import check_worker_options, connect
from gazeprep.pipeline.plan import Plan, carry_log, check_shard_size, kept_pieces
from gazeprep.pipeline.update import Update
from gazeprep.recipe import Recipe
from gazeprep.store.card import info
from gazeprep.store.existing import existing_store
from gazeprep.store.reader import Store, open_store, select_runs
from gazeprep.store.verify import noted_damage
from gazeprep.store.workspace import Workspace

log = logging.getLogger(__name__)


def convert(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    codec: str | None = None,
    view: str | None = None,
    split: Names = None,
    subjects: Names = None,
    shard_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write `out` from `store`, and return its path. With `overwrite`, the two may be the same."""
    check_worker_options(workers, scheduler)
    check_shard_size(shard_size)
    workspace = Workspace(Path(out).expanduser().resolve())
    with workspace.locked():
        source = open_store(store)
        plan = _plan(source, _recipe(source, codec, view), name_list(split), name_list(subjects))
        plan.chosen_shard_size = shard_size
        here = existing_store(workspace.store, overwrite)
        donors = [(source, noted_damage(source) if source.path.is_dir() else [])]
        if here and not overwrite:
            if here.attrs["id"] not in (plan.identity(afresh=False), plan.identity(afresh=True)):
                raise GazeprepError(f"{here.path} is another store. Choose another place, or add --overwrite.")
            if here.attrs["complete"] and _same_media(here, source):
                donors.insert(0, (here, noted_damage(here)))
        with connect(workers, scheduler) as cluster:
            cluster.require([source.path, workspace.folder])
            Update(workspace, cluster, plan, donors, overwrite, progress).run()
    log.info("%s", info(workspace.store).summary())
    return workspace.store


def _same_media(copy: Store, source: Store) -> bool:
    """Digests leave the media out, and the source may have been repaired since the copy was made."""
    try:
        rows = np.flatnonzero(np.isin(source["digest"], copy["digest"]))
        return all(np.array_equal(copy[name], source.read(name, rows)) for name in ("status", "media_size"))
    except StoreError:
        return False


def _recipe(source: Store, codec: str | None, view: str | None) -> Recipe:
    recipe = source.recipe
    if codec and codec != recipe.codec:
        recipe = replace(recipe, codec=codec, was_jpeg=recipe.was_jpeg or recipe.codec == "jpeg")
    if view:
        if view not in {"crop", "norm"} & set(source.views):
            raise UsageError(f"{source.path} cannot be cut down to {view!r}: its face views are {recipe.mode}")
        recipe = replace(recipe, mode=view, eyes=None, margin=recipe.margin if view == "crop" else 0.0)
    return recipe.canonical()


def _plan(source: Store, recipe: Recipe, splits: tuple[str, ...] | None, subjects: tuple[str, ...] | None) -> Plan:
    [runs] = select_runs([source], splits, subjects)
    if not runs:
        raise GazeprepError(f"{source.path} has no rows in this selection")
    recipe = replace(recipe, splits=splits or recipe.splits, subjects=subjects or recipe.subjects)
    plan = Plan(recipe, source.attrs["dataset"], kept_pieces(source, runs), source.attrs["extra"])
    # Without a cut, the account of subjects that have no rows is kept too.
    everyone = {*source.log["skipped"], *(problem["subject"] for problem in source.log["problems"])}
    carry_log(plan, source, {run.subject for run in runs} if splits or subjects else everyone)
    return plan
