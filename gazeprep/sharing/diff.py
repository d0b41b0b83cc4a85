"""`gazeprep diff`: whether two stores hold the same samples, labels and pixels."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array
from gazeprep._util.paths import PathLike
from gazeprep._util.threads import in_threads
from gazeprep.geometry import angle_between, geodesic_distance, pitchyaw_to_gaze
from gazeprep.status import Status
from gazeprep.store.reader import Store, open_store
from gazeprep.store.schema import LATER_COLUMNS, crc_name, view_of

TOLERANCE = 1e-6  # in each array's unit; above what different processors' rounding gives
_BLOCK = 8192
_EXAMPLES = 5
_PIXEL_SAMPLE = 256
_NOT_LABELS = {
    "key",
    "subject",
    "recording",
    "camera_id",
    "frame",
    "digest",
    "label_digest",
    "media_digest",
    "media_size",
}
_UNITS = {
    **dict.fromkeys(("gaze", "pitchyaw", "head", "rotation"), "°"),
    **dict.fromkeys(("origin", "target", "eyes", "pupils", "screen"), " mm"),
    **dict.fromkeys(("K", "bbox", "keypoints", "landmarks", "screen_target"), " px"),
    **dict.fromkeys(("time", "clock", "timestamp"), " s"),
}


@dataclass(frozen=True)
class Labels:
    """How one array of labels differs, over the rows that both stores have."""

    differing: int  # known in both, and beyond the tolerance
    known_in_one: int
    mean: float  # over all rows known in both
    max: float
    unit: str
    worst: str | None  # the key of the row with the maximum

    def __str__(self) -> str:
        parts = [f"{self.differing} rows differ"] if self.differing else []
        if self.max:
            parts.append(f"mean {self.mean:.4g}{self.unit}, at most {self.max:.4g}{self.unit} ({self.worst})")
        return ", ".join(
            parts + ([f"{self.known_in_one} rows have this label in only one store"] if self.known_in_one else [])
        )


@dataclass(frozen=True)
class Pixels:
    """How one array of images differs, over the rows that are good in both stores."""

    agree: bool
    rows: int
    same_bytes: int
    decoded: int  # of the others: a sample if that shows a difference, else all
    differing: int  # of the decoded
    mean_levels: float | None  # the mean absolute difference of the decoded, out of 255; None if the sizes differ

    def __str__(self) -> str:
        if self.agree:
            return f"all {self.rows} images agree"
        if self.mean_levels is None:
            return "the images have different sizes"
        return (
            f"{self.same_bytes} of {self.rows} images are identical. {self.decoded} of the others were compared, and "
            f"{self.differing} differ; the mean difference is {self.mean_levels:.3g} of 255 levels"
        )


@dataclass(frozen=True)
class Difference:
    """How the stores at the paths `a` and `b` differ. `str` gives what `gazeprep diff` prints."""

    a: str
    b: str
    options: dict[str, tuple[Any, Any]]  # those that differ, with both values
    common: int  # rows that both have
    rows_only_in: dict[str, int]  # for "a" and "b"
    keys_only_in: dict[str, list[str]]  # the first few
    arrays_only_in: dict[str, list[str]]
    older_than: dict[str, list[str]]  # the arrays that a store's release did not yet write; no difference by itself
    statuses: dict[str, dict[str, int]]  # per array that differs: "ok -> no_face" to rows
    labels: dict[str, Labels]  # the arrays that differ
    pixels: dict[str, Pixels]

    @property
    def same(self) -> bool:
        """Whether the content is the same. Options that left it as it is, such as a lossless codec, do not count."""
        one_sided = any(self.rows_only_in.values()) or any(self.arrays_only_in.values())
        return not (one_sided or self.statuses or self.labels) and all(p.agree for p in self.pixels.values())

    def to_dict(self) -> dict[str, Any]:
        """The fields and `same` as plain values, for JSON."""
        return {"same": self.same} | asdict(self)

    def __str__(self) -> str:
        lines = [f"a: {self.a}", f"b: {self.b}"]
        lines += [f"option {name}: {json.dumps(a)} in a, {json.dumps(b)} in b" for name, (a, b) in self.options.items()]
        lines.append(f"{self.common} rows are in both")
        for side, count in self.rows_only_in.items():
            if count:
                more = ", ..." if count > _EXAMPLES else ""
                lines.append(f"{count} rows are only in {side}: {', '.join(self.keys_only_in[side])}{more}")
            if self.arrays_only_in[side]:
                lines.append(f"arrays only in {side}: {', '.join(self.arrays_only_in[side])}")
            if self.older_than[side]:
                names = ", ".join(self.older_than[side])
                lines.append(f"not compared, since an earlier release wrote {side} without them: {names}")
        for name, changes in self.statuses.items():
            lines.append(f"{name}: " + ", ".join(f"{change} in {count} rows" for change, count in changes.items()))
        if self.common:
            lines += [f"{name}: {labels}" for name, labels in self.labels.items()] or ["their labels agree"]
            lines += [f"{name}: {pixels}" for name, pixels in self.pixels.items()]
        return "\n".join([*lines, "The stores hold the same samples." if self.same else "The stores differ."])


def diff(a: PathLike | Store, b: PathLike | Store) -> Difference:
    """Compare the samples, labels and pixels of two stores. Rows are matched by their key.

    Directions and rotations are compared by the angle between them, in degrees. Other labels are compared by the
    largest difference of a value. A difference of up to 10⁻⁶ counts as equal.

    Pixels are compared in the rows that are good in both stores. Images with different checksums are decoded: first up
    to 256 from all over the store, and then all of them if those agree. Data with equal checksums is not read, so use
    `verify` to find damage.

    Differing options are listed as an explanation, but do not count: an `lz4` and a `zstd` store can be the same. Nor
    does an array count that one store lacks because an earlier release wrote that store.

    Args:
        a: A store, or its path.
        b: The other.

    Returns:
        The differences in options, rows, statuses, labels and pixels. Its `same` is the verdict.
    """
    a, b = open_store(a), open_store(b)
    pair = _Pair(a, b)
    names = {side: [*store.columns, *store.recipe.images] for side, store in (("a", a), ("b", b))}
    ignored = _NOT_LABELS | {crc_name(name) for store in (a, b) for name in store.recipe.images}
    shared = [name for name in a.columns if name not in ignored and b.columns.get(name) == a.columns[name]]
    images = [name for name in a.recipe.images if name in b]
    compared = {*ignored, *shared, *images, *LATER_COLUMNS}
    later = [name for name in LATER_COLUMNS if name in a.columns or name in b.columns]
    unequal = [name for name in shared if not pair.same_chunks(name)]
    statuses = [name for name in unequal if name in ("status", *(f"{view}/status" for view in a.views))]
    alone = {"a": np.delete(np.arange(len(a)), pair.rows_a), "b": np.delete(np.arange(len(b)), pair.rows_b)}
    return Difference(
        a=str(a.path),
        b=str(b.path),
        options=a.recipe.differences(b.recipe),
        common=len(pair.rows_a),
        rows_only_in={side: len(rows) for side, rows in alone.items()},
        keys_only_in={side: s.read("key", alone[side][:_EXAMPLES]).tolist() for side, s in (("a", a), ("b", b))},
        arrays_only_in={side: [name for name in own if name not in compared] for side, own in names.items()},
        older_than={side: [name for name in later if name not in own] for side, own in names.items()},
        statuses={name: changes for name in statuses if (changes := pair.statuses(name))},
        labels={name: found for name in unequal if name not in statuses and (found := pair.labels(name))},
        pixels={name: pair.pixels(name) for name in images},
    )


class _Pair:
    """Row `rows_a[i]` of `a` has the key of row `rows_b[i]` of `b`."""

    def __init__(self, a: Store, b: Store):
        self.a, self.b = a, b
        self._aligned = len(a) == len(b) and a.chunk_checksums("key") == b.chunk_checksums("key")
        row_in_b = np.arange(len(b)) if self._aligned else _keys(b).get_indexer(_keys(a))
        self.rows_a, self.rows_b = np.flatnonzero(row_in_b >= 0), row_in_b[row_in_b >= 0]

    def same_chunks(self, name: str) -> bool:
        return self._aligned and self.a.chunk_checksums(name) == self.b.chunk_checksums(name)

    def read(self, name: str, part: slice = slice(None)) -> tuple[Array, Array]:
        return self.a.read(name, self.rows_a[part]), self.b.read(name, self.rows_b[part])

    def statuses(self, name: str) -> dict[str, int]:
        a, b = self.read(name)
        changes = Counter(zip(a[a != b].tolist(), b[a != b].tolist(), strict=True))
        return {f"{Status(old).label} -> {Status(new).label}": count for (old, new), count in changes.most_common()}

    def labels(self, name: str) -> Labels | None:
        gaps, known_in_one = np.zeros(len(self.rows_a)), 0
        for start in range(0, len(gaps), _BLOCK):
            part = slice(start, start + _BLOCK)
            a, b = self.read(name, part)
            if a.dtype == object:
                gaps[part] = a != b
            elif np.array_equal(a.view(np.uint8), b.view(np.uint8)):  # the usual case, and many times faster
                gaps[part] = np.where(np.isnan(a.reshape(len(a), -1)).all(axis=1), np.nan, 0)
            else:
                gaps[part] = _gaps(name, a, b)
                known_in_one += int((np.isnan(a) != np.isnan(b)).reshape(len(a), -1).any(axis=1).sum())
        differing = int((gaps > TOLERANCE).sum())
        if not differing or self.a.columns[name].data_type == "string":
            return Labels(differing, known_in_one, 0.0, 0.0, "", None) if differing or known_in_one else None
        worst = int(np.nanargmax(gaps))
        key = self.a.read("key", self.rows_a[[worst]])[0]
        return Labels(differing, known_in_one, float(np.nanmean(gaps)), float(gaps[worst]), _unit(name), key)

    def pixels(self, name: str) -> Pixels:
        good = self.a.good(view_of(name), self.rows_a) & self.b.good(view_of(name), self.rows_b)
        rows = int(good.sum())
        if self.a.recipe.images[name] != self.b.recipe.images[name]:
            return Pixels(False, rows, 0, 0, 0, None)
        crc_a, crc_b = self.read(crc_name(name))
        other_bytes = np.flatnonzero(good & (crc_a != crc_b))

        def gap(index: int) -> float:
            a = self.a.image(name, int(self.rows_a[index]), int(crc_a[index]))
            b = self.b.image(name, int(self.rows_b[index]), int(crc_b[index]))
            return 0.0 if np.array_equal(a, b) else float((np.maximum(a, b) - np.minimum(a, b)).mean())

        def gaps_at(indices: Array) -> Array:
            blocks = np.array_split(indices, len(indices) // 64 + 1)
            return np.concatenate(list(in_threads(lambda block: [gap(index) for index in block], blocks, 4)))

        # Other bytes may hold the same pixels. A sample can prove a difference, but only all can prove there is none.
        gaps = gaps_at(other_bytes[:: len(other_bytes) // _PIXEL_SAMPLE + 1])
        if not gaps.any() and len(gaps) < len(other_bytes):
            gaps = gaps_at(other_bytes)
        differing = int(np.count_nonzero(gaps))
        mean = float(gaps.mean()) if differing else 0.0
        return Pixels(not differing, rows, rows - len(other_bytes), len(gaps), differing, mean)


def _keys(store: Store) -> pd.MultiIndex:
    """Each row's key as its span's names and its frame, so that no string is made for a row."""
    spans = store.spans()
    names = [f"{store.recipe.name}/{span.subject}/{span.recording}/{span.camera_id}" for span in spans]
    return pd.MultiIndex.from_arrays([pd.Categorical(names).repeat([*map(len, spans)]), store.read("frame")])


def _unit(name: str) -> str:
    return "" if name.startswith("extra/") else _UNITS.get(name.rpartition("/")[2], "")


def _gaps(name: str, a: Array, b: Array) -> Array:
    """Per row: degrees for directions and rotations, else the largest difference of a value. NaN if unknown."""
    if _unit(name) != "°":
        return np.fmax.reduce(np.abs(a - b).reshape(len(a), -1), axis=1)
    if name.endswith("pitchyaw"):
        a, b = pitchyaw_to_gaze(a), pitchyaw_to_gaze(b)
    return np.degrees(geodesic_distance(a, b) if a.ndim == 3 else angle_between(a, b))
