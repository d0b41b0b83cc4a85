"""A rendered head whose eyes look at a known target, and small releases made from it.

Use the renderer directly for scripted recordings and unusual poses. All values are camera-frame millimetres.

```python
import numpy as np
from gazeprep.geometry import pitchyaw_to_head
from gazeprep.synth import Camera, Light, Subject, VideoWriter, backdrop, locate, render

rng = np.random.default_rng(0)
subject, camera = Subject(seed=7), Camera.from_fov(60, 640, 480)
room, light = backdrop(camera.size, rng), Light.random(rng)
head, origin = pitchyaw_to_head(np.radians([0, 20])), np.array([40, 0, 500])

with VideoWriter("glance.mp4", camera.size, fps=30) as video:
    for frame in range(60):
        target = (0, 0, 0) if frame < 30 else (-300, 50, 0)  # into the lens, then away
        video.write(render(subject, camera, head, origin, target, light, blink=frame == 29, background=room))

landmarks = camera.pixels(locate(subject, head, origin).landmarks)  # (68, 2)
```

The head is a triangle mesh. It is drawn in perspective at 1.15 to 2.2 pixels per millimetre, and then resized into the
frame. Large faces therefore have no fine detail, so test the quality of resampling on photographs. The cornea does not
refract, and the visual axis is the optical one.

A face detector finds these faces. These are SCRFD-2.5GF's scores over 20 subjects, at 640 x 480.

| Face | Lowest | Median |
|---|---|---|
| Frontal | 0.74 | 0.79 |
| Turned 45° | 0.67 | 0.71 |
| Pitched 30° down | 0.67 | 0.73 |
| Dim | 0.72 | 0.75 |
| 70 px wide | 0.85 | 0.87 |
| Turned 55° and pitched 35° up | 0.59 | 0.62 |
"""

from gazeprep.media.writing import VideoWriter
from gazeprep.synth.camera import Camera
from gazeprep.synth.noise import add_noise
from gazeprep.synth.renderer import COVERS, Features, Light, backdrop, locate, render
from gazeprep.synth.subject import Subject

__all__ = [
    "COVERS",
    "Camera",
    "Features",
    "Light",
    "Subject",
    "VideoWriter",
    "add_noise",
    "backdrop",
    "locate",
    "render",
]
