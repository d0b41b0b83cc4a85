"""A tiny GazeCapture and its supplement, written from their description. Like `rawfiles`, without gazeprep."""

import json

import h5py
import numpy as np

from support.rawfiles import camera_matrix, draw, face, pixels, rodrigues, sway, touch, write_jpeg, write_text

SUPPLEMENT = "GazeCapture_supplementary.h5"
SUBJECTS = {"00002": ("train", "iPhone 6"), "00010": ("test", "iPad Air 2"), "00213": ("val", "iPhone 5S")}
# Camera to screen in x and y, the screen's width and height in millimetres, and in points. The first is zoomed.
DEVICES = {
    "iPhone 6": (18.61, 8.03, 58.5, 104.05, 320, 568),
    "iPhone 5S": (25.85, 10.65, 51.7, 90.39, 320, 568),
    "iPad Air 2": (76.86, 7.37, 153.71, 203.11, 768, 1024),
}
# Rows 9 to 12 of the face model: the right eye's outer and inner corner, then the left one's inner and outer.
CORNERS = np.array(
    [
        [-46.255803, -1.648483, 2.872275],
        [-19.015034, 1.530291, -3.1016],
        [19.16842, 1.49679, -2.836713],
        [46.102417, -1.378597, 3.066039],
    ]
)
LENS = np.array([0.25, -0.1, 0.004, -0.003])


def dot_in_centimetres(device, orientation, u, v):
    dx, dy, w, h = DEVICES[device][:4]
    formulas = {
        1: (u * w - dx, -dy - v * h),
        2: (dx - w + u * w, dy + h - v * h),
        3: (dy + u * h, w - dx - v * w),
        4: (-dy - h + u * h, dx - v * w),
    }
    return np.array(formulas[orientation]) / 10


def write_gazecapture(root, subjects=SUBJECTS, count=8, pictures=False, absent=(), media=True):
    """The orientation changes with each frame. The supplement lists frames backward, and lacks those in `absent`."""
    truth = {}
    root.mkdir(parents=True, exist_ok=True)
    with h5py.File(root / SUPPLEMENT, "w") as supplement:
        for name, (split, device) in subjects.items():
            entries, rows = [], []
            for frame in range(count):
                orientation, wobble = 1 + frame % 4, sway(frame + int(name))
                W, H = DEVICES[device][4:][:: 1 if orientation < 3 else -1]
                size, camera = (
                    ((480, 640), (605, 607, 236, 324)) if orientation < 3 else ((640, 480), (607, 605, 316, 236))
                )
                x, y = (0.5 + 0.4 * wobble[:2]) * [W, H]
                x_cam, y_cam = dot_in_centimetres(device, orientation, x / W, y / H)
                rotvec, translation = 0.3 * wobble[::-1], [25, 0, 380] + 40 * wobble
                head, target = rodrigues(rotvec), np.array([-10 * x_cam, -10 * y_cam, 0])
                eyes = CORNERS.reshape(2, 2, 3).mean(axis=1) @ head.T + translation
                one = face(head, head @ [0, 30, 0] + translation, target, eyes, camera_matrix(*camera), size=size)
                vars(one).update(split=split, lens=[*LENS, 0], screen_target=[x, y])
                left, top = pixels([one.origin], one.K, LENS)[0] - 130
                has_eyes = int(frame % 3 > 0)
                eye = {"X": 40 * has_eyes, "Y": 50 * has_eyes, "W": 70 * has_eyes, "H": 70 * has_eyes}
                entries.append(
                    {
                        "screen": {"H": H, "W": W, "Orientation": orientation},
                        "dotInfo": {"DotNum": frame, "XPts": x, "YPts": y, "XCam": x_cam, "YCam": y_cam, "Time": 0.2},
                        "appleFace": {"H": 260, "W": 260, "X": left, "Y": top, "IsValid": 1},
                        "appleLeftEye": eye | {"IsValid": has_eyes},
                        "appleRightEye": eye | {"IsValid": has_eyes},
                        "faceGrid": {"H": 10, "W": 13, "X": 6, "Y": 9, "IsValid": 1},
                    }
                )
                path = f"{name}/frames/{frame:05d}.jpg"
                if pictures:
                    write_jpeg(root / path, draw(one, size, LENS))
                elif media:
                    touch(root / path)
                if frame not in absent:
                    truth[f"{name}/dots/{'tablet' if 'iPad' in device else 'phone'}/{frame}"] = one
                    rows.insert(0, (path.encode(), np.array(camera, float), LENS, [*rotvec, *translation], target))
            fields = ("file_name", "camera_parameters", "distortion_parameters", "head_pose", "3d_gaze_target")
            for field, values in zip(fields, zip(*rows, strict=True), strict=True):
                supplement[f"{name}/{field}"] = np.array(values)
            files = {
                file: {key: [it[file][key] for it in entries] for key in keys} for file, keys in entries[0].items()
            }
            files["frames"] = [f"{frame:05d}.jpg" for frame in range(count)]
            counts = {"NumFaceDetections": count, "NumEyeDetections": sum(files["appleLeftEye"]["IsValid"])}
            files["info"] = {"TotalFrames": count, **counts, "Dataset": split, "DeviceName": device}
            for file, content in files.items():
                write_text(root / name / f"{file}.json", [json.dumps(content)])
    return truth


def edit_json(path, change):
    """`change` alters the content in place."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
