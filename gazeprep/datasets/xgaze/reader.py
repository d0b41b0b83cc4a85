"""ETH-XGaze: about 1.08 million pictures of 110 people, taken by 18 cameras of 24 megapixels.

The data is given on request. You can build the raw release (7 TB), or a release of normalized face patches of 224 or
448 pixels (130 or 497 GB).

### Layout of the raw release

```text
xgaze/
  calibration/cam_calibration/cam00.xml         to cam17.xml
  data/annotation_train/subject0000.csv         149 fields a line, or 144 without gaze
  data/train/subject0000/frame0000/cam00.JPG
```

Any folder `data/annotation_NAME` belongs to the pictures in `data/NAME`. If NAME is not a split, each subject gets
their official split.

`--annotations updated` reads the training subjects from the third-party update of
[XGaze3D](https://github.com/ut-vision/XGaze3D). That is `data/annotation_updated/subject0000_update.csv` (or
`_updated.csv`), with `avg_cams_final/subject0000/cam00.xml`. A training subject without an update is reported.

### What the store gets

Keys look like `xgaze/subject0003/train/cam00/12`, where the recording is NAME. A withheld gaze is NaN. The protocol
`crop-paper` takes every picture, and its one fold holds out the last 20 training subjects. Pictures without a line of
annotations, subjects without pictures and bad input are dropped.

Pictures are decoded with their EXIF orientation, and those of cameras 3, 6 and 13 are then turned by 180°. The result
must have the calibration's size: 4000 x 6000 for cameras 4, 5, 8 and 9, and 6000 x 4000 for the others.

The gaze starts midway between the eye corners and the nose corners. The same head has 6.7° less pitch in this dataset's
face model than in MPIIFaceGaze's. `camera/extrinsics` holds each calibration's `cam_rotation` and `cam_translation`,
which XGaze3D finds noisy. `camera/screen` is NaN, since the release is not known to include the screen's pose.

### The patch releases

```text
xgaze_224/train/subject0000.h5                  and likewise in test/ and test_person_specific/
```

These files give only the `norm` view, under the same keys. Head pose and gaze are taken back to the camera frame
through `face_mat_norm`. The camera matrix, extrinsics, origin, target and landmarks are NaN. A gaze of exact zeros
counts as unlabelled.

You get more if you add the annotations and the calibration, which are small downloads from the raw release.

```text
xgaze/xgaze_448/train/subject0000.h5            or xgaze/train/subject0000.h5
xgaze/data/annotation_train/subject0000.csv
xgaze/calibration/cam_calibration/cam00.xml
```

In a folder that has these and no pictures, the patches stand in for the pictures, as a master does. The store then gets
every `camera/*` array, and `--eyes` works. Crops and detectors do not. A view that reaches beyond the patch, or needs
more detail than it has, gets the status `beyond_master`. An annotated frame that the files lack is skipped as
`no_patch`.

Each patch's warp is computed from the annotations by the official rule, and its `face_mat_norm` must agree within 0.5°.

### Self-checks

They need the annotation files. Each is the median over all of a subject's lines, whatever `--cameras` and `--stride`
select. The limits are wide because the official poses are not fitted to the landmarks: the two lie about 7 mm apart in
frontal views, and cameras 5 and 13 have poor landmarks.

| Check | Limit | A failure |
|---|---|---|
| face model against landmarks | 50 mm at the face | costs the subject's rows |
| the same, in the worst camera | 20 mm | warns |
| gaze against the face's direction | 60° | warns |

### What has been checked

- **On real data:** the 18 calibration files, the face model and the lists of the splits. With those cameras, invented
  poses give the official normalization's angles.
- **On synthetic files only:** every CSV file, picture and HDF5 file. No real line or frame has been read, so the limits
  above are estimates.
- **Unverified:**
    - whether portrait pictures are stored upright or with an EXIF tag (both work);
    - that landmarks are in distorted pixels (the difference is under half a pixel of a 224 px patch);
    - the folder names and the CSV layout of `test_specific`;
    - whether the patches' `frame_index` counts from 0 (without annotations, it is used as it stands);
    - whether the 224 px release was reduced from the 448 px one, which would move its eye patches by a quarter pixel.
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
