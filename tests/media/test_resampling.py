import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from gazeprep.geometry import crop_warp
from gazeprep.media.frame import ArrayFrame
from gazeprep.media.headers import MediaError
from gazeprep.media.ideal import IdealFrame
from gazeprep.media.pictures import picture_frame
from gazeprep.status import Status
from support.stores import psnr

NO_LENS = np.zeros(5)


def encoded(pixels, orientation=None, format="JPEG", **options):
    exif, file = Image.Exif(), io.BytesIO()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(pixels).save(file, format, **{"quality": 95, "exif": exif} | options)
    return bytearray(file.getvalue())


def smooth(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 40, width // 40, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def patch(frame, box, size, K=None, lens=NO_LENS):
    ideal = IdealFrame(frame, np.eye(3) if K is None else K, lens)
    return ideal.render([ideal.window(crop_warp(np.array(box, float), size), (size, size))])[0]


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_applies_it(orientation, turned):
    data = encoded(smooth(402, 603), orientation)
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    upright = upright[::-1, ::-1] if turned else upright
    frame = picture_frame(data, turned)
    assert frame.header.size == upright.shape[1::-1]
    assert psnr(patch(frame, [49.5, 99.5, 177.5, 227.5], 128), upright[100:228, 50:178]) > 50
    reduced = cv2.resize(upright[100:356, 50:306], (64, 64), interpolation=cv2.INTER_AREA)
    assert psnr(patch(picture_frame(data, turned), [49.5, 99.5, 305.5, 355.5], 64), reduced) > 34


@pytest.mark.parametrize(("name", "corner"), [("portrait.jpg", (130, 301)), ("group.jpg", (217, 33))])
@pytest.mark.parametrize("side", [300, 401, 500, 700, 800])
def test_photographs_stay_within_38_db_of_a_full_resolution_filter(shared, name, corner, side):
    data = bytearray((shared / "faces" / name).read_bytes())
    x, y = corner
    expected = np.array(Image.open(io.BytesIO(data)))[y : y + side, x : x + side]
    expected = cv2.resize(expected, (256, 256), interpolation=cv2.INTER_AREA)
    box = np.array([x, y, x + side, y + side]) - 0.5
    assert psnr(patch(picture_frame(data, False), box, 256), expected) > 38


@pytest.mark.parametrize("shrink", [1.9, 2.5, 3.3, 7.3])
def test_shrinking_does_not_alias(shrink):
    board = (np.indices((600, 600)).sum(axis=0) % 2 * 255).astype(np.uint8)
    result = patch(ArrayFrame(np.dstack([board] * 3)), [20, 20, 20 + 64 * shrink, 20 + 64 * shrink], 64)
    assert np.abs(result - 127.5).max() < 8


def test_lens_is_undone_as_opencv_undoes_it_and_the_outside_is_black():
    K, lens = np.array([[500.0, 0, 322], [0, 510, 236], [0, 0, 1]]), np.array([-0.25, 0.1, 0.004, -0.003, 0.02])
    raw = smooth(480, 640)
    result = patch(ArrayFrame(raw), [399.5, 19.5, 599.5, 219.5], 200, K, lens)
    assert psnr(result, cv2.undistort(raw, K, lens)[20:220, 400:600]) > 50
    edge = patch(ArrayFrame(np.full((100, 100, 3), 200, np.uint8)), [-20.5, -10.5, 43.5, 53.5], 64)
    assert not edge[:10].any() and not edge[:, :20].any() and (edge[10:, 20:] == 200).all()


def test_past_the_fold_is_black_not_a_mirror_image():
    K, lens = np.array([[100.0, 0, 200], [0, 100, 200], [0, 0, 1]]), np.array([-1 / 3, 0, 0, 0, 0])
    result = patch(ArrayFrame(np.full((400, 400, 3), 255, np.uint8)), [-0.5, -0.5, 399.5, 399.5], 400, K, lens)
    radius = np.hypot(*(np.indices((400, 400)) - 200))
    assert result[radius < 99].all() and not result[radius > 101].any()


@pytest.mark.parametrize(
    "options", [{}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 7}, {"progressive": True}]
)
def test_jpeg_is_decoded_reduced_and_only_down_to_the_face(options):
    data = encoded(smooth(800, 1200), **options)
    whole = picture_frame(data, False).decode(5).pixels
    top, factor, _ = picture_frame(data, False).decode(5, (0, 0, 1200, 300))
    assert factor == 4 and top.shape[1] == 300
    assert len(top) == (200 if "progressive" in options else 76)
    np.testing.assert_array_equal(top[:75], whole[:75])


def test_jpeg_is_decoded_again_only_for_more_detail():
    frame = picture_frame(encoded(smooth(800, 1200)), False)
    first = frame.decode(5, (0, 0, 1200, 800))[0]
    assert frame.decode(9, (0, 0, 1200, 500))[0] is first
    assert frame.decode(3.9, (0, 0, 1200, 800))[0].shape == (400, 600, 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_picture_cut_anywhere_is_refused(format):
    data = encoded(smooth(400, 600), 1, format)
    for length in [0, 1, 5, 30, 300, *np.random.default_rng(0).integers(300, len(data) - 20, 20)]:
        with pytest.raises(MediaError) as caught:
            picture_frame(data[:length], False).decode(1, (0, 0, 1200, 16))
        assert caught.value.status == Status.UNREADABLE


def test_a_cut_jpeg_with_an_end_marker_is_not_filled_with_grey():
    data = encoded(smooth(400, 600))
    with pytest.raises(MediaError, match="damaged"):
        picture_frame(data[: len(data) // 2] + b"\xff\xd9", False).decode(1, (0, 0, 1200, 380))


def test_oversized_pictures_are_refused_from_their_header():
    data = encoded(smooth(80, 80))
    at = data.find(b"\xff\xc0") + 5
    for side in (12_000, 60_000):
        data[at : at + 4] = side.to_bytes(2, "big") * 2
        with pytest.raises(MediaError, match="beyond the limit"):
            picture_frame(data, False)


def test_grey_pictures_become_rgb():
    assert (patch(picture_frame(encoded(np.full((80, 80), 90, np.uint8)), False), [9, 9, 41, 41], 32) == 90).all()


@pytest.mark.parametrize("block", [b"II*\0", bytes(40)])
def test_a_broken_exif_block_does_not_cost_the_picture(block):
    data = encoded(smooth(80, 120), exif=b"Exif\0\0" + block, dpi=(72, 72))
    assert picture_frame(data, False).decode(1, (0, 0, 1200, 80))[0].shape == (80, 120, 3)
