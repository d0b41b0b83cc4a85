import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys
import numpy as np
from gazeprep.media.writing import VideoWriter
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    with VideoWriter(sys.argv[1], (320, 240)) as video:
        for frame in np.random.default_rng(0).integers(0, 255, (int(sys.argv[3]), 240, 320, 3), np.uint8):
            video.write(frame)
except OSError as error:
    print(error.strerror)
"""


@pytest.mark.parametrize(("room", "frames"), [(0, 1), (0, 30), (100_000, 30)])
def test_a_disk_that_takes_no_more_is_an_error_and_not_a_crash(tmp_path, room, frames):
    command = [sys.executable, "-Bc", SCRIPT, tmp_path / "a.mp4", str(room), str(frames)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "File too large\n")
