"""A tiny Gaze360, written from the dataset's description. Like `rawfiles`, it does not import gazeprep."""

from types import SimpleNamespace

import numpy as np
from scipy.io import loadmat, savemat

from support.rawfiles import MARKS, camera_matrix, direction, draw, rodrigues, sway, touch, write_jpeg

FULL = np.array([3382, 4096])
FOCAL = 2400
SPLITS = ["train", "val", "test", "unused"]
RECORDINGS = {"rec_001": "train", "rec_022": "test", "rec_027": "val"}


def sensor_to_rig(sensor):
    """The columns are the sensor's right, down and forward. The rig's z axis points up."""
    turn = np.radians(72 * sensor)
    return np.column_stack([[np.sin(turn), -np.cos(turn), 0], [0, 0, -1], [np.cos(turn), np.sin(turn), 0]])


def fractions(point, sensor):
    """Where a point of the rig lies in a sensor's full frame, from its edge."""
    x, y, z = point @ sensor_to_rig(sensor)
    return (FOCAL * np.array([x, y]) / z + FULL / 2) / FULL


def eye_frame(eyes):
    z = eyes / np.linalg.norm(eyes)
    x = np.cross([0, 0, 1], z)
    x /= np.linalg.norm(x)
    return np.array([x, np.cross(z, x), z])


def write_gaze360(root, recordings=RECORDINGS, count=3, pictures=False, gazes=None, unused=(), faceless=(), aside=0.5):
    """Two interleaved tracks in each recording, `aside` metres off their sensors' axes.

    `gazes` gives a `gaze_dir` by frame, and `unused` and `faceless` are frames. The truth of all rows is returned.
    """
    rows, truth = [], {}
    for name, split in recordings.items():
        for frame in range(130, 130 + count):
            for track, sensor in ((7, 3), (0, 1)):
                wobble = sway(frame + track + int(name[4:]))
                eyes = sensor_to_rig(sensor) @ ([aside, aside / 3, 2] + aside / 5 * wobble)
                # The target circles the camera, so that the people look in all directions.
                turn = 0.83 * frame + int(name[4:])
                target = np.array([np.cos(turn), np.sin(turn), 0.3 * np.sin(1.9 * frame)]) * (3 + np.sin(2.7 * frame))
                if gazes:
                    target = eyes + 1.5 * np.array(gazes[frame]) @ eye_frame(eyes)
                gaze_dir = np.array(gazes[frame]) if gazes else eye_frame(eyes) @ direction(eyes, target)
                target_cam = max(range(5), key=lambda number: target @ sensor_to_rig(number)[:, 2])
                corner, size = np.floor(fractions(eyes, sensor) * FULL) - [150, 110], np.array([281, 300])
                face = np.array([corner[0] + 60, corner[1] + 50, 170, 180])
                rows.append(
                    {
                        "recording": int(name[4:]),
                        "split": SPLITS.index("unused" if frame in unused else split),
                        "person_identity": track,
                        "frame": frame,
                        "ts": frame / 8,
                        "person_cam": sensor,
                        "target_cam": target_cam,
                        "person_eyes3d": eyes,
                        "target_pos3d": target,
                        "gaze_dir": gaze_dir,
                        "person_eyes2d": fractions(eyes, sensor),
                        "target_pos2d": fractions(target, target_cam),
                        "person_head_bbox": np.array([*corner, *size]) / [*FULL, *FULL],
                        "person_face_bbox": np.full(4, -1.0) if frame in faceless else face / [*FULL, *FULL],
                    }
                )
                gaze, origin = gaze_dir * [-1, -1, 1], np.array([0, 0, 1000 * np.linalg.norm(eyes)])
                one = truth[f"{name}/{track:06d}/{sensor}/{frame}"] = SimpleNamespace(
                    split=split,
                    time=frame / 8,
                    gaze=gaze,
                    origin=origin,
                    target=origin + 1000 * np.linalg.norm(target - eyes) * gaze,
                    bbox=np.array([60, 50, 230, 230]) - 0.5,
                    size=size,
                )
                path = root / "imgs" / name / "head" / f"{track:06d}" / f"{frame:06d}.jpg"
                touch(path)
                if pictures:  # as the true sensor sees the marks, which lie about the eyes
                    marks = 1000 * eyes @ sensor_to_rig(sensor) + MARKS @ rodrigues(0.2 * wobble).T
                    K = camera_matrix(FOCAL, FOCAL, *(FULL / 2 - 0.5 - corner))
                    write_jpeg(path, draw(SimpleNamespace(marks=marks, K=K), tuple(size)))
                    one.marks = marks @ sensor_to_rig(sensor).T @ eye_frame(eyes).T * [-1, -1, 1]
    variables = {field: np.array([row[field] for row in rows]) for field in rows[0]}
    variables["recordings"] = np.array([f"rec_{number:03d}" for number in range(80)], object)
    savemat(root / "metadata.mat", variables | {"splits": np.array(SPLITS, object)})
    return truth


def edit_metadata(root, change):
    """`change` alters the variables in place."""
    variables = {name: value for name, value in loadmat(root / "metadata.mat").items() if name[0] != "_"}
    change(variables)
    savemat(root / "metadata.mat", variables)
