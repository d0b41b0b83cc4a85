"""ETH-XGaze: 110 people before 18 cameras. There is a reader for each form in which a lab may have it.

raw.py                  the pictures, with their annotations and calibration
patches.py              the normalized patches alone
annotated_patches.py    the patches, with the annotations and calibration beside them
"""

from pathlib import Path

from gazeprep._util.archives import in_archive, must_be_extracted, on_disk
from gazeprep.datasets.files import Listing, holds_pictures, locate
from gazeprep.datasets.layouts import find_root, has_layout, walk
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.release import Release, Selection
from gazeprep.datasets.xgaze.annotated_patches import XGazeAnnotatedPatches
from gazeprep.datasets.xgaze.common import SUBJECT
from gazeprep.datasets.xgaze.patches import XGazePatches
from gazeprep.datasets.xgaze.raw import XGaze


def open_xgaze(raw: Path, selection: Selection) -> Release:
    """The reader of what lies at `raw`. Pictures come before patches."""
    root, layout = find_root(raw, XGaze.name)
    if layout == "patches":
        return XGazePatches(root, selection)
    splits = Listing(locate(root, "data")).folders_like("(?!annotation_).*").values()
    subjects = (subject for split in splits for subject in Listing(split).folders_like(SUBJECT).values())
    if not any(holds_pictures(subject, r"frame\d+") for subject in subjects):
        for level in walk(root):
            if patches := [it.path for it in level if has_layout(it, load_manifest(XGaze.name).layouts["patches"])]:
                if in_archive(root):
                    raise must_be_extracted(on_disk(root))
                return XGazeAnnotatedPatches(root, selection, patches[-1])  # of xgaze_224 and xgaze_448, the finer
    return XGaze(root, selection)


READER = open_xgaze
