"""A lab's odd videos and pictures, written with PyAV and OpenCV, through `build custom`."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import gazeprep
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.media.writing import VideoWriter
from gazeprep.pipeline.digests import row_digests
from gazeprep.status import Status
from support import rawfiles
from support.custom_files import one_face, write_table
from support.marks import assert_marks_land

SIZE, FOV = (640, 480), 2 * np.degrees(np.arctan(320 / 600))
K = rawfiles.camera_matrix(600, 600, 319.5, 239.5)
BOX = {"fov_deg": 60, "box_x1": 16, "box_y1": 8, "box_x2": 48, "box_y2": 40}
# How a player takes the stored pixel (p, q) to (a p + c q, b p + d q), and what was done to the picture to store it.
MATRICES = {
    (1, 0, 0, 1): lambda shown: shown,
    (-1, 0, 0, 1): lambda shown: shown[:, ::-1],
    (1, 0, 0, -1): lambda shown: shown[::-1],
    (-1, 0, 0, -1): lambda shown: shown[::-1, ::-1],
    (0, 1, 1, 0): lambda shown: shown.T,
    (0, 1, -1, 0): lambda shown: shown.T[::-1],
    (0, -1, 1, 0): lambda shown: shown.T[:, ::-1],
    (0, -1, -1, 0): lambda shown: shown.T[::-1, ::-1],
}


def write_video(path, images, pixel_aspect=1, matrix=None, stamps=None, params="bframes=0"):
    """Grey or YUV 4:2:0 frames. Each change of size starts a new encoder, as it does in a video call."""
    with av.open(str(path), "w") as container:
        stream, encoder = container.add_stream("libx264", rate=30), None
        for number, image in enumerate(images):
            frame = image if isinstance(image, av.VideoFrame) else av.VideoFrame.from_ndarray(image.copy(), "gray")
            if encoder is None or (encoder.width, encoder.height) != (frame.width, frame.height):
                encoder = av.CodecContext.create("libx264", "w") if encoder else stream.codec_context
                encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "yuv420p"
                encoder.time_base, encoder.sample_aspect_ratio = Fraction(1, 30), Fraction(pixel_aspect)
                encoder.colorspace = frame.colorspace
                encoder.options = {"crf": "8", "preset": "veryfast", "tune": "zerolatency", "x264-params": params}
                container.start_encoding()
            frame.pts, frame.time_base = stamps[number] if stamps else number, Fraction(1, 30)
            for packet in encoder.encode(frame):
                packet.stream = stream
                container.mux(packet)
    if matrix:
        data, (a, b, c, d) = bytearray(path.read_bytes()), (value << 16 for value in matrix)
        struct.pack_into(">9i", data, data.rfind(b"tkhd") + 44, a, b, 0, c, d, 0, 0, 0, 1 << 30)
        path.write_bytes(data)


class Lab:
    """Faces with marks in the shown picture, and the table that states them."""

    def __init__(self, folder):
        self.folder, self.rows, self.truth = folder, [], {}

    def pictures(self, name, count, camera=None, grid=SIZE):
        """`grid` is the size of the picture in which the table counts pixels."""
        across, down = np.divide(grid, SIZE)
        grid_K = rawfiles.camera_matrix(600 * across, 600 * down, (grid[0] - 1) / 2, (grid[1] - 1) / 2)
        stated = {"fov_deg": FOV}
        if camera:
            stated = dict(zip(("fx", "fy", "cx", "cy"), grid_K[[0, 1, 0, 1], [0, 1, 2, 2]], strict=True))
        if camera == "sized":
            stated |= {"image_width": grid[0], "image_height": grid[1]}
        faces = [one_face(len(self.rows) + number, K, None)[0] for number in range(count)]
        for number, face in enumerate(faces):
            self.truth[f"unknown/{name}/0/{number}"] = face
            self.rows.append({"path": name, "frame": number} | stated | one_face(len(self.rows), grid_K, None)[1])
        return [rawfiles.draw(face, SIZE) for face in faces]

    def check(self, run_build):
        table = write_table(self.folder / "labels.csv", self.rows)
        store = gazeprep.open_store(run_build(table, dataset="custom", size=128))
        assert_marks_land(store, self.truth)
        for row, key in enumerate(store["key"][:]):
            np.testing.assert_allclose(store["camera/K"][row], K, atol=1e-6, err_msg=key)
            face = self.truth[key.partition("/")[2]]
            np.testing.assert_allclose(store["camera/keypoints"][row], face.keypoints, atol=1e-4, err_msg=key)


def resized(images, size):
    return [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]


def test_marks_land_under_all_eight_display_matrices(tmp_path, run_build):
    lab = Lab(tmp_path)
    for number, (matrix, stored) in enumerate(MATRICES.items()):
        write_video(tmp_path / f"{number}.mp4", map(stored, lab.pictures(f"{number}.mp4", 2)), matrix=matrix)
    lab.check(run_build)


def test_marks_land_with_pixels_that_are_not_square(tmp_path, run_build):
    lab = Lab(tmp_path)
    for name, width, camera, grid in [
        ("fov.mts", 480, None, (480, 480)),
        ("narrow.mkv", 720, None, (720, 480)),
        ("stored.mp4", 480, "calibrated", (480, 480)),
        ("stored-sized.mov", 600, "sized", (600, 480)),
        ("shown.mp4", 600, "calibrated", SIZE),
        ("shown-sized.mp4", 480, "sized", SIZE),
    ]:
        write_video(tmp_path / name, resized(lab.pictures(name, 2, camera, grid), (width, 480)), Fraction(640, width))
    turned = map(MATRICES[0, 1, -1, 0], resized(lab.pictures("turned.mp4", 2, None, (640, 360)), (640, 360)))
    write_video(tmp_path / "turned.mp4", turned, Fraction(4, 3), (0, 1, -1, 0))
    lab.check(run_build)


def test_marks_land_after_a_change_of_size_a_gap_in_time_and_a_refresh(tmp_path, run_build):
    lab = Lab(tmp_path)
    for name, camera in (("call.mts", None), ("call.mkv", "sized")):
        images = lab.pictures(name, 6, camera)
        write_video(tmp_path / name, images[:2] + resized(images[2:4], (426, 320)) + resized(images[4:], (960, 720)))
    write_video(tmp_path / "gap.mts", lab.pictures("gap.mts", 6), stamps=[0, 1, 2, 9, 10, 11])
    write_video(tmp_path / "refresh.mp4", lab.pictures("refresh.mp4", 12), params="intra-refresh=1:keyint=4")
    lab.check(run_build)


def test_marks_land_in_pictures_of_10_to_16_bits(tmp_path, run_build):
    lab = Lab(tmp_path)
    for bits, name in ((10, "a.png"), (12, "b.tif"), (14, "c.png"), (16, "d.png")):
        picture = lab.pictures(name, 1)[0].astype(np.uint16) << bits - 8
        cv2.imwrite(str(tmp_path / name), picture if bits == 10 else np.dstack([picture] * 3))
        lab.rows[-1]["camera"] = bits
        lab.truth[f"unknown/{name}/{bits}/0"] = lab.truth.pop(f"unknown/{name}/0/0")
    lab.check(run_build)


def build_boxes(folder, run_build, rows, **options):
    table = write_table(folder / "labels.csv", [BOX | row for row in rows])
    return gazeprep.open_store(run_build(table, dataset="custom", mode="crop", **options))


def test_a_frame_of_another_shape_is_refused(tmp_path, run_build):
    write_video(tmp_path / "a.mts", [np.full(shape, 90, np.uint8) for shape in ((96, 128), (96, 128), (72, 128))])
    store = build_boxes(tmp_path, run_build, [{"path": "a.mts", "frame": number} for number in range(3)])
    assert store["status"][:].tolist() == [Status.OK, Status.OK, Status.WRONG_SIZE]


def test_a_camera_has_one_scale_whatever_is_selected(tmp_path, run_build):
    def write(name, value):
        cv2.imwrite(str(tmp_path / name), np.full((48, 64), value, np.uint16))
        return {"path": name, "subject": name[0]}

    rows = [write("a.png", 400), write("b.tif", 3200)]
    assert build_boxes(tmp_path, run_build, rows, out="dark", subjects=["a"])["crop/image"][0].max() == 400 // 16
    assert build_boxes(tmp_path, run_build, rows)["crop/image"][:][:, 9, 9, 0].tolist() == [25, 200]
    rows.append(write("c.png", 64000))  # so the camera has 16 bits after all
    assert build_boxes(tmp_path, run_build, rows)["crop/image"][:][:, 9, 9, 0].tolist() == [1, 12, 250]


def test_a_folder_has_one_scale_and_only_pictures_that_it_concerns_get_another_digest(tmp_path):
    def read():
        release = open_release("custom", tmp_path, make_selection(fov=60))
        tables = {source.file: release.read(source) for source in release.sources()}
        return {name: (table["bit_depth"][0], row_digests(table)[0][0]) for name, table in tables.items()}

    cv2.imwrite(str(tmp_path / "a.jpg"), np.zeros((48, 64), np.uint8))
    cv2.imwrite(str(tmp_path / "dark.png"), np.full((48, 64), 30, np.uint16))
    before = read()
    cv2.imwrite(str(tmp_path / "light.png"), np.full((48, 64), 4095, np.uint16))
    after = read()
    assert (before["dark.png"][0], after["dark.png"][0]) == (10, 12)
    assert before["dark.png"][1] != after["dark.png"][1] and before["a.jpg"] == after["a.jpg"]


def test_colours_are_those_that_players_show(tmp_path, run_build):
    colour, names = np.array([200, 120, 40]), []
    bt601, bt709 = (0.299, 0.587, 0.114), (0.2126, 0.7152, 0.0722)
    for name, (width, height), weights, tag in [
        ("untagged-hd.mp4", (1280, 720), bt709, 2),
        ("untagged-upright-hd.mp4", (720, 1280), bt709, 2),
        ("untagged-sd.mp4", (720, 576), bt601, 2),
        ("tagged-hd.mp4", (1280, 720), bt601, 6),
        ("tagged-sd.mp4", (640, 480), bt709, 1),
    ]:
        luma = colour @ weights
        cb, cr = ((colour[index] - luma) / (2 - 2 * weights[index]) for index in (2, 0))
        values = np.rint([16 + luma * 219 / 255, 128 + cb * 224 / 255, 128 + cr * 224 / 255]).astype(np.uint8)
        planes = np.repeat(values, np.array([4, 1, 1]) * width * height // 4).reshape(-1, width)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.colorspace = tag
        write_video(tmp_path / name, [frame])
        names.append(name)
    picture = np.full((720, 1280, 3), colour, np.uint8)
    writer = cv2.VideoWriter(str(tmp_path / "opencv.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    writer.write(picture[..., ::-1].copy())
    writer.release()
    with VideoWriter(tmp_path / "ours.mp4", (1280, 720)) as ours:
        ours.write(picture)
    box = {"box_x2": 148, "box_y2": 140}
    rows = [{"path": name, "frame": 0} | box for name in (*names, "opencv.mp4", "ours.mp4")]
    store = build_boxes(tmp_path, run_build, rows)
    for name, image in zip(store["recording"][:], store["crop/image"][:], strict=True):
        assert image[9, 9] == pytest.approx(colour, abs=4.5), name
