import cv2
import numpy as np
import pytest

from gazeprep.media.tiles import TiledJpeg, encode_tiled


@pytest.mark.parametrize("factor", [1, 2, 4, 8])
@pytest.mark.parametrize("full_colour", [False, True])
def test_any_rectangle_decodes_as_it_does_in_the_whole_picture(factor, full_colour):
    rng = np.random.default_rng(factor)
    # Noise fills the stream with escaped 0xFF bytes, which must not pass for markers.
    data = encode_tiled(rng.integers(0, 256, (256, 640, 1), np.uint8).repeat(3, axis=2), 94, full_colour)
    flags = {1: 1, 2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4, 8: cv2.IMREAD_REDUCED_COLOR_8}
    whole = cv2.imdecode(np.frombuffer(data, np.uint8), flags[factor])
    for _ in range(30):
        (left, right), (top, bottom) = (sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in (640, 256))
        pixels, (x, y) = TiledJpeg(data).decode((left, top, right, bottom), factor)
        height, width = pixels.shape[:2]
        assert (
            x <= left < x + 128 and y <= top < y + 16 and x + width * factor >= right and y + height * factor >= bottom
        )
        assert np.abs(pixels.astype(int) - whole[y // factor :, x // factor :][:height, :width]).max() <= 1
