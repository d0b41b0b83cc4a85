"""Face patches from the HDF5 files of ETH-XGaze's pre-normalized release."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import h5py
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.media.frame import ArrayFrame, Frame
from gazeprep.media.headers import MediaError, open_media
from gazeprep.status import Status


def patch_frames(path: Path, positions: Array) -> Iterator[Frame | MediaError]:
    """For each of the rows `positions` (N,) of an HDF5 file's `face_patch`, its frame or why there is none."""
    done = 0
    try:
        # Through a Python file, so that a failing disk raises an OSError with its number.
        with open_media(path) as file, h5py.File(file, "r") as patches:
            pictures = patches["face_patch"]
            for position in positions:
                try:
                    yield ArrayFrame(cv2.cvtColor(np.asarray(pictures[position], np.uint8), cv2.COLOR_BGR2RGB))
                except (OSError, IndexError) as error:
                    yield _file_fault(error)
                done += 1
    except (MediaError, OSError, KeyError) as error:
        yield from [_file_fault(error)] * (len(positions) - done)


def _file_fault(error: Exception) -> MediaError:
    """The error as a fault of this file. One of the disk is raised again."""
    if getattr(error, "errno", None):
        raise error
    return error if isinstance(error, MediaError) else MediaError(Status.UNREADABLE, "has damaged patches")
