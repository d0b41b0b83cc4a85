"""The JSON files of one subject of GazeCapture."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_text
from gazeprep.datasets.files import locate

_SPLITS = ("train", "val", "test")


class Subject:
    """A subject's folder. Making one reads `info.json`, and every method raises BadFile for a missing or bad file.

    Args:
        info_file: The path of `info.json`.

    Attributes:
        info: That file's values by name.
        split: "train", "val" or "test".
        device: Such as "iPhone 5S".
        camera_id: "phone" or "tablet".
        frames: How many pictures there are. Entry i of each of the other files belongs to the same picture.
    """

    def __init__(self, info_file: Path):
        self._folder = info_file.parent
        match self._load(info_file):
            case {"Dataset": str(split), "DeviceName": str(device), "TotalFrames": int(frames)} as info if (
                split in _SPLITS and 0 <= frames < 10**7
            ):
                self.info, self.split, self.device, self.frames = info, split, device, frames
            case _:
                raise BadFile(info_file, "lacks a valid Dataset, DeviceName or TotalFrames")
        self.camera_id = "tablet" if self.device.lower().startswith("ipad") else "phone"

    def path(self, name: str) -> Path:
        """The path of a file or folder of the subject, in whatever case it has."""
        return locate(self._folder, name)

    def pictures(self) -> list[str]:
        """The file name of each picture."""
        path = self.path("frames.json")
        names = self._load(path)
        if not isinstance(names, list) or len(names) != self.frames:
            raise BadFile(path, f"is not a list of the {self.frames} pictures that info.json counts")
        return [str(name) for name in names]

    def numbers(self, file: str, *names: str) -> Array:
        """The arrays of these `names` in a `file`, as the columns of floats (frames, len(names))."""
        path = self.path(file)
        content = self._load(path)
        try:
            return np.array([content[name] for name in names], float).reshape(len(names), self.frames).T
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise BadFile(path, f"does not have {', '.join(names)} for each of {self.frames} pictures") from error

    def has_eyes(self) -> Array:
        """(frames,) Whether Apple's detector found the face and both eyes. `faceGrid.json` tells only of the face."""
        found = [self.numbers(f"apple{part}.json", "IsValid") for part in ("Face", "LeftEye", "RightEye")]
        return np.asarray((np.hstack(found) == 1).all(axis=1))

    @staticmethod
    def _load(path: Path) -> Any:
        try:
            return json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise BadFile(path, "is cut short, or is not JSON") from error
