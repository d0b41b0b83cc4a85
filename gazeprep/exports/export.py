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
from gazeprep.exports.formats import ALL_OPTIONS, FORMATS, ExportOptions
from gazeprep.exports.samples import Faces, Samples, rules_of
from gazeprep.store.reader import Store, open_store, select_spans
from gazeprep.view_table import EYE_VIEWS

log = logging.getLogger(__name__)
RECORD = "gazeprep_export.json"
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
        left_out = f"; left out: {_counts(self.left_out)}" if self.left_out else ""
        return f"{self.samples} samples of {self.view} at {self.size} px as {self.format}{left_out}\n{self.path}"


@ExportOptions.document
def export(store: PathLike | Store, out: PathLike, format: str, *, progress: bool = True, **given: Any) -> Export:
    """Write the good rows of a store in a format that other trainers read. See docs/exports.md.

    Args:
        store: The store, or its path.
        out: The folder. The files appear in it once all are whole.
        format: A name in `exports.formats.FORMATS`, such as "gazehub" or "xgaze-h5".
        progress: Whether to show a progress bar in a terminal.
        **given: The options below, and the format's own.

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
    return ", ".join(f"{count} {reason}" for reason, count in counts.items())
