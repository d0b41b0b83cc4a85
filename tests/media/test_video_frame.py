import av
import numpy as np
import pytest

from gazeprep.geometry import crop_warp
from gazeprep.media.frame import ArrayFrame
from gazeprep.media.headers import MediaError
from gazeprep.media.ideal import IdealFrame
from gazeprep.media.video import video_frames
from gazeprep.media.video_frame import Converter, VideoFrame


def noise(width, height, pixel_format="yuv420p"):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format=pixel_format)


@pytest.mark.parametrize("size", [(640, 480), (854, 482), (642, 362), (641, 361)])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "yuv422p", "yuv420p10le"])
def test_a_region_has_the_pixels_of_the_whole_frame(size, pixel_format):
    frame, converter, rng = noise(*size, pixel_format), Converter(), np.random.default_rng(1)
    for colorspace in (1, 5):  # BT.709 and BT.601
        frame.colorspace = colorspace
        whole = frame.to_ndarray(format="rgb24")
        for _ in range(30):
            left, top = rng.integers(-50, size)
            right, bottom = rng.integers(60, 250, 2) + np.array([left, top])
            pixels, _, (x, y) = VideoFrame(frame, converter, False).decode(1, (left, top, right, bottom))
            height, width = pixels.shape[:2]
            assert x <= max(left, 0) and x + width >= min(right + 1, size[0])
            assert y <= max(top, 0) and y + height >= min(bottom + 1, size[1])
            np.testing.assert_array_equal(pixels, whole[y : y + height, x : x + width])


@pytest.mark.parametrize("turned", [False, True])
def test_patches_from_a_region_equal_those_from_the_whole_frame(turned):
    frame, converter, rng = noise(1280, 720), Converter(), np.random.default_rng(2)
    whole = ArrayFrame(frame.to_ndarray(format="rgb24"), turned=turned)
    assert VideoFrame(frame, converter, turned).decode(1, (500, 300, 600, 400)).pixels.shape == (128, 128, 3)
    for number in range(40):
        corner, side = rng.uniform(-60, [1280, 720]), rng.uniform(20, 400)
        box, patches = np.array([*corner, *corner + side]), []
        for source in (VideoFrame(frame, converter, turned), whole):
            ideal = IdealFrame(source, np.eye(3), np.zeros(5))
            ideal.occluded = np.array([*corner, *corner + side / 2]) if number % 2 else None
            patches += ideal.render([ideal.window(crop_warp(box, 32), (32, 32))])
        np.testing.assert_array_equal(*patches)


def test_an_hdr_video_has_the_colours_of_an_ordinary_one(tmp_path):
    """A skin tone is encoded as HLG by the formulas of BT.2100, with white at 203 of 1,000 nits (BT.2408)."""
    colour, luma_weights = np.array([200, 150, 120]), np.array([0.2627, 0.678, 0.0593])
    bt709_to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    shown = 0.203 * bt709_to_bt2020 @ (colour / 255) ** 2.4
    scene = shown * (shown @ luma_weights) ** (1 / 1.2 - 1)
    signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(12 * scene - 0.28466892) + 0.55991073)
    luma = signal @ luma_weights
    codes = 64 + 876 * luma, 512 + 896 * (signal[2] - luma) / 1.8814, 512 + 896 * (signal[0] - luma) / 1.4746
    frame = av.VideoFrame(65, 64, "yuv420p10le")  # an odd width is the harder case
    for plane, code in zip(frame.planes, codes, strict=True):
        np.frombuffer(plane, np.uint16)[:] = round(code)
    with av.open(str(tmp_path / "phone.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=30)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 65, 64, "yuv420p10le"
        for tagged in (encoder, frame):
            tagged.colorspace, tagged.color_primaries, tagged.color_trc = 9, 9, 18
        container.mux([*stream.encode(frame), *stream.encode(None)])
    (read,) = video_frames(tmp_path / "phone.mkv", np.array([0]), 1, False)
    assert np.abs(read.decode().pixels - colour).max() <= 4


def test_a_reserved_colour_matrix_counts_as_untagged_and_an_unknown_one_is_a_fault_of_the_file():
    frame = noise(64, 48)
    frame.colorspace = 1
    as_bt709 = frame.to_ndarray(format="rgb24")
    frame.colorspace = 3
    np.testing.assert_array_equal(VideoFrame(frame, Converter(True), False).decode().pixels, as_bt709)
    frame.colorspace = 14  # ICtCp
    with pytest.raises(MediaError, match="colour space"):
        VideoFrame(frame, Converter(), False).decode()
