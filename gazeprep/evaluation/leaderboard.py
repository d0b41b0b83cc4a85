"""The file that a dataset's evaluation server takes. It has no keys, so one missing line would shift all later ones."""

from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import finite_rows, lookup
from gazeprep._util.outputs import Output
from gazeprep.datasets.manifest import find_manifest, load_manifest
from gazeprep.errors import GazeprepError
from gazeprep.evaluation.scoring import ScoredPredictions
from gazeprep.geometry import gaze_to_pitchyaw, norm_rotation, rotate
from gazeprep.status import Status
from gazeprep.store.reader import Store


@dataclass(frozen=True)
class Leaderboard:
    """A submission file for a dataset's evaluation server.

    Attributes:
        path: The file.
        lines: The number of its lines.
        fallbacks: How many of them hold the annotated head's direction, because there was no prediction.
    """

    path: str
    lines: int
    fallbacks: int

    def __str__(self) -> str:
        return f"{self.path}: {self.lines} lines; {self.fallbacks} lack a prediction, and hold the head's direction"


def leaderboard_split(store: Store, force: bool) -> str:
    """The split that the server of the store's dataset scores.

    Raises:
        GazeprepError: There is no such server, or the store lacks rows of that split. `force` accepts rows whose
            picture is missing, which keep their line.
    """
    manifest, recipe = find_manifest(store.recipe.dataset), store.recipe
    if manifest is None or manifest.leaderboard_split is None:
        raise GazeprepError(f"{store.path} is a store of {recipe.dataset}, which has no leaderboard")
    subjects = set(manifest.splits[manifest.leaderboard_split])
    spans = [span for span in store.spans() if span.split == manifest.leaderboard_split]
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
    return manifest.leaderboard_split


def write_leaderboard(scored: ScoredPredictions, output: Output, force: bool) -> Leaderboard:
    """Draft a line `pitch,yaw` for each row: radians in the normalized frame of the annotated pose.

    Raises:
        GazeprepError: A good row has no prediction, and `force` is off.
    """
    if scored.missing.any() and not force:
        raise GazeprepError(
            f"{scored.name} has no prediction for {scored.missing.sum()} test rows, such as "
            f"{scored.errors.index[scored.missing.argmax()]}. Add --force to give them the head's direction."
        )
    head = scored.read("camera/head")
    if scored.store.recipe.prenormalized:
        rotation = scored.read("norm/rotation")
    else:
        rotation = norm_rotation(scored.read("camera/origin"), head)
    missed = ~finite_rows(scored.gaze)
    # The fallback is the annotated head's direction; where even the frame is unknown, a look into the camera.
    pitchyaw = np.nan_to_num(gaze_to_pitchyaw(rotate(rotation, np.where(missed[:, None], -head[..., 2], scored.gaze))))

    # Subjects as the official split file lists them, then frame by frame. A store goes camera by camera.
    listed = load_manifest(scored.store.recipe.dataset).splits[scored.selection.spans[0].split]
    official = lookup(scored.read("subject"), np.array(listed, object))
    order = np.lexsort((scored.read("camera_id").astype(str), scored.read("frame"), official))
    order = order[official[order] >= 0]
    np.savetxt(output.draft(output.main), pitchyaw[order], "%.8f", ",")
    return Leaderboard(str(output.path), len(order), int(missed[order].sum()))
