"""ETH-XGaze's patch release, joined with the annotations and calibration of its raw release.

The annotations give the warp that made each patch. So a patch can stand for its picture, as far as it reaches: the
store gets the camera-frame labels, and any view that lies inside the patch, such as the eyes.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, lookup
from gazeprep.datasets.account import Account
from gazeprep.datasets.release import Selection, Source
from gazeprep.datasets.self_checks import median_check
from gazeprep.datasets.table import Table
from gazeprep.datasets.xgaze.common import CAMERAS
from gazeprep.datasets.xgaze.patches import XGazePatches
from gazeprep.datasets.xgaze.raw import XGaze
from gazeprep.geometry import geodesic_distance, norm_rotation, norm_warp

_FOCAL_PER_PIXEL, _DISTANCE_MM = 960 / 448, 300  # the official normalized camera
_SAME_ROTATION_DEGREES = 0.5


class XGazeAnnotatedPatches(XGaze):
    """The reader of the patches at `patches`, with the annotations at `raw`."""

    is_partial = True

    def __init__(self, raw: Path, selection: Selection, patches: Path) -> None:
        super().__init__(raw, selection)
        # All of a file's rows, since their numbers may count from 1.
        self._patches = XGazePatches(patches, replace(selection, stride=1))
        self.patch_size = self._patches.patch_size

    def sources(self) -> list[Source]:
        """One for each annotation file, and one for each file of patches that has none."""
        files = {source.prefix[0]: source for source in self._patches.sources()}
        annotated = [replace(source, has_pictures=source.prefix[0] in files) for source in super().sources()]
        others = [files[subject] for subject in files.keys() - {source.prefix[0] for source in annotated}]
        others = [replace(source, file=self._relative(self._patches.root / source.file)) for source in others]
        return sorted(annotated + others, key=lambda source: source.prefix)

    def _read(self, source: Source) -> Table:
        file = next((other for other in self._patches.sources() if other.prefix[0] == source.prefix[0]), None)
        if file is None:
            return super()._read(source)
        patches, path, size = self._patches.read(file), self._patches.root / file.file, self.patch_size or 0
        if path == self.root / source.file:
            account = Account(self.root, max(len(patches), 1))
            account.lose(
                account.kept,
                path,
                "unreadable_annotations",
                "cannot be used, since this subject's annotation file is missing",
            )
            return account.close()
        table = super()._read(source)
        rotation = norm_rotation(table["origin"], table["head"])

        # Whether the files' frames count from 0 or from 1 is not documented, but the rotations tell.
        found, degrees = min((_join(table, patches, rotation, first) for first in (0, 1)), key=_misfit)
        account = Account(self.root, len(table))
        if patches.problems:
            account.lose(found < 0, path, patches.problems[0].reason, patches.problems[0].detail)
        account.skip(found < 0, "no_patch")
        detail = "face_mat_norm is not the rotation that the annotations give"
        account.lose(~(degrees < _SAME_ROTATION_DEGREES), self.root / source.file, "conflicting_rows", detail)
        rows = np.flatnonzero(account.kept)
        joined = table.take(rows)
        warp = norm_warp(
            joined["origin"], rotation[rows], joined["K"], _FOCAL_PER_PIXEL * size, _DISTANCE_MM, (size, size)
        )
        media = {
            "media": np.full(len(rows), path.relative_to(self.root).as_posix(), object),
            "media_kind": patches["media_kind"][found[rows]],
            "position": patches["position"][found[rows]],
            "size": patches["size"][found[rows]],
            "picture_to_media": warp,
        }
        name, where = "face_mat_norm against the annotations", "/".join(source.prefix)
        checks = table.checks + median_check(name, where, degrees[found >= 0], _SAME_ROTATION_DEGREES, "degrees", True)
        problems = table.problems + account.problems
        return Table(joined.columns | media, table.skipped + account.skipped, problems, checks)


def _join(table: Table, patches: Table, rotation: Array, first_frame: int) -> tuple[Array, Array]:
    """For each annotated row its patch or -1, and the degrees between their rotations."""
    ours, theirs = (it["frame"] * len(CAMERAS) + np.searchsorted(CAMERAS, it["camera_id"]) for it in (table, patches))
    found = lookup(ours + first_frame * len(CAMERAS), theirs)
    degrees = np.full(len(table), np.inf)
    degrees[found >= 0] = np.degrees(
        geodesic_distance(rotation[found >= 0], patches["camera_to_norm"][found[found >= 0]])
    )
    return found, degrees


def _misfit(joined: tuple[Array, Array]) -> tuple[int, float]:
    _, degrees = joined
    return int(np.sum(~(degrees < _SAME_ROTATION_DEGREES))), float(np.median(degrees)) if len(degrees) else 0.0
