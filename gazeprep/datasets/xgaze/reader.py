"""ETH-XGaze: 110 people before 18 cameras. There is a reader for each form in which a lab may have it.

raw.py                  the pictures, with their annotations and calibration
patches.py              the normalized patches alone
annotated_patches.py    the patches, with the annotations and calibration beside them
"""

from pathlib import Path

from gazeprep.datasets.files import Listing, locate
from gazeprep.datasets.layouts import find_root, has_layout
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
    data = Listing(locate(root, "data"))
    if not any(Listing(split).folders_like(SUBJECT) for split in data.folders_like("(?!annotation_).*").values()):
        folders = [root, *Listing(root).folders_like(".*").values()]
        patches = [it for it in folders if has_layout(Listing(it), load_manifest(XGaze.name).layouts["patches"])]
        if patches:  # of xgaze_224 and xgaze_448, the finer
            return XGazeAnnotatedPatches(root, selection, root if root in patches else patches[-1])
    return XGaze(root, selection)


READER = open_xgaze
