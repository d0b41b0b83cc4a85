"""GazeHub's folders: JPEG files under Image/, and under Label/ lines whose fields are read by position."""

import operator
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.outputs import Output
from gazeprep._util.threads import in_threads
from gazeprep.datasets.manifest import Exports
from gazeprep.exports.formats import GAZEHUB_HEADERS, GazeHubOptions
from gazeprep.exports.samples import Faces, Part, Samples
from gazeprep.geometry import gaze_to_pitchyaw, head_to_pitchyaw, matrix_to_rotvec, mirror_gaze, rotate
from gazeprep.view_table import NormalizedCamera, get_view

_EYES = ("eye_right", "eye_left")  # GazeHub's `left` and `right`, which are the picture's sides
_FOCAL_PER_WIDTH = 960 / 224  # GazeHub's camera, which frames the usual normalized face from 600 mm
_BATCH, _MOST_THREADS = 32, 8
Fields = dict[str, list[str]]


def leave_out(samples: Samples, options: GazeHubOptions) -> None:
    """Drop the samples without gaze, unless the layout can do without that field."""
    if _layout(samples.rules, options) == "xgaze":
        samples.separate_unlabelled()
    else:
        samples.drop_unlabelled()


def write(faces: Faces, parts: list[Part], output: Output, options: GazeHubOptions) -> Generator[int, None, None]:
    """Write the pictures and label files of `parts`, and yield the number of samples as they are written."""
    layout, threads = _layout(faces.rules, options), options.workers or min(os.cpu_count() or 1, _MOST_THREADS)
    if any(output.folder.glob("[!.]*")):  # in an empty folder no name can be taken
        for part, images, labels, files in _places(faces, parts, layout):
            label_files = [labels, _yaw_first(labels)] if layout == "xgaze" and part.labelled else [labels]
            output.claim([file.as_posix() for file in label_files])
            output.claim([f"{images}/{name}" for names in files for name in names])
    yield from in_threads(operator.call, _jobs(faces, parts, output.drafts, layout), threads)


def _layout(rules: Exports, options: GazeHubOptions) -> str:
    return options.layout or rules.gazehub_layout or "mpii"  # the layout that most trainers read


def _places(faces: Faces, parts: list[Part], layout: str) -> Iterator[tuple[Part, Path, Path, list[list[str]]]]:
    """Each part with its folder of pictures, its label file, and the pictures' names in that folder for each view."""
    several_splits = len({part.split for part in parts}) > 1
    written: Counter[Path] = Counter()  # samples in each label file; their pictures are numbered on from there
    for part in parts:
        subject = faces.rules.gazehub_subject_prefix + part.subject
        if layout == "xgaze":
            images, labels = Path("Image", part.split), Path("Label", f"{part.split}.label")
            folders = [subject, f"{subject}/left", f"{subject}/right"]
        elif layout == "gaze360":
            images, labels = Path("Image"), Path("Label", f"{part.split}.label")
            folders = [f"{part.split}/{name}" for name in ("Face", "Left", "Right")]
        else:
            # Readers take every file of a folder as a fold, so each split gets a folder of its own.
            split = part.split if several_splits else ""
            images, labels = Path("Image"), Path("Label", split, f"{subject}.label")
            folders = [Path(split, subject, name).as_posix() for name in ("face", "left", "right")]
        folders = folders if faces.store.recipe.eyes else folders[:1]
        numbers = range(written[labels] + 1, written[labels] + len(part) + 1)
        yield part, images, labels, [[f"{folder}/{number}.jpg" for number in numbers] for folder in folders]
        written[labels] += len(part)


def _jobs(faces: Faces, parts: list[Part], root: Path, layout: str) -> Iterator[Callable[[], int]]:
    """The calls that write the pictures. Labels are written here, in order, while those calls run."""
    for part, images, labels, files in _places(faces, parts, layout):
        for first_file in (labels, *(images / names[0] for names in files)):
            (root / first_file).parent.mkdir(parents=True, exist_ok=True)
        yield from _image_jobs(faces, part, root / images, files)

        if layout == "xgaze":
            fields = _xgaze_fields(faces, part, files)
        elif layout == "gaze360":
            fields = _gaze360_fields(faces, part, files)
        else:
            fields = _screen_fields(faces, part, files, layout)
        _append(root / labels, fields)
        if layout == "xgaze" and part.labelled:
            swapped = {name: [",".join(pair.split(",")[::-1]) for pair in fields[name]] for name in ("gaze", "head")}
            _append(root / _yaw_first(labels), fields | swapped)


def _yaw_first(labels: Path) -> Path:
    """The copy of an `xgaze` label file for GazeTR, which takes the first angle for the yaw."""
    return labels.with_stem(f"{labels.stem}YP")


def _append(path: Path, fields: Fields) -> None:
    with path.open("a", encoding="ascii", newline="\n") as file:
        if not file.tell():
            file.write(" ".join(fields) + "\n")
        file.writelines(" ".join(line) + "\n" for line in zip(*fields.values(), strict=True))


def _image_jobs(faces: Faces, part: Part, root: Path, files: list[list[str]]) -> Iterator[Callable[[], int]]:
    store, rows, mirrored = faces.store, part.rows.tolist(), part.mirrored.tolist()
    crcs = {view: store.read(f"{view}/crc", part.rows).tolist() for view in (faces.view, *_EYES)[: len(files)]}
    as_stored = store.recipe.codec == "jpeg" and faces.size == store.recipe.size

    def face(index: int) -> bytes:
        if as_stored and not mirrored[index]:  # encoding again would only lose more
            return store.encoded(f"{faces.view}/image", rows[index], crcs[faces.view][index])[:-4]
        image = faces.image(rows[index], crcs[faces.view][index], mirrored[index])
        return _jpeg(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))

    def eye(index: int, side: int) -> bytes:
        view = _EYES[1 - side if mirrored[index] else side]
        grey = cv2.cvtColor(store.image(f"{view}/image", rows[index], crcs[view][index]), cv2.COLOR_RGB2GRAY)
        return _jpeg(cv2.equalizeHist(cv2.flip(grey, 1) if mirrored[index] else grey))

    def write_batch(start: int) -> int:
        batch = range(start, min(start + _BATCH, len(rows)))
        for index in batch:
            (root / files[0][index]).write_bytes(face(index))
            for side, names in enumerate(files[1:]):
                (root / names[index]).write_bytes(eye(index, side))
        return len(batch)

    return (partial(write_batch, start) for start in range(0, len(rows), _BATCH))


def _jpeg(image: Array) -> bytes:
    """With OpenCV's defaults, like GazeHub's own files."""
    return bytes(cv2.imencode(".jpg", image)[1].tobytes())


def _xgaze_fields(faces: Faces, part: Part, files: list[list[str]]) -> Fields:
    values = [
        files[0],
        _numbers(gaze_to_pitchyaw(faces.label("gaze", part))),
        _numbers(head_to_pitchyaw(faces.label("head", part))),
        [f"{part.subject}/{index}.jpg" for index in range(len(part))],
        [*map(str, part.camera.tolist())],
        [*map(str, part.frame.tolist())],
        _numbers(faces.label("rotation", part)),
    ]
    fields = dict(zip(GAZEHUB_HEADERS["xgaze"].split(), values, strict=True))
    if not part.labelled:
        del fields["gaze"]
    return fields | dict(zip(("left", "right"), files[1:], strict=False))


def _gaze360_fields(faces: Faces, part: Part, files: list[list[str]]) -> Fields:
    """The fields of Gaze360's files, whose vectors have x to the left and y up, and whose angles are yaw first."""
    as_published = faces.view == "crop" and faces.rules.crops_have_camera_gaze
    gaze = (replace(faces, view="camera") if as_published else faces).label("gaze", part)
    values = [*_names(faces, part, files), _numbers(gaze * [-1, -1, 1]), _numbers(gaze_to_pitchyaw(gaze)[:, ::-1])]
    return dict(zip(GAZEHUB_HEADERS["gaze360"].split(), values, strict=True))


def _screen_fields(faces: Faces, part: Part, files: list[list[str]], layout: str) -> Fields:
    """The fields of MPIIFaceGaze's and EYEDIAP's files, whose angles are yaw first."""
    store = faces.store
    gaze, head = faces.label("gaze", part), faces.label("head", part)
    rotation, origin = store.read(f"{faces.view}/rotation", part.rows), store.read("camera/origin", part.rows)
    scale = np.ones((len(part), 3))
    if isinstance(camera := store.recipe.framing(get_view(faces.view)), NormalizedCamera):
        centre = store.read("detection/origin", part.rows) if store.recipe.detects else origin
        scale[:, 2] = round(_FOCAL_PER_WIDTH * camera.millimetres, 9) / np.linalg.norm(centre, axis=1)
    origin = scale * rotate(rotation, origin)
    origin[part.mirrored] = mirror_gaze(origin[part.mirrored])
    values = [
        *_names(faces, part, files),
        *([["right" if flag else "left" for flag in part.mirrored]] if layout == "mpii" else []),
        _numbers(gaze),
        _numbers(matrix_to_rotvec(head)),
        _numbers(gaze_to_pitchyaw(gaze)[:, ::-1]),
        _numbers(head_to_pitchyaw(head)[:, ::-1]),
        _numbers(matrix_to_rotvec(rotation)),
        _numbers(scale),
        _numbers(origin),
    ]
    return dict(zip(GAZEHUB_HEADERS[layout].split(), values, strict=True))


def _names(faces: Faces, part: Part, files: list[list[str]]) -> list[list[str]]:
    """Four fields: the pictures of the face and of both eyes, and the raw picture that they come from."""
    origins = [_origin_name(key, faces.rules) for key in faces.store.read("key", part.rows)]
    return [*files, *[["none"] * len(part)] * (3 - len(files)), origins]


def _origin_name(key: str, rules: Exports) -> str:
    _, subject, recording, camera, frame = key.split("/")
    if pattern := rules.gazehub_origin.get(camera) or rules.gazehub_origin.get("*"):
        return pattern.format(subject=subject, recording=recording, frame=int(frame), frame_from_1=int(frame) + 1)
    return quote(f"{recording}/{camera}/{frame}")


def _numbers(values: Array) -> list[str]:
    rows = values.reshape(len(values), -1)
    pattern = ",".join(["%.9g"] * rows.shape[1])
    return [pattern % tuple(row) for row in rows.tolist()]
