"""What identifies rows, in a store or in raw data: their keys, and digests of what they are made from."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import xxhash

from gazeprep._util.arrays import Array, lookup, span_starts
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.status import BAD_MEDIA, Status
from gazeprep.store.reader import Store
from gazeprep.store.verify import Damage

STREAM_FIELDS = ("subject", "recording", "camera_id")
# These four are stored as arrays of the same names: a hash of the row's key and main annotations, one of all its
# annotations without its names, one of its picture or video, and the size of that file in bytes (-1 if it is missing).
DIGESTS = ("digest", "label_digest", "media_digest", "media_size")
IDENTITY = [
    ("stream", object),  # (subject, recording, camera_id); consecutive rows share one tuple
    ("frame", np.int64),
    ("key", np.uint64),  # a hash of the two above; 0 where damage hides them
    ("digest", np.uint64),
    ("label_digest", np.uint64),
    ("media_digest", np.uint64),
    ("media_size", np.int64),
    ("status", np.uint8),
]
_STORED_ROW = np.dtype([*IDENTITY, ("intact", bool)])
_LISTED = 20


def set_keys(rows: Array, columns: Mapping[str, Array]) -> None:
    """Fill in `stream`, `frame` and `key` of `rows`, from columns named like the fields of a store's key."""
    fields = [columns[name] for name in STREAM_FIELDS]
    starts = span_starts(*fields)
    lengths = np.diff(starts, append=len(rows))
    streams = list(zip(*(field[starts].tolist() for field in fields), strict=True))
    hashes = np.array([xxhash.xxh3_64_intdigest(ascii(stream).encode()) for stream in streams], np.uint64)
    rows["stream"] = np.repeat(np.fromiter(streams, object, len(streams)), lengths)
    rows["frame"] = columns["frame"]
    rows["key"] = np.repeat(hashes, lengths) + rows["frame"].astype(np.uint64)


def inventory(store: Store, damaged: Sequence[Damage] = ()) -> Array:
    """One record for each row of a store: the fields of IDENTITY, and `intact`.

    A digest that the store does not have is 0. Rows that are `damaged`, or whose labels cannot be read, are not intact.
    """
    rows = np.zeros(len(store), _STORED_ROW)
    for start in range(0, len(store), store.label_chunk):
        part = slice(start, start + store.label_chunk)
        try:
            set_keys(rows[part], {name: store.read(name, part) for name in (*STREAM_FIELDS, "frame")})
            for name in ("status", *DIGESTS):
                rows[name][part] = store.read(name, part) if name in store else 0
        except StoreError:
            continue
        rows["intact"][part] = True
    for damage in damaged:
        rows["intact"][damage.start : damage.stop] = False
    return rows


def has_content(rows: Array) -> Array:
    """Which rows were made from a frame, as opposed to noting a bad file or not being written yet."""
    return (rows["key"] != 0) & ~np.isin(rows["status"], [*BAD_MEDIA, Status.NOT_WRITTEN])


def other_media(ours: Array, theirs: Array) -> Array:
    """For pairs of rows, whether their pictures or videos are known to differ. Format 1 knows only their sizes."""
    both_known = (ours["media_digest"] != 0) & (theirs["media_digest"] != 0)
    other_digest = both_known & (ours["media_digest"] != theirs["media_digest"])
    return np.asarray(other_digest | (ours["media_size"] != theirs["media_size"]))


def describe(rows: Array) -> str:
    """Rows for a message, one subject a line: how many, and from which recordings."""
    by_subject: dict[str, Counter[str]] = {}
    for (subject, recording, _), count in Counter(rows["stream"].tolist()).items():
        by_subject.setdefault(subject, Counter())[recording] += count
    lines = [
        f"{subject}: {recordings.total()} rows of {_first_of(list(recordings), ', ')}"
        for subject, recordings in by_subject.items()
    ]
    return "\n  " + _first_of(lines, "\n  ") + "\n"


def _first_of(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else []
    return separator.join(items[:_LISTED] + more)


def require_rows_kept(old: Store, new: Array, name: str, follows_retakes: bool = False) -> None:
    """Refuse to replace a store by one that lacks some of its rows.

    Args:
        old: The store that would be replaced.
        new: The rows that will still be there, or that can be made again.
        name: The `Recipe.name` of the data that `new` belongs to.
        follows_retakes: Whether a row with the same key but another picture stands for the old one.
    """
    rows, new = inventory(old), new[has_content(new)]
    found = lookup(rows["key"], new["key"])
    absent = (found < 0) | (old.recipe.name != name)
    if not follows_retakes:
        absent[~absent] = other_media(rows[~absent], new[found[~absent]])
    lost = rows[absent & has_content(rows)]
    if len(lost):
        raise GazeprepError(
            f"{old.path} has {len(lost)} rows that its replacement lacks, or has from other pictures:{describe(lost)}"
            "Choose another place, or give them up with --drop-missing."
        )


def count_changes(old: Array, new: Array, unchanged: int = 0) -> str:
    """Say how many rows a new store adds, replaces and removes. `unchanged` is how many stay the same."""
    found = lookup(new["key"], old["key"])
    hidden = np.count_nonzero(old["key"] == 0)  # by damage; new rows are taken to be these
    staying = min(int(np.count_nonzero(found >= 0) + hidden), len(new))
    # A row that only notes its missing file is as good as removed.
    emptied = np.count_nonzero(has_content(old[found[found >= 0]]) & (new["media_size"][found >= 0] < 0))
    replaced, removed = staying - unchanged - emptied, len(old) - staying + emptied
    return f"Rows changed in the store: {len(new) - staying} added, {replaced} replaced, {removed} removed."
