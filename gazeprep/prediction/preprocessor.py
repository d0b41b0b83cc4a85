"""From a frame in memory to the patches that a store or a run was made with. It needs no torch."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array
from gazeprep._util.onnx_sessions import GpuError, wanted_gpu
from gazeprep._util.paths import PathLike
from gazeprep.datasets.table import Table
from gazeprep.detect.detector import Detection, Detector, load_detector
from gazeprep.detect.packs import load_pack, with_pack
from gazeprep.detect.search import INPUT_SIDES, find_faces
from gazeprep.detect.tracking import Tracker
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import pitchyaw_to_gaze, rotate, square_box, unit
from gazeprep.geometry.crop import origin_from_box
from gazeprep.media.frame import ArrayFrame, Frame
from gazeprep.options import ContentOptions
from gazeprep.prediction.intrinsics import Intrinsics, numbers
from gazeprep.status import Status
from gazeprep.store.reader import Store, open_store
from gazeprep.training.preprocessing import Preprocessing, Reference
from gazeprep.training.record import MODEL_FILE, RESUME_FILE, RunFile, read_run
from gazeprep.view_table import FACE_VIEWS, get_view
from gazeprep.views.cutting import Cut, Cutter
from gazeprep.views.faces import DETECTED_BOX_MM, GT_BOX_MM, fitted_face

log = logging.getLogger(__name__)
_LEAST_BOX_PX = 3
_TOO_BLUE = 1.15  # blue against red in the middle of a face; skin of any tone has more red


@dataclass(frozen=True)
class CutFace:
    """One face of a frame, cut out as a model is to see it. Pixels are those of the undistorted frame.

    Attributes:
        image: The patch (height, width, 3), RGB uint8.
        rotation: (3, 3) from the camera frame to the patch's view.
        bbox: x1, y1, x2, y2 (4,): the detector's box, or the given one.
        origin: Where the gaze starts (3,), in camera-frame millimetres. It is the centre of a generic face that is
            fitted to the detected points. These are 106 if the source was made with those or the view needs them, and
            else five. For a crop of a given box, it is a rougher estimate from the box's size.
        score: The detector's confidence, from 0 to 1. It is 1 for a given box.
        keypoints: The detector's eyes, nose tip and mouth corners (5, 2). NaN for a given box.
        track: The same number in each frame of a video that shows this face. None if the frame has no time.
        arrays: All that was cut, by the names that a store uses, such as `norm/warp` or `eye_left/image`. `crop/bbox`
            is the square that a crop shows.
    """

    image: Array = field(repr=False)
    rotation: Array
    bbox: Array
    origin: Array
    score: float
    keypoints: Array = field(repr=False)
    track: int | None
    arrays: dict[str, Any] = field(repr=False)

    def gaze_to_camera(self, gaze: ArrayLike) -> Array:
        """Turn a model's gaze from the patch's view into the camera frame.

        Args:
            gaze: A vector (3,), or pitch and yaw (2,) in radians.

        Returns:
            A unit vector (3,) in the camera frame.
        """
        given = np.asarray(gaze, float)
        if given.shape[-1:] not in ((2,), (3,)):
            raise UsageError(f"gaze must be a vector (3,), or pitch and yaw (2,), not of shape {given.shape}")
        return rotate(self.rotation.T, pitchyaw_to_gaze(given) if given.shape[-1] == 2 else unit(given))

    def head_to_camera(self, head: ArrayLike) -> Array:
        """Turn a model's rotation (3, 3) from the head to the view into that from the head to the camera."""
        given = np.asarray(head, float)
        if given.shape[-2:] != (3, 3):
            raise UsageError(f"head must be a rotation (3, 3), not of shape {given.shape}")
        return np.asarray(self.rotation.T @ given)


class Preprocessor:
    """Finds the faces in a frame and cuts their patches, with the code that builds stores. It needs no torch.

    Make one with `Preprocessor.like`, and call it on each frame. The patch of the largest face equals, byte for byte,
    the one that a build with a detector stores for a lossless picture. For a JPEG the pixels differ slightly, since a
    build decodes it at a reduced scale.

    In frames that are given with a time, each face gets a track, counted from 0:

    1. A track expects its face on the path from where it was last seen to where its velocity leads, for up to 3 s.
    2. A face's distance from a track is its distance from that path in box sides, plus the log of their size ratio.
    3. Pairs with a distance under 1 are joined, nearest first. A track unseen in the last frame is 0.25 farther.
    4. A face that is left over starts a track. A track ends after 10 s without its face.

    Nobody is recognized. Someone who returns later or elsewhere gets a new track. Someone who takes another's place
    within 10 s, as after a cut in a film, gets their track. Two people who meet, overlap and turn back may be swapped.

    All tracks end when the time goes back, when the frame's size changes, and on `reset`. Videos that are read at the
    same time each need their own `Preprocessor`.

    Attributes:
        view: The view that `CutFace.image` shows.
        recipe: The options of a build that would cut the same patches.
        intrinsics: The camera.
    """

    def __init__(
        self,
        source: Store | RunFile,
        intrinsics: Intrinsics,
        view: str | None,
        detector_model: PathLike | None,
        landmarks: int | None,
        follow: bool,
        small_faces: bool,
        force: bool,
        device: str | None,
    ):
        views = source.recipe.views if isinstance(source, Store) else (source.record.preprocessing.view,)
        if views[0] not in FACE_VIEWS:
            raise UsageError(f"{source.path} is a master, which holds no face patches. Give a store cut from it.")
        self.view = view or views[0]
        if self.view not in views:
            raise UsageError(f"{source.path} has no view {view!r}; it has {', '.join(views)}")
        self._face_view = self.view if self.view in FACE_VIEWS else views[0]
        self._reference = Reference.of_store(source, self._face_view) if isinstance(source, Store) else source.reference
        made = self._reference.preprocessing
        options = ContentOptions.of(made.build_options(detector_model, landmarks))
        # A crop needs no pose, but the source's labels may start at the origin that its 106 points gave.
        recipe = replace(options.recipe("custom"), fits_origin=made.landmarks == options.landmarks == 106)
        if isinstance(source, Store):
            same = {name: getattr(source.recipe, name) for name in ("eyes", "eye_camera", "norm_camera")}
            recipe = replace(recipe, **same)
        self.recipe = recipe.canonical()
        self.intrinsics, self._pack = intrinsics, options.detector_model
        self._follow, self._small_faces, self._force = follow, small_faces, force
        self._gpu = None if device == "mps" else wanted_gpu(device)
        self._tracker = self.new_tracker()
        self._cutters: dict[tuple[int, int], Cutter] = {}  # for the last frame's size
        self._has_seen_colours = False

    @classmethod
    def like(
        cls,
        source: PathLike | Store | RunFile,
        view: str | None = None,
        *,
        K: ArrayLike | None = None,
        fov: float | None = None,
        calibration: PathLike | None = None,
        detector_model: PathLike | None = None,
        landmarks: int | None = None,
        follow: bool = True,
        small_faces: bool = False,
        force: bool = False,
        device: str | None = None,
    ) -> Self:
        """Make a preprocessor for patches like those of a store or a run, without any box noise, occlusion or margin.

        Describe the camera with exactly one of `K`, `fov` and `calibration`.

        If a detector framed the source's crops, the same detector frames the new ones. If annotated keypoints or eyes
        did, the box is framed alike from detected points. No detector is known to repeat the boxes that a table gave,
        so such a source needs each face's `bbox`, or `force`. A checkpoint of gazeprep 0.1 does not record whether its
        table gave boxes, so one that was trained on `custom` crops gets a warning.

        Args:
            source: A store, a run's folder, a checkpoint or an exported model.
            view: One of the store's views. By default the first, which is `crop` if the store has it.
            K: The camera matrix (3, 3), for frames without lens distortion.
            fov: The field of view across the frame's width, in degrees.
            calibration: A calibration file, which also describes the lens.
            detector_model: The face detector's model pack, by name or folder; by default that of the source.
            landmarks: How many points a head pose is fitted to, 106 or 5; by default as in the source. A pack without
                the 106-point model needs 5.
            follow: In frames that have a time, search the whole frame only twice a second and when a clear face goes
                missing. In between, the detector sees only a small window around each face. Its box then differs
                slightly from a build's, and a pose fitted to five points differs by some degrees. Tracks are given
                either way.
            small_faces: Always search on, up to a detector input of 640 px. Otherwise the search ends once the smallest
                face found shows clearly. It may then miss a face that is less than half as large as all others, or one
                that is hard to detect, as at the picture's edge.
            force: Accept a detector whose patches are not framed like the source's.
            device: Where the detector runs: "cpu", "cuda" or "cuda:N". By default it uses a GPU if `onnxruntime-gpu` is
                installed. If that GPU cannot be used, it runs on the CPU, with a warning. With "mps" it uses the CPU.

        Returns:
            The preprocessor. It loads the face detector when that is first needed.

        Raises:
            GazeprepError: The source cannot be read, or the camera is not plausible.
        """
        intrinsics = Intrinsics(K, fov, calibration)
        return cls(_open(source), intrinsics, view, detector_model, landmarks, follow, small_faces, force, device)

    def __call__(self, rgb: Array, bbox: ArrayLike | None = None, *, time: float | None = None) -> list[CutFace]:
        """Cut the faces of one frame.

        Args:
            rgb: The upright picture (height, width, 3), RGB uint8, as the camera took it. A mirrored frame gives a
                mirrored gaze. If the first face looks blue, as it does in OpenCV's BGR frames, there is a warning.
            bbox: A face's box (4,) or several (N, 4): x1, y1, x2, y2 in pixels of `rgb`. A crop then shows that box and
                needs no detector, so frame it as the training boxes were framed. A normalized view needs a head pose,
                so the detector looks for the face in the box.
            time: The frame's time in seconds, if it belongs to a video. Detected faces then have tracks.

        Returns:
            The faces, largest first or in the order of the boxes. A box that gives no patch is left out.

        Raises:
            UsageError: An argument has the wrong type or shape, or the frame does not fit the camera.
            GazeprepError: The detector's patches would not be framed like the source's.
        """
        frame = ArrayFrame(_checked_picture(rgb))
        if time is not None and numbers("time", time).ndim:
            raise UsageError("time must be one number, in seconds")
        if bbox is not None:
            faces = self._cut_boxes(frame, _checked_boxes(bbox))
        else:
            seconds = np.nan if time is None else float(time)
            faces = self.cut_frame(self.cutter_for(frame.size), frame, self._tracker, seconds)[0]
        if faces and not self._has_seen_colours:
            self._has_seen_colours = True
            _warn_if_blue(faces[0].image)
        return faces

    def reset(self) -> None:
        """End all tracks. Call it before another video."""
        self._tracker = self.new_tracker()

    def new_tracker(self) -> Tracker:
        """A tracker for `cut_frame`."""
        return Tracker(self._follow)

    def cutter_for(self, size: tuple[int, int]) -> Cutter:
        """A cutter for `cut_frame`, for the camera's frames of this width and height."""
        if size not in self._cutters:
            self._cutters = {size: Cutter(Table.of(1, **self.intrinsics.columns(size)), self.recipe, self.detector)}
        return self._cutters[size]

    @cached_property
    def detector(self) -> Detector:
        """The face detector. Raises GazeprepError if its patches would not be framed like the source's."""
        if self._reference.own_boxes and not self._force:  # no pack can help, so none is downloaded
            self._reference.require_alike(
                Preprocessing.of(self.recipe, self._face_view), "a patch from a face detector"
            )
        recipe, pack = with_pack(self.recipe, self._pack)
        expected = self._reference.preprocessing.detector_checksum
        if expected not in (None, recipe.detector_checksum) and not recipe.fits_pose:
            # A store that was cut down to its crops keeps a checksum that covers the landmark model too.
            with suppress(GazeprepError):
                if load_pack(self._pack, with_landmarks=True).checksum == expected:
                    recipe = replace(recipe, detector_checksum=expected)
        if not self._force:
            what = f"a patch from the face detector {recipe.detector_model}"
            self._reference.require_alike(Preprocessing.of(recipe, self._face_view), what)
        try:
            return load_detector(recipe.detector, pack, self._gpu)
        except GpuError as error:  # no error, as the usual installation has CUDA for torch's model but not for this
            log.warning("the detector falls back to the CPU, since %s", error)
            return load_detector(recipe.detector, pack, None)

    def cut_frame(
        self, cutter: Cutter, frame: Frame, tracker: Tracker, time: float
    ) -> tuple[list[CutFace], list[Status]]:
        """Find and cut the faces in a frame of any kind.

        Args:
            cutter: Of `recipe` and `detector`. Its first row has the frame's camera.
            frame: It need not be decoded yet.
            tracker: That of the frame's video.
            time: In seconds; NaN for a picture, whose faces get no track.

        Returns:
            The faces, largest first; and why the frame has none, or why each other face has no patch.

        Raises:
            MediaError: The frame is damaged.
        """
        ideal, is_video = cutter.ideal(0, frame), not np.isnan(time)
        # A video's searches are few, so they can afford one size more.
        least_input = INPUT_SIDES[-1] if self._small_faces else INPUT_SIDES[1 if is_video else 0]
        faces: Iterable[Detection]
        if is_video:
            faces = tracker.find(self.detector, ideal, time, cutter.face_pixels, least_input)
        else:
            faces = find_faces(self.detector, ideal, cutter.face_pixels, least_input)
        # A picture's first face is cut before the search goes on, so from the same decoding of a JPEG as in a build.
        found = [(face, cutter.cut_detection(self.detector, 0, ideal, face)) for face in faces]
        found[1:] = sorted(found[1:], key=lambda pair: -pair[0].side)
        tracks = tracker.number([face for face, _ in found], time) if is_video else [None] * len(found)
        statuses = [self._status(cut) for _, cut in found] or [Status.NO_FACE]
        good = [(cut, track) for (_, cut), track in zip(found, tracks, strict=True) if self._status(cut) == Status.OK]
        return [self._face(cut, ideal.K, track) for cut, track in good], [it for it in statuses if it != Status.OK]

    def _cut_boxes(self, frame: Frame, boxes: Array) -> list[CutFace]:
        camera = self.intrinsics.columns(frame.size)
        detector = self.detector if get_view(self.view).needs_pose else None
        cutter = Cutter(Table.of(len(boxes), bbox=boxes, **camera), self.recipe, detector)
        cuts = [(cutter.cut(row, frame), bbox) for row, bbox in enumerate(cutter.table["bbox"])]
        return [self._face(cut, camera["K"], None, bbox) for cut, bbox in cuts if self._status(cut) == Status.OK]

    def _status(self, cut: Cut) -> Status:
        return Status(cut.arrays[f"{self.view}/status"])

    def _face(self, cut: Cut, K: Array, track: int | None, given_box: Array | None = None) -> CutFace:
        arrays: dict[str, Any] = cut.arrays | cut.images
        bbox = np.asarray(arrays.get("detection/bbox", given_box))
        keypoints = arrays.get("detection/keypoints", np.full((5, 2), np.nan))
        origin = arrays["detection/origin"] if "detection/origin" in arrays else fitted_face(keypoints, K).origin
        if np.isnan(origin).any():
            is_gt = "detection/bbox" not in arrays and self.recipe.box == "keypoints" and not self._reference.own_boxes
            origin = origin_from_box(square_box(bbox), K, GT_BOX_MM if is_gt else DETECTED_BOX_MM)
        image, rotation = arrays[f"{self.view}/image"], arrays[f"{self.view}/rotation"]
        return CutFace(image, rotation, bbox, origin, arrays.get("detection/score", 1.0), keypoints, track, arrays)


def _open(source: PathLike | Store | RunFile) -> Store | RunFile:
    if isinstance(source, Store | RunFile):
        return source
    path = Path(source).expanduser()
    if not path.exists():
        raise GazeprepError(f"{path} does not exist: give a store, a run or an exported model")
    if path.is_dir():
        is_run = (path / MODEL_FILE).exists() or (path / RESUME_FILE).exists()
    else:
        is_run = path.suffix.lower() != ".zip"
    return read_run(path) if is_run else open_store(path)


def _checked_picture(rgb: object) -> Array:
    if not isinstance(rgb, np.ndarray):
        raise UsageError(f"a frame must be a NumPy array (height, width, 3) of RGB uint8, not {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or min(rgb.shape[:2]) <= 3:
        raise UsageError(f"a frame must be RGB uint8 (height, width, 3), not {rgb.dtype} of shape {rgb.shape}")
    return np.ascontiguousarray(rgb)


def _warn_if_blue(patch: Array) -> None:
    """The detector finds faces in BGR frames just as well, so nothing else would tell."""
    height, width = patch.shape[:2]
    red, _, blue = patch[height // 4 : -height // 4, width // 4 : -width // 4].mean(axis=(0, 1))
    if blue > _TOO_BLUE * red:
        log.warning("the face looks blue. If the frames are BGR, as OpenCV gives them, pass frame[..., ::-1].")


def _checked_boxes(bbox: ArrayLike) -> Array:
    boxes = numbers("bbox", bbox)
    if boxes.size and (boxes.ndim > 2 or boxes.shape[-1:] != (4,)):
        raise UsageError(f"bbox must be x1, y1, x2, y2, of shape (4,) or (N, 4), not {boxes.shape}")
    boxes = boxes.reshape(-1, 4)
    if (boxes[:, 2:] - boxes[:, :2] < _LEAST_BOX_PX).any():
        raise UsageError("bbox must be left, top, right and bottom in pixels, not fractions or width and height")
    return boxes
