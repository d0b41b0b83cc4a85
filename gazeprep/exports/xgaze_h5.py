"""ETH-XGaze's HDF5 files: one for each subject, BGR, angles as pitch and yaw."""

import io
import json
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.outputs import Output
from gazeprep._util.threads import in_threads
from gazeprep.exports.formats import H5Options
from gazeprep.exports.samples import Faces, Part, Samples
from gazeprep.geometry import gaze_to_pitchyaw, head_to_pitchyaw

_BATCH = 8
_SPLIT_FILE = "train_test_split.json"
_WORTH_PROCESSES = 2**29  # bytes of pixels; for less, starting a cluster costs more than it saves


def leave_out(samples: Samples, options: H5Options) -> None:
    """Set the samples without gaze apart, and drop the frames that lack a camera where readers need whole ones."""
    samples.separate_unlabelled()
    if samples.rules.whole_frames and not options.partial_frames:
        samples.drop_partial_frames()


def write(faces: Faces, parts: list[Part], output: Output, options: H5Options) -> Generator[int, None, None]:
    """Write a file for each of `parts` and the list of files, and yield the number of samples as they are written."""
    has_train = any(part.split == "train" for part in parts)
    folders = {"test_specific": "test_person_specific", "all": "all" if has_train else "train"}
    names = [
        f"{folders.get(part.split, part.split)}/{faces.rules.h5_subject_prefix}{part.subject}.h5" for part in parts
    ]
    output.claim([*names, _SPLIT_FILE])
    root = output.drafts
    jobs = [(part, root / name) for part, name in zip(parts, names, strict=True)]
    listing: dict[str, list[str]] = {"train": [], "test": []}
    for _, path in jobs:
        path.parent.mkdir(exist_ok=True)
        listing.setdefault(path.parent.name, []).append(path.name)
    if "test_person_specific" in listing:  # the released file and the official code spell it differently
        listing["test_specific"] = listing["test_person_specific"]
    (root / _SPLIT_FILE).write_text(json.dumps(listing, indent=1))

    # HDF5 compresses under one lock for the whole process, so only processes add speed.
    if options.scheduler or sum(map(len, parts)) * 3 * faces.size**2 > _WORTH_PROCESSES:
        from gazeprep.pipeline.cluster import connect, default_workers

        processes = None if options.scheduler else min(options.workers or default_workers(), len(jobs))
        if processes != 1:
            with connect(processes, options.scheduler) as cluster:
                cluster.require([faces.store.path, root])
                yield from (count for _, count in cluster.map(_write_whole_file, faces, jobs))
            return
    for part, path in jobs:
        yield from _write_file(faces, part, path)


class _ErrorHoldingFile(io.FileIO):
    """Keeps a failed write from HDF5, which cannot close its file after one and crashes the process."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)

    def check(self) -> None:
        """Raise the error of a failed write, if there was one."""
        if self.error:
            raise self.error


def _write_whole_file(faces: Faces, job: tuple[Part, Path]) -> int:
    return sum(_write_file(faces, *job))


def _write_file(faces: Faces, part: Part, path: Path) -> Iterator[int]:
    crcs = faces.store.read(f"{faces.view}/crc", part.rows)
    samples = list(zip(part.rows.tolist(), crcs.tolist(), part.mirrored.tolist(), strict=True))
    shape = (faces.size, faces.size, 3)

    def bgr_batch(start: int) -> Array:
        images = (faces.image(*sample) for sample in samples[start : start + _BATCH])
        return np.stack([cv2.cvtColor(image, cv2.COLOR_RGB2BGR) for image in images])

    # Readers open with swmr=True, which came with format 1.10. Each chunk is written once, so needs no cache.
    with _ErrorHoldingFile(path, "w+") as disk, h5py.File(disk, "w", libver=("v110", "v110"), rdcc_nbytes=0) as file:
        if part.labelled:
            file["face_gaze"] = gaze_to_pitchyaw(faces.label("gaze", part))
        file["face_head_pose"] = head_to_pitchyaw(faces.label("head", part))
        file["face_mat_norm"] = faces.label("rotation", part)
        file["frame_index"], file["cam_index"] = part.frame[:, None], part.camera[:, None].astype(np.int64)
        file["key"] = np.array([key.encode() for key in faces.store.read("key", part.rows)])
        patches = file.create_dataset(
            "face_patch", (len(part), *shape), np.uint8, chunks=(1, *shape), compression="lzf"
        )
        starts = range(0, len(part), _BATCH)
        for start, batch in zip(starts, in_threads(bgr_batch, starts, 1), strict=True):
            patches[start : start + len(batch)] = batch
            disk.check()
            yield len(batch)
    disk.check()
