"""JPEGs that break the rules in ways that Pillow forgives."""

import io
import math

import cv2
import numpy as np
import pytest
from PIL import Image

from gazeprep.media.headers import MediaError
from gazeprep.media.pictures import picture_frame

WIDTH, HEIGHT = 300, 200
END = b"\xff\xd9"


def plain(**options):
    coarse, file = np.random.default_rng(0).integers(0, 256, (10, 15, 3), np.uint8), io.BytesIO()
    Image.fromarray(cv2.resize(coarse, (WIDTH, HEIGHT))).save(file, "JPEG", **options)
    return file.getvalue()


def before(marker, stray, **options):
    return plain(**options).replace(marker, stray + marker, 1)


def sampled(*factors):
    """With these sampling factors (across, down) for Y, Cb and Cr, coded by hand with the standard Huffman tables."""
    data = bytearray(plain())
    at = data.find(b"\xff\xc0")
    data[at + 11 : at + 18 : 3] = [16 * across + down for across, down in factors]
    across, down = np.max(factors, axis=0)
    luma, *chroma = map(math.prod, factors)
    units = math.ceil(WIDTH / 8 / across) * math.ceil(HEIGHT / 8 / down)
    # Flat blocks, whose brightness steps up by 7 in even units and back down in odd ones.
    bits = "".join(
        ("100000" if unit % 2 else "100111") + "1010" + "001010" * (luma - 1) + "0000" * sum(chroma)
        for unit in range(units)
    )
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return bytes(data[: data.find(b"\xff\xda") + 14]) + scan + END


ODD = {
    "bytes before a table": before(b"\xff\xdb", b"\0\1\2"),
    "bytes before the size": before(b"\xff\xc0", b"\xff\0abc"),
    "bytes before the scan": before(b"\xff\xda", bytes(2), progressive=True),
    "a restart marker in the header": before(b"\xff\xc0", b"\xff\xd0"),
    "bytes before a restart marker": before(b"\xff\xd1", bytes(12), restart_marker_rows=1),
    "bytes before the end": before(END, bytes(40)),
    "zeros for an end": plain()[:-2] + bytes(100),
    "an unknown JFIF version": plain().replace(b"JFIF\0\1", b"JFIF\0\3"),
    "zeros for the scan's range": plain().replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0"),
    "3 x 1 sampling": sampled((3, 1), (1, 1), (1, 1)),
    "4 x 2 sampling": sampled((4, 2), (1, 1), (1, 1)),
    "unequal chroma": sampled((2, 2), (1, 2), (2, 1)),
}


@pytest.mark.parametrize("name", ODD)
def test_it_is_read_as_pillow_reads_it(name):
    assert ODD[name] != plain()
    expected = np.array(Image.open(io.BytesIO(ODD[name])))
    np.testing.assert_array_equal(picture_frame(bytearray(ODD[name]), False).decode().pixels, expected)
    top, factor, _ = picture_frame(bytearray(ODD[name]), False).decode(3, (0, 0, WIDTH, 90))
    assert factor == 2
    assert np.abs(top[:45] - cv2.resize(expected[:90], (150, 45), interpolation=cv2.INTER_AREA).astype(int)).mean() < 3


@pytest.mark.parametrize("tail", [b"", END, bytes(3000)], ids=["bare", "end marker", "zeros"])
@pytest.mark.parametrize("name", ODD)
def test_it_is_refused_if_it_is_cut(name, tail):
    data = ODD[name]
    scan = data.find(b"\xff\xda")
    for share in (0.3, 0.55, 0.8):
        with pytest.raises(MediaError):
            picture_frame(bytearray(data[: scan + int(share * (len(data) - scan))] + tail), False).decode()
