"""Box augmentation: crops cut anew from `crop/context`, with the rotation and the labels of the new box."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.names import Names
from gazeprep.errors import UsageError
from gazeprep.geometry import crop_warp, square_box
from gazeprep.loading.batches import Allocate, Batch, Item
from gazeprep.loading.dataset import LABELS, GazeDataset, StoreLike
from gazeprep.loading.draws import Draws
from gazeprep.loading.mirror import mirror_array
from gazeprep.loading.shared import SharedArray
from gazeprep.store.reader import Store
from gazeprep.store.schema import crc_name
from gazeprep.views.damage import jitter_box
from gazeprep.views.framing import black_out_around, context_warp, frame_crop
from gazeprep.views.labels import view_labels

_CONTEXT = "crop/context"
# A side moves by the shift and by half the growth.
_MARGIN_PER_JITTER = 1.5


class JitteredCrops(GazeDataset):
    """A `GazeDataset` of the crop view whose face boxes are shifted and rescaled at random, with labels to match.

    A store that was built with a margin keeps a border around each crop. Each new box is cut from that larger image,
    and gets its own CROp rotation. Its labels equal those of a build from the raw frame with the same box. Its pixels
    are resampled a second time: against such a build, the tests require a PSNR of 33 dB for synthetic faces at 64 px,
    and of 35 dB for a photograph at 256 px.

    An item also has `bbox` (4), the new square as x1, y1, x2, y2.

    Args:
        stores: Stores that were built with a `margin` of at least 1.5 times the jitter.
        jitter: Each box is shifted by up to this share of its sides, and grows or shrinks by up to this share. The CROp
            paper uses 0.2.
        seed: Makes the boxes and the flips repeatable, as in `GazeDataset`.
        split, subjects, labelled, transform: As for `GazeDataset`.
        **options: Any other option of `GazeDataset`, except `view`.

    Raises:
        UsageError: A store's margin is too small, or a field describes the stored box.
    """

    def __init__(
        self,
        stores: StoreLike | Sequence[StoreLike],
        jitter: float = 0.2,
        seed: int | None = None,
        split: Names = None,
        subjects: Names = None,
        labelled: bool = True,
        transform: Callable[[Item], Any] | None = None,
        **options: Any,
    ):
        if not 0 <= jitter < 1:
            raise UsageError(f"jitter is {jitter}; it must be at least 0 and less than 1")
        self.jitter = jitter
        super().__init__(stores, "crop", split, subjects, labelled, transform=transform, seed=seed, **options)

    def _load_labels(self) -> None:
        if stale := [name for name in self.fields if name.startswith("crop/")]:
            raise UsageError(f"the field {stale[0]!r} belongs to the stored box, not to the jittered one; leave it out")
        super()._load_labels()
        boxes = []
        for number, store in enumerate(self.stores):
            _require_margin(store, self.jitter)
            boxes.append(self._read(number, "detection/bbox" if store.recipe.square == "pad" else "crop/bbox"))
        self._inputs = {"bbox": SharedArray(np.concatenate(boxes))}
        for name in ("camera/K", "camera/head", "camera/gaze", crc_name(_CONTEXT)):
            self._inputs[name] = SharedArray(self.read_column(name))

    @property
    def geometry(self) -> Array:
        """(N, 26), all that items are made from: the box (4), K (9), head (9), gaze (3) and the context's checksum."""
        return np.hstack([values.array.reshape(self._count, -1) for values in self._inputs.values()])

    @property
    def _is_random(self) -> bool:
        return True

    def _read_view(self, indices: Array, flipped: Array, draws: Draws | None, allocate: Allocate) -> Batch:
        # With the batch as the last axis of the boxes and of the draws, the arithmetic for one box serves them all.
        boxes = jitter_box(self._inputs["bbox"].take(indices).T, self.jitter, cast(np.random.Generator, draws)).T
        return self._cut(indices, boxes, flipped, allocate)

    def _cut(self, indices: Array, boxes: Array, flipped: Array, allocate: Allocate) -> Batch:
        """The image, the labels and the square for each of the boxes (N, 4)."""
        arrays = {name: values.take(indices) for name, values in self._inputs.items()}
        count, size, owner = len(indices), self.stores[0].recipe.size, self.store_index[indices]
        rotation, warp, square, to_context = (np.empty((count, *shape)) for shape in ((3, 3), (3, 3), (4,), (3, 3)))
        for number in np.unique(owner):
            own, recipe = owner == number, self.stores[number].recipe
            rotation[own], warp[own], square[own] = frame_crop(boxes[own], arrays["camera/K"][own], recipe)
            stored_warp = crop_warp(square_box(arrays["bbox"][own]), size)
            to_context[own] = context_warp(stored_warp @ np.linalg.inv(warp[own]), recipe)

        images = allocate((count, size, size, 3))
        rows, crcs = self.rows[indices].tolist(), arrays[crc_name(_CONTEXT)].tolist()
        for place, image in enumerate(images):
            store = self.stores[owner[place]]
            context = store.image(_CONTEXT, rows[place], crcs[place])
            # Cubic, since a second bilinear resampling would make training crops softer than test crops.
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            cv2.warpAffine(context, to_context[place, :2], (size, size), image, flags, cv2.BORDER_REPLICATE)
            if store.recipe.square == "pad":
                black_out_around(image, boxes[place], warp[place])
            if flipped[place]:
                cv2.flip(image, 1, image)

        arrays |= {"crop/rotation": rotation, "crop/bbox": square}
        arrays |= view_labels("crop", arrays)
        batch = {"image": images}
        for name in (*LABELS, "bbox"):
            values = arrays[f"crop/{name}"].astype(np.float32 if name in LABELS else float)
            if flipped.any():
                values[flipped] = mirror_array(f"crop/{name}", arrays.__getitem__, self.stores[0].recipe)[flipped]
            batch[name] = values
        return batch


def _require_margin(store: Store, jitter: float) -> None:
    margin, needed = store.recipe.margin, round(_MARGIN_PER_JITTER * jitter, 9)
    if not margin or margin < needed:
        raise UsageError(
            f"{store.path} has a margin of {margin:g}, which allows a jitter of {margin / _MARGIN_PER_JITTER:.3g} at "
            f"most. For a jitter of {jitter:g}, build it with --margin {needed:g} or more."
        )
