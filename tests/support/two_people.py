"""A rendered recording in which two people cross, while the far one comes near and the near one goes away."""

import functools

import numpy as np

from gazeprep.synth import Camera, Subject, VideoWriter, render

FOV, FPS, FRAMES = 60, 12, 36
CAMERA = Camera.from_fov(FOV, 480, 270)
# Each person's origin (2, FRAMES, 3). The first passes in front, and hides the second for some frames.
ORIGINS = np.linspace([(-230, 0, 620), (330, 10, 1150)], [(300, 0, 950), (-250, 10, 700)], FRAMES).swapaxes(0, 1)


@functools.cache
def frames():
    people = [Subject(seed) for seed in (1, 2)]
    made = []
    for origins in ORIGINS.swapaxes(0, 1):
        frame = None
        for person in np.argsort(-origins[:, 2]):
            frame = render(people[person], CAMERA, np.eye(3), origins[person], np.zeros(3), background=frame)
        made.append(frame)
    return made


def film(path, pictures=None):
    with VideoWriter(path, CAMERA.size, FPS) as video:
        for frame in pictures or frames():
            video.write(frame)
    return path


def who(bbox, frame):
    """The person whose face is nearest to the middle of a box."""
    return int(np.linalg.norm(CAMERA.pixels(ORIGINS[:, frame]) - (bbox[:2] + bbox[2:]) / 2, axis=1).argmin())
