"""MPIIGaze's evaluation lists, which define the 45,000-sample protocol on MPIIFaceGaze's pictures."""

import os
from itertools import chain
from pathlib import Path

from gazeprep._util.file_errors import read_text
from gazeprep.datasets.layouts import walk
from gazeprep.datasets.mpii.reader import CAMERA, SUBJECT, days_and_frames
from gazeprep.errors import GazeprepError

_FOLDER = "sample list for eye image"
_WHERE = f"They come with MPIIGaze, a separate download, in 'Evaluation Subset/{_FOLDER}'."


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
    # The download has other folders of p00.txt to p14.txt, beside and above the one with the lists.
    listings = sorted(chain(*walk(folder)), key=lambda listing: listing.path.name.lower() != _FOLDER)
    found = (listing.files_like(rf"{SUBJECT}\.txt") for listing in listings)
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
