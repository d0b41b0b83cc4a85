"""Which of a plan's rows existing stores can give."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.pipeline.plan import Plan
from gazeprep.recipe import Recipe
from gazeprep.status import BAD_MEDIA, Status
from gazeprep.store.reader import Store
from gazeprep.store.verify import Damage

FRESH = -1


@dataclass(frozen=True)
class Reuse:
    """Per row of a plan: which store it is taken from, or FRESH, and its row there."""

    stores: tuple[Path, ...]
    store: Array
    row: Array
    retried: Array  # the status of the bad media that made it FRESH; NOT_WRITTEN if a store has it damaged; else 0

    def __getitem__(self, rows: slice) -> "Reuse":
        return Reuse(self.stores, self.store[rows], self.row[rows], self.retried[rows])

    @property
    def fresh(self) -> Array:
        return np.asarray(self.store == FRESH)

    def is_shard_of(self, donor: Store, shard_size: int, codec: str) -> bool:
        """Whether these rows are one whole shard of the store that gives the first, in the wanted form."""
        start = int(self.row[0]) // shard_size * shard_size
        return (
            (donor.shard_size, donor.recipe.codec) == (shard_size, codec)
            and bool((self.store == self.store[0]).all())
            and np.array_equal(self.row, np.arange(start, min(start + shard_size, len(donor))))
        )


def same_pixels(a: Recipe, b: Recipe) -> bool:
    """Whether a row with a given digest is the same under both recipes."""
    return not replace(a, subjects=None, splits=None).differences(replace(b, subjects=None, splits=None))


def find_reuse(plan: Plan, donors: list[tuple[Store, list[Damage]]]) -> Reuse:
    """Match rows by digest, which covers the key. Earlier donors come first."""
    reuse = Reuse(
        tuple(store.path for store, _ in donors),
        np.full(plan.rows, FRESH, np.int16),
        np.full(plan.rows, -1),
        np.zeros(plan.rows, np.uint8),
    )
    lengths = np.diff(plan.bounds)
    has_raw = np.repeat([piece.source is not None for piece in plan.pieces], lengths)
    sizes = np.full(plan.rows, -1)
    for piece, start in zip(plan.pieces, plan.bounds, strict=False):
        if piece.media_sizes is not None:
            sizes[start : start + len(piece.media_sizes)] = piece.media_sizes

    for number, (store, damaged) in enumerate(donors):
        if store.attrs["extra"] != plan.extra:
            continue
        digests, status, old_sizes = _inventory(store, damaged)
        order = np.argsort(digests)
        row = order[np.minimum(np.searchsorted(digests[order], plan.digests), len(order) - 1)]
        match = reuse.fresh & (digests[row] == plan.digests)
        reuse.retried[match & (status[row] == Status.NOT_WRITTEN)] = Status.NOT_WRITTEN
        match &= status[row] != Status.NOT_WRITTEN
        match &= (sizes < 0) | (sizes == old_sizes[row])
        retry = match & has_raw & np.isin(status[row], BAD_MEDIA)
        reuse.retried[retry] = status[row[retry]]
        reuse.row[match] = row[match]
        reuse.store[match & ~retry] = number
    if (hopeless := reuse.fresh & ~has_raw).any():
        piece = plan.pieces[np.searchsorted(plan.bounds, hopeless.argmax(), "right") - 1]
        raise GazeprepError(
            f"the store's rows of {'/'.join(piece.prefix)} are damaged, and their raw data are not there to make them "
            "again. Restore those, or pull the store again from a good copy."
        )
    return reuse


def _inventory(store: Store, damaged: list[Damage]) -> tuple[Array, Array, Array]:
    """Digests, statuses and media sizes, with damaged rows as if never written."""
    digests, status, sizes = (store.columns[name].blank(len(store)) for name in ("digest", "status", "media_size"))
    for start in range(0, len(store), store.label_chunk):
        rows = slice(start, start + store.label_chunk)
        try:
            digests[rows], sizes[rows] = store.read("digest", rows), store.read("media_size", rows)
            status[rows] = store.read("status", rows)
        except StoreError:
            continue
    for damage in damaged:
        status[damage.start : damage.stop] = Status.NOT_WRITTEN
    return digests, status, sizes
