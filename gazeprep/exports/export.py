"""`gazeprep export`: a store in a format that existing trainers read."""

import json
import logging
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from gazeprep._util.names import name_list
from gazeprep._util.outputs import output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.exports.formats import ALL_OPTIONS, FORMATS, ExportOptions, GazeHubOptions, H5Options
from gazeprep.exports.samples import Faces, Samples, rules_of
from gazeprep.store.reader import Store, open_store, select_spans
from gazeprep.view_table import EYE_VIEWS

log = logging.getLogger(__name__)
RECORD = "gazeprep_export.json"
_ADVICE = {
    "partial_frame": "another camera's picture of the same frame is missing, so readers that work out the camera from "
    "the row number would go wrong; --partial-frames keeps them",
    "listed_but_absent": "the sample lists name them, but the store has no good row for them",
    "unlabelled": "they have no gaze, which this layout needs; --layout xgaze keeps them",
}
_REASONS = {
    "failed": "that failed in the build",
    "partial_frame": "in incomplete frames",
    "listed_but_absent": "listed but not in the store",
    "not_listed": "not in the sample lists",
    "unlabelled": "without gaze",
}


@dataclass(frozen=True)
class Export:
    """What `export` wrote. It can be used as the path of its folder."""

    path: Path
    format: str
    view: str
    size: int  # the side of the faces, in pixels
    samples: int
    left_out: dict[str, int]  # by reason
    subjects: dict[str, str]  # the store's names to those in file names
    cameras: dict[str, int]  # the store's names to their numbers in the files

    def __fspath__(self) -> str:
        return str(self.path)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for JSON."""
        return vars(self) | {"path": str(self.path)}

    def __str__(self) -> str:
        left_out = f" Left out: {_counts(self.left_out)}." if self.left_out else ""
        written = f"Exported {self.samples} samples of the {self.view} view at {self.size} px as {self.format}."
        return f"{written}{left_out}\n{self.path}"


@GazeHubOptions.document
@H5Options.document
def export(store: PathLike | Store, out: PathLike, format: str, *, progress: bool = True, **given: Any) -> Export:
    """Write the good rows of a store in a format that other trainers read.

    Rows that failed are never exported, and unknown values are NaN. An interrupted export starts over. A subject or
    split whose name is not just ASCII letters, digits, `_` and `-`, or differs from another only in case, gets a plain
    name with a hash. `gazeprep_export.json` maps those names and the camera numbers, and holds the recipe and licence.

    **`xgaze-h5`** writes one HDF5 file for each subject, such as `train/subject0000.h5`. Each has these arrays:

    | Array | Shape | Content |
    |---|---|---|
    | `face_patch` | N, size, size, 3 | uint8, BGR, compressed with LZF, one chunk for each face |
    | `face_gaze`, `face_head_pose` | N, 2 | Pitch and yaw in radians; no `face_gaze` where labels are withheld |
    | `face_mat_norm` | N, 3, 3 | The rotation from the camera to the view |
    | `frame_index`, `cam_index` | N, 1 | Cameras count from 0, as in the official script |
    | `key` | N | The store's key, which other readers ignore |

    `train_test_split.json` lists the files, ETH-XGaze's in the official order. The split `all` is written as `train`.
    ETH-XGaze's `test_specific` is the folder `test_person_specific`, and is listed under both names. Some readers take
    a missing label for zero, so the rows without gaze in a split that has gaze go to `SPLIT.unlabelled`. ETH-XGaze's
    rows go frame by frame, and other datasets keep the store's order. A large export runs in Dask processes.

    **`gazehub`** writes JPEG files of quality 95 under `Image/`, and copies those of a `jpeg` store unless they are
    resized or mirrored. A label file has a header and one line for each sample. Its layout is the dataset's own or else
    `mpii`, in which any dataset can be written:

    - `mpii` (`Image/p00/face/1.jpg`, `Label/p00.label`):
      `Face Left Right Origin WhichEye 3DGaze 3DHead 2DGaze 2DHead Rmat Smat GazeOrigin`
    - `eyediap` (`Image/p1/face/1.jpg`, `Label/p1.label`):
      `Face Left Right metapath 3DGaze 3DHead 2DGaze 2DHead Rvec Svec GazeOrigin`
    - `xgaze` (`Image/train/subject0000/1.jpg`, `Label/train.label`):
      `face gaze head origin cam_index frame_index normmat`
    - `gaze360` (`Image/train/Face/1.jpg`, `Label/train.label`): `Face Left Right Origin 3DGaze 2DGaze`

    Angles are yaw and pitch in radians, except in `xgaze`, which has pitch first and adds `trainYP.label` with yaw
    first. With several splits, the first two layouts write a folder for each, as in `Label/train/train01.label`.
    `3DHead`, `Rmat` and `Rvec` are rotation vectors. `Smat` is (1, 1, 600 mm / distance), or all 1 for `crop`, and
    `GazeOrigin` is the gaze's origin after that rotation and scale. In `gaze360`, `3DGaze` has x to the left and y up,
    and that dataset's own crops carry its published label. Only `xgaze` keeps rows without gaze: they lack the `gaze`
    field and get no `YP` file.

    A store with eye views also gives grey, histogram-equalized eye pictures, and a row with a failed eye is left out.
    As in GazeHub, `left` is the eye on the picture's left, which is the store's `eye_right`. In `xgaze`, the two paths
    end the line. Without eye views, `Left` and `Right` are `none`.

    With `sample_lists`, both formats follow MPIIGaze's lists in order, repeats included. A `right` line is mirrored:
    the pictures are flipped, the eyes trade places, and the gaze, the head and `face_mat_norm` are mirrored, while
    `Rmat` stays, as in GazeHub's files. Without the lists, each picture appears once and `WhichEye` is `left`.

    Args:
        store: The store, or its path.
        out: The folder. The files appear in it once all are whole.
        format: "gazehub" or "xgaze-h5".
        progress: Whether to show a progress bar in a terminal.
        **given: The options below. `gazehub` also takes `layout`; `xgaze-h5` also takes `partial_frames` and
            `scheduler`.

    Returns:
        What was written and what was left out.
    """
    options = _checked_options(format, given)
    exporter = import_module(FORMATS[format].module)
    store = open_store(store)
    view = options.view or rules_of(store).view
    store.require_view(view)

    [spans] = select_spans([store], name_list(options.split), name_list(options.subjects))
    eyes = EYE_VIEWS if store.recipe.eyes and FORMATS[format].has_eyes else ()
    samples = Samples(store, spans, (view, *eyes))
    faces = Faces(store, view, options.size or store.recipe.size, samples.rules)
    if options.sample_lists is not None:
        samples.follow_lists(options.sample_lists)
    exporter.leave_out(samples, options)
    left_out = dict(+samples.left_out)
    notes = [
        f"{left_out[reason]} samples are left out: {text}" for reason, text in _ADVICE.items() if reason in left_out
    ]
    if not len(samples):
        raise GazeprepError(
            ". ".join([f"{store.path} has nothing to export ({_counts(left_out) or 'no rows'})", *notes])
        )
    for note in notes:
        log.warning("%s", note)
    if options.size is None and faces.size not in (224, 448):
        log.info("The faces are %d px. Most trainers expect 224, which --size 224 gives.", faces.size)

    with output_folder(out, "export", [RECORD], overwrite=options.overwrite, inputs=[store.path]) as output:
        counts = exporter.write(faces, samples.parts(), output, options)
        with progress_bar("exporting", len(samples), "samples", progress) as bar, closing(counts):
            for count in counts:
                bar.update(count)
        result = Export(
            output.folder, format, view, faces.size, len(samples), left_out, samples.subjects, samples.cameras
        )
        record = {name: value for name, value in vars(result).items() if name != "path"}
        record |= {name: getattr(store.attrs, name) for name in ("recipe", "fingerprint", "dataset")}
        output.draft(RECORD).write_text(json.dumps(record, indent=1))
    return result


def _checked_options(format: str, given: dict[str, Any]) -> ExportOptions:
    if format not in FORMATS:
        raise UsageError(f"format is {format!r}; choose from {', '.join(FORMATS)}")
    holder = FORMATS[format].options
    if foreign := [name for name in ALL_OPTIONS if given.get(name) and name not in holder.declared()]:
        raise UsageError(f"{foreign[0]} does not apply to format {format}")
    return holder.of(given, others=ALL_OPTIONS)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {_REASONS.get(reason, reason)}" for reason, count in counts.items())
