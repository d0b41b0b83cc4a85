"""A rendered person before a laptop, with the log that stimulus software would write."""

import numpy as np

from gazeprep.geometry import pitchyawroll_to_head
from gazeprep.synth import Camera, Light, Subject, VideoWriter, backdrop
from gazeprep.synth.renderer import render

SCREEN = "pixels = [1920, 1080]\nmillimetres = [344, 194]\ncamera = [172, -8]\n"
_FPS, _CLOCK_MS = 10, 1_700_000_000_000


def on_screen(x, y):
    """The camera-frame millimetres of a pixel of `SCREEN`."""
    return np.array([172 - 344 * x / 1920, 194 * y / 1080 + 8, 0])


def write_screen_recording(folder, people, dots, seed=0):
    """Write screen.toml, log.csv and a video of two frames a dot for each person, at 60 degrees.

    Returns:
        Each frame's true origin and gaze, (people * dots * 2, 3) each.
    """
    camera, rng = Camera.from_fov(60, 640, 480), np.random.default_rng(seed)
    lines, origins, gazes = ["path,start_ms,end_ms,video_start_ms,screen_x_px,screen_y_px"], [], []
    folder.mkdir(parents=True, exist_ok=True)
    for person in range(people):
        subject, room, light = Subject([seed, person]), backdrop(camera.size, rng), Light.random(rng)
        with VideoWriter(folder / f"P{person:02d}.mp4", camera.size, _FPS) as video:
            for dot in range(dots):
                x, y = rng.integers([1920, 1080])
                start = _CLOCK_MS + 200 * dot
                lines.append(f"P{person:02d}.mp4,{start},{start + 200},{_CLOCK_MS},{x},{y}")
                for _ in range(2):
                    origin = rng.uniform([-50, -20, 480], [50, 50, 620])
                    head = pitchyawroll_to_head(np.radians(rng.uniform([-12, -15, -5], [5, 15, 5])))
                    video.write(render(subject, camera, head, origin, on_screen(x, y), light, background=room))
                    origins.append(origin)
                    gazes.append((on_screen(x, y) - origin) / np.linalg.norm(on_screen(x, y) - origin))
    (folder / "log.csv").write_text("\n".join(lines))
    (folder / "screen.toml").write_text(SCREEN)
    return np.array(origins), np.array(gazes)
