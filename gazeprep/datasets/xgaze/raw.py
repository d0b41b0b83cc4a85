"""ETH-XGaze's raw release: pictures, with one line of a CSV file each.

A line holds the frame's folder, the picture's name, the screen pixel (2), the target (3), the head's rotation
vector (3) and translation (3), and 68 landmarks (136). 3D values are camera-frame millimetres.
"""

from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_text
from gazeprep.datasets.account import Account
from gazeprep.datasets.calibration import checked_lens
from gazeprep.datasets.calibration_files import read_calibration
from gazeprep.datasets.files import Listing, holds_pictures, locate, pictures_in
from gazeprep.datasets.release import Source
from gazeprep.datasets.self_checks import angle_check, median_check, reprojection_mm
from gazeprep.datasets.table import Check, Table
from gazeprep.datasets.text_tables import numbers_in, read_table
from gazeprep.datasets.xgaze.common import CAMERAS, SUBJECT, XGazeRelease
from gazeprep.errors import GazeprepError
from gazeprep.geometry import rotvec_to_matrix
from gazeprep.geometry.face_models import KEYPOINTS_OF_68, XGAZE_CENTRE, XGAZE_KEYPOINTS, eye_centres, pose_points

_TURNED = [3, 6, 13]
_PORTRAIT = [4, 5, 8, 9]
# Fields in a row. Unlabelled rows leave the five gaze fields out; updated ones append 50 model points.
_LABELLED, _UNLABELLED, _UPDATED = 149, 144, 249
_UPDATED_FOLDER = "annotation_updated"
_UPDATED_CAMERAS = "avg_cams_final"


class XGaze(XGazeRelease):
    """The reader of ETH-XGaze's raw release."""

    def _find_root(self, raw: Path) -> Path:
        root = super()._find_root(raw)
        if self.selection.options["annotations"] == "updated" and not locate(root, "data", _UPDATED_FOLDER).is_dir():
            raise GazeprepError(
                f"{root} has no data/{_UPDATED_FOLDER}. The updated annotations are a separate download: "
                "see https://github.com/ut-vision/XGaze3D."
            )
        return root

    def sources(self) -> list[Source]:
        """One source for each annotation file, which is one subject in one split's folder."""
        data = Listing(locate(self.root, "data"))
        files: dict[tuple[str, str], Path] = {}
        for name, folder in data.folders_like(f"(?!{_UPDATED_FOLDER})annotation_.+").items():
            for file, path in Listing(folder).files_like(rf"{SUBJECT}\.csv").items():
                files[file.removesuffix(".csv"), name.removeprefix("annotation_")] = path
        if self.selection.options["annotations"] == "updated":
            updates = Listing(data.child(_UPDATED_FOLDER)).files_like(rf"{SUBJECT}_updated?\.csv")
            files |= {(file.partition("_")[0], "train"): path for file, path in updates.items()}
        picture_folders = {
            (subject, recording)
            for recording, folder in data.folders_like("(?!annotation_).*").items()
            for subject in Listing(folder).folders_like(SUBJECT)
        }
        sources = []
        for prefix in sorted(files.keys() | picture_folders):
            subject, recording = prefix
            split = self._split(subject, recording)
            if not split or not self.selection.includes(subject, split):
                continue
            folder = locate(data.path, recording, subject)
            has_pictures = holds_pictures(folder, r"frame\d+")
            if prefix in files:
                sources.append(Source(prefix, self._relative(files[prefix]), has_pictures))
            elif has_pictures:
                missing = f"annotation_{recording}/{subject}.csv"
                sources.append(Source(prefix, self._relative(folder), missing_annotations=missing))
        return sources

    def unannotated_pictures(self, source: Source) -> list[str]:
        """The subject's pictures that begin no line of its file."""
        annotated = (line.split(",", 2)[:2] for line in read_text(self.root / source.file).lower().split("\n"))
        pictures = pictures_in(locate(self.root, "data", *source.prefix[::-1]), r"frame\d+")
        return [self._relative(pictures[name]) for name in sorted(pictures.keys() - set(map("/".join, annotated)))]

    def _read(self, source: Source) -> Table:
        subject, recording = source.prefix
        path = self.root / source.file
        updated = path.parent.name.lower() == _UPDATED_FOLDER
        text = read_table(
            path, ",", [_UPDATED] if updated else [_LABELLED, _UNLABELLED], 2, needed=slice(_LABELLED - 2)
        )
        folders, files = text.words
        frame = numbers_in(folders, r"frame(\d{1,9})")
        camera = numbers_in(files, r"cam(0\d|1[0-7])\.jpe?g")
        withheld = text.numbers.shape[1] == _UNLABELLED - 2
        labels, pose = (np.full((len(text), 5), np.nan), text.numbers) if withheld else np.hsplit(text.numbers, [5])
        labels = np.where(labels.any(axis=1, keepdims=True), labels, np.nan)  # zeros would pass for a look at the lens
        head, translation = rotvec_to_matrix(pose[:, :3]), pose[:, 3:6]
        origin, target = head @ XGAZE_CENTRE + translation, labels[:, 2:]

        account = self._open_account(frame, camera)
        if self.selection.options["annotations"] == "updated" and recording == "train" and not updated:
            account.lose(account.kept, path, "unreadable_annotations", f"has no counterpart in data/{_UPDATED_FOLDER}")
        account.lose_faults(text)
        detail = "does not begin with a frame and a camera, such as frame0000,cam00.JPG"
        account.lose((frame < 0) | (camera < 0), path, "malformed_row", detail, text.lines)
        account.settle_repeats(frame * len(CAMERAS) + camera, text.numbers, path, text.lines)
        account.lose_impossible(origin, target, path, text.lines)
        calibration = (_UPDATED_CAMERAS, subject) if updated else ("calibration", "cam_calibration")
        K, lens, size, extrinsics = _read_cameras(locate(self.root, *calibration), camera, account)
        points = pose_points(XGAZE_KEYPOINTS, head, translation)
        landmarks = pose[:, 6:142].reshape(-1, 68, 2)

        # Over every sound line, selected or not, so that no selection changes the verdict.
        sound = np.flatnonzero((camera >= 0) & K[camera].any(axis=(1, 2)))
        sound = np.setdiff1d(sound, np.array(list(text.faults), int))
        keypoints = landmarks[:, KEYPOINTS_OF_68]
        misfit = reprojection_mm(points[sound], keypoints[sound], K[camera[sound]], lens[camera[sound]])
        checks = _checks(f"{subject}/{recording}", misfit, camera[sound], (target - origin)[sound], head[sound])

        rows = np.flatnonzero(account.kept)
        rows = rows[np.lexsort((frame[rows], camera[rows]))]  # in key order already, which spares the table a copy
        camera = camera[rows]
        pictures = Listing(locate(self.root, "data", recording, subject))
        base, true_names = self._relative(pictures.path), pictures.folders
        table = Table.of(
            len(rows),
            subject=subject,
            recording=recording,
            camera_id=CAMERAS[camera],
            frame=frame[rows],
            split=self._split(subject, recording),
            media=[f"{base}/{true_names.get(folders[i].lower(), folders[i])}/{files[i]}" for i in rows.tolist()],
            size=size[camera],
            turned=np.isin(camera, _TURNED),
            K=K[camera],
            lens=lens[camera],
            extrinsics=extrinsics[camera],
            head=head[rows],
            origin=origin[rows],
            target=target[rows],
            keypoints=keypoints[rows],
            eyes=eye_centres(points[rows]),
            landmarks=landmarks[rows],
            screen_target=labels[rows, :2],
        )
        return account.close(table, checks)


def _read_cameras(folder: Path, camera: Array, account: Account) -> tuple[Array, Array, Array, Array]:
    """K, lens, size and extrinsics by camera number. A bad file leaves zeros, and costs its camera's rows."""
    K, lens, size = np.zeros((len(CAMERAS), 3, 3)), np.zeros((len(CAMERAS), 5)), np.zeros((len(CAMERAS), 2), int)
    extrinsics = np.full((len(CAMERAS), 3, 4), np.nan)
    for number in np.unique(camera[camera >= 0]).tolist():
        try:
            calibration = read_calibration(file := locate(folder, f"{CAMERAS[number]}.xml"))
            lens[number] = checked_lens(file, calibration.lens)
        except BadFile as error:
            account.lose_file(error, "unreadable_calibration", camera == number)
            continue
        K[number] = calibration.K
        size[number] = calibration.size or ((4000, 6000) if number in _PORTRAIT else (6000, 4000))
        if calibration.extrinsics is not None:
            extrinsics[number] = calibration.extrinsics
    return K, lens, size, extrinsics


def _checks(where: str, misfit: Array, camera: Array, gaze: Array, head: Array) -> list[Check]:
    # The official poses are no fit to the landmarks: the two are about 7 mm apart even in frontal views.
    checks = median_check("face model against landmarks", where, misfit, 50, "mm", True)
    # Cameras 5 and 13 have poor landmarks throughout, so one camera alone only warns.
    name = "face model against landmarks in the worst camera"
    by_camera = [
        check
        for number in np.unique(camera)
        for check in median_check(name, f"{where}/{CAMERAS[number]}", misfit[camera == number], 20, "mm", False)
    ]
    checks += sorted(by_camera, key=lambda check: check.value)[-1:]
    labelled = np.isfinite(gaze[:, 0])
    gaze, facing = gaze[labelled], -head[labelled, :, 2]
    return checks + angle_check("gaze against the face's direction", where, gaze, facing, 60, False)
