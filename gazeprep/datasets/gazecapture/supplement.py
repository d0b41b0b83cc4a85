"""The file in which the authors of FAZE give GazeCapture's cameras, head poses and 3D targets."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep.datasets.files import Listing
from gazeprep.datasets.hdf5 import open_hdf5
from gazeprep.errors import GazeprepError

NAME = "GazeCapture_supplementary.h5"
URL = f"https://files.ait.ethz.ch/projects/faze/preprocessing/{NAME}"
# Points of the Surrey mean face that the poses refer to, in millimetres. Its zero is the mean of the four eye corners.
EYES = np.array([[-32.635419, -0.059096, -0.114662], [32.635419, 0.059096, 0.114663]])  # the right, then the left
ORIGIN = np.array([0.0, 30.0, 0.0])  # as in ST-ED and UniGaze


@dataclass(frozen=True)
class Supplement:
    """One subject's N rows, in the file's order.

    Attributes:
        pictures: Their file names without a folder, in lower case; empty where the path is of another subject.
        camera: (N, 4) fx, fy, cx, cy.
        lens: (N, 5) k1, k2, p1, p2, k3.
        pose: (N, 6) The rotation vector and the translation in millimetres, from the face model to the camera.
        target: (N, 3) In camera-frame millimetres.
    """

    pictures: list[str]
    camera: Array
    lens: Array
    pose: Array
    target: Array


def find_supplement(given: str | None, folders: list[Path]) -> Path:
    """The supplement's absolute path: the `given` one, or else that in the first of the `folders` to have it.

    Raises:
        GazeprepError: There is none, or it is no whole HDF5 file.
    """
    named = [Path(given).expanduser().resolve()] if given else [Listing(folder).child(NAME) for folder in folders]
    path = next((path for path in named if path.is_file()), None)
    if path is None:
        missing = f"{named[0]} is not a file" if given else f"there is no {NAME} in or beside {folders[0]}"
        raise GazeprepError(
            f"{missing}. GazeCapture has no 3D labels without that supplement. Download {URL} and put it beside the "
            "release, or name it with --supplement."
        )
    try:
        with open_hdf5(path):
            return path
    except BadFile as error:
        raise GazeprepError(f"{error}. Download it again from {URL}") from error


def read_supplement(path: Path, subject: str) -> Supplement:
    """A subject's rows; none if the file lacks the subject.

    Raises:
        BadFile: The subject's part is damaged.
        OSError: The file has gone, or its disk fails.
    """
    path.stat()  # it was found, so if it is gone the disk is
    with open_hdf5(path) as file:
        paths = file.read_texts(f"{subject}/file_name") if subject in file else []
        if not (count := len(paths)):
            return Supplement([], *(np.empty((0, width)) for width in (4, 5, 6, 3)))
        coefficients = 5 if 5 in file.shape(f"{subject}/distortion_parameters")[1:] else 4
        widths = {"camera_parameters": 4, "distortion_parameters": coefficients, "head_pose": 6, "3d_gaze_target": 3}
        camera, lens, pose, target = (file.read(f"{subject}/{name}", (count, n)) for name, n in widths.items())
    own = re.compile(rf"(?:(?:.*/)?{subject}/)?(?:frames/)?([^/]+)")
    pictures = [match[1] if (match := own.fullmatch(path.lower())) else "" for path in paths]
    return Supplement(pictures, camera, np.pad(lens, ((0, 0), (0, 5 - coefficients))), pose, target)
