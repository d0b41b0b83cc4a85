"""Finding bright marks in patches."""

import numpy as np

HALF_PIXEL = 0.5


def centroid(image, near, radius):
    """Of the bright spot around a pixel. It is the spot's own centre wherever in the window that lies."""
    y, x = np.indices(image.shape[:2])
    window = np.where(np.hypot(x - near[0], y - near[1]) < radius, image.mean(axis=2), 0)
    assert window.max() > 150, "no mark where the matrices put it"
    weights = np.maximum(window - 40, 0)
    return np.array([(weights * x).sum(), (weights * y).sum()]) / weights.sum()


def assert_marks_land(store, truth):
    keys = [key.partition("/")[2] for key in store["key"][:]]
    assert set(keys) == set(truth) and not store["status"][:].any()
    K = store["camera/K"][:]
    for view in ("crop", "norm"):
        images, warps, rotations, gazes, heads = (
            store[f"{view}/{name}"][:] for name in ("image", "warp", "rotation", "gaze", "head")
        )
        for row, key in enumerate(keys):
            one = truth[key]
            expected = one.marks @ (warps[row] @ K[row]).T
            for mark in expected[:, :2] / expected[:, 2:]:
                error = np.linalg.norm(centroid(images[row], mark, images.shape[1] / 10) - mark)
                assert error < HALF_PIXEL, f"{key} {view}: {error:.2f} px"
            np.testing.assert_allclose(gazes[row], rotations[row] @ one.gaze, atol=1e-5, err_msg=key)
            np.testing.assert_allclose(heads[row], rotations[row] @ one.head, atol=1e-5, err_msg=key)
            # Both views look at the face centre, so the rotation that turns the labels is tied to the pixels too.
            np.testing.assert_allclose((rotations[row] @ one.origin)[:2], 0, atol=1e-2, err_msg=key)
