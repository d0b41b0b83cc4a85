"""Revisions of the code that makes rows. A store records them, and a build makes rows of an older one again.

Raise a number with any change that alters the pixels, matrices or labels that this part gives for the same input. A
reader has its own, `Release.revision`. A test fails on such a change until the number is raised.
A part that is not listed has revision 1.
A change that concerns only some rows is better made a column of their table, which `pipeline.digests` then takes in.
"""

from gazeprep.recipe import Recipe

REVISIONS = {
    "decoding": 1,  # of pictures and videos, and the resampler
    "crop": 1,
    "norm": 1,
    "eye_left": 1,
    "eye_right": 1,
    "master": 1,
    "gt": 1,
    "insightface": 1,
}


def revisions_for(recipe: Recipe, reader: int) -> dict[str, int]:
    """The revisions of the parts that a recipe uses, with that of the dataset's reader."""
    return {"reader": reader} | {part: REVISIONS.get(part, 1) for part in ("decoding", recipe.detector, *recipe.views)}
