"""Gaze360: 197,588 head pictures of 238 people who stand around a panoramic camera and look in all directions.

The download (about 30 GB) needs a registration. The reader has not met a real `metadata.mat` or head picture.

### Layout

```text
Gaze360/metadata.mat                      every annotation
  imgs/rec_022/head/000000/000131.jpg     recording, track and frame; body/ is not read
```

A picture whose size differs from its head box by more than a pixel gets the status `wrong_size`.

### What the store gets

Keys look like `gaze360/rec_022/000000/1/131`: the recording, the track, the sensor (0 to 4) and the frame. The
recording serves as the subject, because one person can have several tracks, and track numbers recur in other
recordings. The splits are read from the file, and the one fold holds out `test`.

The labels are published for a level camera that is aimed at the eyes. That camera, turned to OpenCV's axes, is the
camera frame here, so that no view corrects a label a second time for the face's place in the panorama.

- `camera/gaze` is the published `gaze_dir` with x and y negated. Its yaw covers ±180°, and a fifth of the gazes point
  away from the camera. `crop/gaze` differs from it only by the angle between the eyes and the box's centre, about 1°.
- `camera/origin` lies on the z axis at the annotated distance, which is rough.
- `camera/K` has its principal point between the eyes, or at the picture's centre if the annotated eyes lie outside the
  picture. The release gives no focal length. One is fitted to the targets' 2D and 3D positions, or else estimated from
  the sizes of the faces.
- Head pose, keypoints, eyes and screen are NaN, so `--mode` defaults to `crop`. Normalized faces and eyes need
  `--detector insightface`, and exist only where it finds the face.

The pictures were cut from wide frames and never turned toward the eyes. At 36° from a sensor's axis they are stretched
by 24%, and at 15° of elevation there they are rolled by 5° against the labels' frame. Published results share this
error.

### Which frames a protocol takes

Name the protocol with any result, since "front 40" means ±20° by three different rules. Each rule has one protocol that
crops to the face box, and one that takes the whole head picture. The numbers are the rows of the test split, but a
protocol selects in every split.

| Gaze | Used by | Face box | Rows | Head picture | Rows |
|---|---|---|---|---|---|
| Any | GazeHub (faces), the paper (heads) | `faces` | 16,031 | `full-360` | 25,969 |
| At most 90° from the camera | Gaze3D, MCGaze, L2CS-Net | `faces-front-180` | 15,895 | `front-180` | 20,322 |
| At most 20° from the camera | Gaze3D | `faces-front-40-cone` | 3,687 | `front-40-cone` | 3,995 |
| Yaw within ±20° | MCGaze | `faces-front-40-yaw` | 5,217 | `front-40-yaw` | 5,851 |
| Pitch and yaw within ±20° | L2CS-Net's training | `faces-front-40-pitch-yaw` | 4,246 | `front-40-pitch-yaw` | 4,619 |

A box is made square about its centre, and is black where it leaves the picture. GazeHub instead moves or stretches such
a box, and the paper stretches the whole picture. `gazeprep export STORE DIR --format gazehub` writes the crops with the
published labels, in the layout that L2CS-Net and GazeTR read.

Frames are skipped as `unused` (the ends of a track, and heads that the target hides), `no_face_box` and
`beyond_protocol`.

### The paper's seven frames

The paper's model sees a clip of seven frames. The protocol `clips` is `full-360` with the `unused` frames added. They
get their recording's split and no gaze, so they are never trained on or scored.

```python
store = gazeprep.build("gaze360", "Gaze360", protocol="clips", size=224)
clips = gazeprep.Clips(gazeprep.GazeDataset(store, split="test"), 7, centred=True)
images, gaze = clips[0]["image"], clips[0]["gaze"][3]
```

There is one clip around each labelled row. A `where` on `camera_yaw` and `camera_pitch` chooses among those rows.

### Self-checks

| Check | Limit | A failure |
|---|---|---|
| gaze's length against 1 | 0.0001%, in the median | costs the recording's rows |
| gaze against eyes and target | 0.1°, in the median | warns |
| eyes outside the head box | 10% of a recording | warns |
| fitted camera against targets | 10 px, in the median | warns, in `check` only |
| splits against their published sizes | exact, if the file has all 197,588 rows | warns, in `check` only |

### What has been checked

- **On real data:** two labels of the test split give the angles that GazeHub's files have. The protocols' sizes were
  counted on the published label lists, and not by this reader.
- **On synthetic files only:** everything else, from the fields of `metadata.mat` to the place of a box in its picture.
- **Unverified:**
    - that a picture is as large as its head box, which only the dataset's readme says;
    - the shapes of `ts`, `target_cam` and the 2D points, and all number types;
    - the formula that gives the label from the 3D positions, and the fit of the focal length. `camera/gaze` depends on
      neither. A detector's test of a face's size, and its fitted poses, depend on the focal length;
    - which rule for front 40 the paper used;
    - whether `rec_000` and `rec_068` have any usable row. `check` may call them missing in a whole release.
"""

from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.account import Account
from gazeprep.datasets.files import Listing, locate, pictures_in
from gazeprep.datasets.gaze360.metadata import FULL_FRAME, MOST_MISFIT_PX, Metadata, read_metadata
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.published import PublishedRelease
from gazeprep.datasets.release import Source
from gazeprep.datasets.self_checks import angle_check, median_check, share_check
from gazeprep.datasets.table import Check, Table
from gazeprep.geometry import angle_between, gaze_to_pitchyaw, intrinsics, rotate, unit

_TO_OPENCV = np.array([-1.0, -1.0, 1.0])
_NAMING = ("person_identity", "person_cam", "frame")
_GEOMETRY = ("gaze_dir", "person_eyes3d", "target_pos3d", "person_head_bbox")
# The angles (N,) in radians that a protocol may limit, of camera-frame gazes (N, 3).
_ANGLES = {
    "off_axis": lambda gaze: angle_between(gaze, np.array([0.0, 0.0, -1.0])),
    "pitch": lambda gaze: np.abs(gaze_to_pitchyaw(gaze)[:, 0]),
    "yaw": lambda gaze: np.abs(gaze_to_pitchyaw(gaze)[:, 1]),
}


class Gaze360(PublishedRelease):
    """The reader of Gaze360."""

    name = "gaze360"
    size_tolerance = 1  # a picture's size follows from its box only up to rounding

    def sources(self) -> list[Source]:
        """One source for each recording. Only the annotation file tells which there are, so it is parsed."""
        path, pictures = locate(self.root, "metadata.mat"), locate(self.root, "imgs")
        return [
            Source((subject,), path.name, bool(Listing(locate(pictures, subject, "head")).folders))
            for subject, split in sorted(read_metadata(path).split_of.items())
            if self.selection.includes(subject, "train" if split == "unused" else split)
        ]

    def unannotated_pictures(self, source: Source) -> list[str]:
        """The recording's head pictures that the annotation file does not list."""
        (subject,) = source.prefix
        fields = read_metadata(self.root / source.file).rows_of(subject)
        pairs = zip(fields["person_identity"], fields["frame"], strict=True)
        listed = {f"{track:06.0f}/{frame:06.0f}.jpg" for track, frame in pairs}
        found = pictures_in(locate(self.root, "imgs", subject, "head"), r"\d+")
        return [self._relative(path) for name, path in found.items() if name not in listed]

    def _read(self, source: Source) -> Table:
        (subject,) = source.prefix
        path = self.root / source.file
        metadata = read_metadata(path)
        fields = metadata.rows_of(subject)
        if self._cameras:
            wanted = np.isin([f"{sensor:g}" for sensor in fields["person_cam"]], self._cameras)
            fields = {name: values[wanted] for name, values in fields.items()}
        account = self._choose(metadata, subject, fields, path)
        checks = _check_labels(subject, {name: values[account.kept] for name, values in fields.items()})
        if self.slow_checks and source == self.sources()[0]:
            checks += _check_whole_file(metadata, source.file)
        not_unit = np.abs(np.linalg.norm(fields["gaze_dir"], axis=1) - 1) > 1e-3
        account.lose(not_unit, path, "malformed_row", f"a gaze_dir of {subject} is not of length 1")
        account.lose_impossible(*_origin_and_target(fields), path)
        kept = {name: values[account.kept] for name, values in fields.items()}
        return account.close(self._table(metadata, subject, kept), checks)

    def _choose(self, metadata: Metadata, subject: str, fields: dict[str, Array], path: Path) -> Account:
        """Drop the rows that are damaged, and those that the protocol leaves out."""
        rules, account = self._rules, Account(self.root, len(fields["frame"]))
        names = np.column_stack([fields[name] for name in _NAMING])
        misnamed = ~((names >= 0) & (names == names.round())).all(axis=1)
        misnamed |= ~np.isin(fields["split"], np.arange(len(metadata.splits)))
        account.lose(misnamed, path, "malformed_row", f"a row of {subject} has no valid track, sensor, frame or split")
        account.skip(fields["frame"] % self._stride != 0, "stride")
        split = metadata.split_of.get(subject, "unused")
        unused = metadata.is_in("unused", fields["split"])
        if split == "unused" or not rules.get("context"):
            account.skip(unused, "unused")
        stray = ~unused & ~metadata.is_in(split, fields["split"])
        account.lose(stray, path, "conflicting_rows", f"{subject} is in {split}, but has rows of another split")

        numbers = np.hstack([fields[name] for name in _GEOMETRY])
        account.lose(~finite_rows(numbers), path, "non_finite", f"a row of {subject} has a value that is not finite")
        no_picture = _picture_size(fields).min(axis=1) < 1
        account.lose(no_picture, path, "malformed_row", f"a head box of {subject} has no area")
        picture = np.unique(names[:, [0, 2]], axis=0, return_inverse=True)[1]
        account.settle_repeats(picture, np.hstack([names, numbers]), path)

        if rules["box"] == "face":
            account.skip(~_has_face(fields), "no_face_box")
        for angle, degrees in rules.get("within", {}).items():
            account.skip(_ANGLES[angle](fields["gaze_dir"] * _TO_OPENCV) > np.radians(degrees), "beyond_protocol")
        return account

    def _table(self, metadata: Metadata, subject: str, fields: dict[str, Array]) -> Table:
        track, sensor, frame = (fields[name].astype(np.int64).tolist() for name in _NAMING)
        size, head_box = _picture_size(fields), fields["person_head_bbox"]
        box = fields[f"person_{self._rules['box']}_bbox"]

        def in_picture(fractions: Array) -> Array:
            return (fractions - head_box[:, :2]) / head_box[:, 2:] * size - 0.5

        eyes = np.where(_eyes_in_picture(fields)[:, None], in_picture(fields["person_eyes2d"]), (size - 1) / 2)
        origin, target = _origin_and_target(fields)
        gaze = fields["gaze_dir"] * _TO_OPENCV
        # Unused frames only surround the others in clips. Without a label, nothing trains on them or scores them.
        unused = metadata.is_in("unused", fields["split"])
        gaze[unused] = target[unused] = np.nan
        folder = self._relative(locate(self.root, "imgs", subject, "head"))
        return Table.of(
            len(frame),
            subject=subject,
            recording=[f"{number:06d}" for number in track],
            camera_id=[str(number) for number in sensor],
            frame=frame,
            split=metadata.split_of.get(subject, "unused"),
            time=fields["ts"],
            media=[f"{folder}/{one:06d}/{number:06d}.jpg" for one, number in zip(track, frame, strict=True)],
            size=size,
            K=intrinsics(np.full_like(eyes, metadata.focal_length), eyes),
            origin=origin,
            target=target,
            gaze=gaze,
            bbox=np.hstack([in_picture(box[:, :2]), in_picture(box[:, :2] + box[:, 2:])]),
        )


def _picture_size(fields: dict[str, Array]) -> Array:
    """(N, 2) The head boxes' sides in pixels, truncated. A side of whole pixels may be stored a trifle short."""
    return np.floor(fields["person_head_bbox"][:, 2:] * FULL_FRAME + 1e-3)


def _has_face(fields: dict[str, Array]) -> Array:
    box = fields["person_face_bbox"]
    return finite_rows(box) & (box[:, 2:] > 0).all(axis=1)


def _eyes_in_picture(fields: dict[str, Array]) -> Array:
    offset = fields["person_eyes2d"] - fields["person_head_bbox"][:, :2]
    return np.asarray(((offset >= 0) & (offset <= fields["person_head_bbox"][:, 2:])).all(axis=1))


def _origin_and_target(fields: dict[str, Array]) -> tuple[Array, Array]:
    """Both (N, 3), in millimetres of the aimed camera's frame."""
    eyes, target = 1000 * fields["person_eyes3d"], 1000 * fields["target_pos3d"]
    origin = np.linalg.norm(eyes, axis=1, keepdims=True) * [0, 0, 1]
    return origin, origin + np.linalg.norm(target - eyes, axis=1, keepdims=True) * fields["gaze_dir"] * _TO_OPENCV


def _check_labels(subject: str, fields: dict[str, Array]) -> list[Check]:
    eyes, label = fields["person_eyes3d"], fields["gaze_dir"]
    forward = unit(eyes)
    left = unit(np.cross([0.0, 0.0, 1.0], forward))  # the rig's z axis points up
    computed = rotate(np.stack([left, np.cross(forward, left), forward], axis=1), fields["target_pos3d"] - eyes)
    off_unit = 100 * np.abs(np.linalg.norm(label, axis=1) - 1)
    return [
        *median_check("gaze's length against 1", subject, off_unit, 1e-4, "%", True),
        *angle_check("gaze against eyes and target", subject, label, computed, 0.1, False),
        *share_check("eyes outside the head box", subject, ~_eyes_in_picture(fields), 10),
    ]


def _check_whole_file(metadata: Metadata, file: str) -> list[Check]:
    misfits = metadata.sensors[:, 1]
    checks = median_check("fitted camera against targets", file, misfits, MOST_MISFIT_PX, "px", False)
    expected, split = load_manifest(Gaze360.name).expected, metadata.fields["split"]
    if len(split) == expected["rows"]:  # a copy that was cut down has other counts
        off = 0
        for counted, among in (("all", True), ("faces", _has_face(metadata.fields))):
            off += sum(abs(np.sum(metadata.is_in(name, split) & among) - n) for name, n in expected[counted].items())
        checks.append(Check("splits against their published sizes", file, float(off), 0, "rows", False))
    return checks


READER = Gaze360
