"""From a store's rows back to the frames they were cut from."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.paths import PathLike
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.table import lens_of
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MediaError
from gazeprep.media.ideal import IdealFrame
from gazeprep.reporting.pictures import raw_picture
from gazeprep.store.reader import Store
from gazeprep.views.labels import annotation_arrays


def raw_pictures(
    store: Store, rows: Array, raw: PathLike | None, files: dict[str, PathLike | None], side: int
) -> dict[int, Array]:
    """Draw the raw frames of some rows.

    Args:
        store: The store.
        rows: (N,) row numbers.
        raw: The release; None for the usual location.
        files: Those that the dataset's own options named when the store was built, by option.
        side: Each picture's longer side in pixels.

    Returns:
        (H, W, 3) RGB pictures by row, for the rows that the release has with the store's own camera and gaze.
    """
    recipe = store.recipe
    options = recipe.own_options | files
    selection = make_selection(protocol=recipe.protocol, cameras=recipe.cameras, stride=recipe.stride, **options)
    release = open_release(recipe.dataset, raw, selection)
    if release.patch_size:  # ready-made patches, without their frames
        return {}
    row_of = dict(zip(store.read("key", rows), rows.tolist(), strict=True))
    pictures = {}
    if release.packed_subjects():  # listing one decompresses it
        release.selection = replace(release.selection, subjects=tuple(set(store.read("subject", rows))))
    for source in release.sources():
        prefix = "/".join((recipe.name, *source.prefix, ""))
        if not any(key.startswith(prefix) for key in row_of):
            continue
        table = release.read(source)
        keys = annotation_arrays(table, recipe.name)["key"]
        for index in np.flatnonzero([key in row_of for key in keys]):
            found, row = table.take(np.array([index])), row_of[keys[index]]
            stored = {name: store.read(f"camera/{name}", np.array([row])) for name in ("K", "gaze")}
            if release.own_data and np.isnan(found["gaze"]).all():  # it may have come from a screen or a detector
                del stored["gaze"]
            if not all(np.allclose(found[name], value, equal_nan=True) for name, value in stored.items()):
                continue
            lens = lens_of(found.columns)[0] if recipe.undistort else np.zeros(5)
            [frame] = release.frames(found)
            if isinstance(frame, Frame):
                with suppress(MediaError):
                    pictures[row] = raw_picture(store, row, IdealFrame(frame, found["K"][0], lens), side)
    return pictures
