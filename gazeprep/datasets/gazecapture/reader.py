"""GazeCapture: 2,445,504 pictures of 1,474 people who look at dots on their own iPhones and iPads.

The release has only 2D labels, so two downloads are needed. The reader has not met the real supplement or a real
subject's folder.

1. `gazecapture.tar` (146 GB). `--raw` takes it as it is, or a folder into which it and each subject's `.tar.gz` were
   extracted.
2. [The supplement](https://files.ait.ethz.ch/projects/faze/preprocessing/GazeCapture_supplementary.h5) by the authors
   of FAZE, which has the cameras, head poses and 3D targets. Put it in or beside the release, or name it with
   `--supplement`.

### Layout

```text
GazeCapture_supplementary.h5
GazeCapture/00002/            any of the subjects will do, also as 00002/00002/
  frames/00000.jpg            upright and not mirrored: 480 x 640 or 640 x 480, as the device is held
  info.json                   the split and the device
  frames.json  screen.json  dotInfo.json                      one entry for each picture
  appleFace.json  appleLeftEye.json  appleRightEye.json       for self-checks and the protocol itracker
```

### Reading the tar without extracting it

A subject's `.tar.gz` can only be read from its start. The first build therefore decompresses each selected subject once
for its annotations, and keeps them in `.STORE.gazeprep-hints` with a list of the files. Later builds of that store skip
this step while the archive is untouched. `check` does the same work, and keeps nothing. Only `--subjects` spares the
other subjects, since `--split` and `--cameras` go by files inside the archive.

Decoding decompresses each subject about once more, into a temporary file without a name. `$TMPDIR` needs room for two
subjects for each worker. No picture is left on disk, even if the build is killed.

### What the store gets

A row is a picture that the supplement names; the two are joined by file name. Keys look like
`gazecapture/00002/dots/phone/87`. The camera is `phone` or `tablet`, so `--cameras tablet` builds only iPads. The
splits are read from `info.json`, and the one fold holds out `test`.

- `camera/K`, `camera/head` and `camera/target` are the supplement's, row by row. Its lens distortion is removed.
- `camera/origin` lies 30 mm below the middle of the eyes, as in ST-ED and UniGaze. FAZE's lies between the eyes, which
  moves a gaze by about 3.6° in the camera frame and 0.2° in the normalized one.
- `camera/eyes` comes from the posed face model. That has no mouth, so there are no keypoints, and crops from
  annotations are framed by the eyes.
- `camera/screen` and `camera/screen_target` describe the screen as it is held, in iOS points and not in pixels. With
  them, scores include centimetres. The screen comes from the device's measurements. It is NaN for an unknown device,
  and where it misses the annotated dot by more than 1 mm.
- `extra/device` is a name such as `iPhone 5S`. `extra/orientation` is 1 for upright, 2 for upside down, 3 with the home
  button on the right, and 4 with it on the left.
- `time` is NaN, since the release's times start again with each dot.

### Which frames a protocol takes

| Protocol | Rows |
|---|---|
| `supplement` | All that the supplement names, of about 1,366 subjects |
| `itracker` | Those in which Apple's detector found the face and both eyes |
| `faze` | The training subjects with at least 400 rows in the supplement, and the others with more than 1,000 |
| `faze-last-500` | The same subjects. Those of `val` and `test` keep only the last 500 rows, which FAZE tests on. |

iTracker's own 1,490,959 frames include some that the supplement lacks. ST-ED's further rule, that the whole face mesh
lies in the picture, is not applied. `--stride N` keeps the pictures whose number is a multiple of N, which is not every
Nth row of the supplement.

### Skipped frames

| Reason | Frames |
|---|---|
| `not_in_supplement` | They have no 3D label. |
| `device_turning` | The picture's shape, the screen's shape or the dot's side contradicts the orientation. |
| `no_eye_boxes`, `too_few_rows`, `beyond_protocol` | The protocol leaves them out. |

While a device is being turned, its label cannot be trusted. Others found this in about 0.04% of the dots.

### Self-checks

| Check | Limit | A failure |
|---|---|---|
| screen target against dot | 1 mm, in the median | costs the subject's rows |
| 3D target against dot | 1 mm, in the median of each orientation | warns |
| frames that contradict their orientation | 10% of a subject | warns |
| posed faces outside the face box | 10% of a subject | warns |
| valid boxes against info.json | exact | warns, in `check` only |

### What has been checked

- **On real data:** three dots of an iPhone 6, in orientations 1, 3 and 4, lie where `camera/screen` puts them. Three
  poses were solved from angles that FAZE's code computed from the real supplement, and they give those angles back. The
  face model's points and the lists of subjects are FAZE's.
- **On synthetic files only:** the folders, the JSON files, the supplement's layout, all pictures, and orientation 2.
- **Unverified:**
    - the supplement's number types, its cameras and lenses, its size and its licence;
    - that its `file_name` reads `00002/frames/00000.jpg`, and that its principal point tells a picture's shape;
    - the screens of the other 14 devices, whose measurements come from the dataset's authors;
    - how the zero of its head poses lies against the other datasets'.
"""

from pathlib import Path

import numpy as np

from gazeprep._util.archives import on_disk
from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.file_errors import BadFile
from gazeprep.datasets.account import Account
from gazeprep.datasets.files import Listing
from gazeprep.datasets.gazecapture.screens import DEVICES, ORIENTATIONS, is_beyond_camera, is_sideways, screens
from gazeprep.datasets.gazecapture.subject import Subject
from gazeprep.datasets.gazecapture.supplement import EYES, ORIGIN, Supplement, find_supplement, read_supplement
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.published import PublishedRelease
from gazeprep.datasets.release import Selection, Source
from gazeprep.datasets.self_checks import median_check, share_check
from gazeprep.datasets.table import EXTRA, LARGEST_VALUE, Check, Table
from gazeprep.datasets.text_tables import numbers_in
from gazeprep.geometry import distort, intrinsics, project, rotvec_to_matrix, screen_points
from gazeprep.geometry.face_models import pose_points

_UPRIGHT_SIZE = (480, 640)
_SAME_POINT_MM = 1.0


class GazeCapture(PublishedRelease):
    """The reader of GazeCapture."""

    name = "gazecapture"

    def __init__(self, raw: Path, selection: Selection) -> None:
        super().__init__(raw, selection)
        places = [self.root, self.root.parent, raw, on_disk(self.root).parent]  # the last is beside an archive
        self._supplement = find_supplement(selection.options["supplement"], places)

    def sources(self) -> list[Source]:
        """One source for each subject. To choose by split or by device, each `info.json` is read."""
        selection, sources = self.selection, []
        is_narrowed = selection.splits or len(self._cameras) < len(load_manifest(self.name).cameras)
        for name, path in sorted(Listing(self.root).folders_like(r"\d{5}").items()):
            if selection.subjects and name not in selection.subjects:
                continue
            folder = Listing(path)
            if "info.json" not in folder.files and name in folder.folders:  # as some tools unpack 00002.tar.gz
                folder = Listing(folder.child(name))
            if is_narrowed and self._is_left_out(name, folder.child("info.json")):
                continue
            has_pictures = bool(Listing(folder.child("frames"), 20).files_like(r".*\.jpg"))
            if "info.json" in folder.files:
                sources.append(Source((name,), self._relative(folder.child("info.json")), has_pictures))
            elif has_pictures:
                sources.append(Source((name,), self._relative(folder.path), missing_annotations="info.json"))
        return sources

    def unannotated_pictures(self, source: Source) -> list[str]:
        """The subject's pictures that `frames.json` does not list. Those that the supplement lacks count as skipped."""
        subject = Subject(self.root / source.file)
        listed = {picture.lower() for picture in subject.pictures()}
        found = Listing(subject.path("frames")).files_like(r".*\.jpg")
        return [self._relative(path) for name, path in found.items() if name not in listed]

    def _is_left_out(self, name: str, info_file: Path) -> bool:
        try:
            subject = Subject(info_file)
        except BadFile:  # `read` reports it, unless the published lists put the subject into another split
            splits = load_manifest(self.name).splits
            return any(name in splits[split] and not self.selection.includes(name, split) for split in splits)
        return not self.selection.includes(name, subject.split) or subject.camera_id not in self._cameras

    def _read(self, source: Source) -> Table:
        (name,) = source.prefix
        subject, given = Subject(self.root / source.file), read_supplement(self._supplement, name)
        account = Account(self.root, len(given.pictures))
        account.count_skipped("not_in_supplement", max(subject.frames - len(set(given.pictures)), 0))
        self._choose_by_count(account, subject.split)
        if not account.kept.any():
            return account.close()
        try:
            return self._join(name, subject, given, account)
        except BadFile as error:
            account.lose_file(error, "unreadable_annotations")
            return account.close()

    def _choose_by_count(self, account: Account, split: str) -> None:
        """FAZE's rules, which count the supplement's rows in its own order."""
        count = len(account.kept)
        if count < self._rules.get("fewest_rows", {}).get(split, 0):
            account.skip(account.kept, "too_few_rows")
        account.skip(np.arange(count) < count - self._rules.get("last_rows", {}).get(split, count), "beyond_protocol")

    def _join(self, name: str, subject: Subject, given: Supplement, account: Account) -> Table:
        """The supplement's rows, each with the release's entries for the picture that it names."""
        places = {picture.lower(): place for place, picture in enumerate(subject.pictures())}
        entry = np.array([places.get(picture, -1) for picture in given.pictures])
        frame = numbers_in(given.pictures, r"(\d{1,9})\.jpg")
        detail = f"names a picture of {name} that frames.json does not list"
        account.lose((entry < 0) | (frame < 0), self._supplement, "malformed_row", detail)
        if not account.kept.any():
            return account.close()
        account.skip(frame % self._stride != 0, "stride")
        if self._rules.get("valid_eyes"):
            account.skip(~subject.has_eyes()[entry], "no_eye_boxes")

        numbers = np.hstack([given.camera, given.lens, given.pose, given.target])
        broken = ~(np.abs(numbers).max(axis=1) < LARGEST_VALUE)
        account.lose(broken, self._supplement, "non_finite", f"a row of {name} has a value that is not finite")
        no_camera = given.camera.min(axis=1) <= 0
        account.lose(no_camera, self._supplement, "unreadable_calibration", f"a camera of {name} is impossible")
        account.settle_repeats(frame, numbers, self._supplement)
        pose = np.where(broken[:, None], np.nan, given.pose)
        head = rotvec_to_matrix(pose[:, :3])
        points = pose_points(np.vstack([ORIGIN, EYES]), head, pose[:, 3:])
        account.lose_impossible(points[:, 0], given.target, self._supplement)

        dots = _Dots(subject, entry, account)
        sideways = given.camera[:, 2] >= given.camera[:, 3]
        # While a device is being turned, the picture, the screen and the dot may each be of another orientation.
        turning = dots.turning | (sideways != is_sideways(dots.orientation))
        checks = dots.check_screens(name, account.kept)
        checks += share_check("frames that contradict their orientation", name, turning[account.kept], 10)
        account.skip(turning, "device_turning")
        checks += dots.check_targets(name, given.target, account.kept)

        rows = np.flatnonzero(account.kept)
        K, folder = intrinsics(given.camera[rows, :2], given.camera[rows, 2:]), self._relative(subject.path("frames"))
        try:
            checks += _check_face(
                name, subject, entry[rows], distort(project(points[rows, :1], K), K, given.lens[rows])
            )
            if self.slow_checks:
                checks += _check_counts(name, subject)
        except BadFile as error:  # no label depends on Apple's boxes
            account.report(error.path, None, "unreadable_annotations", error.detail)
        table = Table.of(
            len(rows),
            subject=name,
            recording="dots",
            camera_id=subject.camera_id,
            frame=frame[rows],
            split=subject.split,
            media=[f"{folder}/{given.pictures[row]}" for row in rows.tolist()],
            size=np.where(sideways[rows, None], _UPRIGHT_SIZE[::-1], _UPRIGHT_SIZE),
            K=K,
            lens=given.lens[rows],
            head=head[rows],
            origin=points[rows, 0],
            target=given.target[rows],
            eyes=points[rows, 1:],
            screen_target=dots.on_screen[rows],
            screen=dots.screen[rows],
            **{
                f"{EXTRA}device": np.full(len(rows), subject.device, object),
                f"{EXTRA}orientation": dots.orientation[rows].astype(float),
            },
        )
        return account.close(table, checks)


class _Dots:
    """The release's own labels of N pictures.

    Args:
        subject: Whose they are.
        entry: (N,) Each picture's place in the subject's files.
        account: It loses the pictures whose entries are damaged.

    Attributes:
        orientation: (N,) From 1 to 4.
        on_screen: (N, 2) The dot, in points from the screen's top-left corner.
        screen: (N, 3, 3) From there to the camera frame; NaN where that would not lead to the annotated dot.
        turning: (N,) Whether the screen's shape or the dot's side of the camera contradicts the orientation.
    """

    def __init__(self, subject: Subject, entry: Array, account: Account):
        held = subject.numbers("screen.json", "W", "H", "Orientation")[entry]
        dots = subject.numbers("dotInfo.json", "XPts", "YPts", "XCam", "YCam")[entry]
        valid = np.isin(held[:, 2], ORIENTATIONS) & finite_rows(held) & (held > 0).all(axis=1)
        account.lose(~valid, subject.path("screen.json"), "malformed_row", "a size or an orientation is impossible")
        account.lose(~finite_rows(dots), subject.path("dotInfo.json"), "non_finite", "a dot's place is not finite")
        held[~valid], dots[~finite_rows(dots)] = 1, np.nan
        self._is_known = subject.device.lower() in DEVICES
        if not self._is_known:  # no gaze label depends on the screen
            detail = f"the screen of the device {subject.device!r} is unknown"
            account.report(subject.path("info.json"), None, "unreadable_calibration", detail)

        self.orientation, self.on_screen = held[:, 2].astype(int), dots[:, :2]
        # Centimetres to the viewer's right and up, as the device is held. The camera looks back at the viewer.
        self._dot = np.column_stack([-10 * dots[:, 2:], np.zeros(len(dots))])
        self.screen = screens(subject.device, self.orientation, held[:, :2])
        self._misfit = np.linalg.norm(screen_points(self.on_screen, self.screen) - self._dot, axis=1)
        self.screen[~(self._misfit <= _SAME_POINT_MM)] = np.nan
        self.turning = (held[:, 0] > held[:, 1]) != is_sideways(self.orientation)
        self.turning |= is_beyond_camera(self.orientation, self._dot)

    def check_screens(self, name: str, kept: Array) -> list[Check]:
        """Whether the device's measurements lead from a dot's points to its centimetres, in the `kept` rows (N,)."""
        misfit = self._misfit[kept & self._is_known]
        return median_check("screen target against dot", name, misfit, _SAME_POINT_MM, "mm", True)

    def check_targets(self, name: str, targets: Array, kept: Array) -> list[Check]:
        """Whether the supplement's `targets` (N, 3) are these dots. By orientation, so that a rare one cannot hide."""
        checks = []
        for orientation in ORIENTATIONS:
            rows, where = kept & (self.orientation == orientation), f"{name}, orientation {orientation}"
            distance = np.linalg.norm(targets[rows] - self._dot[rows], axis=1)
            checks += median_check("3D target against dot", where, distance, _SAME_POINT_MM, "mm", False)
        return checks


def _check_face(name: str, subject: Subject, entry: Array, origins: Array) -> list[Check]:
    """Whether the `origins` (N, 1, 2), in pixels, lie in the face boxes of the entries (N,) that have one."""
    boxes = subject.numbers("appleFace.json", "X", "Y", "W", "H", "IsValid")[entry]
    offset = origins[:, 0] - boxes[:, :2]
    outside = ~np.asarray(((offset >= 0) & (offset <= boxes[:, 2:4])).all(axis=1))
    return share_check("posed faces outside the face box", name, outside[boxes[:, 4] == 1], 10)


def _check_counts(name: str, subject: Subject) -> list[Check]:
    found = {
        "NumFaceDetections": np.count_nonzero(subject.numbers("appleFace.json", "IsValid") == 1),
        "NumEyeDetections": np.count_nonzero(subject.has_eyes()),
    }
    wrong = sum(subject.info.get(key) != int(count) for key, count in found.items())
    return [Check("valid boxes against info.json", name, wrong, 0, "wrong counts", False)]


READER = GazeCapture
