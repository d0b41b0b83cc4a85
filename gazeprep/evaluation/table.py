"""Predictions by key, from a DataFrame or a table file. The columns are named as in a lab's own label table."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array
from gazeprep._util.paths import PathLike
from gazeprep._util.sheet import column_name, read_clean_table, read_sheet
from gazeprep.datasets.custom.columns import GROUPS
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.evaluation.options import CAMERA
from gazeprep.evaluation.predictions import Predictions, PredictionSource, frame_rotations
from gazeprep.evaluation.scoring import PREDICTION_COLUMNS
from gazeprep.geometry import angle_between, pitchyaw_to_gaze, pitchyawroll_to_head, rotvec_to_matrix, unit
from gazeprep.store.reader import RowSpan, Store
from gazeprep.training.selection import TestSelection

_GAZE_GROUPS = ("gaze_vector", "gaze_rad", "gaze_deg")
_HEAD_GROUPS = ("head_rotvec", "head_rad", "head_deg")
_WRITTEN_NUMBERS = set(PREDICTION_COLUMNS) - {"key", "status"}  # a table that has them all is one of gazeprep's
_POSE_NUMBERS = {name for group in (*_GAZE_GROUPS, *_HEAD_GROUPS) for name in GROUPS[group]}
_NUMBERS = sorted({"mirrored"} | _POSE_NUMBERS | _WRITTEN_NUMBERS)
_SAME_GAZE = np.radians(1)  # two forms of one direction may each be rounded
# A table's columns, and a function that says where a row is, such as "line 7".
Columns = tuple[dict[str, Array], Callable[[Any], str]]


class PredictionTable(PredictionSource):
    """A table of predictions, with its keys looked up in the stores.

    Args:
        table: A DataFrame, or the path of a table file.
        stores: The stores that are to be scored.
        frame: The frame of the predictions, if it is stated. A table that gazeprep wrote is in the camera's.
        usual_frame: The frame of any other table, if none is stated.

    Raises:
        GazeprepError: A column is missing, a cell is no number, or a store has none of the keys.
    """

    why_untested = "that have no prediction"

    def __init__(self, table: pd.DataFrame | PathLike, stores: Sequence[Store], frame: str | None, usual_frame: str):
        if isinstance(table, pd.DataFrame):
            self.name = "predictions"
            self._columns, self._place = _read_frame(table)
        elif isinstance(table, str | os.PathLike):
            self.name = str(Path(table).expanduser().resolve())
            self._columns, self._place = _read_file(Path(self.name))
        else:
            raise UsageError(f"predictions must be a DataFrame or the path of a table, not {type(table).__name__}")
        self._frame = frame or (CAMERA if self._columns.keys() >= _WRITTEN_NUMBERS else usual_frame)
        self._gaze, self._pitchyaw = self._read_gaze()
        self._head = self._read_head()
        self._mirrored = self._read_mirrored()
        self._rows = {store.path: self._rows_in(store) for store in stores}
        self._unknown = self._columns["key"][np.max(list(self._rows.values()), axis=0) < 0].tolist()

    def untested(self, store: Store, spans: list[RowSpan]) -> set[str]:
        """The spans' subjects that the table has no key of."""
        frame_rotations(store, self._frame, np.zeros(1, int))  # refuses a frame that the store lacks
        has_key = np.isin(np.arange(len(store)), self._rows[store.path])
        predicted = {span.subject for span in spans if has_key[span.start : span.stop].any()}
        return {span.subject for span in spans} - predicted

    def predict(self, selection: TestSelection) -> Predictions:
        """All of the table's predictions for the selection's store."""
        rows = self._rows[selection.store.path]
        known = rows >= 0
        pitchyaw, head, mirrored = (
            None if it is None else it[known] for it in (self._pitchyaw, self._head, self._mirrored)
        )
        notes = []
        if head is None and (given := [name for name in self._columns if name.startswith("head_")]):
            notes.append(f"the head pose is not scored: it takes three columns, and there is only {', '.join(given)}")
        return Predictions(
            rows[known],
            self._frame,
            self._gaze[known],
            pitchyaw,
            head,
            mirrored,
            self._unknown,
            description=f"predictions in the {self._frame} frame",
            notes=notes,
        )

    def _group(self, group: str) -> Array | None:
        """A group of columns (N, 2 or 3), with angles in radians; None unless the table has all of them."""
        if not self._columns.keys() >= set(GROUPS[group]):
            return None
        values = np.column_stack([self._columns[name] for name in GROUPS[group]])
        values[np.isinf(values)] = np.nan
        return np.radians(values) if group.endswith("_deg") else values

    def _read_gaze(self) -> tuple[Array, Array | None]:
        forms = {group: values for group in _GAZE_GROUPS if (values := self._group(group)) is not None}
        if not forms:
            wanted = "; or ".join(", ".join(GROUPS[group]) for group in _GAZE_GROUPS)
            raise GazeprepError(f"{self.name} has no gaze. It needs the columns {wanted}.")
        directions = {group: pitchyaw_to_gaze(it) if it.shape[1] == 2 else unit(it) for group, it in forms.items()}
        first, *others = forms
        for other in others:
            if (differs := angle_between(directions[first], directions[other]) > _SAME_GAZE).any():
                raise GazeprepError(
                    f"{self.name}, {self._place(differs.argmax())}: {GROUPS[first][0]} and {GROUPS[other][0]} belong "
                    "to different directions. Keep one form of the gaze."
                )
        return directions[first], None if first == "gaze_vector" else forms[first]

    def _read_head(self) -> Array | None:
        for group in _HEAD_GROUPS:
            if (values := self._group(group)) is not None:
                return rotvec_to_matrix(values) if group == "head_rotvec" else pitchyawroll_to_head(values)
        return None

    def _read_mirrored(self) -> Array | None:
        if "mirrored" not in self._columns:
            return None
        if (wrong := ~np.isin(self._columns["mirrored"], (0, 1))).any():
            raise GazeprepError(f"{self.name}, {self._place(wrong.argmax())}: mirrored must be 1 or 0")
        return self._columns["mirrored"] == 1

    def _rows_in(self, store: Store) -> Array:
        """The store's row for each key, or -1."""
        stored, keys = store["key"], self._columns["key"]
        rows = pd.Index(stored, dtype=object).get_indexer(pd.Index(keys, dtype=object))
        if rows.max() < 0:
            raise GazeprepError(
                f"no key of {self.name} is in {store.path}: the first is {keys[0]!r}, and the store's is {stored[0]!r}"
            )
        return rows


def _read_frame(frame: pd.DataFrame) -> Columns:
    frame = frame.rename(columns=lambda name: column_name(str(name)))
    if "key" not in frame and not all(isinstance(key, str) for key in frame.index[:1]):
        raise GazeprepError("predictions has no column key, and its index does not hold keys either")
    if frame.empty:
        raise GazeprepError("predictions is empty")
    for name in {"key", *_NUMBERS}.intersection(frame.columns[frame.columns.duplicated()]):
        raise GazeprepError(f"predictions has two columns named {name}")
    columns = {"key": frame.get("key", frame.index).to_numpy(object)}
    if pd.api.types.infer_dtype(columns["key"]) != "string":
        columns["key"] = np.array([str(key) for key in columns["key"]], object)  # these are then named as unknown
    for name in frame.columns.intersection(_NUMBERS):
        try:
            columns[name] = frame[name].to_numpy(float, na_value=np.nan)
        except (ValueError, TypeError) as error:
            raise GazeprepError(f"predictions has something other than numbers in {name}: {error}") from None
    return columns, "row {}".format


def _read_file(path: Path) -> Columns:
    if clean := read_clean_table(path, "key", _NUMBERS):
        return clean, lambda row: f"line {row + 2}"
    sheet = read_sheet(path, "key")
    for row, detail in sheet.misshapen.items():
        raise GazeprepError(f"{path}, line {sheet.lines[row]} has {detail}")
    columns = {"key": np.array(sheet.columns["key"], object)}
    for name in filter(_NUMBERS.__contains__, sheet.columns):
        columns[name], no_number = sheet.numbers(name, truth=name == "mirrored")
        if no_number.any():
            row = int(no_number.argmax())
            raise GazeprepError(
                f"{path}, line {sheet.lines[row]}: {name} is {sheet.columns[name][row]!r}, not a number"
            )
    return columns, lambda row: f"line {sheet.lines[row]}"
