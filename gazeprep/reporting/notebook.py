"""How a store shows itself in a notebook."""

import base64
import io
import logging
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from gazeprep._util.arrays import Array
from gazeprep._util.names import Names, name_list
from gazeprep.errors import StoreError, UsageError
from gazeprep.reporting.pictures import face_views, spread_rows, view_picture
from gazeprep.status import Status
from gazeprep.store.card import info
from gazeprep.store.reader import Store

log = logging.getLogger(__name__)
_GAP, _CAPTION, _FONT_SIZE = 8, 18, 11  # pixels
_PATCHES_IN_A_LINE = 6
_NAMES_SHOWN = 20


def show(store: Store, rows: Any, view: Names, count: int, size: int) -> Image.Image:
    """The picture of `Store.show`, which describes the arguments."""
    views = name_list(view) or face_views(store)
    if unknown := set(views) - set(store.views):
        raise StoreError(f"{store.path} has no view {min(unknown)}; it has {', '.join(store.views)}")
    if count < 1 or size < 16:
        raise UsageError(f"count is {count} and size {size}; they must be at least 1 and 16")
    chosen = spread_rows(store, count) if rows is None else _row_numbers(store, rows)
    if not len(chosen):
        raise UsageError("no row is chosen, so there is nothing to show")
    if len(chosen) > count:
        log.warning("showing the first %d of %d rows; a higher count shows more", count, len(chosen))
    samples = [_sample(store, row, views, size) for row in chosen[:count].tolist()]
    across = min(max(_PATCHES_IN_A_LINE // len(views), 1), len(samples))
    width, height = samples[0].width + _GAP, samples[0].height
    sheet = Image.new("RGB", (across * width - _GAP, height * int(np.ceil(len(samples) / across))), "white")
    for index, sample in enumerate(samples):
        sheet.paste(sample, (index % across * width, index // across * height))
    return sheet


def summary_html(store: Store) -> str:
    """A store's numbers and a few samples, as a fragment of HTML."""
    card = info(store)
    facts = {
        "dataset": card.dataset.get("title") or store.recipe.dataset,
        "rows": f"{card.rows:,}, of which {card.labelled:,} have gaze",
        "good rows": _counts(card.good),
        "splits": _counts(card.splits),
        "subjects": _counts(card.subjects),
        "cameras": _counts(card.cameras),
        "images": f"{store.recipe.size} px, {store.recipe.codec}",
        "licence": card.dataset.get("licence") or "",
    }
    cells = (
        f'<tr><th>{name}</th><td style="text-align: left">{escape(str(text))}</td></tr>' for name, text in facts.items()
    )
    picture = io.BytesIO()
    store.show(count=3, size=128).save(picture, "JPEG", quality=88)
    # The classes keep notebooks from setting text between dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(card.store)}</b><table>{"".join(cells)}</table>'
        f'<img alt="samples" src="data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}"></div>'
    )


def _counts(counts: dict[str, int]) -> str:
    shown = ", ".join(f"{name} ({count:,})" for name, count in list(counts.items())[:_NAMES_SHOWN])
    return shown + (f" and {len(counts) - _NAMES_SHOWN:,} more" if len(counts) > _NAMES_SHOWN else "")


def _row_numbers(store: Store, rows: Any) -> Array:
    if isinstance(rows, slice):
        return np.arange(len(store))[rows]
    if isinstance(rows, pd.Series) and rows.index.name == "key":  # perhaps part of a column, or in another order
        rows = rows.index[rows] if rows.dtype == bool else rows.index
    elif isinstance(rows, pd.Series) and rows.index.dtype.kind == "O":  # one line of the table
        rows = rows.get("key", rows.name)
    elif isinstance(rows, pd.DataFrame):
        rows = rows.get("key", rows.index)
    given = np.atleast_1d(rows)
    if not given.size:
        return np.arange(0)
    kind = pd.api.types.infer_dtype(given, skipna=False) if given.ndim == 1 else "nested"
    if kind == "boolean":
        if len(given) != len(store):
            raise UsageError(f"the mask has {len(given)} entries, but {store.path} has {len(store)} rows")
        return np.flatnonzero(given)
    if kind == "integer":
        if len(outside := given[(given < -len(store)) | (given >= len(store))]):
            raise UsageError(f"{store.path} has no row {outside[0]}: its rows are 0 to {len(store) - 1}")
        return given.astype(np.int64) % len(store)
    if kind != "string":
        raise UsageError(
            f"rows has {kind} values; give row numbers, keys, a mask, or a part of to_pandas() that still has its keys"
        )
    found = pd.Index(store.read("key")).get_indexer(given)
    if (found < 0).any():
        raise StoreError(f"{store.path} has no key {given[found < 0][0]}")
    return np.asarray(found)


def _sample(store: Store, row: int, views: list[str] | tuple[str, ...], size: int) -> Image.Image:
    """A row's views side by side, above its key. A view that failed is grey, and names its status."""
    index, font = np.array([row]), ImageFont.load_default(_FONT_SIZE)
    tile = Image.new("RGB", (size * len(views), size + _CAPTION), "white")
    draw = ImageDraw.Draw(tile)
    for column, view in enumerate(views):
        left, status = column * size, Status(store.read(f"{view}/status", index)[0])
        draw.rectangle((left, 0, left + size - 1, size - 1), "grey")
        if status == Status.OK:
            width, height = store.recipe.images[f"{view}/image"]
            patch = view_picture(store, view, row, max(size * width // max(width, height), 1))
            tile.paste(Image.fromarray(patch), (left, (size - len(patch)) // 2))
        title = view if status == Status.OK else f"{view}: {status.label}"
        draw.text((left + 3, 2), title, "white", font, stroke_width=1, stroke_fill="black")
    draw.text((0, size + 2), _shortened(store.read("key", index)[0], font, tile.width), "black", font)
    return tile


def _shortened(text: str, font: Any, width: int) -> str:
    """Without as much of its middle as keeps it from fitting into `width` pixels."""
    shown, kept = text, min(len(text), width) // 2
    while font.getlength(shown) > width and kept > 1:
        kept -= 1
        shown = f"{text[:kept]}...{text[-kept:]}"
    return shown
