"""Write a small release in a dataset's raw layout.

A dataset can be synthesized if it has a manifest, and a module of its name in this package that defines `LAYOUT`.
`gazeprep demo` includes it if the manifest's table `synth` has `demo` options.
"""

import operator
import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gazeprep._util.names import Names, name_list
from gazeprep._util.outputs import output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep._util.threads import in_threads
from gazeprep.datasets.manifest import installed_manifests
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.options import SynthOptions
from gazeprep.synth.request import Choice, Layout, Request

_MOST_DEFAULT_WORKERS = 8  # a full XGaze frame takes a quarter of a gigabyte to make


@SynthOptions.document
def synthesize(dataset: str, out: PathLike, **given: Any) -> Path:
    """Render a small release in a dataset's raw layout, from 3D heads whose eyes look at the annotated targets.

    The same options always give the same bytes, and each dataset has other people. A count of subjects, cameras or
    recordings takes them in the order below. The defaults are three subjects and the values in bold.

    | Dataset | Subjects | Frames | Cameras | Recordings |
    |---|---|---|---|---|
    | `mpii` | `p00` to `p14` | **12** | | |
    | `xgaze` | Two of train, one of test, then the rest of both | **2** | **All 18** | |
    | `eyediap` | 1 to 11, 14 to 16, 12, 13 | **40** | **vga**, hd | **CS_M, FT_M, DS_S**, CS_S, FT_S, DS_M |
    | `eve` | One of each split, then the rest | **30** | **webcam_c, basler, webcam_l, webcam_r** | **1** to 60 |
    | `gaze360` | The splits in turn | **12** for each of two tracks | | |
    | `gazecapture` | The splits in turn | **12** | | |

    EYEDIAP's subjects 12 and 13 have only FT recordings. `scale` does not apply to Gaze360 and GazeCapture. By default
    there is one worker for each CPU, up to 8.

    Args:
        dataset: One of the names above.
        out: A folder that is new, or empty apart from hidden files. A run that fails leaves nothing in it.

    Returns:
        That folder.
    """
    options = SynthOptions.of(given)
    datasets = [name for name in installed_manifests() if find_spec(f"{__package__}.{name}")]
    if dataset not in datasets:
        raise UsageError(f"cannot synthesize {dataset!r}: choose from {', '.join(datasets)}")
    layout: Layout = import_module(f"{__package__}.{dataset}").LAYOUT
    root = Path(out).expanduser()
    with output_folder(root, "synth", ledger=False) as output:
        # Not even beside other files: a reader would take synthetic and real subjects for one release.
        if any(output.folder.glob("[!.]*")):
            raise GazeprepError(f"{root} exists and is not an empty folder: name a new one")
        request = Request(
            dataset=dataset,
            root=output.drafts,
            subjects=_choose(dataset, "subjects", layout.subjects, options.subjects),
            cameras=_choose(dataset, "cameras", layout.cameras, options.cameras),
            recordings=_choose(dataset, "recordings", layout.recordings, options.recordings),
            frames=options.frames or layout.frames,
            seed=options.seed,
            scale=options.scale,
            noise_sigma=options.noise * layout.real_noise_sigma,
            independent=options.independent,
        )
        tasks = list(layout.write(request))
        threads = options.workers or min(os.cpu_count() or 1, _MOST_DEFAULT_WORKERS)
        list(progress_bar(f"synth {dataset}", len(tasks), "files", items=in_threads(operator.call, tasks, threads)))
    return root


def _choose(dataset: str, option: str, choice: Choice, wanted: int | Names) -> tuple[str, ...]:
    if wanted is None:
        return choice.names[: choice.default]
    if not choice.names:
        raise UsageError(f"{dataset} has no {option} to choose from")
    if isinstance(wanted, int):
        if not 1 <= wanted <= len(choice.names):
            raise UsageError(f"{option} of {dataset} must be from 1 to {len(choice.names)}, not {wanted}")
        return choice.names[:wanted]
    names = name_list(wanted) or ("",)
    if unknown := [name for name in names if name not in choice.names]:
        some = ", ".join(choice.names[:6]) + (", ..." if len(choice.names) > 6 else "")
        raise UsageError(f"{dataset} has no {unknown[0]!r} among its {option}: give a count, or names from {some}")
    return names
