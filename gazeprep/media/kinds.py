"""The kinds of file that frames come from. A table's column `media_kind` names one of `MEDIA_KINDS` for each row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gazeprep._util.arrays import Array
from gazeprep.media.depth import FULL_DEPTH
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MediaError
from gazeprep.media.pictures import picture_frame
from gazeprep.media.video import video_frames


@dataclass(frozen=True)
class Wanted:
    """The frames that are wanted of one file. The fields after `positions` are the table's columns of those names."""

    path: Path
    data: bytearray  # the file's bytes, if its kind is `loaded_whole`
    positions: Array  # ascending
    frame_count: int
    turned: bool
    hd_is_bt709: bool = False
    bit_depth: int = FULL_DEPTH


@dataclass(frozen=True)
class MediaKind:
    """How one kind of file is read."""

    frames: Callable[[Wanted], Iterator[Frame | MediaError]]  # for each position, its frame or why there is none
    loaded_whole: bool = False  # each row has a file of its own, which is read into memory ahead of its use
    digest_per_frame: bool = False  # a row is known by its own pixels, since hashing the whole file costs more


def _picture(wanted: Wanted) -> Iterator[Frame | MediaError]:
    try:
        yield picture_frame(wanted.data, wanted.turned, wanted.bit_depth)
    except MediaError as error:
        yield error


def _video(wanted: Wanted) -> Iterator[Frame | MediaError]:
    return video_frames(wanted.path, wanted.positions, wanted.frame_count, wanted.turned, wanted.hd_is_bt709)


def _patches(wanted: Wanted) -> Iterator[Frame | MediaError]:
    from gazeprep.media.patches import patch_frames  # only these need h5py

    return patch_frames(wanted.path, wanted.positions)


MEDIA_KINDS = {
    "picture": MediaKind(_picture, loaded_whole=True),
    "video": MediaKind(_video),
    "patches": MediaKind(_patches, digest_per_frame=True),
}
