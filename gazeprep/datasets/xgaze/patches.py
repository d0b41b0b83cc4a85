"""ETH-XGaze's patch releases: one HDF5 file of 224 or 448 px normalized faces for each subject.

Each row has a face_patch, frame_index, cam_index, face_mat_norm (camera to normalized frame), and face_head_pose and
face_gaze as pitch and yaw in radians in the normalized frame. The test files lack face_gaze.
"""

from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.file_errors import BadFile
from gazeprep.datasets.files import Listing
from gazeprep.datasets.hdf5 import Hdf5File, open_hdf5
from gazeprep.datasets.release import Selection, Source
from gazeprep.datasets.table import LARGEST_VALUE, Table
from gazeprep.datasets.xgaze.common import CAMERAS, SUBJECT, XGazeRelease
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import is_rotation, pitchyaw_to_gaze, pitchyaw_to_head, rotate, transpose


class XGazePatches(XGazeRelease):
    """The reader of ETH-XGaze's pre-normalized releases."""

    def __init__(self, raw: Path, selection: Selection) -> None:
        super().__init__(raw, selection)
        if self.selection.options["annotations"] != "official":
            raise UsageError(f"the updated annotations need the raw release, and {self.root} holds patches")
        self.patch_size = self._first_patch_size()

    def sources(self) -> list[Source]:
        """One source for each HDF5 file."""
        return [
            Source((subject, recording), self._relative(path))
            for (subject, recording), path in sorted(self._files().items())
            if self.selection.includes(subject, self._split(subject, recording) or "")
        ]

    def _files(self) -> dict[tuple[str, str], Path]:
        """By subject and recording. A file outside the split folders counts as lying in its subject's."""
        files = {}
        for name, folder in {"": self.root, **Listing(self.root).folders_like(r"train|test(_.+)?")}.items():
            for file, path in Listing(folder).files_like(rf"{SUBJECT}\.h5").items():
                subject = file.removesuffix(".h5")
                if split := self._split(subject, name):
                    files[subject, name or split] = path
        return files

    def _first_patch_size(self) -> int:
        failure = "no file is named after one of its subjects"
        for path in [*(self.root / source.file for source in self.sources()), *self._files().values()]:
            try:
                with open_hdf5(path) as file:
                    return _count_and_size(file)[1]
            except BadFile as error:
                failure = str(error)
        raise GazeprepError(f"{self.root} has no readable file of ETH-XGaze patches ({failure}). Download it again.")

    def _read(self, source: Source) -> Table:
        subject, recording = source.prefix
        path, split = self.root / source.file, self._split(subject, recording)
        with open_hdf5(path) as file:
            count, size = _count_and_size(file)
            frame = _whole_numbers(file.read("frame_index", (count,)))
            camera = _camera_numbers(file, count)
            camera_to_norm = file.read("face_mat_norm", (count, 3, 3))
            head_pitchyaw = file.read("face_head_pose", (count, 2))
            has_gaze = split == "train" or "face_gaze" in file
            gaze_pitchyaw = file.read("face_gaze", (count, 2)) if has_gaze else np.zeros((count, 2))
        labelled = np.asarray(gaze_pitchyaw.any(axis=1, keepdims=True))  # exact zeros are a placeholder
        values = np.hstack([camera_to_norm.reshape(count, 9), head_pitchyaw, gaze_pitchyaw])

        account = self._open_account(frame, camera)
        if size != self.patch_size:
            account.lose(account.kept, path, "wrong_size", f"has {size} px patches, the others {self.patch_size} px")
        account.lose((frame < 0) | (camera < 0), path, "malformed_row", "frame_index or cam_index is out of range")
        account.lose(~finite_rows(values), path, "non_finite", "an angle or face_mat_norm is not finite")
        account.lose(~is_rotation(camera_to_norm, 1e-3), path, "malformed_row", "face_mat_norm is not a rotation")
        account.settle_repeats(frame * len(CAMERAS) + camera, values, path)

        rows = np.flatnonzero(account.kept)
        norm_to_camera = transpose(camera_to_norm[rows])
        table = Table.of(
            len(rows),
            subject=subject,
            recording=recording,
            camera_id=CAMERAS[camera[rows]],
            frame=frame[rows],
            split=split,
            media=source.file,
            media_kind="patches",
            position=rows,
            size=(size, size),
            camera_to_norm=camera_to_norm[rows],
            head=norm_to_camera @ pitchyaw_to_head(head_pitchyaw[rows]),
            gaze=np.where(labelled[rows], rotate(norm_to_camera, pitchyaw_to_gaze(gaze_pitchyaw[rows])), np.nan),
        )
        return account.close(table)


def _count_and_size(file: Hdf5File) -> tuple[int, int]:
    shape = file.shape("face_patch")
    if len(shape) != 4 or shape[2:] != (shape[1], 3) or not shape[0]:
        raise BadFile(file.path, f"face_patch has shape {shape}, not (N, size, size, 3)")
    return shape[0], shape[1]


def _whole_numbers(values: Array) -> Array:
    """-1 for whatever is not a count."""
    return np.where((values >= 0) & (values < LARGEST_VALUE) & (values == np.floor(values)), values, -1).astype(
        np.int64
    )


def _camera_numbers(file: Hdf5File, count: int) -> Array:
    """Each row's camera (count,) from 0, or -1 where it is out of range.

    A file's cam_index counts from 0 if it has a 0, and from 1 if it has an 18. With neither, it counts from 1 as in the
    released files, unless the file has the facial_landmarks that the official script adds to those made with it.
    """
    index = _whole_numbers(file.read("cam_index", (count,)))
    zeros, eighteens = np.count_nonzero(index == 0), np.count_nonzero(index == len(CAMERAS))
    from_zero = zeros > eighteens if zeros != eighteens else "facial_landmarks" in file
    first_camera = 0 if from_zero else 1
    camera = index - first_camera
    return np.where((camera >= 0) & (camera < len(CAMERAS)), camera, -1)
