"""EVE: 4,627 clips of 54 people before a screen and an eye tracker, each filmed by four cameras.

The data is given on request. The camera `basler` records 60 frames a second, and the three webcams record 30.

### Layout

```text
eve_dataset/train01/step007_image_MIT-i123/     train01 to train39, val01 to val05, test01 to test10
  basler.mp4                                    and likewise webcam_c, webcam_l and webcam_r
  basler.h5                                     a group for each label, with `data` and `validity` by frame
  basler.timestamps.txt
```

The full-frame videos are needed, which are 1920 x 1080 and already undistorted. `_face.mp4`, `_eyes.mp4` and the
screen's files are not read. A video is refused if its number of frames is not that of its HDF5 file's rows.

### What the store gets

Keys look like `eve/train01/step007_image_MIT-i123/basler/0`, and the split is the start of the subject's name. The gaze
runs from `face_o` to the eye tracker's point on the screen. It is withheld for the test subjects, and NaN there.

The protocol `crop-paper` takes every tenth frame of each camera, so `basler` gives twice as many rows as a webcam. Its
one fold holds out the `val` split.

| Array | Value |
|---|---|
| `time` | Seconds since that camera's first frame, from the time stamps, whose unit is inferred from their step |
| `timestamp` | The stamp itself in seconds, which shows how far apart the cameras are |
| `clock` | The frame divided by the nominal rate. Frame 2i of `basler` and frame i of a webcam are one instant. |
| `camera/screen`, `camera/extrinsics` | From each HDF5 file, in every split |
| `camera/pupils` | `right_p` and `left_p`. NaN in the test split, and where a size is marked invalid. |

If the time stamps are missing, damaged or too few or many, that is reported and `time` is NaN. Neither this nor an
invalid pupil size costs a sample.

### Skipped frames

| Reason | Frames |
|---|---|
| `invalid_face` | `head_rvec`, `facial_landmarks`, `face_o`, `left_o` or `right_o` is marked invalid. |
| `invalid_gaze` | `face_PoG_tobii` is marked invalid. |

Points of gaze that lie off the screen are kept. The eye tracker's calibration clips and the `etc` participants are
ignored.

### Self-checks

Each covers the selected frames of one clip and camera. Only `gazeprep check` runs those that warn.

| Check | Limit | A failure |
|---|---|---|
| point of gaze against the gaze angles `face_g_tobii` | 0.1° | costs the video's rows |
| `face_R` against origin and head pose | 0.1° | costs the video's rows |
| projected origin against landmarks | 25 px | warns |
| `face_W` against the projected origin | 1 px | warns |
| `face_h` against head pose | 0.1° | warns |
| screen pose times its stored inverse | 0.01 from the identity | warns |

### What has been checked

- **On real data:** the names and numbers of the clip folders, and the printed values of one row of a `basler.h5`. In
  that row both routes to the gaze agree, and its angles lead back to its screen pixel.
- **On synthetic files only:** every HDF5 file, video and file of time stamps.
- **Unverified:**
    - the unit of the time stamps, and that the cameras' stamps share one clock;
    - what invalid rows hold (they are never used);
    - that `left_o` is the subject's left eye, which one source states.
"""

import math
from decimal import Decimal, InvalidOperation
from itertools import product
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_text
from gazeprep.datasets.account import Account
from gazeprep.datasets.calibration import checked_intrinsics, size_if_centred
from gazeprep.datasets.files import Listing, locate
from gazeprep.datasets.hdf5 import Hdf5File, open_hdf5
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.published import PublishedRelease
from gazeprep.datasets.release import Source
from gazeprep.datasets.self_checks import median_check
from gazeprep.datasets.table import LARGEST_VALUE, Check, Table
from gazeprep.geometry import (
    angle_between,
    pitchyaw_to_gaze,
    project,
    rotate,
    rotvec_to_matrix,
    screen_matrix,
    transform_pixels,
    unit,
)
from gazeprep.geometry.face_models import KEYPOINTS_OF_68

_SIZE = (1920, 1080)
_FPS = {"basler": 60, "webcam_c": 30, "webcam_l": 30, "webcam_r": 30}
_FACE_GROUPS = {"head_rvec": (3,), "face_o": (3,), "right_o": (3,), "left_o": (3,), "facial_landmarks": (68, 2)}
_POINT_OF_GAZE = "face_PoG_tobii"
_PATCH_CENTRE = 128


class Eve(PublishedRelease):
    """The reader of EVE."""

    name = "eve"

    def sources(self) -> list[Source]:
        """One source for each video. The eye tracker's calibration clips are left out."""
        sources = []
        videos = {f"{camera}.mp4" for camera in _FPS}
        for subject, folder in sorted(Listing(self.root).folders_like(r"(train|val|test)\d\d").items()):
            if not self.selection.includes(subject, subject[:-2]):
                continue
            paths = Listing(folder).folders_like(r"(?!.*eye_tracker_calibration)step\d+_.*").values()
            clips = {path.name: Listing(path).files for path in paths}
            has_pictures = any(files.keys() & videos for files in clips.values())
            for clip, camera in product(sorted(clips), self._cameras):
                prefix, labels = (subject, clip, camera), f"{camera}.h5"
                if file := clips[clip].get(labels):
                    sources.append(Source(prefix, f"{folder.name}/{clip}/{file}", has_pictures))
                elif video := clips[clip].get(f"{camera}.mp4"):
                    sources.append(Source(prefix, f"{folder.name}/{clip}/{video}", missing_annotations=labels))
        return sources

    def missing_parts(self, subject: str, sources: list[Source], frames: int) -> list[str]:
        """The cameras for which the subject has fewer clips than in the published release."""
        expected = load_manifest(self.name).expected["clips"].get(subject, 0)
        counts = {camera: sum(source.prefix[2] == camera for source in sources) for camera in self._cameras}
        return [f"{count} of {expected} clips have {camera}.h5" for camera, count in counts.items() if count < expected]

    def _read(self, source: Source) -> Table:
        subject, clip, camera = source.prefix
        path = self.root / source.file
        with open_hdf5(path) as file:
            count = (file.shape("face_o/data") or (0,))[0]
            if not count:
                raise BadFile(path, "has no rows")
            account = Account(self.root, len(range(0, count, self._stride)))
            account.count_skipped("stride", count - len(account.kept))
            try:
                labelled = not subject.startswith("test") or _has_gaze(file, count)
                columns = self._read_columns(file, count, labelled, account)
            except BadFile as error:
                account.lose_file(error, "unreadable_annotations")
                return account.close()
            frames = np.flatnonzero(account.kept) * self._stride
            stamps = locate(path.parent, f"{camera}.timestamps.txt")
            time, first_stamp = _times(stamps, _FPS[camera], count, frames, account)
            table = Table.of(
                len(frames),
                subject=subject,
                recording=clip,
                camera_id=camera,
                frame=frames,
                split=subject[:-2],
                time=time,
                clock=frames / _FPS[camera],  # basler's frame 2i and each webcam's frame i are one instant
                timestamp=first_stamp + time,
                pupils=_pupils(file, count, frames, account),
                media=f"{source.file[:-3]}.mp4",
                position=frames,
                frame_count=count,
                size=size_if_centred(columns["K"], _SIZE),
                centred=True,
                **columns,
            )
            where, checks = "/".join(source.prefix), []
            try:
                checks += _checks(file, where, table, count, labelled)
                if self.slow_checks and len(table):
                    checks += _slow_checks(file, where, table, count)
            except BadFile as error:  # no label depends on these datasets
                account.report(path, None, "unreadable_annotations", error.detail)
        return account.close(table, checks)

    def _read_columns(self, file: Hdf5File, count: int, labelled: bool, account: Account) -> dict[str, Array]:
        """The geometry of the frames that the account keeps once their validity is known."""
        K = checked_intrinsics(file.path, file.read("camera_matrix", (3, 3)))
        groups = _FACE_GROUPS | ({_POINT_OF_GAZE: (2,)} if labelled else {})
        data, valid = {}, {}
        for name, shape in groups.items():
            data[name], valid[name] = _read_group(file, name, count, shape, slice(None, None, self._stride))
        account.skip(~np.logical_and.reduce([valid[name] for name in _FACE_GROUPS]), "invalid_face")
        if labelled:
            account.skip(~valid[_POINT_OF_GAZE], "invalid_gaze")
        values = np.hstack([values.reshape(len(values), -1) for values in data.values()])
        account.lose(
            ~(np.abs(values) < LARGEST_VALUE).all(axis=1),
            file.path,
            "non_finite",
            "rows that are marked valid hold NaN or infinity",
        )

        screen_pose, mm_per_pixel = np.full((3, 4), np.nan), np.full(2, np.nan)
        try:
            screen_pose, mm_per_pixel = _read_screen(file)
        except BadFile as error:
            if labelled:  # the targets lie on the screen
                raise
            account.report(file.path, None, "unreadable_annotations", error.detail)
        target = np.full((len(values), 3), np.nan)
        if labelled:
            on_screen = data[_POINT_OF_GAZE][account.kept] * mm_per_pixel
            target[account.kept] = on_screen @ screen_pose[:, :2].T + screen_pose[:, 3]
        account.lose_impossible(data["face_o"], target, file.path)

        kept = {name: values[account.kept] for name, values in data.items()}
        return {
            "K": K,
            "extrinsics": screen_pose,
            "screen": screen_matrix(screen_pose[:, :3], screen_pose[:, 3], mm_per_pixel),
            "head": rotvec_to_matrix(kept["head_rvec"]),
            "origin": kept["face_o"],
            "target": target[account.kept],
            "keypoints": kept["facial_landmarks"][:, KEYPOINTS_OF_68],
            "eyes": np.stack([kept["right_o"], kept["left_o"]], axis=1),
            "landmarks": kept["facial_landmarks"],
            "screen_target": kept.get(_POINT_OF_GAZE, np.array(np.nan)),
        }


def _read_screen(file: Hdf5File) -> tuple[Array, Array]:
    """The matrix (3, 4) from the screen's millimetres to the camera's, and a pixel's width and height (2,)."""
    pose, mm_per_pixel = file.read("camera_transformation", (4, 4))[:3], file.read("millimeters_per_pixel", (2,))
    if not (np.isfinite(pose).all() and np.isfinite(mm_per_pixel).all()):
        raise BadFile(file.path, "the screen's pose or scale is not finite")
    return pose, mm_per_pixel


def _pupils(file: Hdf5File, count: int, frames: Array, account: Account) -> Array:
    """The right and the left pupil's size (N, 2) in millimetres. An unknown one is NaN, and costs no sample."""
    pupils = np.full((len(frames), 2), np.nan)
    for side, name in enumerate(("right_p", "left_p")):
        try:
            if name in file:
                sizes, valid = _read_group(file, name, count, (), frames)
                pupils[:, side] = np.where(valid & (sizes > 0) & (sizes < math.inf), sizes, np.nan)
        except BadFile as error:
            account.report(file.path, None, "unreadable_annotations", error.detail)
    return pupils


def _has_gaze(file: Hdf5File, count: int) -> bool:
    return _POINT_OF_GAZE in file and bool(file.read(f"{_POINT_OF_GAZE}/validity", (count,), "i1").any())


def _read_group(
    file: Hdf5File, name: str, count: int, shape: tuple[int, ...], rows: slice | Array
) -> tuple[Array, Array]:
    """Some rows of a group's data, and whether each is valid."""
    # Landmarks are the bulk of a file, and reading them in the type they are stored in spares a conversion.
    data = file.read(f"{name}/data", (count, *shape), "f4" if name == "facial_landmarks" else "f8")
    return data[rows], file.read(f"{name}/validity", (count,), "i1")[rows] != 0


def _times(path: Path, fps: int, count: int, frames: Array, account: Account) -> tuple[Array, float]:
    """The seconds (N,) since the first frame, and that frame's own stamp in seconds.

    No label rests on the stamps, so bad ones cost no sample: their time is NaN.
    """
    unknown = np.full(len(frames), np.nan), np.nan
    try:
        stamps = read_text(path).split()
        if len(stamps) != count:
            account.report(path, None, "count_mismatch", f"has {len(stamps)} time stamps for {count} frames")
            return unknown
        # Nanoseconds since 1970 have more digits than a float.
        start = Decimal(stamps[0])
        leading = min(count, 10)
        ticks = np.array([float(Decimal(stamps[frame]) - start) for frame in [*range(leading), *frames.tolist()]])
        step = sorted(np.diff(ticks[:leading]).tolist())[(leading - 1) // 2] if count > 1 else 1.0
        if not 0 < step < math.inf:
            raise BadFile(path, "the time stamps do not advance")
    except (BadFile, InvalidOperation) as error:
        detail = error.detail if isinstance(error, BadFile) else "a time stamp is not a number"
        account.report(path, None, "unreadable_time_stamps", detail)
        return unknown
    # Sources disagree on the unit, so take the power of 1000 that brings a step nearest to the frame period.
    ticks_per_second = 1000.0 ** round(math.log(step * fps, 1000))
    seconds = ticks[leading:] / ticks_per_second
    if not (sound := (seconds >= 0) & (seconds < math.inf)).all():
        account.report(path, int(frames[~sound][0]) + 1, "unreadable_time_stamps", "lies before the first time stamp")
    first_stamp = float(start) / ticks_per_second if count > 1 else np.nan  # a lone stamp does not show its unit
    return np.where(sound, seconds, np.nan), first_stamp


def _checks(file: Hdf5File, where: str, table: Table, count: int, labelled: bool) -> list[Check]:
    """The file's own normalization, which must follow from the origin, pose and target that were read."""
    camera_to_norm, valid = _read_group(file, "face_R", count, (3, 3), table["frame"])
    with np.errstate(all="ignore"):
        # The rotation is fixed by taking the origin to the z axis and the head's x axis into the plane y = 0.
        axis, side = rotate(camera_to_norm, unit(table["origin"])), rotate(camera_to_norm, table["head"][:, :, 0])
        tilt = np.degrees(np.hypot(np.hypot(axis[:, 0], axis[:, 1]), side[:, 1]))
        checks = median_check("face_R against origin and head pose", where, tilt[valid], 0.1, "degrees", True)
        if labelled:
            pitchyaw, has_gaze = _read_group(file, "face_g_tobii", count, (2,), table["frame"])
            chord = rotate(camera_to_norm, table["gaze"]) - pitchyaw_to_gaze(pitchyaw)
            apart = np.degrees(2 * np.arcsin(np.minimum(np.sqrt((chord * chord).sum(axis=1)) / 2, 1)))
            checks += median_check(
                "point of gaze against gaze angles", where, apart[valid & has_gaze], 0.1, "degrees", True
            )
    return checks


def _slow_checks(file: Hdf5File, where: str, table: Table, count: int) -> list[Check]:
    """Relations that rest on one source each, and so only warn."""
    frames = table["frame"]
    camera_to_norm, has_rotation = _read_group(file, "face_R", count, (3, 3), frames)
    warp, has_warp = _read_group(file, "face_W", count, (3, 3), frames)
    head_pitchyaw, has_head = _read_group(file, "face_h", count, (2,), frames)
    round_trip = file.read("camera_transformation", (4, 4)) @ file.read("inv_camera_transformation", (4, 4))
    with np.errstate(all="ignore"):
        centre = project(table["origin"][:, None], table["K"])
        off_face = np.linalg.norm(centre[:, 0] - table["keypoints"].mean(axis=1), axis=1)
        off_centre = np.linalg.norm(transform_pixels(centre, warp)[:, 0] - _PATCH_CENTRE, axis=1)[has_warp]
        facing = rotate(camera_to_norm, -table["head"][:, :, 2])
        turned = np.degrees(angle_between(facing, pitchyaw_to_gaze(head_pitchyaw)))[has_rotation & has_head]
    return [
        Check("screen pose times its inverse", where, float(np.abs(round_trip - np.eye(4)).max()), 0.01, "mm", False),
        *median_check("projected origin against landmarks", where, off_face, 25, "px", False),
        *median_check("face_W against the projected origin", where, off_centre, 1, "px", False),
        *median_check("face_h against head pose", where, turned, 0.1, "degrees", False),
    ]


READER = Eve
