"""MPIIGaze's evaluation lists, which define the 45,000-sample protocol on MPIIFaceGaze's pictures."""

import os
from pathlib import Path

from gazeprep._util.file_errors import read_text
from gazeprep.datasets.layouts import walk
from gazeprep.datasets.mpii.reader import CAMERA, SUBJECT, days_and_frames
from gazeprep.errors import GazeprepError

_WHERE = "They come with MPIIGaze, a separate download, in 'Evaluation Subset/sample list for eye image'."


def read_sample_lists(folder: str | os.PathLike[str]) -> list[tuple[str, bool]]:
    """Read MPIIGaze's evaluation lists.

    Args:
        folder: The folder of p00.txt to p14.txt, or one a little above it.

    Returns:
        Each sample as (key, mirrored), by subject and then in list order, with repeats. `right` rows are mirrored.

    Raises:
        GazeprepError: There are no lists, or one is damaged.
    """
    folder = Path(folder).expanduser()
    found = (listing.files_like(rf"{SUBJECT}\.txt") for level in walk(folder) for listing in level)
    lists = next(filter(None, found), None)
    if lists is None:
        raise GazeprepError(f"{folder} holds no sample lists (p00.txt to p14.txt). {_WHERE}")
    samples = []
    for name, path in sorted(lists.items()):
        rows = {number: line.split() for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()}
        if not rows:
            raise GazeprepError(f"{path} is empty. {_WHERE}")
        days, frames = days_and_frames([fields[0] for fields in rows.values()])
        for (number, fields), day, frame in zip(rows.items(), days.tolist(), frames.tolist(), strict=True):
            if frame < 0 or fields[1:] not in (["left"], ["right"]):
                raise GazeprepError(f"{path}:{number} is not a line of a sample list ('day08/0069.jpg left'). {_WHERE}")
            samples.append((f"mpii/{name.removesuffix('.txt')}/day{day:02d}/{CAMERA}/{frame}", fields[1] == "right"))
    return samples
