"""A `Predictor` on the frames of a file or a camera, one at a time."""

import logging
import os
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from gazeprep._util.paths import PathLike
from gazeprep.datasets.custom.media import is_media
from gazeprep.datasets.frames import FrameReader
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Source
from gazeprep.datasets.table import Table
from gazeprep.detect.tracking import Tracker
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.media.frame import ArrayFrame, Frame
from gazeprep.media.headers import MediaError
from gazeprep.media.ideal import IdealFrame
from gazeprep.media.video_index import probe_video
from gazeprep.prediction.predictor import GazeFace, Predictor
from gazeprep.views.cutting import Cutter

log = logging.getLogger(__name__)
_FIRST_FRAME_ONLY = 2**31 - 1  # as a stride


@dataclass(frozen=True)
class FrameResult:
    """What became of one frame."""

    frame: int
    time: float  # seconds; NaN for a picture
    ideal: IdealFrame | None  # None if it cannot be read
    faces: list[GazeFace]
    failures: list[str]  # why it has no face, or why each other face has no prediction


class MediaFiles:
    """A picture, a video or a folder of them, read as `build custom` reads them.

    Args:
        media: The file or the folder.
        stride: Take every Nth frame of a video.
        fov, calibration: The camera.

    Attributes:
        root: The folder that the files' names are relative to.
        sources: One for each file.
    """

    def __init__(self, media: PathLike, stride: int | None, fov: float | None, calibration: PathLike | None):
        if Path(media).expanduser().is_file() and not is_media(os.fspath(media)):
            raise UsageError(f"{media} is not a picture or a video. For a table, use `build custom` first.")
        self._stride = make_selection(stride=stride).stride or 1
        selection = make_selection(stride=_FIRST_FRAME_ONLY, fov=fov, calibration=calibration)
        self._release = open_release("custom", media, selection)
        self.root, self.sources = self._release.root, self._release.sources()

    def table(self, source: Source) -> Table:
        """A row for each wanted frame of a file. They share the first row's values, so a long video costs little."""
        table = self._release.read(source)
        for problem in table.problems:
            log.warning("%s", problem)
        if not len(table) or table["media_kind"][0] != "video":
            return table
        with suppress(MediaError):  # reading the first frame reports it
            times = probe_video(self.root / source.file)[1]
            frames = np.arange(0, len(times), self._stride)
            shared = {name: np.broadcast_to(it, (len(frames), *it.shape[1:])) for name, it in table.columns.items()}
            table.columns = shared | {"frame": frames, "position": frames, "time": times[frames]}
        return table

    def results(self, predictor: Predictor, table: Table) -> Iterator[FrameResult]:
        """Predict for each row of a `table`. Each fault of its file is logged once."""
        if not len(table):
            return
        cutter = Cutter(table.take(slice(1)), predictor.preprocessor.recipe, predictor.preprocessor.detector)
        tracker, faults = predictor.preprocessor.new_tracker(), set()
        for row, frame in enumerate(FrameReader(table, self.root)):
            number, seconds = int(table["frame"][row]), float(table["time"][row])
            try:
                if isinstance(frame, Frame):
                    yield _predict_frame(predictor, cutter, tracker, frame, number, seconds)
                    continue
                fault = frame
            except MediaError as error:  # a JPEG's damage may show only in decoding
                fault = error
            if str(fault) not in faults:
                faults.add(str(fault))
                log.warning("%s %s", self.root / table["media"][row], fault)
            yield FrameResult(number, seconds, None, [], [fault.status.label])


def camera_results(predictor: Predictor, camera: int, stride: int) -> Generator[FrameResult, None, None]:
    """Predict for every `stride`th frame of a camera, until it gives no more. Times count from its first frame.

    Raises:
        GazeprepError: The camera cannot be opened, or its frames do not fit the calibration.
    """
    preprocessor, capture = predictor.preprocessor, cv2.VideoCapture(camera)
    try:
        if not capture.isOpened():
            raise GazeprepError(f"camera {camera} cannot be opened: it is missing, in use, or access is denied")
        capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # frames that queue up would be shown late
        if size := preprocessor.intrinsics.size:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        tracker, began = preprocessor.new_tracker(), None
        for number in count():
            is_read, bgr = capture.read()
            if not is_read:
                return
            now = time.perf_counter()
            began = began or now
            if number % stride == 0:
                frame = ArrayFrame(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
                cutter = preprocessor.cutter_for(frame.size)
                yield _predict_frame(predictor, cutter, tracker, frame, number, now - began)
    finally:
        capture.release()


def _predict_frame(
    predictor: Predictor, cutter: Cutter, tracker: Tracker, frame: Frame, number: int, seconds: float
) -> FrameResult:
    faces, failures = predictor.preprocessor.cut_frame(cutter, frame, tracker, seconds)
    return FrameResult(number, seconds, cutter.ideal(0, frame), predictor.answer(faces), [it.label for it in failures])
