"""EYEDIAP: 94 recordings of 16 people, filmed by a Kinect (`vga`) and an HD camera (`hd`).

A recording's name, such as `1_A_CS_M`, gives the subject, the session, the target, and whether the head is static (S)
or moves (M). The target is a moving dot on a screen (CS), a jumping dot (DS) or a floating ball (FT).

The data is given on request. Extract the participants' parts and `EYEDIAP_GazeStateAnnotations` below one folder.

### Layout

```text
EYEDIAP/
  Data/1_A_CS_M/
    rgb_vga.mov                 and rgb_hd.mov
    rgb_vga_calibration.txt     and rgb_hd_calibration.txt
    head_pose.txt               by frame: the head-to-world matrix (9) and the position (3)
    eye_tracking.txt            by frame: the eyeballs' pixels (12) and positions (6)
    screen_coordinates.txt      by frame: the dot's screen pixel (2) and position (3)
    ball_tracking.txt           in its place for FT: the ball's pixels (6) and position (3)
  Annotations/GazeState/GazeStateExport/Data/1_A_CS_M/gaze_state.txt
```

The parts may also stay in their own folders (`EYEDIAP1/EYEDIAP/Data/1_A_CS_M`), or be rearranged (`EYEDIAP1/1_A_CS_M`
with `Annotations/1_A_CS_M`). The tables are joined on the frame index. They give heads, eyes and the ball in a world
frame, in metres. Only the screen's dot is in the VGA camera's frame.

### What the store gets

Keys look like `eyediap/1/1_A_CS_M/vga/10`, and `time` is the frame divided by 30. The release has no landmarks and no
face centre, so the gaze starts 22.865 mm from the eyeballs' midpoint toward the chin, as MPIIFaceGaze's does.

`camera/screen` is fitted to the pixels and 3D positions of a recording's dots, since the frame of the release's
`screen_calibration.txt` is not known. It is NaN for the floating ball, and where the dots lie along a line or miss the
fit by more than 2 mm (root mean square).

### Which frames a protocol takes

A gaze state says whether the subject looks at the target in a frame. All protocols use the camera `vga`, and
`--cameras` and `--stride` override them. A protocol fixes frames and folds, but not its paper's gaze origin.

| Protocol | Targets | Gaze state | Note |
|---|---|---|---|
| `crop-paper` | CS, FT | `OK` | |
| `gazehub` | CS, DS | any | The members of its four folds are not known here. |
| `cs-clean` | CS | `OK` | |
| `unigaze-cs`, `unigaze-ft` | CS; FT | `OK` | The fold holds out participants 9 to 16. |
| `palmero-cs`, `palmero-ft` | CS; FT | `OK` | They also skip `extreme_gaze`. |

Unlike GazeHub's script, `gazehub` drops lost frames and tracker failures. DS recordings have no gaze states, so the
frames just after a jump have a target that the eyes have not reached. Where gaze states are needed, a recording without
its `gaze_state.txt` is reported, and gets no rows.

### Skipped frames

| Reason | Frames |
|---|---|
| `blink`, `not_looking`, `other_gaze_state` | The gaze state is `BK`, `NL`, or any other but `OK`. |
| `tracking_lost` | The head or an eye is all zeros, or a short line has only zeros after its index. |
| `no_target` | The target is all zeros. |
| `tracker_failure` | The head is more than 10 cm from its median height. |
| `not_annotated` | The last one or two frames, where one table is that much shorter than the others. |
| `extreme_gaze` | The eye is turned in the head by more than 30° of pitch or 40° of yaw. |

The release does not mark tracker failures, although their poses are wrong. They are 6.5% of one real recording.

### Self-checks

Each covers all tracked frames of one recording and camera. Limits in pixels are three times as large for `hd`.

| Check | Limit | A failure |
|---|---|---|
| projected eyeballs against their 2D fields | 15 px | costs the video's rows |
| projected ball against its 2D fields | 40 px | costs the video's rows |
| the face's direction against the camera's | 75° | costs the video's rows |
| a gaze at the screen against the camera's direction | 90° | costs the video's rows |
| mean gaze at the screen against the face's direction | 25° | warns |
| drift of the eyeballs in the head | 10 mm | warns |
| eyeball spacing | 50 to 80 mm | warns |
| head distance | 0.5 to 1.5 m | warns |

### What has been checked

- **On real data:** 1,200 lines of one `head_pose.txt`, with its lost frames and a tracker failure. Also the head pose,
  eyes and gaze that RecurrentGaze published for one frame.
- **On synthetic files only:** the calibrations, the other four tables, the screen's fit, the videos, the three layouts,
  and everything about `hd`.
- **Unverified:**
    - the number of fields in `ball_tracking.txt` (the last three are used);
    - which eye the files call left (it is decided from the data);
    - that the frames are already undistorted (a `[distorsion]` section is ignored).
"""

import os
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep.datasets.account import Account
from gazeprep.datasets.eyediap.files import ROTATION_TOLERANCE, Camera, FrameTable, read_camera, read_frames
from gazeprep.datasets.files import Listing, locate
from gazeprep.datasets.layouts import not_found, walk
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.published import PublishedRelease
from gazeprep.datasets.release import Source
from gazeprep.datasets.self_checks import angle_check, median_check
from gazeprep.datasets.table import Check, Table
from gazeprep.datasets.text_tables import read_table
from gazeprep.errors import GazeprepError
from gazeprep.geometry import (
    angle_between,
    fit_screen,
    gaze_to_pitchyaw,
    is_rotation,
    nearest_rotation,
    project,
    rotate,
    transpose,
    unit,
)
from gazeprep.geometry.face_models import MPII_KEYPOINTS

_RECORDING = r"\d{1,2}_[ab]_(cs|ds|ft)_[sm]"
_FPS = 30
_HALF_TURN = np.diag([1.0, -1.0, -1.0])  # EYEDIAP's head frame has y up and z out of the face
_EYES_TO_CENTRE = MPII_KEYPOINTS.mean(axis=0)
# Real heads stay within 4 cm of their median height; a tracker that has slipped lies 17 cm or more below it.
_HEIGHT_LIMIT = 0.10
_STATE_REASONS = {"BK": "blink", "NL": "not_looking"}
_STATE_FILE = "gaze_state.txt"
_RECORDING_FILES = ("head_pose.txt", "eye_tracking.txt", "rgb_vga_calibration.txt", "rgb_vga.mov")
_RELEASE_FOLDERS = r"eyediap.*|data|annotations|gazestate.*"
_PIXEL_SLOT = {"vga": 0, "hd": 2}  # the tables give pixels for the VGA, depth and HD pictures in turn


class Eyediap(PublishedRelease):
    """The reader of EYEDIAP."""

    name = "eyediap"

    def _find_root(self, raw: Path) -> Path:
        """The download comes in parts, which people arrange in several ways; the root is what holds them all."""
        recordings: dict[str, Path] = {}
        state_folders = set()
        for level in walk(raw, _RELEASE_FOLDERS):
            for folder in level:
                if {"example", "scripts"} & {name.lower() for name in folder.path.relative_to(raw).parts}:
                    continue
                for name, path in folder.folders_like(_RECORDING).items():
                    files = Listing(path).files
                    if _STATE_FILE in files:
                        state_folders.add(folder.path)
                    if files.keys() & _RECORDING_FILES and not recordings.setdefault(name, path).samefile(path):
                        raise GazeprepError(
                            f"{raw} holds one recording twice: {recordings[name]} and {path}. Point --raw at one copy."
                        )
        if not recordings:
            raise not_found(raw, self.name)
        recording_folders = {path.parent for path in recordings.values()}
        root = Path(os.path.commonpath([*recording_folders, *state_folders]))
        root = root.parent if root != raw and root.name.lower() == "data" else root
        self._recording_folders = sorted(folder.relative_to(root).as_posix() for folder in recording_folders)
        self._state_folders = sorted(folder.relative_to(root).as_posix() for folder in state_folders)
        return root

    def sources(self) -> list[Source]:
        """One source for each camera of each recording that the protocol takes."""
        recordings = {}
        for folder in self._recording_folders:
            for name, path in Listing(self.root / folder).folders_like(_RECORDING).items():
                if (listing := Listing(path)).files.keys() & _RECORDING_FILES:
                    recordings[name.upper()] = listing
        filmed = {_subject(name) for name, listing in recordings.items() if listing.files_like(r"rgb_(vga|hd)\.mov")}
        sources = []
        for name, listing in recordings.items():
            if not self._selects_recording(name):
                continue
            file = self._relative(listing.child(next(file for file in _RECORDING_FILES if file in listing.files)))
            for camera in self._cameras:
                # A few recordings were made without the HD camera, which is no fault of the copy.
                if camera == "vga" or listing.files_like(r"rgb_hd(\.mov|_calibration\.txt)"):
                    has_pictures = _subject(name) in filmed if camera == "vga" else "rgb_hd.mov" in listing.files
                    sources.append(Source((_subject(name), name, camera), file, has_pictures))
        return sorted(sources, key=lambda source: source.prefix)

    def expected_subjects(self) -> list[str]:
        """The selected subjects who have a recording that the protocol takes."""
        return sorted({_subject(name) for name in self._expected_recordings()})

    def missing_parts(self, subject: str, sources: list[Source], frames: int) -> list[str]:
        """The subject's published recordings that this copy lacks, by camera."""
        present = {source.prefix[1:] for source in sources}
        return [
            f"{name} ({camera}) is missing"
            for name in self._expected_recordings()
            for camera in self._cameras
            if _subject(name) == subject and (name, camera) not in present
        ]

    def _expected_recordings(self) -> list[str]:
        return [name for name in load_manifest(self.name).expected["recordings"] if self._selects_recording(name)]

    def _selects_recording(self, recording: str) -> bool:
        target = recording.split("_")[2]
        return self.selection.includes(_subject(recording), "all") and target in self._rules["targets"]

    def _read(self, source: Source) -> Table:
        subject, recording, camera_id = source.prefix
        folder = Listing((self.root / source.file).parent)
        on_screen = "_FT_" not in recording
        heads = read_frames(folder.child("head_pose.txt"), [13])
        frames, reason = heads.frames, "unreadable_annotations"
        try:
            eyeballs, targets = _read_eyeballs_and_targets(folder, on_screen)
            frames = np.unique(np.concatenate([heads.frames, eyeballs.frames, targets.frames]))
            states = self._read_states(folder.path, recording) if self._rules["only_ok"] else None
            reason = "unreadable_calibration"
            camera = read_camera(folder.child(f"rgb_{camera_id}_calibration.txt"))
            vga = read_camera(folder.child("rgb_vga_calibration.txt")) if on_screen else None
        except BadFile as error:
            account = self._open_account(frames)
            account.lose_file(error, reason)
            return account.close()

        account = self._open_account(frames)
        if states is not None:
            _skip_unusable_states(account, states, frames)
        for table in (heads, eyeballs, targets):
            table.drop_bad_frames(account, frames)
        pose, eye_fields, target_fields = heads.numbers(frames), eyeballs.numbers(frames), targets.numbers(frames)
        good = _drop_untracked(account, heads, frames, pose, eye_fields, target_fields)
        geometry = _camera_frame_geometry(camera, vga, pose, eye_fields, target_fields)
        good_geometry = {name: values[good] for name, values in geometry.items()}
        checks = _checks(source, camera, good_geometry, pose[good], eye_fields[good], target_fields[good])
        account.lose_impossible(geometry["origin"], geometry["target"], eyeballs.text.path, eyeballs.lines(frames))
        self._skip_extreme_gaze(account, geometry)

        rows = np.flatnonzero(account.kept)
        result = Table.of(
            len(rows),
            subject=subject,
            recording=recording,
            camera_id=camera_id,
            frame=frames[rows],
            time=frames[rows] / _FPS,
            media=self._relative(folder.child(f"rgb_{camera_id}.mov")),
            position=frames[rows],
            size=camera.size,
            K=camera.K,
            extrinsics=camera.extrinsics,
            # From the dots, since the frame of the release's own screen_calibration.txt is not known.
            screen=fit_screen(target_fields[good, :2], good_geometry["target"]) if on_screen else np.nan,
            screen_target=target_fields[rows, :2] if on_screen else np.nan,
            **{name: values[rows] for name, values in geometry.items()},
        )
        return account.close(result, checks)

    def _skip_extreme_gaze(self, account: Account, geometry: dict[str, Array]) -> None:
        if limits := self._rules.get("eye_in_head_pitchyaw_degrees"):
            eye_in_head = rotate(transpose(geometry["head"]), geometry["target"] - geometry["origin"])
            account.skip((np.abs(np.degrees(gaze_to_pitchyaw(eye_in_head))) > limits).any(axis=1), "extreme_gaze")

    def _open_account(self, frames: Array) -> Account:
        account = Account(self.root, len(frames))
        account.skip(frames % self._stride != 0, "stride")
        return account

    def _read_states(self, folder: Path, recording: str) -> FrameTable:
        for place in self._state_folders:
            if (path := locate(self.root / place, recording, _STATE_FILE)).is_file():
                return FrameTable(read_table(path, "\t", [2], words=2))
        raise BadFile(
            folder,
            f"has no {_STATE_FILE}; extract EYEDIAP_GazeStateAnnotations beside the recordings, "
            "and point --raw at a folder that holds both",
        )


def _subject(recording: str) -> str:
    return recording.partition("_")[0]


def _is_nonzero(rows: Array) -> Array:
    return np.asarray(rows.any(axis=1))


def _read_eyeballs_and_targets(folder: Listing, on_screen: bool) -> tuple[FrameTable, FrameTable]:
    # Only the 3D fields must be numbers: what the HD fields hold without an HD video is not known.
    eyeballs = read_frames(folder.child("eye_tracking.txt"), [19], slice(12, None))
    if on_screen:
        return eyeballs, read_frames(folder.child("screen_coordinates.txt"), [6])
    return eyeballs, read_frames(folder.child("ball_tracking.txt"), [10, *range(4, 20)], slice(-3, None))


def _drop_untracked(
    account: Account, heads: FrameTable, frames: Array, pose: Array, eye_fields: Array, target_fields: Array
) -> Array:
    """Drop the frames in which a tracker failed, and return the mask of the others, selected or not."""
    # Zeros mark what was lost, and must be seen before any transform makes a plausible point of them.
    tracked = _is_nonzero(pose) & _is_nonzero(eye_fields[:, 12:15]) & _is_nonzero(eye_fields[:, 15:])
    account.skip(~tracked, "tracking_lost")
    rigid, height = is_rotation(pose[:, :9].reshape(-1, 3, 3), ROTATION_TOLERANCE), pose[:, 10]
    account.lose(~rigid, heads.text.path, "malformed_row", "the matrix is not a rotation", heads.lines(frames))
    slipped = np.abs(height - (np.median(height[rigid]) if rigid.any() else 0)) > _HEIGHT_LIMIT
    account.skip(slipped, "tracker_failure")
    has_target = _is_nonzero(target_fields[:, -3:])
    account.skip(~has_target, "no_target")
    return tracked & rigid & ~slipped & has_target


def _camera_frame_geometry(
    camera: Camera, vga: Camera | None, pose: Array, eye_fields: Array, target_fields: Array
) -> dict[str, Array]:
    """The table's head, eyes, origin and target. `vga` is given where the target is in that camera's frame."""
    head = camera.camera_to_world.T @ nearest_rotation(pose[:, :9].reshape(-1, 3, 3)) @ _HALF_TURN
    eyes = camera.from_world(eye_fields[:, 12:].reshape(-1, 2, 3))
    # The files' "left" probably means the picture's; the subject's left eye is the one further along the head's x.
    swapped = np.einsum("ni,ni->n", eyes[:, 1] - eyes[:, 0], head[:, :, 0]) < 0
    eyes[swapped] = eyes[swapped, ::-1]
    return {
        "head": head,
        "eyes": eyes,
        "origin": eyes.mean(axis=1) + head @ _EYES_TO_CENTRE,
        "target": camera.from_world(vga.to_world(target_fields[:, -3:]) if vga else target_fields[:, -3:]),
    }


def _skip_unusable_states(account: Account, states: FrameTable, frames: Array) -> None:
    states.drop_bad_frames(account, frames)
    codes = np.array([code.replace(",", "").strip().upper() for code in states.text.words[1]])[states.rows(frames)]
    for code, reason in _STATE_REASONS.items():
        account.skip(codes == code, reason)
    account.skip(codes != "OK", "other_gaze_state")


def _checks(
    source: Source, camera: Camera, geometry: dict[str, Array], pose: Array, eye_fields: Array, target_fields: Array
) -> list[Check]:
    """The self-checks of one camera's view of a recording, from the frames that were tracked."""
    if not len(pose):
        return []
    _, recording, camera_id = source.prefix
    where, slot = f"{recording}/{camera_id}", _PIXEL_SLOT[camera_id]
    checks = _face_checks(where, geometry["head"], geometry["eyes"], camera.from_world(pose[:, 9:]))
    checks += _pixel_checks("eyeballs", where, camera, geometry["eyes"], eye_fields[:, 4 * slot : 4 * slot + 4], 15)
    if "_FT_" not in recording:
        checks += _screen_checks(where, geometry["head"], geometry["origin"], geometry["target"])
    elif target_fields.shape[1] == 9:
        ball_pixels = target_fields[:, 2 * slot : 2 * slot + 2]
        checks += _pixel_checks("ball", where, camera, geometry["target"][:, None], ball_pixels, 40)
    return checks


def _pixel_checks(what: str, where: str, camera: Camera, points: Array, fields: Array, vga_limit: float) -> list[Check]:
    """Projected points against their own 2D fields. A wrong frame, unit or direction is off by hundreds of pixels."""
    given = (fields > 0).all(axis=1)
    projected, pixels = project(points[given], camera.K), fields[given].reshape(-1, points.shape[1], 2)
    errors = np.minimum(*(np.linalg.norm(projected - each, axis=2).mean(axis=1) for each in (pixels, pixels[:, ::-1])))
    limit = vga_limit * max(camera.size[0] / 640, 1)
    return median_check(f"projected {what} against the 2D fields", where, errors, limit, "px", True)


def _face_checks(where: str, head: Array, eyes: Array, head_position: Array) -> list[Check]:
    middle = eyes.mean(axis=1)
    in_head = rotate(transpose(head), middle - head_position)
    drift = np.linalg.norm(in_head - np.median(in_head, axis=0), axis=1)
    apart = np.linalg.norm(eyes[:, 0] - eyes[:, 1], axis=1)
    return [
        *angle_check("face's direction against the camera's", where, head[:, :, 2], middle, 75, True),
        *median_check("drift of the eyeballs in the head", where, drift, 10, "mm", False),
        *median_check("eyeball spacing against 65 mm", where, np.abs(apart - 65), 15, "mm", False),
        *median_check("head distance against 1 m", where, np.abs(middle[:, 2] - 1000), 500, "mm", False),
    ]


def _screen_checks(where: str, head: Array, origin: Array, target: Array) -> list[Check]:
    """No pixel field tests the dot's frame: only where the gaze points can."""
    gaze = unit(target - origin)
    offset = float(np.degrees(angle_between(gaze.sum(axis=0), -head[:, :, 2].sum(axis=0))))
    return [
        *angle_check("gaze against the camera's direction", where, gaze, -origin, 90, True),
        Check("mean gaze against the face's direction", where, offset, 25, "degrees", False),
    ]


READER = Eyediap
