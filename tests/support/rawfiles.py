"""Tiny raw releases, written from the datasets' descriptions with plain OpenCV, SciPy, h5py and PyAV.

Nothing here imports gazeprep: a reader and `gazeprep synth` could share a mistake. Each writer returns the truth of
every frame by key (without the dataset's name). With `pictures=True` the media show bright marks at the 3D points in
`marks`; otherwise they are empty files.
"""

from types import SimpleNamespace

import av
import cv2
import h5py
import numpy as np
from PIL import Image
from scipy.io import savemat

MPII_MODEL = np.array(
    [
        [-45.096768, -0.483773, 2.397030],
        [-21.312858, 0.483773, -2.397030],
        [21.312858, 0.483773, -2.397030],
        [45.096768, -0.483773, 2.397030],
        [-26.299577, 68.595035, 0],
        [26.299577, 68.595035, 0],
    ]
)
# By their numbers among the 68 landmarks. The mouth corners are only near the model's, as a real face's are.
XGAZE_MODEL = {
    36: (-46.509499, -38.327095, 36.416004),
    39: (-17.760721, -32.585197, 29.076157),
    42: (18.043911, -30.956823, 29.062967),
    45: (44.737587, -34.107872, 36.732437),
    31: (-10.611665, 12.958349, 21.622765),
    35: (11.289630, 13.864244, 21.837900),
    48: (-21, 36, 25),
    54: (22, 37, 24),
}
SIX = [36, 39, 42, 45, 48, 54]
# From the face centre, in the head frame. No turn or mirror maps them onto each other.
MARKS = np.array([[-30.0, -20, 0], [26, -12, 5], [-6, 28, -8]])
MARK_SIGMA_MM = 2.6
HALF_TURN = np.diag([1.0, -1, -1])


def rodrigues(rotvec):
    return cv2.Rodrigues(np.array(rotvec, float))[0]


def pixels(points, K, lens=None):
    return cv2.projectPoints(np.array(points, float), np.zeros(3), np.zeros(3), K, lens)[0][:, 0]


def camera_matrix(fx, fy, cx, cy):
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])


def direction(origin, target):
    return (target - origin) / np.linalg.norm(target - origin)


def normalizing_rotation(origin, head):
    z = origin / np.linalg.norm(origin)
    y = np.cross(z, head[:, 0])
    y /= np.linalg.norm(y)
    return np.array([np.cross(y, z), y, z])


def gaze_angles(gaze):
    return np.array([np.arcsin(-gaze[1]), np.arctan2(-gaze[0], -gaze[2])])


def sway(index):
    """Three numbers in [-1, 1] that differ clearly from each frame to the next."""
    return np.sin(index * np.array([0.9, 1.7, 2.3]) + [0.3, 1.1, 2.0])


def face(head, origin, target, eyes, K, **more):
    marks = origin + MARKS @ head.T
    gaze = direction(origin, target)
    return SimpleNamespace(head=head, origin=origin, target=target, gaze=gaze, eyes=eyes, K=K, marks=marks, **more)


def draw(truth, size, lens=None):
    """A grey picture with a Gaussian spot at each mark, placed to a small fraction of a pixel."""
    image = np.zeros(size[::-1], np.uint8)
    for point, (u, v) in zip(truth.marks, pixels(truth.marks, truth.K, lens), strict=True):
        sigma = MARK_SIGMA_MM * truth.K[0, 0] / point[2]
        y, x = np.mgrid[int(v - 4 * sigma) : int(v + 4 * sigma) + 2, int(u - 4 * sigma) : int(u + 4 * sigma) + 2]
        image[y, x] |= np.rint(240 * np.exp(-((x - u) ** 2 + (y - v) ** 2) / (2 * sigma**2))).astype(np.uint8)
    return image


def write_text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def edit_line(path, number, change):
    """Replace line `number` (from 1) by what `change` makes of it; None deletes it."""
    lines = path.read_text().splitlines()
    lines[number - 1] = change(lines[number - 1])
    write_text(path, [line for line in lines if line is not None])


def set_fields(delimiter, changes):
    """For `edit_line`: replaces fields, counted from 0."""
    return lambda line: delimiter.join(str(changes.get(i, field)) for i, field in enumerate(line.split(delimiter)))


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def write_jpeg(path, image, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.ascontiguousarray(image)).convert("RGB").save(path, "JPEG", quality=95, exif=exif)


def write_video(path, images, fps, codec):
    """With B-frames and several key frames, so that frames are stored in another order than they are shown."""
    options = {"bf": "2", "g": "7"} | {
        "libx264": {"crf": "8", "preset": "ultrafast", "x264-params": "bframes=2:b-adapt=0:scenecut=0"},
        "mpeg4": {"qmin": "1", "qmax": "1"},
    }[codec]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=fps, options=options)
        stream.height, stream.width = images[0].shape
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray").reformat(format="yuv420p")))
        container.mux(stream.encode())


MPII_K = camera_matrix(995, 1003, 634, 366)
MPII_LENS = np.array([-0.21, 0.16, 0.004, -0.003, -0.05])


def write_mpii(root, subjects=("p00", "p03"), count=6, pictures=False):
    truth = {}
    screen_rotvec, screen_corner = np.array([0.02, 3.1, -0.03]), np.array([142.0, 12.0, 6.0])
    for offset, subject in enumerate(subjects):
        calibration = root / subject / "Calibration"
        calibration.mkdir(parents=True)
        leftovers = {"retval": 0.3, "rvecs": np.ones((100, 3)), "tvecs": np.ones((100, 3))}
        savemat(calibration / "Camera.mat", {"cameraMatrix": MPII_K, "distCoeffs": MPII_LENS[None], **leftovers})
        savemat(calibration / "monitorPose.mat", {"rvects": screen_rotvec[:, None], "tvecs": screen_corner[:, None]})
        screen = {"width_pixel": np.uint16(1440), "height_pixel": np.uint16(900), "width_mm": 286.5, "height_mm": 179.0}
        savemat(calibration / "screenSize.mat", screen)
        lines = []
        for index in range(count):
            day, number, wave = f"day{1 + 8 * (index % 2):02d}", 5 + 19 * index, sway(index + 50 * offset)
            rotvec, translation = 0.25 * wave, np.array([170, 40, 40]) * wave + [0, -10, 480]
            head = rodrigues(rotvec)
            points = MPII_MODEL @ head.T + translation
            on_screen = np.rint([720 + 600 * wave[1], 450 + 400 * wave[2]])
            target = (
                rodrigues(screen_rotvec) @ [on_screen[0] * 286.5 / 1440, on_screen[1] * 179 / 900, 0] + screen_corner
            )
            keypoints = np.rint(pixels(points, MPII_K, MPII_LENS))
            eyes = np.array([points[:2].mean(axis=0), points[2:4].mean(axis=0)])
            one = face(head, points.mean(axis=0), target, eyes, MPII_K, keypoints=keypoints, screen_target=on_screen)
            truth[f"{subject}/{day}/webcam/{number}"] = one
            whole = [f"{value:.0f}" for value in [*on_screen, *keypoints.ravel()]]
            real = [f"{value:.6f}" for value in [*rotvec, *translation, *one.origin, *target]]
            lines.append(" ".join([f"{day}/{number:04d}.jpg", *whole, *real, ("left", "right")[index % 2]]))
            path = root / subject / day / f"{number:04d}.jpg"
            write_jpeg(path, draw(one, (1280, 720), MPII_LENS)) if pictures else touch(path)
        write_text(root / subject / f"{subject}.txt", lines)
    return truth


XGAZE_LENS = np.array([0.26, 1.5, -0.001, 0.0012, -14.9])


def xgaze_camera(number):
    size = (4000, 6000) if number in (4, 5, 8, 9) else (6000, 4000)
    return camera_matrix(13200 + 30 * number, 13190 + 30 * number, (size[0] - 1) / 2, (size[1] - 1) / 2), size


def write_xgaze_cameras(folder, focal_scale=1.0):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(18):
        K, size = xgaze_camera(number)
        storage = cv2.FileStorage(str(folder / f"cam{number:02d}.xml"), cv2.FILE_STORAGE_WRITE)
        storage.write("image_Width", size[0])
        storage.write("image_Height", size[1])
        storage.write("Camera_Matrix", K @ np.diag([focal_scale, focal_scale, 1]))
        storage.write("Distortion_Coefficients", XGAZE_LENS[None])
        storage.write("cam_translation", np.full((3, 1), 25.0 * number))
        storage.write("cam_rotation", rodrigues([0, 0.05 * number, 0]))
        storage.release()


def xgaze_face(frame, camera):
    wave = sway(frame * 18 + camera)
    rotvec, translation = 0.35 * wave, np.array([60, 55, 60]) * wave + [0, 0, 1030]
    head, (K, _) = rodrigues(rotvec), xgaze_camera(camera)
    model = np.array([XGAZE_MODEL.get(number, (number - 34, 50 - number, 20)) for number in range(68)])
    points = model @ head.T + translation
    origin = (points[[36, 39, 42, 45]].mean(axis=0) + points[[31, 35]].mean(axis=0)) / 2
    eyes = np.array([points[[36, 39]].mean(axis=0), points[[42, 45]].mean(axis=0)])
    landmarks = pixels(points, K, XGAZE_LENS)
    more = {"landmarks": landmarks, "keypoints": landmarks[SIX], "rotvec": rotvec, "translation": translation}
    target = np.array([-200, 150, 40]) * wave[::-1] + [0, 0, 60]
    return face(head, origin, target, eyes, K, screen_target=np.array([700.0 + frame, 400.0]), **more)


def xgaze_row(frame, camera, one, labelled=True):
    labels = [*one.screen_target, *one.target] if labelled else []
    numbers = [*labels, *one.rotvec, *one.translation, *one.landmarks.ravel()]
    return ",".join([f"frame{frame:04d}", f"cam{camera:02d}.JPG", *(f"{value:.6f}" for value in numbers)])


def withhold(one):
    one.target, one.gaze, one.screen_target = np.full(3, np.nan), np.full(3, np.nan), np.full(2, np.nan)


XGAZE_SUBJECTS = {"subject0000": "train", "subject0003": "train", "subject0001": "test"}


def write_xgaze(root, subjects=XGAZE_SUBJECTS, frames=(0, 1, 10), cameras=(0, 3, 4, 13), pictures=False):
    """Cameras 3, 6 and 13 are mounted upside down; 4 and 5 are stored sideways with an EXIF tag, 8 and 9 upright."""
    write_xgaze_cameras(root / "calibration" / "cam_calibration")
    truth = {}
    for subject, folder in subjects.items():
        lines = []
        for frame in frames:
            for camera in cameras:
                one = truth[f"{subject}/{folder}/cam{camera:02d}/{frame}"] = xgaze_face(frame, camera)
                lines.append(xgaze_row(frame, camera, one, folder == "train"))
                if folder != "train":
                    withhold(one)
                path = root / "data" / folder / subject / f"frame{frame:04d}" / f"cam{camera:02d}.JPG"
                if pictures:
                    turns, orientation = {3: (2, 1), 6: (2, 1), 13: (2, 1), 4: (1, 6), 5: (-1, 8)}.get(camera, (0, 1))
                    write_jpeg(path, np.rot90(draw(one, xgaze_camera(camera)[1], XGAZE_LENS), turns), orientation)
                else:
                    touch(path)
        write_text(root / "data" / f"annotation_{folder}" / f"{subject}.csv", lines)
    return truth


def write_xgaze_patches(root, subjects=XGAZE_SUBJECTS, frames=(0, 1, 10), cameras=(0, 3, 4, 13), size=224, base=1):
    """The frames of `write_xgaze`, normalized. Row i of a file is filled with the BGR colour (i, 100, 200)."""
    truth = {}
    for subject, folder in subjects.items():
        columns = {name: [] for name in ("frame_index", "cam_index", "face_mat_norm", "face_head_pose", "face_gaze")}
        for frame in frames:
            for camera in cameras:
                raw = xgaze_face(frame, camera)
                one = truth[f"{subject}/{folder}/cam{camera:02d}/{frame}"] = SimpleNamespace(
                    head=raw.head, gaze=raw.gaze
                )
                R = one.camera_to_norm = normalizing_rotation(raw.origin, raw.head)
                one.position, back = len(columns["frame_index"]), (R @ one.head)[:, 2]
                head_angles = [np.arcsin(back[1]), np.arctan2(back[0], back[2])]
                row = [frame], [camera + base], R, head_angles, gaze_angles(R @ one.gaze)
                for values, value in zip(columns.values(), row, strict=True):
                    values.append(value)
                if folder != "train":
                    withhold(one)
        (root / folder).mkdir(parents=True, exist_ok=True)
        with h5py.File(root / folder / f"{subject}.h5", "w") as file:
            for name, values in columns.items():
                if name != "face_gaze" or folder == "train":
                    file[name] = np.array(values)
            colours = np.array([(row, 100, 200) for row in range(len(columns["frame_index"]))], np.uint8)
            patches = np.tile(colours[:, None, None], (1, size, size, 1))
            file.create_dataset("face_patch", data=patches, chunks=(1, size, size, 3), compression="lzf")
    return truth


# Size, K, and the camera's rotation and position in the world. The HD pose is not its own inverse.
EYEDIAP_CAMERAS = {
    "vga": ((640, 480), camera_matrix(522.3356, 522.3465, 323.6811, 269.1109), HALF_TURN, np.array([0, 0, 1.0])),
    "hd": (
        (1920, 1080),
        camera_matrix(1900, 1910, 950, 545),
        HALF_TURN @ rodrigues([0.08, 0.17, 0.05]),
        np.array([-0.11, -0.04, 0.97]),
    ),
}


def eyediap_calibration(camera):
    size, K, R, T = EYEDIAP_CAMERAS[camera]
    K, R = ([";".join(f"{value:.9f}" for value in row) for row in matrix] for matrix in (K, R))
    return ["[resolution]", f"{size[0]};{size[1]}", "[intrinsics]", *K, "[R]", *R, "[T]", *map(str, T)]


def eyediap_to_camera(camera, world):
    _, _, R, T = EYEDIAP_CAMERAS[camera]
    return np.array([1000 * R.T @ (point - T) for point in world])


def write_eyediap(root, recordings=("1_A_CS_M", "1_A_FT_S", "10_A_CS_S"), count=31, pictures=False, poses=None):
    """The merged layout. `poses` gives each frame's rotation and translation in the world instead of invented ones."""
    truth = {}
    for recording in recordings:
        folder = root / "Data" / recording
        on_screen = "FT" not in recording
        heads, eye_rows, targets, faces = [], [], [], {"vga": [], "hd": []}
        for frame in range(count):
            wave = sway(frame)
            R, T = poses[frame] if poses else (rodrigues(0.2 * wave), [0.05, 0.02, 0.03] * wave + [-0.02, 0.01, 0.12])
            eyeballs = np.array([[-0.0332, 0.0352, 0.0854], [0.032, 0.0346, 0.0854]]) @ R.T + T
            dot = np.array([0.2 * wave[1], -0.2 + 0.1 * wave[0], 0.03])  # in the VGA camera's frame
            goal = np.array([dot[0], -dot[1], 1 - dot[2]]) if on_screen else 0.1 * wave[::-1] + [0, 0, 0.5]
            screen_target = np.array([800.0 + frame, 500]) if on_screen else np.full(2, np.nan)
            seen = {}
            for camera, (_, K, camera_to_world, _) in EYEDIAP_CAMERAS.items():
                head = camera_to_world.T @ R @ HALF_TURN
                eyes, (target,) = eyediap_to_camera(camera, eyeballs), eyediap_to_camera(camera, [goal])
                origin = eyes.mean(axis=0) + 22.865 * head[:, 1]
                one = face(head, origin, target, eyes, K, screen_target=screen_target, time=frame / 30)
                truth[f"{recording.split('_')[0]}/{recording}/{camera}/{frame}"] = one
                faces[camera].append(one)
                seen[camera] = pixels([*eyes, target], K)
            views = [seen["vga"], seen["vga"] + 20, seen["hd"]]  # the depth picture's pixels lie between the two
            heads.append([*R.ravel(), *T])
            eye_rows.append([*np.ravel([view[:2] for view in views]), *eyeballs.ravel()])
            targets.append([*screen_target, *dot] if on_screen else [*np.ravel([view[2] for view in views]), *goal])
        tables = {
            "head_pose.txt": (
                "Head pose: (Rotation matrix (9 values, row by row);Translation(3 values, x,y,z))",
                heads,
            ),
            "eye_tracking.txt": ("Eyes", eye_rows),
            "screen_coordinates.txt" if on_screen else "ball_tracking.txt": (
                "Screen" if on_screen else "Ball",
                targets,
            ),
        }
        for name, (header, rows) in tables.items():
            lines = [";".join([str(frame), *(f"{value:.7f}" for value in row)]) for frame, row in enumerate(rows)]
            write_text(folder / name, [header, *lines])
        if "DS" not in recording:
            write_text(eyediap_states(root, recording), [f"{frame}\tOK" for frame in range(count)])
        for camera, (size, *_) in EYEDIAP_CAMERAS.items():
            write_text(folder / f"rgb_{camera}_calibration.txt", eyediap_calibration(camera))
            path = folder / f"rgb_{camera}.mov"
            write_video(path, [draw(one, size) for one in faces[camera]], 30, "mpeg4") if pictures else touch(path)
    return truth


def eyediap_states(root, recording):
    return root / "Annotations" / "GazeState" / "GazeStateExport" / "Data" / recording / "gaze_state.txt"


EVE_CLIP = "step106_video_Wikimedia-Some.site.org"
EVE_K = camera_matrix(1780.6, 1779.9, 959.3, 579.3)


def write_eve_file(path, constants, groups):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in constants.items():
            file[name] = np.array(values, np.float32)
        for name, values in groups.items():
            file[f"{name}/data"] = np.array(values, np.float32)
            file[f"{name}/validity"] = np.ones(len(values), bool)


def write_eve(
    root,
    subjects=("train01", "val02", "test03"),
    cameras=("basler", "webcam_c"),
    count=12,
    pictures=False,
    ticks_per_second=10**9,
):
    """`count` frames for each webcam, and twice as many for the basler camera."""
    screen_to_camera = np.eye(4)
    screen_to_camera[:3] = np.column_stack([rodrigues([-0.3, 0, 0.01]) @ np.diag([-1.0, 1, -1]), [270, -420, 150]])
    scale = np.array([553 / 1920, 311 / 1080])
    constants = {
        "camera_matrix": EVE_K,
        "camera_transformation": screen_to_camera,
        "inv_camera_transformation": np.linalg.inv(screen_to_camera),
        "millimeters_per_pixel": scale,
        "pixels_per_millimeter": 1 / scale,
    }
    model = np.array([(number - 34, 50 - number, 0.0) for number in range(68)])
    model[SIX] = MPII_MODEL - [0, 30, -32]  # the head's origin is near the tip of the nose
    truth = {}
    for subject in subjects:
        for camera in cameras:
            fps, labelled, groups, faces = (60 if camera == "basler" else 30), "test" not in subject, {}, []
            for frame in range(count * fps // 30):
                wave = sway(frame)
                rotvec, translation = 0.2 * wave + [-0.3, 0, 0], np.array([120, 50, 40]) * wave + [0, -40, 660]
                head = rodrigues(rotvec)
                points = model @ head.T + translation
                origins = {
                    "face": points[SIX].mean(axis=0),
                    "right": points[[36, 39]].mean(axis=0),
                    "left": points[[42, 45]].mean(axis=0),
                }
                on_screen = np.array([960 + 1100 * wave[1], 540 + 400 * wave[2]])  # at times off the screen
                target = (screen_to_camera @ [*(on_screen * scale), 0, 1])[:3]
                landmarks = pixels(points, EVE_K)
                row = {"facial_landmarks": landmarks, "head_rvec": rotvec[:, None], "head_tvec": translation[:, None]}
                for part, origin in origins.items():
                    R = normalizing_rotation(origin, head)
                    focal, centre = (1200, 128) if part == "face" else (1800, 64)
                    zoom = camera_matrix(focal, focal, centre, centre) @ np.diag([1, 1, 600 / np.linalg.norm(origin)])
                    back = (R @ head)[:, 2]
                    row |= {f"{part}_o": origin, f"{part}_R": R, f"{part}_W": zoom @ R @ np.linalg.inv(EVE_K)}
                    row[f"{part}_h"] = [np.arcsin(back[1]), np.arctan2(back[0], back[2])]
                    if labelled:
                        row[f"{part}_g_tobii"] = gaze_angles(R @ direction(origin, target))
                        row |= {f"{part}_PoG_tobii": on_screen, "left_p": 3.1, "right_p": 3.2}
                for name, value in row.items():
                    groups.setdefault(name, []).append(value)
                eyes = np.array([origins["right"], origins["left"]])
                more = {"landmarks": landmarks, "keypoints": landmarks[SIX], "screen_target": on_screen}
                faces.append(face(head, origins["face"], target, eyes, EVE_K, time=frame / fps, **more))
                truth[f"{subject}/{EVE_CLIP}/{camera}/{frame}"] = faces[-1]
                if not labelled:
                    withhold(faces[-1])
            folder = root / subject / EVE_CLIP
            write_eve_file(folder / f"{camera}.h5", constants, groups)
            stamps = [(1_570_000_000 * fps + frame) * ticks_per_second // fps for frame in range(len(faces))]
            write_text(folder / f"{camera}.timestamps.txt", stamps)
            touch(folder / f"{camera}_face.mp4")
            path = folder / f"{camera}.mp4"
            write_video(path, [draw(one, (1920, 1080)) for one in faces], fps, "libx264") if pictures else touch(path)
    return truth
