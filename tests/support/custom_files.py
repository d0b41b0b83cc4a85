"""A lab's own files, written with plain OpenCV and PyAV. Nothing here imports gazeprep."""

import csv
from fractions import Fraction

import av
import cv2
import numpy as np

from support import rawfiles

SIZE = (360, 640)  # upright, as a phone is held
K = rawfiles.camera_matrix(610, 604, 183, 316)
LENS = np.array([-0.18, 0.11, 0.003, -0.002, 0.02])
CORNERS = ("right_eye_outer", "right_eye_inner", "left_eye_inner", "left_eye_outer", "mouth_right", "mouth_left")
MILLISECONDS = [0, 33, 67, 100, 190, 215, 400, 433, 466, 900, 933, 1010]


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_calibration(path, size=SIZE):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("camera_matrix", K)
    storage.write("distortion_coefficients", LENS)
    for name, side in zip(("image_width", "image_height"), size or (), strict=False):
        storage.write(name, side)
    storage.release()
    return path


def write_phone_video(path, upright_images, degrees=-90):
    """Stored as the sensor saw it, with a note to turn it by `degrees` anticlockwise, and at uneven times."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "8", "x264-params": "bframes=2:b-adapt=0"})
        stored = [np.ascontiguousarray(np.rot90(image, -degrees // 90)) for image in upright_images]
        stream.height, stream.width = stored[0].shape
        stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        stream.set_display_rotation(degrees)
        for image, stamp in zip(stored, MILLISECONDS, strict=False):
            frame = av.VideoFrame.from_ndarray(image, format="gray").reformat(format="yuv420p")
            frame.pts, frame.time_base = stamp, stream.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def one_face(index, K=K, lens=LENS):
    """Its truth, and the cells that state it."""
    wave = rawfiles.sway(index)
    rotvec, translation, target = 0.25 * wave, [30, 90, 40] * wave + [0, -20, 480], [200, 150, 0] * wave[::-1]
    head = rawfiles.rodrigues(rotvec)
    points = rawfiles.MPII_MODEL @ head.T + translation
    origin, keypoints = points.mean(axis=0), rawfiles.pixels(points, K, lens)
    eyes = np.array([points[:2].mean(axis=0), points[2:4].mean(axis=0)])
    vectors = {"head_rotvec_{}_rad": rotvec, "origin_{}_mm": origin, "target_{}_mm": target}
    vectors |= {"right_eye_{}_mm": eyes[0], "left_eye_{}_mm": eyes[1]}
    vectors |= {f"{corner}_{{}}": pixel for corner, pixel in zip(CORNERS, keypoints, strict=True)}
    cells = {
        name.format(axis): f"{v:.7f}"
        for name, values in vectors.items()
        for axis, v in zip("xyz", values, strict=False)
    }
    return rawfiles.face(head, origin, target, eyes, K, keypoints=keypoints), cells


def write_custom(root, degrees=-90):
    """`labels.csv` for one person's phone video and another's photographs. Returns the truth by key."""
    truth, rows, frames = {}, [], []
    camera = {"fx": 610, "fy": 604, "cx": 183, "cy": 316} | dict(zip(("k1", "k2", "p1", "p2", "k3"), LENS, strict=True))
    for index, stamp in enumerate(MILLISECONDS):
        one, cells = one_face(index)
        one.time = stamp / 1000
        truth[f"ann/clips%2Fphone.mov/0/{index}"] = one
        rows.append({"path": "clips/phone.mov", "subject": "ann", "frame": index} | camera | cells)
        frames.append(rawfiles.draw(one, SIZE, LENS))
    write_phone_video(root / "clips" / "phone.mov", frames, degrees)
    for index in (20, 21, 22):
        one, cells = one_face(index)
        truth[f"bo/photos%2F{index}.jpg/0/{index}"] = one
        rows.append({"path": f"photos/{index}.jpg", "subject": "bo", "frame": index} | camera | cells)
        rawfiles.write_jpeg(root / "photos" / f"{index}.jpg", np.rot90(rawfiles.draw(one, SIZE, LENS)), orientation=6)
    write_table(root / "labels.csv", rows[::-1])
    return truth
