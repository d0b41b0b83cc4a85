"""64-bit digests of a table's rows. Where the media lie is no part of them."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import xxhash

from gazeprep._util.arrays import Array
from gazeprep.datasets.table import COLUMNS, EXTRA, Table

# Released stores hold digests of exactly these columns, in this order. Never change the two lists.
_TEXTS = ("subject", "recording", "camera_id", "split")
_NUMBERS = (
    *("frame", "time", "position", "frame_count", "size", "centred", "turned", "K", "lens", "head", "origin"),
    *("target", "gaze", "keypoints", "eyes", "landmarks", "screen_target", "bbox", "camera_to_norm"),
)
# Further numbers that decide a row's pixels. Each enters the digest of only those rows that do not have its default.
_IF_GIVEN = ("lens_rest", "fisheye", "shown_size", "hd_is_bt709", "bit_depth")


def row_digests(table: Table) -> tuple[Array, Array]:
    """The `digest` and the `label_digest` of each row.

    Returns:
        digest: Of the key and the annotations that the pixels depend on. A row is decoded again if it changes.
        label_digest: Of all annotations, and not of the row's names. It shows which rows only need their labels
            written again, and which were only renamed.
    """
    if not len(table):
        return np.empty(0, np.uint64), np.empty(0, np.uint64)
    extra = [name for name in table.columns if name.startswith(EXTRA)]
    extra_texts = [name for name in extra if table[name].dtype.kind in "OU"]
    extra_numbers = [name for name in extra if name not in extra_texts]
    later = [name for name in table.columns if name not in (*_TEXTS, *_NUMBERS, *extra, "media", "media_kind")]

    numbers = _single_precision(table, [*_NUMBERS, *extra_numbers])
    texts = _as_text(table, [*_TEXTS, *extra_texts, "frame", *extra])
    digests = b"".join(
        hashlib.sha256(text + row.tobytes() + more).digest()[:8]
        for text, row, more in zip(texts, numbers, _given_numbers(table), strict=True)
    )

    later_texts = [name for name in later if table[name].dtype.kind in "OU"]
    if later_numbers := [name for name in later if name not in later_texts]:
        seconds = (table["timestamp"][:, None] % 60).astype(np.float32)  # single precision has only its minutes
        numbers = np.concatenate([numbers, _single_precision(table, later_numbers), np.nan_to_num(seconds)], axis=1)
    names = ascii([*later, *extra]).encode()
    texts = _as_text(table, ["frame", *later_texts, *extra])
    label_digests = [
        xxhash.xxh3_64_intdigest(names + text + row.tobytes()) for text, row in zip(texts, numbers, strict=True)
    ]
    return np.frombuffer(digests, "<u8"), np.array(label_digests, np.uint64)


def _given_numbers(table: Table) -> list[bytes]:
    """For each row, the names and values of those of `_IF_GIVEN` that differ from their default."""
    given = [b""] * len(table)
    for name in _IF_GIVEN:
        values = _single_precision(table, [name])
        is_default = np.isclose(values, COLUMNS[name][2], rtol=0, atol=0, equal_nan=True).all(axis=1)
        for row in np.flatnonzero(~is_default).tolist():
            given[row] += name.encode() + values[row].tobytes()
    return given


def _single_precision(table: Table, names: Sequence[str]) -> Array:
    """With one NaN and one zero, since machines differ in the last bits of what readers compute."""
    columns = [table[name].reshape(len(table), -1) for name in names]
    numbers = np.concatenate(columns, axis=1, dtype=np.float32, casting="unsafe")
    numbers += 0
    numbers[np.isnan(numbers)] = np.nan
    return numbers


def _as_text(table: Table, names: Sequence[str]) -> Iterator[bytes]:
    return (ascii(values).encode() for values in zip(*(table[name].tolist() for name in names), strict=True))
