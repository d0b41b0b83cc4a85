"""What the report says about all of a store's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.geometry import angle_between, geodesic_distance, head_to_pitchyaw
from gazeprep.store.reader import Store

_BLOCK = 65536


@dataclass(frozen=True)
class HeatMap:
    """How often each pitch and yaw occurs. Its angles are in degrees."""

    title: str
    image: Array  # RGB; pitch grows upward and yaw leftward, as a face turns in its picture
    reach: int  # degrees from the centre to each edge
    samples: int
    peak: int  # samples in the fullest cell
    low: Array  # the first and 99th percentile of pitch and yaw
    high: Array


@dataclass(frozen=True)
class Suspects:
    """The least plausible rows by one measure, with `why` it matters and each row's value as text."""

    title: str
    why: str
    rows: list[int]
    values: list[str]


def heat_maps(store: Store, view: str) -> Iterator[HeatMap]:
    """The heat maps of a view's gaze and head pose, as far as the store has those labels."""
    angles = {
        "Gaze": store.read(f"{view}/pitchyaw"),
        "Head pose": _by_block(store, head_to_pitchyaw, f"{view}/head"),
    }
    for title, radians in angles.items():
        # In single precision, half a turn is a trifle more than 180°.
        degrees = np.degrees(radians[finite_rows(radians)]).clip(-180, 180)
        if not len(degrees):
            continue
        reach = int(30 * max(np.ceil(np.abs(degrees).max() / 30), 1))
        side = int(np.clip(np.sqrt(len(degrees)), 24, 96))
        counts = np.histogram2d(-degrees[:, 0], -degrees[:, 1], bins=side, range=[(-reach, reach)] * 2)[0]
        shades = np.rint(np.log1p(counts) / np.log1p(counts.max()) * 255).astype(np.uint8)
        image = cv2.applyColorMap(shades, cv2.COLORMAP_VIRIDIS)[..., ::-1]
        image[counts == 0] = 24
        low, high = np.percentile(degrees, [1, 99], axis=0)
        yield HeatMap(f"{title}, {view} view", image, reach, len(degrees), int(counts.max()), low, high)


def least_plausible(store: Store, shown: Array, count: int) -> Iterator[Suspects]:
    """By each measure that the store allows, the worst `count` of the rows in the mask `shown` (N,)."""

    def worst(title: str, why: str, badness: Array, values: Array, pattern: str) -> Iterator[Suspects]:
        rows = np.flatnonzero(shown & np.isfinite(badness))
        # Equal values are one moment seen by several cameras, which would crowd out the rest.
        rows = rows[np.unique(-badness[rows].round(5), return_index=True)[1][:count]]
        if len(rows):
            yield Suspects(title, why, rows.tolist(), [pattern.format(value) for value in values[rows]])

    turn = _by_block(store, lambda gaze, head: angle_between(gaze, -head[:, :, 2]), "camera/gaze", "camera/head")
    why = "Eyes turn by about 50° at most; beyond that, the gaze or the head pose is wrong."
    yield from worst("Gaze farthest from where the face points", why, turn, np.degrees(turn), "{:.0f}°")

    distance = np.linalg.norm(store.read("camera/origin"), axis=1)
    if (known := distance > 0).any():
        usual = np.median(distance[known])
        oddness = np.abs(np.log(np.where(known, distance, np.nan) / usual))
        why = f"The median is {usual:.0f} mm. A failed fit or tracker often shows as a jump in depth."
        yield from worst("Most unusual distance", why, oddness, distance, "{:.0f} mm")
    if "detection/head" in store:
        gap = _by_block(store, geodesic_distance, "camera/head", "detection/head")
        why = "One of the two is wrong, or the detector took another face."
        yield from worst("Detected head pose farthest from the annotated", why, gap, np.degrees(gap), "{:.0f}°")
    if "detection/score" in store:
        score = store.read("detection/score")
        yield from worst("Least certain detections", "The detector's own score.", -score, score, "{:.2f}")


def group_counts(store: Store) -> dict[str, pd.DataFrame]:
    """For "Subject" and "Camera", a table by name with the number of `rows`, and of good rows in each view."""
    counts = pd.DataFrame({"rows": 1} | {view: store.good(view) for view in store.views})
    fields = {"Subject": "subject", "Camera": "camera_id"}
    return {title: counts.groupby(store.read(field)).sum() for title, field in fields.items()}


def _by_block(store: Store, function: Callable[..., Array], *names: str) -> Array:
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(store), _BLOCK))
    return np.concatenate([function(*(store.read(name, block) for name in names)) for block in blocks])
