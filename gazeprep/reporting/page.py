"""`gazeprep report`: one self-contained HTML page about a store."""

import base64
import logging
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.outputs import output_file, starts_with
from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import dataset_options
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.reporting.pictures import face_views, spread_rows, view_picture
from gazeprep.reporting.raw_frames import raw_pictures
from gazeprep.reporting.statistics import group_counts, heat_maps, least_plausible
from gazeprep.store.card import info
from gazeprep.store.reader import Store, open_store

log = logging.getLogger(__name__)
_SAMPLES, _SUSPECTS = 8, 6
_RAW_SIDE, _FACE_WIDTH, _EYE_WIDTH = 480, 224, 112
_MOST_LINES = 300  # of a table
_MARK = b'<meta name="generator" content="gazeprep">'


def report(
    store: PathLike | Store,
    out: PathLike | None = None,
    *,
    raw: PathLike | None = None,
    **files: PathLike | None,
) -> Path:
    """Write one self-contained HTML page about a store, to check its labels by eye.

    The page shows:

    - samples from raw frame to crop to normalized face, with gaze arrows and head axes;
    - heat maps of gaze and head pose in each face view;
    - the rows of each subject and camera, and the dropped samples by reason;
    - the least plausible samples: gaze farthest from where the face points, the most unusual distances and, with a
      detector, the least certain faces and the head poses farthest from the annotated ones;
    - the recipe.

    The page holds faces from the dataset, so the dataset's licence covers it.

    Args:
        store: The store, or the path of its folder or zip.
        out: The page; by default NAME.report.html beside the store.
        raw: The release, to show raw frames. By default the usual raw location, if the release is there.
        **files: To show raw frames, the `calibration` or `supplement` with which the store was built, if any.

    Returns:
        The page's path.
    """
    if unknown := files.keys() - dataset_options("path").keys():
        raise UsageError(f"report has no option {min(unknown)}")
    store = open_store(store)
    file = out or store.path.with_name(f"{store.path.stem}.report.html")
    with output_file(file, "report", recognize=_is_report, ledger=False) as output:
        output.draft(output.main).write_bytes(render_page(store, raw, **files))
    return output.path


def _is_report(file: Path) -> bool:
    """Whether the file is a report, or an empty one that was made to take a report."""
    return starts_with(file, _MARK, within=1024) or not file.stat().st_size


def render_page(store: Store, raw: PathLike | None, **files: PathLike | None) -> bytes:
    """The page that `report` writes."""
    good = {view: store.good(view) for view in store.views}
    faces, rows = face_views(store), spread_rows(store, _SAMPLES)
    frames = _raw_frames(store, rows, raw, files)

    def sample(row: int, views: list[str] | tuple[str, ...]) -> dict[str, Any]:
        widths = {view: _FACE_WIDTH if view in faces else _EYE_WIDTH for view in views if good[view][row]}
        pictures = {view: view_picture(store, view, row, width) for view, width in widths.items()}
        return {"key": store.read("key", np.array([row]))[0], "pictures": pictures}

    def suspect(row: int) -> dict[str, Any]:
        return sample(row, [view for view in faces if good[view][row]][:1])

    shown = np.logical_or.reduce([good[view] for view in faces])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gazeprep.reporting", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"embedded": _embedded, "grouped": "{:,}".format}
    page = environment.get_template("page.html").render(
        name=store.path.name,
        card=info(store),
        samples=[sample(row, store.views) | {"raw": frames.get(row)} for row in rows.tolist()],
        has_raw=bool(frames),
        heat_maps=[heat_map for view in faces for heat_map in heat_maps(store, view)],
        groups=group_counts(store),
        suspects=[(found, [*map(suspect, found.rows)]) for found in least_plausible(store, shown, _SUSPECTS)],
        most_lines=_MOST_LINES,
    )
    return page.encode(errors="replace")


def _raw_frames(store: Store, rows: Array, raw: PathLike | None, files: dict[str, Any]) -> dict[int, Array]:
    try:
        frames = {} if store.recipe.prenormalized else raw_pictures(store, rows, raw, files, _RAW_SIDE)
    except (GazeprepError, OSError):
        if raw is not None:
            raise
        return {}  # nobody asked for them
    if raw is not None and len(frames) < len(rows):
        log.warning("%s has the raw frames of %d of the %d samples in the report", raw, len(frames), len(rows))
    return frames


def _embedded(image: Array, kind: str = "jpeg") -> str:
    settings = [cv2.IMWRITE_JPEG_QUALITY, 88] if kind == "jpeg" else []
    data = cv2.imencode(f".{kind}", np.ascontiguousarray(image[..., ::-1]), settings)[1]
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
