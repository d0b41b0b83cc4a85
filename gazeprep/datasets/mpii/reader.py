"""MPIIFaceGaze: 37,667 webcam pictures of 15 people who look at dots on their own laptops.

Download `MPIIFaceGaze.zip` (942 MB) from the dataset's site, or `Data.zip` from DaRUS (doi:10.18419/darus-3240), which
holds the same folders under `Data/`. `MPIIFaceGaze_normalized.zip` and MPIIGaze are other downloads, which cannot be
built.

### Layout

```text
MPIIFaceGaze/p00/                 p00 to p14; any of them will do
  p00.txt                         a line of 28 fields for each picture
  day01/0005.jpg                  1280 x 720; a size that does not fit Camera.mat is refused
  Calibration/Camera.mat
  Calibration/monitorPose.mat     with screenSize.mat; without them, camera/screen is NaN
```

A line holds the picture's path, the screen pixel (2), six keypoints (12), the head's rotation vector (3) and
translation (3), the face centre (3), the target (3) and an eye's side. 3D values are camera-frame millimetres.

### What the store gets

Keys look like `mpii/p00/day01/webcam/87`. The gaze starts at the annotated face centre. The keypoints are annotated in
distorted pixels, and are stored undistorted.

The protocol `crop-paper` takes every picture, and each of its 15 folds leaves out one person. `--stride N` keeps the
pictures whose number is a multiple of N.

Only bad input is dropped. Some targets lie off the screen: 8 to 9% of p07's, and a few of p02's and p10's. They are
kept, as benchmarks keep them, although pperle/gaze-tracking finds those labels wrong. `camera/screen_target` identifies
them.

### The 45,000-sample protocol

This protocol repeats some pictures, and mirrors the samples that are marked `right`. It is therefore applied when a
store is read, with `--sample-lists`. It needs the lists in MPIIGaze's `Evaluation Subset/sample list for eye image/`,
which cannot be rebuilt from MPIIFaceGaze. Name that folder, `Evaluation Subset` or `MPIIGaze`. In Python,
`gazeprep.datasets.sample_lists.read_sample_lists(folder)` returns the lists as (key, mirrored) pairs.

### Self-checks

Each is the median over a subject, and a failure costs that subject's rows.

| Check | Limit |
|---|---|
| face centre against head pose | 1 mm |
| face model against landmarks | 15 mm at the face |
| screen target against 3D target | 10 mm |

### What has been checked

- **On real data:** one annotation line of p02 with its screen's values, all 15 `Camera.mat` files, and all 15 sample
  lists. One photograph of p00 is built, and its face patch, eye patches and labels are compared with reference
  normalizations.
- **On synthetic files only:** the folders, whole annotation files, `monitorPose.mat` and `screenSize.mat`.
- **Unverified:** each subject's number of pictures, which comes from the sample lists and not from the release.
"""

from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_bytes, read_text
from gazeprep.datasets.account import Account
from gazeprep.datasets.calibration import checked_intrinsics, checked_lens, size_if_centred
from gazeprep.datasets.files import Listing, holds_pictures, locate, pictures_in
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.matlab import mat_variables
from gazeprep.datasets.published import PublishedRelease
from gazeprep.datasets.release import Source
from gazeprep.datasets.self_checks import median_check, reprojection_mm
from gazeprep.datasets.table import Table
from gazeprep.datasets.text_tables import numbers_in, read_table
from gazeprep.geometry import rotvec_to_matrix, screen_matrix, screen_points
from gazeprep.geometry.face_models import MPII_KEYPOINTS, eye_centres, pose_points

SUBJECT = r"p\d\d"
CAMERA = "webcam"
_SIZE = (1280, 720)
_FIELDS = 28
_SCREEN_SIZE = ("width_mm", "height_mm", "width_pixel", "height_pixel")


def days_and_frames(pictures: list[str]) -> tuple[Array, Array]:
    """The day (N,) and the frame (N,) of N paths such as day01/0087.jpg; -1 for anything else."""
    return (
        numbers_in(pictures, r"day(\d{1,4})/\d{1,9}\.jpe?g"),
        numbers_in(pictures, r"day\d{1,4}/(\d{1,9})\.jpe?g"),
    )


class Mpii(PublishedRelease):
    """The reader of MPIIFaceGaze."""

    name = "mpii"

    def sources(self) -> list[Source]:
        """One source for each subject."""
        sources = []
        for subject, folder in sorted(Listing(self.root).folders_like(SUBJECT).items()):
            if not self.selection.includes(subject, "all"):
                continue
            has_pictures = holds_pictures(folder, r"day\d+")
            if file := Listing(folder).files.get(f"{subject}.txt"):
                sources.append(Source((subject,), self._relative(folder / file), has_pictures))
            elif has_pictures:
                sources.append(Source((subject,), self._relative(folder), missing_annotations=f"{subject}.txt"))
        return sources

    def missing_parts(self, subject: str, sources: list[Source], frames: int) -> list[str]:
        """Says so if the subject has fewer annotated pictures than in the published release."""
        expected = load_manifest(self.name).expected["frames"].get(subject, frames)
        return [f"{frames} of {expected} pictures are annotated"] if frames < expected else []

    def unannotated_pictures(self, source: Source) -> list[str]:
        """The subject's pictures that begin no line of its file."""
        path = self.root / source.file
        pictures = pictures_in(path.parent, r"day\d+")
        return [self._relative(pictures[name]) for name in sorted(pictures.keys() - read_text(path).lower().split())]

    def _read(self, source: Source) -> Table:
        (subject,) = source.prefix
        path = self.root / source.file
        text = read_table(path, None, [_FIELDS], words=1, last_words=("left", "right"))
        (pictures,) = text.words
        day, frame = days_and_frames(pictures)
        screen_target, pixels, rotvec, translation, origin, target = np.split(text.numbers, [2, 14, 17, 20, 23], axis=1)

        account = Account(self.root, len(text))
        account.skip((frame >= 0) & (frame % self._stride != 0), "stride")
        account.lose_faults(text)
        account.lose(frame < 0, path, "malformed_row", "field 1 is not a path such as day01/0005.jpg", text.lines)
        account.settle_repeats(day * 10**9 + frame, text.numbers, path, text.lines)
        account.lose_impossible(origin, target, path, text.lines)
        folder = Listing(path.parent)
        camera_file = locate(folder.child("Calibration"), "Camera.mat")
        try:
            matrix, coefficients = _read_mat(camera_file, "cameraMatrix", "distCoeffs")
            K, lens = checked_intrinsics(camera_file, matrix), checked_lens(camera_file, coefficients)
        except BadFile as error:
            account.lose_file(error, "unreadable_calibration")
            return account.close()

        screen = np.full((3, 3), np.nan)
        try:
            screen = _read_screen(Listing(camera_file.parent))
        except BadFile as error:  # no gaze label depends on the screen's files
            account.report(error.path, None, "unreadable_calibration", error.detail)

        rows = np.flatnonzero(account.kept)
        head = rotvec_to_matrix(rotvec[rows])
        points = pose_points(MPII_KEYPOINTS, head, translation[rows])
        keypoints = pixels[rows].reshape(-1, 6, 2)
        names = (pictures[row].split("/") for row in rows)
        table = Table.of(
            len(rows),
            subject=subject,
            recording=[f"day{number:02d}" for number in day[rows].tolist()],
            camera_id=CAMERA,
            frame=frame[rows],
            media=[f"{folder.path.name}/{folder.folders.get(day.lower(), day)}/{file}" for day, file in names],
            size=size_if_centred(K, _SIZE),
            centred=True,
            K=K,
            lens=lens,
            head=head,
            origin=origin[rows],
            target=target[rows],
            keypoints=keypoints,
            eyes=eye_centres(points),
            screen_target=screen_target[rows],
            screen=screen,
        )

        off_centre = np.linalg.norm(points.mean(axis=1) - origin[rows], axis=1)
        misfit = reprojection_mm(points, keypoints, K, lens)  # the model is generic: 5 mm occurs on good lines
        checks = median_check("face centre against head pose", subject, off_centre, 1, "mm", True)
        checks += median_check("face model against landmarks", subject, misfit, 15, "mm", True)
        if np.isfinite(screen).all():
            distance = np.linalg.norm(screen_points(screen_target[rows], screen) - target[rows], axis=1)
            checks += median_check("screen target against 3D target", subject, distance, 10, "mm", True)
        return account.close(table, checks)


def _read_screen(calibration: Listing) -> Array:
    """The matrix (3, 3) from screen pixels to the camera frame; NaN in a copy without the screen's two files."""
    if not {"monitorpose.mat", "screensize.mat"} <= calibration.files.keys():
        return np.full((3, 3), np.nan)
    pose_file, size_file = calibration.child("monitorPose.mat"), calibration.child("screenSize.mat")
    rotvec, translation = _read_mat(pose_file, "rvects", "tvecs")
    size = np.concatenate([value.ravel() for value in _read_mat(size_file, *_SCREEN_SIZE)])
    if rotvec.size != 3 or translation.size != 3 or not np.isfinite([rotvec.ravel(), translation.ravel()]).all():
        raise BadFile(pose_file, "rvects and tvecs are not three numbers each")
    if size.size != 4 or not ((size > 0) & (size < np.inf)).all():
        raise BadFile(size_file, "the sizes are not four positive numbers")
    return screen_matrix(rotvec_to_matrix(rotvec.ravel()), translation.ravel(), size[:2] / size[2:])


def _read_mat(path: Path, *names: str) -> list[Array]:
    with mat_variables(path, read_bytes(path), ", ".join(names)) as variables:
        variables.setdefault("rvects", variables.get("rvecs", np.empty(0)))  # the release's readme spells it so
        return [np.asarray(variables[name], float) for name in names]


READER = Mpii
