"""From a store's rows back to the frames they were cut from."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.paths import PathLike
from gazeprep.datasets.frames import FrameReader
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.table import KEY_FIELDS
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MediaError
from gazeprep.media.ideal import IdealFrame
from gazeprep.reporting.pictures import raw_picture
from gazeprep.store.reader import Store


def raw_pictures(
    store: Store, rows: Array, raw: PathLike | None, calibration: PathLike | None, side: int
) -> dict[int, Array]:
    """By row, for those of `rows` that the release at `raw` has with the store's own camera and gaze."""
    recipe = store.recipe
    options = recipe.own_options | {"calibration": calibration}
    selection = make_selection(protocol=recipe.protocol, cameras=recipe.cameras, stride=recipe.stride, **options)
    release = open_release(recipe.dataset, raw, selection)
    keys = dict(zip(rows.tolist(), zip(*(store.read(name, rows) for name in KEY_FIELDS), strict=True), strict=True))
    pictures = {}
    for source in [] if release.patch_size else release.sources():
        own = [row for row, key in keys.items() if key[: len(source.prefix)] == source.prefix]
        if not own:
            continue
        table = release.read(source)
        for row in own:
            matches = [table[name] == value for name, value in zip(KEY_FIELDS, keys[row], strict=True)]
            found = table.take(np.flatnonzero(np.logical_and.reduce(matches)))
            stored = {name: store.read(f"camera/{name}", np.array([row])) for name in ("K", "gaze")}
            if len(found) != 1 or not all(np.allclose(found[n], v, equal_nan=True) for n, v in stored.items()):
                continue
            lens = found["lens"][0] if recipe.undistort else np.zeros(5)
            for frame in FrameReader(found, release.root):
                if isinstance(frame, Frame):
                    try:
                        pictures[row] = raw_picture(store, row, IdealFrame(frame, found["K"][0], lens), side)
                    except MediaError:
                        continue
    return pictures
