"""A rendered head whose eyes look at a known target, and small releases made from it. See docs/synthetic.md."""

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
