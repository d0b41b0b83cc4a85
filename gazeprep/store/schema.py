"""Which arrays a store has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.view_table import get_view

FORMAT_VERSION = 2
LOG_GROUP = "log"
CONVENTIONS = {
    "camera_frame": "OpenCV: x right, y down, z forward",
    "units": "millimetres, radians, seconds",
    "pixels": "RGB; centres at integers; coordinates in the upright, undistorted picture with camera/K",
    "gaze": "unit vector from origin to target; (0, 0, -1) looks into the camera; rotated, never scaled",
    "pitchyaw": "(asin(-y), atan2(-x, -z))",
    "head": "rotation matrix, head to camera; the identity faces the camera",
    "rotation": "camera to view; its transpose leads back",
    "warp": "ideal-frame pixels to patch pixels",
}
# Names for the axes of one row: by the array's own name, else by the row's shape.
_AXES: dict[str | tuple[int, ...], tuple[str, ...]] = {
    "image": ("y", "x", "rgb"),
    "context": ("context_y", "context_x", "rgb"),
    "pitchyaw": ("pitch_yaw",),
    "bbox": ("x1_y1_x2_y2",),
    "keypoints": ("keypoint", "xy"),
    "landmarks": ("landmark", "xy"),
    "eyes": ("right_left", "xyz"),
    "pupils": ("right_left",),
    "extrinsics": ("matrix_row", "extrinsics_column"),
    **dict.fromkeys(("size", "shown_size", "frame_size"), ("width_height",)),
    (2,): ("xy",),
    (3,): ("xyz",),
    (3, 3): ("matrix_row", "matrix_column"),
}
_FILL = {"float64": np.nan, "string": "", "bool": False, "uint8": Status.NOT_WRITTEN.value}


@dataclass(frozen=True)
class Column:
    """The type of a label array.

    Attributes:
        data_type: Zarr's name for it.
        shape: The shape of one row.
    """

    data_type: Annotated[str, msgspec.Meta(pattern=r"\A(string|bool|float(32|64)|u?int(8|16|32|64))\Z")] = "float64"
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=1, le=1024)], ...], msgspec.Meta(max_length=2)] = ()

    @property
    def fill(self) -> Any:
        """The value of a row that has none."""
        return _FILL.get(self.data_type, 0)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type; `object` for text."""
        return np.dtype(object if self.data_type == "string" else self.data_type)

    def blank(self, rows: int) -> Array:
        """An array (rows, *shape) of the fill value."""
        return np.full((rows, *self.shape), self.fill, self.dtype)


# The arrays that a store of an earlier release may lack. It reads them as NaN, until a build adds them.
LATER_COLUMNS = {
    "clock": Column(),
    "timestamp": Column(),
    "camera/screen": Column(shape=(3, 3)),
    "camera/extrinsics": Column(shape=(3, 4)),
    "camera/pupils": Column(shape=(2,)),
}


def view_of(array: str) -> str:
    """The view that an array belongs to: "crop" for "crop/image"."""
    return array.partition("/")[0]


def dimension_names(array: str, row_shape: tuple[int, ...]) -> tuple[str, ...]:
    """The names of an array's axes, which xarray needs. Within a group, axes of one name have one length."""
    if not row_shape:
        return ("row",)
    name = array.rpartition("/")[2]
    numbered = tuple(f"{name}_{axis}" for axis in range(len(row_shape)))
    return ("row", *(_AXES.get(name) or _AXES.get(row_shape, numbered)))


def crc_name(image: str) -> str:
    """The name of the array that holds the checksums of an image array: "crop/crc" for "crop/image"."""
    return "crop/context_crc" if image == "crop/context" else image.replace("/image", "/crc")


def label_columns(recipe: Recipe, extra: Mapping[str, str]) -> dict[str, Column]:
    """Every array but the images that a new store gets. `extra` gives the data types of a lab's own columns.

    An existing store says itself which it has. Add arrays freely, but never change the type or shape of one.
    """
    shapes: dict[str, tuple[int, ...]] = {
        "time": (),
        "camera/K": (3, 3),
        "camera/head": (3, 3),
        "camera/origin": (3,),
        "camera/target": (3,),
        "camera/gaze": (3,),
        "camera/keypoints": (6, 2),
        "camera/eyes": (2, 3),
        "camera/landmarks": (68, 2),
        "camera/screen_target": (2,),
    }
    for view in recipe.views:
        shapes |= {f"{view}/{name}": (3, 3) for name in ("rotation", "warp", "head")}
        shapes |= {f"{view}/gaze": (3,), f"{view}/pitchyaw": (2,)}
    shapes |= {name: (4,) for view in recipe.views for name in get_view(view).geometry_arrays if name.endswith("/bbox")}
    if recipe.detects:
        shapes |= {"detection/bbox": (4,), "detection/score": (), "detection/keypoints": (5, 2)}
    if recipe.fits_pose:
        shapes |= {"detection/head": (3, 3), "detection/origin": (3,)}
        if recipe.landmarks == 106:
            shapes["detection/landmarks"] = (106, 2)
    return {
        **dict.fromkeys(("key", "subject", "recording", "camera_id", "split"), Column("string")),
        **dict.fromkeys(("frame", "media_size"), Column("int64")),
        **dict.fromkeys(("digest", "label_digest", "media_digest"), Column("uint64")),
        **dict.fromkeys(("status", *(f"{view}/status" for view in recipe.views)), Column("uint8")),
        **dict.fromkeys(map(crc_name, recipe.images), Column("uint32")),
        **{name: Column(shape=shape) for name, shape in shapes.items()},
        **LATER_COLUMNS,
        **{name: Column(data_type) for name, data_type in extra.items()},
        **(_master_columns() if recipe.mode == "master" else {}),
    }


def source_array(column: str) -> str:
    """The array in which a master keeps a column of its reader's table, exactly as it was read."""
    return column if column in ("subject", "recording", "camera_id", "split", "frame", "time") else f"source/{column}"


def _master_columns() -> dict[str, Column]:
    from gazeprep.datasets.table import COLUMNS  # imports OpenCV, which reading a store does not need

    columns = {"master/frame_size": Column(shape=(2,))}
    for name, (shape, kind, _) in COLUMNS.items():
        if name not in ("media", "media_kind"):
            columns[source_array(name)] = Column("string" if kind is object else np.dtype(kind).name, shape)
    return columns


def chunk_file(name: str, index: int, dimensions: int) -> str:
    """The file of an array's chunk or shard. Arrays are divided along their rows only."""
    return f"{name}/c.{index}" + ".0" * (dimensions - 1)
