"""The file that ETH-XGaze's evaluation server takes. It has no keys, so one missing line would shift all later ones."""

from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import finite_rows
from gazeprep._util.outputs import Output
from gazeprep.datasets.manifest import load_manifest
from gazeprep.errors import GazeprepError
from gazeprep.evaluation.scoring import Answers
from gazeprep.geometry import gaze_to_pitchyaw, norm_rotation, rotate
from gazeprep.status import Status
from gazeprep.store.reader import Store


@dataclass(frozen=True)
class Leaderboard:
    path: str
    lines: int
    fallbacks: int

    def __str__(self) -> str:
        return f"{self.path}: {self.lines} lines, {self.fallbacks} of them a fallback for a face that was not seen"


def require_whole_test_set(store: Store, force: bool) -> None:
    """`force` accepts rows whose picture is missing, which keep their line; nothing accepts missing rows."""
    manifest, recipe = load_manifest("xgaze"), store.recipe
    if recipe.dataset != "xgaze":
        raise GazeprepError(f"{store.path} is of {recipe.dataset}, and the leaderboard is ETH-XGaze's")
    subjects = set(manifest.splits["test"])
    spans = [span for span in store.spans() if span.split == "test"]
    status = store.read("status")
    lacks = {
        "subjects": sorted(subjects - {span.subject for span in spans}),
        "cameras": sorted(set(manifest.cameras) - set(recipe.cameras or ())),
        "rows": [f"{reason} {count}" for reason, count in store.log.frames_without_row(subjects).items()],
        "pictures of": sorted(
            {
                span.subject
                for span in spans
                if not force and (status[span.start : span.stop] == Status.MISSING_FILE).any()
            }
        ),
    }
    if lacking := "; ".join(f"{what} {', '.join(names)}" for what, names in lacks.items() if names):
        raise GazeprepError(f"{store.path} is partial, and the leaderboard needs every test row. It lacks {lacking}.")


def write_leaderboard(answers: Answers, output: Output) -> Leaderboard:
    """`pitch,yaw` in the normalized frame of the annotated pose, whichever view the model saw."""
    head = answers.read("camera/head")
    if answers.store.recipe.prenormalized:
        rotation = answers.read("norm/rotation")
    else:
        rotation = norm_rotation(answers.read("camera/origin"), head)
    missed = ~finite_rows(answers.gaze)
    # The fallback is the annotated head's direction; where even the frame is unknown, a look into the camera.
    pitchyaw = np.nan_to_num(gaze_to_pitchyaw(rotate(rotation, np.where(missed[:, None], -head[..., 2], answers.gaze))))

    # Subjects as the official split file lists them, then frame by frame. A store goes camera by camera.
    place = {subject: index for index, subject in enumerate(load_manifest("xgaze").splits["test"])}
    official = np.array([place.get(subject, -1) for subject in answers.subject])
    order = np.lexsort((answers.read("camera_id").astype(str), answers.read("frame"), official))
    order = order[official[order] >= 0]
    np.savetxt(output.draft(output.main), pitchyaw[order], "%.8f", ",")
    return Leaderboard(str(output.path), len(order), int(missed[order].sum()))
