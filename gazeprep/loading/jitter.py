"""Box augmentation: crops cut anew from `crop/context`, with the rotation and the labels of the new box."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch

from gazeprep._util.arrays import Array
from gazeprep._util.names import Names
from gazeprep.errors import UsageError
from gazeprep.geometry import crop_warp, gaze_to_pitchyaw, square_box
from gazeprep.loading.dataset import GazeDataset, Item, StoreLike, channels_first
from gazeprep.loading.shared import SharedArray
from gazeprep.store.reader import Store
from gazeprep.store.schema import crc_name
from gazeprep.views.damage import jitter_box
from gazeprep.views.framing import black_out_around, context_warp, frame_crop

_CONTEXT = "crop/context"
# A side moves by the shift and by half the growth.
_MARGIN_PER_JITTER = 1.5


class JitteredCrops(GazeDataset):
    """The crop view, each box shifted by up to `jitter` of its sides and rescaled by up to ±`jitter`.

    Items are those of `GazeDataset`, and also have the new square as `bbox`. The box depends on the seed, the epoch and
    the index alone. Call `set_epoch` before each epoch; it reaches persistent workers too.
    """

    def __init__(
        self,
        stores: StoreLike | Sequence[StoreLike],
        jitter: float = 0.2,
        seed: int = 0,
        split: Names = None,
        subjects: Names = None,
        labelled: bool = True,
        transform: Callable[[Item], Any] | None = None,
    ):
        if not 0 <= jitter < 1 or seed < 0:
            raise UsageError(f"jitter is {jitter} and seed {seed}; jitter must lie in [0, 1), and seed not be negative")
        super().__init__(stores, "crop", split, subjects, labelled, transform=transform)
        self.jitter, self.seed = jitter, seed
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        for store in self.stores:
            _require_margin(store, jitter)
        boxes = ["detection/bbox" if store.recipe.square == "pad" else "crop/bbox" for store in self.stores]
        box = [store.read(boxes[n], self.rows[self.store_index == n]) for n, store in enumerate(self.stores)]
        self._inputs = {"bbox": SharedArray(np.concatenate(box))}
        for name in ("camera/K", "camera/head", "camera/gaze", crc_name(_CONTEXT)):
            self._inputs[name] = SharedArray(self._read(name, float))

    @property
    def geometry(self) -> Array:
        """(N, 26), all that items are made from: the box (4), K (9), head (9), gaze (3) and the context's checksum."""
        return np.hstack([values.array.reshape(len(self), -1) for values in self._inputs.values()])

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose boxes the items have."""
        self._epoch.fill_(epoch)

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        rng = np.random.default_rng([self.seed, int(self._epoch), index])
        item = self.with_box(index, jitter_box(self._inputs["bbox"].array[index], self.jitter, rng))
        return self.transform(item) if self.transform else item

    def with_box(self, index: int, bbox: Array) -> Item:
        """The item that a build would have made of this box (x1, y1, x2, y2 in the ideal frame)."""
        store = self.stores[self.store_index[index]]
        recipe = store.recipe
        stored_box, K, head, gaze, crc = (values.array[index] for values in self._inputs.values())

        rotation, warp, square = frame_crop(bbox, K, recipe)
        to_context = context_warp(crop_warp(square_box(stored_box), recipe.size) @ np.linalg.inv(warp), recipe)
        # Cubic, since a second bilinear resampling would make training crops softer than test crops.
        image = cv2.warpAffine(
            store.image(_CONTEXT, int(self.rows[index]), int(crc)),
            to_context[:2],
            (recipe.size, recipe.size),
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        if recipe.square == "pad":
            black_out_around(image, bbox, warp)
        gaze = rotation @ gaze
        labels = {"gaze": gaze, "pitchyaw": gaze_to_pitchyaw(gaze), "head": rotation @ head, "rotation": rotation}
        return {
            "image": channels_first(image),
            **{name: torch.from_numpy(value.astype(np.float32)) for name, value in labels.items()},
            "bbox": torch.from_numpy(square),
            **self._names(index),
        }


def _require_margin(store: Store, jitter: float) -> None:
    margin, needed = store.recipe.margin, round(_MARGIN_PER_JITTER * jitter, 9)
    if not margin or margin < needed:
        raise UsageError(
            f"{store.path} has a margin of {margin:g}, which holds a jitter of {margin / _MARGIN_PER_JITTER:.3g} at "
            f"most. For a jitter of {jitter:g}, build it with --margin {needed:g} or more."
        )
