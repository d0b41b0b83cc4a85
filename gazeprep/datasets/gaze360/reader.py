"""Gaze360: 238 people who stand around a panoramic camera, as small pictures of their heads.

    metadata.mat                            every annotation
    imgs/rec_022/head/000000/000131.jpg     recording, track and frame

The label `gaze_dir` is given for a level camera that is aimed at the eyes, with x to the left and y up. That camera,
turned to OpenCV's axes, is the camera frame here: the principal point lies between the eyes, so that no view corrects
the label for the face's place in the panorama a second time.

A recording is the `subject`, since one person may have several tracks, and a track is the `recording`.
"""

from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.account import Account
from gazeprep.datasets.files import Listing, locate, pictures_in
from gazeprep.datasets.gaze360.metadata import FULL_FRAME, MOST_MISFIT_PX, Metadata, read_metadata
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.published import PublishedRelease
from gazeprep.datasets.release import Source
from gazeprep.datasets.self_checks import angle_check, median_check, share_check
from gazeprep.datasets.table import Check, Table
from gazeprep.geometry import angle_between, gaze_to_pitchyaw, intrinsics, rotate, unit

_TO_OPENCV = np.array([-1.0, -1.0, 1.0])
_NAMING = ("person_identity", "person_cam", "frame")
_GEOMETRY = ("gaze_dir", "person_eyes3d", "target_pos3d", "person_head_bbox")
# The angles (N,) in radians that a protocol may limit, of camera-frame gazes (N, 3).
_ANGLES = {
    "off_axis": lambda gaze: angle_between(gaze, np.array([0.0, 0.0, -1.0])),
    "pitch": lambda gaze: np.abs(gaze_to_pitchyaw(gaze)[:, 0]),
    "yaw": lambda gaze: np.abs(gaze_to_pitchyaw(gaze)[:, 1]),
}


class Gaze360(PublishedRelease):
    """The reader of Gaze360."""

    name = "gaze360"
    size_tolerance = 1  # a picture's size follows from its box only up to rounding

    def sources(self) -> list[Source]:
        """One source for each recording. Only the annotation file tells which there are, so it is parsed."""
        path, pictures = locate(self.root, "metadata.mat"), locate(self.root, "imgs")
        return [
            Source((subject,), path.name, bool(Listing(locate(pictures, subject, "head")).folders))
            for subject, split in sorted(read_metadata(path).split_of.items())
            if self.selection.includes(subject, "train" if split == "unused" else split)
        ]

    def unannotated_pictures(self, source: Source) -> list[str]:
        """The recording's head pictures that the annotation file does not list."""
        (subject,) = source.prefix
        fields = read_metadata(self.root / source.file).rows_of(subject)
        pairs = zip(fields["person_identity"], fields["frame"], strict=True)
        listed = {f"{track:06.0f}/{frame:06.0f}.jpg" for track, frame in pairs}
        found = pictures_in(locate(self.root, "imgs", subject, "head"), r"\d+")
        return [self._relative(path) for name, path in found.items() if name not in listed]

    def _read(self, source: Source) -> Table:
        (subject,) = source.prefix
        path = self.root / source.file
        metadata = read_metadata(path)
        fields = metadata.rows_of(subject)
        if self._cameras:
            wanted = np.isin([f"{sensor:g}" for sensor in fields["person_cam"]], self._cameras)
            fields = {name: values[wanted] for name, values in fields.items()}
        account = self._choose(metadata, subject, fields, path)
        checks = _check_labels(subject, {name: values[account.kept] for name, values in fields.items()})
        if self.slow_checks and source == self.sources()[0]:
            checks += _check_whole_file(metadata, source.file)
        not_unit = np.abs(np.linalg.norm(fields["gaze_dir"], axis=1) - 1) > 1e-3
        account.lose(not_unit, path, "malformed_row", f"a gaze_dir of {subject} is not of length 1")
        account.lose_impossible(*_origin_and_target(fields), path)
        kept = {name: values[account.kept] for name, values in fields.items()}
        return account.close(self._table(metadata, subject, kept), checks)

    def _choose(self, metadata: Metadata, subject: str, fields: dict[str, Array], path: Path) -> Account:
        """Drop the rows that are damaged, and those that the protocol leaves out."""
        rules, account = self._rules, Account(self.root, len(fields["frame"]))
        names = np.column_stack([fields[name] for name in _NAMING])
        misnamed = ~((names >= 0) & (names == names.round())).all(axis=1)
        misnamed |= ~np.isin(fields["split"], np.arange(len(metadata.splits)))
        account.lose(misnamed, path, "malformed_row", f"a row of {subject} has no valid track, sensor, frame or split")
        account.skip(fields["frame"] % self._stride != 0, "stride")
        split = metadata.split_of.get(subject, "unused")
        unused = metadata.is_in("unused", fields["split"])
        if split == "unused" or not rules.get("context"):
            account.skip(unused, "unused")
        stray = ~unused & ~metadata.is_in(split, fields["split"])
        account.lose(stray, path, "conflicting_rows", f"{subject} is in {split}, but has rows of another split")

        numbers = np.hstack([fields[name] for name in _GEOMETRY])
        account.lose(~finite_rows(numbers), path, "non_finite", f"a row of {subject} has a value that is not finite")
        no_picture = _picture_size(fields).min(axis=1) < 1
        account.lose(no_picture, path, "malformed_row", f"a head box of {subject} has no area")
        picture = np.unique(names[:, [0, 2]], axis=0, return_inverse=True)[1]
        account.settle_repeats(picture, np.hstack([names, numbers]), path)

        if rules["box"] == "face":
            account.skip(~_has_face(fields), "no_face_box")
        for angle, degrees in rules.get("within", {}).items():
            account.skip(_ANGLES[angle](fields["gaze_dir"] * _TO_OPENCV) > np.radians(degrees), "beyond_protocol")
        return account

    def _table(self, metadata: Metadata, subject: str, fields: dict[str, Array]) -> Table:
        track, sensor, frame = (fields[name].astype(np.int64).tolist() for name in _NAMING)
        size, head_box = _picture_size(fields), fields["person_head_bbox"]
        box = fields[f"person_{self._rules['box']}_bbox"]

        def in_picture(fractions: Array) -> Array:
            return (fractions - head_box[:, :2]) / head_box[:, 2:] * size - 0.5

        eyes = np.where(_eyes_in_picture(fields)[:, None], in_picture(fields["person_eyes2d"]), (size - 1) / 2)
        origin, target = _origin_and_target(fields)
        gaze = fields["gaze_dir"] * _TO_OPENCV
        # Unused frames only surround the others in clips. Without a label, nothing trains on them or scores them.
        unused = metadata.is_in("unused", fields["split"])
        gaze[unused] = target[unused] = np.nan
        folder = self._relative(locate(self.root, "imgs", subject, "head"))
        return Table.of(
            len(frame),
            subject=subject,
            recording=[f"{number:06d}" for number in track],
            camera_id=[str(number) for number in sensor],
            frame=frame,
            split=metadata.split_of.get(subject, "unused"),
            time=fields["ts"],
            media=[f"{folder}/{one:06d}/{number:06d}.jpg" for one, number in zip(track, frame, strict=True)],
            size=size,
            K=intrinsics(np.full_like(eyes, metadata.focal_length), eyes),
            origin=origin,
            target=target,
            gaze=gaze,
            bbox=np.hstack([in_picture(box[:, :2]), in_picture(box[:, :2] + box[:, 2:])]),
        )


def _picture_size(fields: dict[str, Array]) -> Array:
    """(N, 2) The head boxes' sides in pixels, truncated. A side of whole pixels may be stored a trifle short."""
    return np.floor(fields["person_head_bbox"][:, 2:] * FULL_FRAME + 1e-3)


def _has_face(fields: dict[str, Array]) -> Array:
    box = fields["person_face_bbox"]
    return finite_rows(box) & (box[:, 2:] > 0).all(axis=1)


def _eyes_in_picture(fields: dict[str, Array]) -> Array:
    offset = fields["person_eyes2d"] - fields["person_head_bbox"][:, :2]
    return np.asarray(((offset >= 0) & (offset <= fields["person_head_bbox"][:, 2:])).all(axis=1))


def _origin_and_target(fields: dict[str, Array]) -> tuple[Array, Array]:
    """Both (N, 3), in millimetres of the aimed camera's frame."""
    eyes, target = 1000 * fields["person_eyes3d"], 1000 * fields["target_pos3d"]
    origin = np.linalg.norm(eyes, axis=1, keepdims=True) * [0, 0, 1]
    return origin, origin + np.linalg.norm(target - eyes, axis=1, keepdims=True) * fields["gaze_dir"] * _TO_OPENCV


def _check_labels(subject: str, fields: dict[str, Array]) -> list[Check]:
    eyes, label = fields["person_eyes3d"], fields["gaze_dir"]
    forward = unit(eyes)
    left = unit(np.cross([0.0, 0.0, 1.0], forward))  # the rig's z axis points up
    computed = rotate(np.stack([left, np.cross(forward, left), forward], axis=1), fields["target_pos3d"] - eyes)
    off_unit = 100 * np.abs(np.linalg.norm(label, axis=1) - 1)
    return [
        *median_check("gaze's length against 1", subject, off_unit, 1e-4, "%", True),
        *angle_check("gaze against eyes and target", subject, label, computed, 0.1, False),
        *share_check("eyes outside the head box", subject, ~_eyes_in_picture(fields), 10),
    ]


def _check_whole_file(metadata: Metadata, file: str) -> list[Check]:
    misfits = metadata.sensors[:, 1]
    checks = median_check("fitted camera against targets", file, misfits, MOST_MISFIT_PX, "px", False)
    expected, split = load_manifest(Gaze360.name).expected, metadata.fields["split"]
    if len(split) == expected["rows"]:  # a copy that was cut down has other counts
        off = 0
        for counted, among in (("all", True), ("faces", _has_face(metadata.fields))):
            off += sum(abs(np.sum(metadata.is_in(name, split) & among) - n) for name, n in expected[counted].items())
        checks.append(Check("splits against their published sizes", file, float(off), 0.5, "rows", False))
    return checks


READER = Gaze360
