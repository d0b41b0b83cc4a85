"""`gazeprep contact evaluate`: the detector and two baselines against given labels."""

from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array
from gazeprep._util.outputs import Output, output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.strict_json import write_json
from gazeprep.contact import plots
from gazeprep.contact.clusters import NoContactCluster, find_clusters
from gazeprep.contact.detector import EyeContactDetector
from gazeprep.contact.observations import LABEL, Observations, has_labels, observe
from gazeprep.contact.scores import BUCKETS, Score, best_threshold, camera_angle, head_bucket
from gazeprep.contact.settings import ContactOptions, Settings
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.store.reader import Store
from gazeprep.training.selection import Stores, open_stores

METHODS = ("unsupervised", "supervised", "gaze_angle")
_FILES = ("scores.json", "plane.png", "bars.png", "buckets.png")


@dataclass(frozen=True)
class Group:
    """A group of labelled frames, such as those of one visibility category, and each method's score on it.

    Attributes:
        frames: How many frames it has.
        no_face_share: The share of them that have no usable face.
        faces: Each method's score on the frames with a face.
        all_frames: Each method's score on all frames, where one without a usable face counts as "no eye contact".
    """

    frames: int
    no_face_share: float
    faces: dict[str, Score]
    all_frames: dict[str, Score]


@dataclass
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        protocol: "leaving one person out" or "across datasets".
        settings: How the detectors were fitted.
        overall: The scores on all labelled frames.
        visibility: The scores for each value of the column `visibility`.
        head_pose: The scores in 5 x 5 ranges of head pose, by pitch and then by yaw, from negative to positive angles.
        notes: What was left out, and which fits were refused.
        files: The files that were written.
    """

    protocol: str
    settings: Settings
    overall: Group
    visibility: dict[str, Group]
    head_pose: list[list[Group]]
    notes: list[str]
    files: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """All of it, as `--json` prints it."""
        return asdict(self) | {"head_pose_buckets_degrees": list(BUCKETS)}

    def __str__(self) -> str:
        rows = [("frames without a face left out", self.overall, self.overall.faces)]
        rows += [(f"  {name}", group, group.faces) for name, group in self.visibility.items()]
        rows += [("counting them as no eye contact", self.overall, self.overall.all_frames)]
        table = {
            name: {"frames": it.frames, "no face": f"{it.no_face_share:.1%}", **scores} for name, it, scores in rows
        }
        scores = [[group.faces[METHODS[0]] for group in groups] for groups in self.head_pose]
        grid = [[f"{one.pooled:.2f} ({one.frames})".replace("nan", "-") for one in row] for row in scores]
        return "\n".join(
            [
                f"Matthews correlation (1 is perfect, 0 is chance), mean ± SD over people, {self.protocol}",
                pd.DataFrame.from_dict(table, orient="index").to_string(),
                "",
                "The unsupervised score by head pose in degrees, over all people, with the number of frames",
                pd.DataFrame(grid, BUCKETS, pd.Index(BUCKETS, name="pitch \\ yaw")).to_string(),
                *([""] if self.notes else []),
                *self.notes,
                *self.files,
            ]
        )


@ContactOptions.document
@Settings.document
def evaluate(
    run: PathLike,
    stores: Stores,
    out: PathLike | None = None,
    *,
    train: Stores | None = None,
    progress: bool = True,
    **given: Any,
) -> Evaluation:
    """Score the eye-contact detector and two baselines against your own labels.

    Build the stores from a table with the columns `subject` and `eye_contact`, which holds 1 or 0, yes or no, or
    nothing. An optional column `visibility` sorts the frames into categories of your choice, which are also scored
    separately.

    | Method | What it learns from |
    |---|---|
    | `unsupervised` | The labels that clustering gives, as in `fit` |
    | `supervised` | Your labels, with the same classifier |
    | `gaze_angle` | Your labels, to find the best threshold on the angle by which the gaze misses the camera |

    The score is the Matthews correlation. It is undefined, and left out, where all labels are the same. A fit that is
    refused scores 0, and gets a note.

    Scores are also given by the head's pitch and yaw in the normalized camera, in ranges that end at ±10° and ±20°.
    That head pose is the annotated one, or else the model's, or else the one fitted to detected points.

    Args:
        run: The gaze model: a run's folder, or a checkpoint file.
        stores: One store or several, with labels. `split` and `subjects` select among their rows.
        out: A folder for `scores.json` and the pictures `plane.png`, `bars.png` and `buckets.png`. Without it, nothing
            is written.
        train: Other stores to fit on, with all their rows. Without them, each person is scored by detectors that were
            fitted on all the other people.
        progress: Whether to show progress bars.
        **given: The options below.

    Returns:
        The scores: overall, by visibility and by head pose.

    Raises:
        GazeprepError: A store has no valid labels, or there is only one person and no `train`.
    """
    options = ContactOptions.of(given, others=Settings.declared())
    settings = Settings.of(given, others=ContactOptions.declared())
    tested, fitted_on = open_stores(stores), open_stores(train) if train else []
    for store in tested + [store for store in fitted_on if LABEL in store]:
        _require_labels(store)
    if both := {store.path for store in tested} & {store.path for store in fitted_on}:
        raise UsageError(f"{min(both)} would be scored on its own training frames; leave out --train")
    guard = (
        nullcontext() if out is None else output_folder(out, "contact evaluate", _FILES, overwrite=options.overwrite)
    )
    with guard as output:
        test = observe(run, tested, options, progress)
        training = observe(run, fitted_on, replace(options, split=None, subjects=None), progress) if train else None
        result = score(test, training, settings)
        if output:
            _write(result, training or test, output)
            result.files = output.files
    return result


def score(test: Observations, training: Observations | None, settings: Settings) -> Evaluation:
    """Score `test` by detectors fitted on `training`; without it, each person by those fitted on all the others."""
    person, face = test.identity["subject"], test.faces(settings.min_confidence)
    scored = ~np.isnan(test.label) & test.readable
    notes = [] if scored.all() else [f"{np.sum(~scored)} frames are not scored: they lack a label or a picture."]
    source = training or test
    if training is None and len(set(person[scored])) < 2:
        raise GazeprepError(
            "leaving one person out needs labels of two subjects or more. Add subjects, or fit on others with --train."
        )
    if training and (shared := set(person) & set(training.identity["subject"])):
        notes.append(f"These subjects' names also occur in the training stores: {', '.join(sorted(shared))}.")
    methods = METHODS if np.isfinite(source.label).any() else METHODS[:1]
    if methods != METHODS:
        notes.append("The training stores have no labels, so there are no baselines.")

    predicted = {method: np.zeros(len(person), bool) for method in methods}
    folds = _folds(person, scored & face, source.faces(settings.min_confidence), training is not None)
    for (name, fit_rows, rows), method in product(folds, methods):
        try:
            predicted[method][rows] = _verdicts(method, settings, source, fit_rows, test, rows)
        except GazeprepError as error:
            notes.append(f"{method}, {name}: not fitted, and scored as never finding eye contact: {error}")

    def group(members: Array) -> Group:
        rows = scored & members
        faces, every = (
            {method: Score.of(test.label[these], said[these], person[these]) for method, said in predicted.items()}
            for these in (rows & face, rows)
        )
        return Group(int(rows.sum()), float(np.mean(~face[rows])) if rows.any() else np.nan, faces, every)

    pitch, yaw = head_bucket(test.head_degrees).T
    if unposed := np.sum(scored & face & (pitch < 0)):
        notes.append(f"{unposed} faces have no head pose, and are left out of the scores by head pose.")
    return Evaluation(
        "across datasets" if training else "leaving one person out",
        settings,
        group(scored),
        {name: group(test.visibility == name) for name in sorted(set(test.visibility[scored]) - {""})},
        [[group((pitch == row) & (yaw == column)) for column in range(len(BUCKETS))] for row in range(len(BUCKETS))],
        notes,
    )


def _folds(person: Array, tested: Array, usable: Array, across_datasets: bool) -> list[tuple[str, Array, Array]]:
    """Each fold's name, its part of the `usable` frames to fit on, and its part of the `tested` ones."""
    if across_datasets:
        return [("on the training stores", usable, tested)] if tested.any() else []
    return [
        (f"without {name}", usable & (person != name), tested & (person == name)) for name in np.unique(person[tested])
    ]


def _verdicts(
    method: str, settings: Settings, source: Observations, fit: Array, test: Observations, rows: Array
) -> Array:
    detector = EyeContactDetector(**asdict(settings))
    if method == "unsupervised":
        return detector.fit(source.features, np.where(fit[:, None], source.origin, np.nan), source.gaze).predict(
            test.features[rows]
        )
    if method == "supervised":
        return detector.fit_labels(source.features, np.where(fit, source.label, np.nan)).predict(test.features[rows])
    angle = camera_angle(source.origin, source.gaze)
    known = fit & np.isfinite(angle + source.label)
    if len(set(source.label[known])) < 2:
        raise GazeprepError("the labels need frames both with and without eye contact")
    return camera_angle(test.origin[rows], test.gaze[rows]) <= best_threshold(angle[known], source.label[known])


def _require_labels(store: Store) -> None:
    if LABEL not in store:
        raise GazeprepError(
            f"{store.path} has no labels of eye contact. Build it from a table with a column eye_contact."
        )
    values = store[LABEL]
    wrong = values[~np.isin(values, (0, 1)) & ~np.isnan(values)] if has_labels(store) else values[values != ""]
    if len(wrong):
        found = ", ".join(map(repr, sorted(set(wrong.tolist()))[:8]))
        raise GazeprepError(f"eye_contact in {store.path} must be 1 or 0, yes or no, or empty; it holds {found}")


def _write(result: Evaluation, source: Observations, output: Output) -> None:
    scores, plane, bars, buckets = _FILES
    faces = source.faces(result.settings.min_confidence)
    with suppress(NoContactCluster):  # too few points to draw; the notes say so
        plots.plot_plane(find_clusters(source.origin[faces], source.gaze[faces], result.settings), output.draft(plane))
    overall = {"all frames": result.overall.all_frames, "with a face": result.overall.faces}
    by_visibility = {name: group.faces for name, group in result.visibility.items()}
    plots.plot_bars(overall | by_visibility, result.protocol, output.draft(bars))
    plots.plot_buckets([[group.faces for group in row] for row in result.head_pose], output.draft(buckets))
    write_json(output.draft(scores), {name: value for name, value in result.to_dict().items() if name != "files"})
