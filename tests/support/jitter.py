"""Jittered crops of a known box."""

from unittest.mock import patch


def item_with_box(crops, index, box):
    """The item of a `JitteredCrops` if chance had given it this box (x1, y1, x2, y2)."""
    with patch("gazeprep.loading.jitter.jitter_box", return_value=box[:, None]):
        return crops[index]
