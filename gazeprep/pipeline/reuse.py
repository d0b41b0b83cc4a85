"""Which of a plan's rows an existing store can give: those that it made from the same content, in the same way."""

from dataclasses import replace

import numpy as np

from gazeprep._util.arrays import Array, lookup
from gazeprep.errors import StoreError
from gazeprep.pipeline.plan import NONE, Action, Donor, Plan
from gazeprep.recipe import Recipe
from gazeprep.status import BAD_MEDIA, Status
from gazeprep.store.inventory import inventory, other_media
from gazeprep.store.reader import Store
from gazeprep.store.schema import label_columns
from gazeprep.store.verify import find_bad_geometry, find_damage, noted_damage


def open_donor(store: Store, verify: bool = False) -> Donor:
    """A store with its inventory. It is checked for damage if `verify`; else what is known or plain to see counts."""
    damaged = find_damage(store) if verify else noted_damage(store)
    if verify or store.attrs.format_version == 1:  # which could call a row without geometry good
        damaged += find_bad_geometry(store)
    return Donor(store, inventory(store, damaged), bool(damaged))


def same_pixels(a: Recipe, b: Recipe) -> bool:
    """Whether the same input gives the same row under both recipes."""
    return not replace(a, subjects=None, splits=None).differences(replace(b, subjects=None, splits=None))


def can_give(store: Store, plan: Plan) -> bool:
    """Whether the store's rows were made as the plan makes them: by the same recipe, and the same code."""
    same_code = all(store.attrs.revisions.get(part, 1) == number for part, number in plan.revisions.items())
    same_types = all(plan.extra.get(name, kind) == kind for name, kind in store.attrs.extra.items())
    return same_pixels(store.recipe, plan.recipe) and same_code and same_types


def require_known_arrays(store: Store) -> None:
    """Refuse to write from a store with arrays that would be left behind."""
    if unknown := store.columns.keys() - label_columns(store.recipe, store.attrs.extra).keys():
        raise StoreError(f"{store.path} has the array {min(unknown)} of a later release: upgrade gazeprep")


def candidates(plan: Plan, donor: Donor) -> Array:
    """Which planned rows the donor may have, under their own key or another, and so must be known by content."""
    rows, theirs = plan.rows, donor.rows
    renamed = theirs[lookup(theirs["key"], rows["key"]) < 0]
    maybe_renamed = np.isin(rows["media_size"], renamed["media_size"])
    maybe_renamed &= np.isin(rows["label_digest"], renamed["label_digest"])
    return (rows["donor"] == NONE) & (np.isin(rows["key"], theirs["key"]) | maybe_renamed)


def _same_media(rows: Array, theirs: Array) -> Array:
    """For pairs of a planned row and a store's, whether both come from the same picture or video."""
    # Format 1 has no digests. The same size is taken as proof, where it tells anything.
    proven = (theirs["media_digest"] != 0) | rows["size_tells"]
    return np.asarray(proven & (rows["media_digest"] != 0) & ~other_media(rows, theirs))


def take_from(plan: Plan, donor: Donor) -> None:
    """Assign to the donor each planned row that it has, and that has no donor yet."""
    rows, theirs = plan.rows, donor.rows
    found = lookup(rows["digest"], theirs["digest"])
    _assign(plan, donor, found)
    if not (plan.recipe.box_noise or plan.recipe.occlusion):  # these are seeded by the key
        found = lookup(rows["label_digest"] ^ rows["media_digest"], theirs["label_digest"] ^ theirs["media_digest"])
        _assign(plan, donor, np.where(rows["media_size"] >= 0, found, -1))


def _assign(plan: Plan, donor: Donor, found: Array) -> None:
    """`found` has for each planned row the donor's row with the same annotations, or -1."""
    indices = np.flatnonzero((found >= 0) & (plan.rows["donor"] == NONE))
    rows, theirs = plan.rows[indices], donor.rows[found[indices]]
    same_labels = (rows["digest"] == theirs["digest"]) & (rows["label_digest"] == theirs["label_digest"])
    usable = theirs["intact"] & (theirs["status"] != Status.NOT_WRITTEN) & _same_media(rows, theirs)

    has_all_arrays = donor.store.columns.keys() >= label_columns(plan.recipe, plan.extra).keys()
    action = np.where(same_labels & has_all_arrays, Action.TAKE, Action.RELABEL)
    action[np.isin(theirs["status"], BAD_MEDIA)] = Action.DECODE  # which tells the log what is wrong
    taken = indices[usable]
    plan.rows["donor"][taken] = plan.donor_number(donor)
    plan.rows["donor_row"][taken] = found[taken]
    plan.rows["action"][taken] = action[usable]


def is_whole_shard(rows: Array, donor: Store, shard_size: int, codec: str) -> bool:
    """Whether a shard's planned rows are exactly one shard of `donor`, the donor of the first, in the wanted form."""
    start = int(rows["donor_row"][0]) // shard_size * shard_size
    return (
        (donor.shard_size, donor.recipe.codec) == (shard_size, codec)
        and bool(((rows["donor"] == rows["donor"][0]) & (rows["action"] != Action.DECODE)).all())
        and np.array_equal(rows["donor_row"], np.arange(start, min(start + shard_size, len(donor))))
    )
