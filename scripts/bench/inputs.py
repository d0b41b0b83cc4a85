"""Releases whose files weigh what real ones do."""

from pathlib import Path

import gazeprep
from bench.harness import Bench

# Frames in a full run and in a quick one, then the other options.
_RELEASES = {
    "xgaze": (8, 1, {"subjects": 2}),
    "mpii": (700, 10, {"subjects": 3}),
    "gazecapture": (150, 4, {"subjects": 6}),
    "eve": (300, 20, {"subjects": 2}),
    "eyediap": (3000, 40, {"subjects": 2, "recordings": 2}),
}


def release(bench: Bench, dataset: str) -> Path:
    full, quick, options = _RELEASES[dataset]
    frames = bench.count(full, quick)
    return bench.made(
        f"raw-{dataset}", lambda path: gazeprep.synthesize(dataset, path, frames=frames, noise=1, **options)
    )


def tripled(bench: Bench, dataset: str) -> Path:
    """MPII or EVE with each subject three times, by links."""

    def make(root: Path) -> None:
        subjects = sorted(folder for folder in release(bench, dataset).iterdir() if folder.is_dir())
        for number, subject in enumerate(3 * subjects, 1):
            copy = root / f"{'p' if dataset == 'mpii' else 'train'}{number:02d}"
            copy.mkdir(parents=True)
            for entry in subject.iterdir():
                (copy / entry.name.replace(subject.name, copy.name)).symlink_to(entry)

    return bench.made(f"tripled-{dataset}", make)
