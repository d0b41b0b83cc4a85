"""Write a small release in a dataset's raw layout."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from numbers import Integral
from pathlib import Path

from tqdm import tqdm

from gazeprep._util.names import Names, name_list
from gazeprep._util.outputs import output_folder
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.synth.request import Choice, Layout, Request, Task

_DATASETS = ("mpii", "xgaze", "eyediap", "eve")
_MOST_FRAMES = 9999  # XGaze numbers its frames with four digits
_SMALLEST_SCALE = 0.05
_MOST_NOISE = 10
_MOST_DEFAULT_WORKERS = 8  # a full XGaze frame takes a quarter of a gigabyte to make


def synthesize(
    dataset: str,
    out: str | os.PathLike[str],
    *,
    subjects: int | Names = None,
    frames: int | None = None,
    cameras: int | Names = None,
    recordings: int | Names = None,
    independent: bool = False,
    seed: int = 0,
    scale: float = 1.0,
    noise: float = 0.0,
    workers: int | None = None,
) -> Path:
    """Write a release into the new or empty folder `out`, and return that folder.

    `subjects`, `cameras` and `recordings` are counts, or names as the release spells them. `frames` is per subject for
    MPII, per subject and camera for XGaze, and per recording, at 30 fps, for EYEDIAP and EVE. `independent` gives every
    video frame its own pose, target and light, and leaves out blinks and lost tracking. `scale` shrinks the pictures
    and their calibration. `noise` is sensor noise: 1 makes full-size files weigh what real ones do. `workers` are
    threads, and do not change the result.
    """
    if dataset not in _DATASETS:
        raise UsageError(f"cannot synthesize {dataset!r}: choose from {', '.join(_DATASETS)}")
    layout: Layout = import_module(f"gazeprep.synth.{dataset}").LAYOUT
    frames = _whole("frames", layout.frames if frames is None else frames, 1, _MOST_FRAMES)
    workers = _whole("workers", min(os.cpu_count() or 1, _MOST_DEFAULT_WORKERS) if workers is None else workers, 1, 256)
    seed = _whole("seed", seed, 0, 2**32 - 1)
    if not _SMALLEST_SCALE <= scale <= 1:
        raise UsageError(f"scale must be from {_SMALLEST_SCALE} to 1, not {scale}")
    if not 0 <= noise <= _MOST_NOISE:
        raise UsageError(f"noise must be from 0 to {_MOST_NOISE}, where 1 is realistic, not {noise}")
    chosen = (
        _choose(dataset, "subjects", layout.subjects, subjects),
        _choose(dataset, "cameras", layout.cameras, cameras),
        _choose(dataset, "recordings", layout.recordings, recordings),
    )
    root = Path(out).expanduser()
    with output_folder(root, "synth", ledger=False) as output:
        # Not even beside other files: a reader would take synthetic and real subjects for one release.
        if any(output.folder.glob("[!.]*")):
            raise GazeprepError(f"{root} exists and is not an empty folder: name a new one")
        sigma = noise * layout.real_noise_sigma
        request = Request(dataset, output.drafts, *chosen, frames, seed, scale, sigma, independent)
        _run(list(layout.write(request)), workers, f"synth {dataset}")
    return root


def _run(tasks: list[Task], workers: int, title: str) -> None:
    pool = ThreadPoolExecutor(workers)
    try:
        for future in tqdm([pool.submit(task) for task in tasks], title, unit="file", disable=None, leave=False):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _whole(option: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise UsageError(f"{option} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def _choose(dataset: str, option: str, choice: Choice, wanted: int | Names) -> tuple[str, ...]:
    if wanted is None:
        return choice.names[: choice.default]
    if not choice.names:
        raise UsageError(f"{dataset} has no {option} to choose from")
    if isinstance(wanted, int | float | Integral):
        return choice.names[: _whole(f"{option} of {dataset}", wanted, 1, len(choice.names))]
    names = name_list(wanted) or ("",)
    if unknown := [name for name in names if name not in choice.names]:
        some = ", ".join(choice.names[:6]) + (", ..." if len(choice.names) > 6 else "")
        raise UsageError(f"{dataset} has no {unknown[0]!r} among its {option}: give a count, or names from {some}")
    return names
