"""`gazeprep export`: a store in a format that existing trainers read."""

import json
import logging
import os
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gazeprep._util.names import Names, name_list
from gazeprep._util.outputs import output_folder
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.exports.gazehub import EYE_VIEWS, HEADERS, write_gazehub
from gazeprep.exports.samples import Faces, Samples
from gazeprep.exports.xgaze_h5 import write_xgaze_h5
from gazeprep.store.reader import Store, open_store, select_spans

log = logging.getLogger(__name__)
FORMATS = ("xgaze-h5", "gazehub")
RECORD = "gazeprep_export.json"
_MOST_THREADS = 8
_ADVICE = {
    "partial_frame": "their frames lack a camera, which would shift readers that take it from the row number; "
    "--partial-frames keeps them",
    "listed_but_absent": "the sample lists name them, but the store has no good row for them",
    "unlabelled": "they have no gaze, which this layout needs; --layout xgaze keeps them",
}


@dataclass(frozen=True)
class Export:
    """What was written. It also serves as the folder's path."""

    path: Path
    format: str
    view: str
    size: int
    samples: int
    left_out: dict[str, int]  # by reason
    subjects: dict[str, str]  # the store's names to those in file names
    cameras: dict[str, int]

    def __fspath__(self) -> str:
        return str(self.path)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"path": str(self.path)}

    def __str__(self) -> str:
        left_out = f"; left out: {_counts(self.left_out)}" if self.left_out else ""
        return f"{self.samples} samples of {self.view} at {self.size} px as {self.format}{left_out}\n{self.path}"


def export(
    store: str | os.PathLike[str] | Store,
    out: str | os.PathLike[str],
    format: str,
    *,
    view: str = "norm",
    size: int | None = None,
    split: Names = None,
    subjects: Names = None,
    sample_lists: str | os.PathLike[str] | None = None,
    layout: str | None = None,
    partial_frames: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Export:
    """Write the good rows of a store into the folder `out`, where the files appear once all are whole."""
    _check_options(format, view, layout, partial_frames, workers, scheduler)
    store = open_store(store)
    dataset, is_h5 = store.recipe.dataset, format == "xgaze-h5"
    if view not in store.views:
        raise StoreError(f"{store.path} has no view {view}: add --view {store.views[0]}")
    faces = Faces(store, view, replace(store.recipe, size=store.recipe.size if size is None else size).size)
    layout = layout or (dataset if dataset in HEADERS else "mpii")

    [spans] = select_spans([store], name_list(split), name_list(subjects))
    samples = Samples(store, spans, (view, *(EYE_VIEWS if store.recipe.eyes and not is_h5 else ())))
    if sample_lists is not None:
        samples.follow_lists(sample_lists)
    if is_h5 or layout == "xgaze":
        samples.separate_unlabelled()
    else:
        samples.drop_unlabelled()
    if is_h5 and dataset == "xgaze" and not partial_frames:
        samples.drop_partial_frames()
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
    if size is None and faces.size not in (224, 448):
        log.info("The faces are %d px. Most trainers expect 224, which --size 224 gives.", faces.size)

    with output_folder(out, "export", [RECORD], overwrite=overwrite, inputs=[store.path]) as output:
        if is_h5:
            counts = write_xgaze_h5(faces, samples.parts, output, workers, scheduler)
        else:
            threads = workers or min(os.cpu_count() or 1, _MOST_THREADS)
            counts = write_gazehub(faces, samples.parts, output, layout, threads)
        bar = tqdm(desc="exporting", total=len(samples), unit=" samples", disable=None if progress else True)
        with bar, closing(counts):
            for count in counts:
                bar.update(count)
        result = Export(
            output.folder, format, view, faces.size, len(samples), left_out, samples.subjects, samples.cameras
        )
        record = {name: value for name, value in result.to_dict().items() if name != "path"}
        record |= {name: getattr(store.attrs, name) for name in ("recipe", "fingerprint", "dataset")}
        output.draft(RECORD).write_text(json.dumps(record, indent=1))
    return result


def _check_options(
    format: str, view: str, layout: str | None, partial_frames: bool, workers: int | None, scheduler: str | None
) -> None:
    choices = {"format": (format, FORMATS), "view": (view, ("norm", "crop")), "layout": (layout or "mpii", HEADERS)}
    for name, (value, known) in choices.items():
        if value not in known:
            raise UsageError(f"{name} is {value!r}; choose from {', '.join(known)}")
    foreign = {"layout": layout} if format == "xgaze-h5" else {"partial_frames": partial_frames, "scheduler": scheduler}
    if given := [name for name, value in foreign.items() if value]:
        raise UsageError(f"{given[0]} does not apply to format {format}")
    if workers is not None and (scheduler or workers < 1):
        raise UsageError("give either scheduler or workers, of which there must be at least 1")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in counts.items())
