"""Geometry worked out apart from gazeprep."""

import numpy as np
from scipy.spatial.transform import Rotation


def aligned_by_scipy(bbox, K):
    x1, y1, x2, y2 = bbox
    points = np.array([[(x1 + x2) / 2, x1, x2, x1, x2], [(y1 + y2) / 2, y1, y1, y2, y2], [1] * 5])
    centred = K.copy()
    centred[:2, 2] = points[:2, 0]
    crop, camera = (np.linalg.solve(matrix, points).T for matrix in (centred, K))
    crop, camera = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (crop, camera))
    return Rotation.align_vectors(crop, camera, weights=[np.inf, 1, 1, 1, 1])[0].as_matrix()
