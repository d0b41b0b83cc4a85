"""A lens of each model, and OpenCV's own projection through it."""

import cv2
import numpy as np

from gazeprep.geometry import fisheye_lens

_RATIONAL = [0.5, -2.6, 0.0005, -0.0002, 1.5, 0.38, -2.43, 1.43]  # of the size that an Azure Kinect has
_PRISM = [-0.3, 0.12, 0.002, -0.001, -0.01, 0.05, 0.02, 0.004, 0.02, -0.008, -0.015, 0.006]
COEFFICIENTS = {
    "4": [-0.25, 0.08, 0.004, -0.003],
    "5": [-0.25, 0.1, 0.004, -0.003, 0.02],
    "8": _RATIONAL,
    "12": _PRISM,
    "14": [*_PRISM, 0.06, -0.09],
    "fisheye": [-0.04, 0.03, -0.012, 0.002],
    "equidistant": [0, 0, 0, 0],
}


def lens(model):
    coefficients = np.array(COEFFICIENTS[model], float)
    return coefficients if model.isdigit() else fisheye_lens(coefficients)


def opencv_pixels(points, K, model):
    """Where OpenCV puts camera-frame points (P, 3)."""
    project = cv2.projectPoints if model.isdigit() else cv2.fisheye.projectPoints
    return project(points[None], np.zeros(3), np.zeros(3), K, np.array(COEFFICIENTS[model], float))[0].reshape(-1, 2)
