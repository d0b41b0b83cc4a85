"""Calibrations as tools save them: OpenCV's FileStorage, ROS, Kalibr, MATLAB, NumPy, and plain YAML, JSON or TOML."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_user_text, reading_as
from gazeprep.datasets.calibration import Calibration, checked_intrinsics
from gazeprep.geometry.lens import fisheye_lens, full_lens

# What tools call each quantity. Names are compared by their letters and digits, in lower case.
_KEYS = {
    "matrix": ("cameramatrix", "k", "intrinsicmatrix", "intrinsics", "mtx", "kk"),
    "lens": (
        *("distortioncoefficients", "distortioncoeffs", "distortion", "distcoeffs", "distcoeff", "distcoefs"),
        *("dist", "d", "kc", "coeffs"),
    ),
    "radial": ("radialdistortion",),
    "tangential": ("tangentialdistortion",),
    "is_fisheye": ("fisheyemodel", "fisheye", "isfisheye"),
    "width": ("imagewidth", "width", "nx"),
    "height": ("imageheight", "height", "ny"),
    "size": ("resolution", "imagesize", "dim"),
    "rotation": ("camrotation",),
    "translation": ("camtranslation",),
    "fx": ("fx",),
    "fy": ("fy",),
    "cx": ("cx", "ppx"),
    "cy": ("cy", "ppy"),
}
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")
_USUAL_MODELS = ("plumbbob", "rationalpolynomial", "radtan", "radialtangential", "brownconrady", "opencv", "none")
_FISHEYE_MODELS = ("equidistant", "equi", "fisheye", "opencvfisheye", "kannalabrandt", "kannalabrandt4")
_MODEL_KEYS = ("distortionmodel", "distortiontype", "lensmodel")
# These may name a product as well, so they count only where their value sounds like a lens model.
_VAGUE_MODEL_KEYS = ("cameramodel", "cameratype", "lenstype", "model", "modeltype", "projectiontype", "type")
_LIKE_A_MODEL = re.compile(
    r"fisheye|equi|kannala|omni|sphere|ucm$|scaramuzza|ftheta|division|brown|^(ds|fov|mei|atan|kb\d)$"
)
_KEYS_OF_OTHER_MODELS = {"xi": "omnidirectional", "mappingcoefficients": "Scaramuzza"}
_DEEPEST_GROUP = 3


def read_calibration(path: Path) -> Calibration:
    """Read a camera's matrix and lens, and its size and pose if they are given.

    The file may come from any of these:

    - OpenCV's FileStorage, as XML, YAML or JSON.
    - ROS, as a `camera_info` file or an echoed message. It applies to the raw pictures, and not to rectified ones.
    - Kalibr.
    - MATLAB, as `toStruct(cameraParams)` in a `.mat` file before version 7.3. Its matrix counts pixels from 1 and may
      be transposed, and both are undone. A plain `cameraMatrix` counts from 0.
    - `np.savez`, or plain YAML, JSON or TOML. Pickles are never read.

    Case and underscores in keys do not matter. The camera, its matrix or its lens may lie within a group.

    | Quantity | Usual keys |
    |---|---|
    | The matrix | `camera_matrix`, `K`, `mtx`, `intrinsic_matrix`; or `fx`, `fy`, `cx`, `cy` |
    | The lens, which is required | `distortion_coefficients`, `dist_coeffs`, `dist`, `D`; or `k1`, `k2` and so on |
    | The size | `image_width` and `image_height`, `width` and `height`, or `resolution` |

    `distortion_model` names the lens model. OpenCV's usual one, with 4, 5, 8, 12 or 14 coefficients, is `plumb_bob`,
    `rational_polynomial`, `radtan` or `none`, or is left out. That of `cv2.fisheye` is `fisheye` or `equidistant`, or
    is marked by `fisheye_model: 1`. Any other, such as `omni`, `ds` or `fov`, is refused. The name also counts under
    keys such as `model` or `camera_type`, unless it is a product's name.

    Args:
        path: The file. Where it holds several cameras, `#name` after it chooses one.

    Raises:
        BadFile: The file is missing, or holds no usable calibration.
    """
    chosen = None
    if "#" in path.name and not path.exists():
        file, _, chosen = path.name.rpartition("#")
        path = path.parent / file
    with reading_as(path, "calibration file") as stream:
        cameras = dict(_cameras_in(_load(path, stream)))
        if not cameras:
            raise BadFile(
                path,
                "has no camera_matrix, and no fx, fy, cx and cy. A calibration file needs one of the two, in pixels, "
                "and the lens's distortion_coefficients.",
            )
        if chosen is None and len(cameras) == 1:
            (chosen,) = cameras
        if chosen not in cameras:
            names = ", ".join(f"{path.name}#{name}" for name in cameras)
            raise BadFile(path, f"has {len(cameras)} cameras; choose one of {names}")
        return _calibration(path, cameras[chosen])


def is_fisheye_model(path: Path, model: str) -> bool:
    """Whether a lens model's name means OpenCV's fisheye model, as opposed to its usual one.

    Raises:
        BadFile: It means neither. The error names `path`.
    """
    if _plain(model) not in (*_USUAL_MODELS, *_FISHEYE_MODELS, "pinhole"):
        raise _other_model(path, model)
    return _plain(model) in _FISHEYE_MODELS


def _other_model(path: Path, model: str) -> BadFile:
    return BadFile(path, f"has the model {model}, but only OpenCV's usual and fisheye lens models can be read")


def _load(path: Path, stream: Any) -> Any:
    """The file's content as dictionaries, lists and arrays. No object in it is ever constructed."""
    if path.suffix.lower() == ".npz":
        with np.load(stream, allow_pickle=False) as arrays:  # poses of the board may be objects, and are not needed
            known = {*_MODEL_KEYS, *_VAGUE_MODEL_KEYS, *_KEYS_OF_OTHER_MODELS, *_COEFFICIENTS}.union(*_KEYS.values())
            return {name: arrays[name] for name in arrays if _plain(name) in known}
    if path.suffix.lower() == ".mat":
        from scipy.io import loadmat

        content = loadmat(stream, simplify_cells=True)
        if "__function_workspace__" in content and not any(_cameras_in(content)):
            raise BadFile(path, "holds a MATLAB object. Save toStruct(cameraParams) instead.")
        return content
    if path.suffix.lower() in (".pkl", ".pickle", ".p", ".npy"):
        raise BadFile(
            path, "is not read, since loading it could run code. Save it with np.savez(file, K=..., dist=...)."
        )
    text = read_user_text(path).strip()
    if path.suffix.lower() == ".toml":
        return tomllib.loads(text)
    if text.startswith(("<", "%YAML:")) or (text.startswith(("%YAML", "{")) and "opencv-matrix" in text):
        import cv2

        try:
            storage = cv2.FileStorage(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            return _node_content(storage.root())
        except (cv2.error, SystemError) as error:  # the constructor's cv2.error arrives wrapped in a SystemError
            raise BadFile(path, "is not a readable OpenCV calibration file") from error
    if path.suffix.lower() == ".json":
        return json.loads(text)
    import yaml

    return next(yaml.load_all(text, yaml.BaseLoader), None)  # `rostopic echo` writes a document for each message


def _node_content(node: Any) -> Any:
    if node.isMap():
        return {name: _node_content(node.getNode(name)) for name in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_node_content(node.at(index)) for index in range(node.size())]
    return node.string() if node.isString() else node.real()


def _cameras_in(content: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each group that describes a camera, with its name and with plain keys."""
    if not isinstance(content, Mapping) or depth > _DEEPEST_GROUP:
        return
    group = {_plain(key): value for key, value in content.items()}
    for key in (*_KEYS["matrix"], *_KEYS["lens"]):  # such as intrinsics: {fx, fy, cx, cy}
        if _is_group(group.get(key)):
            group |= {_plain(inner): value for inner, value in group.pop(key).items()}
    if any(key in group and not _is_group(group[key]) for key in (*_KEYS["matrix"], "fx", *_KEYS_OF_OTHER_MODELS)):
        yield name, group
    else:
        for key, value in content.items():
            yield from _cameras_in(value, f"{name}.{key}" if name else key, depth + 1)


def _is_group(value: Any) -> bool:
    """As opposed to a matrix, which FileStorage and ROS also write as a mapping."""
    return isinstance(value, Mapping) and "data" not in value


def _calibration(path: Path, group: dict[str, Any]) -> Calibration:
    given = {what: group[key] for what, keys in _KEYS.items() for key in reversed(keys) if key in group}
    lens = _lens(path, given, group)  # first, since another model's name says more than its odd intrinsics
    K = _numbers(given["matrix"] if "matrix" in given else [given.get(name) for name in ("fx", "fy", "cx", "cy")])
    if len(K) == 4:
        K = np.array([K[0], 0, K[2], 0, K[1], K[3], 0, 0, 1])
    K = K.reshape(3, 3) if len(K) == 9 else K
    is_transposed = K.shape == (3, 3) and K[2, :2].any() and not K[:2, 2].any()
    K = checked_intrinsics(path, K.T if is_transposed else K)

    sides = _numbers(
        [given["width"], given["height"]] if given.keys() >= {"width", "height"} else given.get("size", [])
    )
    # MATLAB counts pixels from 1, and gives a size as rows and columns. Until R2022b it also transposed the matrix.
    if "radial" in given or (is_transposed and path.suffix.lower() == ".mat"):
        K[:2, 2] -= 1
        sides = sides[::-1] if "size" in given else sides
    if len(sides) and not (len(sides) == 2 and ((sides > 0) & (sides < 1e6)).all()):
        raise BadFile(path, "the picture size is not two positive numbers")
    return Calibration(K, lens, (int(sides[0]), int(sides[1])) if len(sides) else None, _extrinsics(given))


def _lens(path: Path, given: dict[str, Any], group: dict[str, Any]) -> Array:
    if foreign := _KEYS_OF_OTHER_MODELS.keys() & group.keys():
        raise _other_model(path, _KEYS_OF_OTHER_MODELS[min(foreign)])
    models = _named_models(group)
    flag = str(np.squeeze(given.get("is_fisheye", 0))).lower() not in ("0", "0.0", "false", "no")
    fisheye_models = [model for model in models if is_fisheye_model(path, model)]  # which refuses any unknown one
    is_fisheye = flag or bool(fisheye_models)

    if "lens" in given:
        lens = _numbers(given["lens"])
    elif "radial" in given:
        radial = _numbers(given["radial"])
        lens = np.concatenate(
            [radial[:2], _numbers(given.get("tangential", [0, 0])), radial[2:] if radial[2:].size else [0]]
        )
    elif "k1" in group:
        if not is_fisheye and "k4" in group and "p1" not in group:
            raise BadFile(path, "has k1 to k4 and no p1. If the lens is a fisheye, add distortion_model: fisheye.")
        names = ("k1", "k2", "k3", "k4") if is_fisheye else _COEFFICIENTS
        others = [name for name in _COEFFICIENTS if name not in names]  # a fisheye is refused below if it has any
        lens = _numbers([group.get(name, 0) for name in (*names, *others)])
    else:
        lens = np.empty(0)
    if not len(lens) and "none" in map(_plain, models):
        return full_lens([0])

    if not len(lens):
        raise BadFile(path, "lacks distortion_coefficients. For a lens without distortion, give five zeros.")
    if is_fisheye:
        if len(lens) < 4 or lens[4:].any() or not np.isfinite(lens).all():
            raise BadFile(path, "the distortion of a fisheye lens is not the four numbers k1, k2, k3, k4")
        return fisheye_lens(lens[:4])
    if len(lens) not in (4, 5, 8, 12, 14) or not np.isfinite(lens).all():
        raise BadFile(path, "the distortion is not 4, 5, 8, 12 or 14 finite numbers in OpenCV's order")
    if len(lens) == 4 and lens.any() and not ("is_fisheye" in given or set(map(_plain, models)) & set(_USUAL_MODELS)):
        raise BadFile(
            path,
            "has four distortion coefficients, which may be a fisheye's k1 to k4 or the usual k1, k2, p1, p2. "
            "Add distortion_model, as fisheye or plumb_bob.",
        )
    return full_lens(lens)


def _named_models(group: dict[str, Any]) -> list[str]:
    """The names that a camera's group gives to its lens model."""
    models = []
    for key in (*_VAGUE_MODEL_KEYS, *_MODEL_KEYS):
        if isinstance(group.get(key), Mapping | None):
            continue
        model = str(group[key]).removeprefix("distortion.")  # as RealSense prints one
        if model and (key in _MODEL_KEYS or _plain(model) in _USUAL_MODELS or _LIKE_A_MODEL.search(_plain(model))):
            models.append(model)
    return models


def _extrinsics(given: dict[str, Any]) -> Array | None:
    """They are optional, so unsound ones are passed over."""
    try:
        pose = np.column_stack([_numbers(given["rotation"]).reshape(3, 3), _numbers(given["translation"]).reshape(3)])
    except (KeyError, TypeError, ValueError):
        return None
    return pose if np.isfinite(pose).all() else None


def _numbers(value: Any) -> Array:
    """A matrix in any nesting, or as FileStorage and ROS write one, flattened row by row."""
    if not isinstance(value, Mapping):
        return np.array(value, float).ravel()
    return np.array(value["data"], np.float32 if value.get("dt") == "f" else float).astype(float).ravel()


def _plain(name: object) -> str:
    return "".join(filter(str.isalnum, str(name))).lower()
