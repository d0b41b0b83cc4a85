"""What a synthetic release is asked to hold, and what each dataset's layout allows."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import savemat

from gazeprep.media.writing import write_jpeg
from gazeprep.synth.camera import Camera
from gazeprep.synth.noise import add_noise
from gazeprep.synth.renderer import backdrop
from gazeprep.synth.script import Script
from gazeprep.synth.subject import Subject

Task = Callable[[], None]


@dataclass(frozen=True)
class Request:
    """The release to write.

    Attributes:
        dataset: The dataset's name.
        root: The empty folder to write into.
        subjects: The subjects' names, as the release spells them.
        cameras: The cameras' names; empty if the dataset offers no choice.
        recordings: The names of each subject's recordings; empty if the dataset offers no choice.
        frames: How many frames each recording has, or each subject if there are no recordings.
        seed: The seed of all that is random.
        scale: The pictures' size, as a share of the real ones'.
        noise_sigma: Sensor noise, in grey levels.
        independent: Whether each video frame has its own pose, target and light, and no faults.
    """

    dataset: str
    root: Path
    subjects: tuple[str, ...]
    cameras: tuple[str, ...]
    recordings: tuple[str, ...]
    frames: int
    seed: int
    scale: float
    noise_sigma: float
    independent: bool

    def rng(self, *names: object) -> np.random.Generator:
        """Random numbers for one named thing, so that no file depends on what else is written, or when."""
        return np.random.default_rng([self.seed, *(zlib.crc32(str(name).encode()) for name in (self.dataset, *names))])

    def person(self, subject: str) -> Subject:
        """The person who has this name in the release."""
        return Subject(self.rng("person", subject))


@dataclass(frozen=True)
class Choice:
    """The subjects, cameras or recordings that a dataset offers.

    Attributes:
        names: All of them. A count takes them from the front.
        default: How many are written unless the user says.
    """

    names: tuple[str, ...] = ()
    default: int = 0


@dataclass(frozen=True)
class Layout:
    """How to write one dataset. Its module has one as `LAYOUT`.

    Attributes:
        write: Writes the annotations, and yields the tasks that write the media, which may run on any thread.
        frames: The default of `Request.frames`.
        real_noise_sigma: The noise, in grey levels, that makes full-size files as large as the real ones.
        subjects: The subjects to choose from.
        cameras: The cameras to choose from.
        recordings: The recordings to choose from.
    """

    write: Callable[[Request], Iterator[Task]]
    frames: int
    real_noise_sigma: float
    subjects: Choice
    cameras: Choice = Choice()
    recordings: Choice = Choice()


def in_turns(splits: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """The subjects of some splits, one of each in turn, so that even a small release has every split."""
    return tuple(name for names in zip_longest(*splits.values()) for name in names if name)


def write_picture(request: Request, path: str, script: Script, index: int, person: Subject, camera: Camera) -> None:
    """Write frame `index` of a script in the camera's frame as a JPEG, at `path` below the release's root."""
    rng = request.rng(path)
    frame = script.picture(index, person, camera, backdrop(camera.size, rng))
    write_jpeg(request.root / path, add_noise(frame, request.noise_sigma, rng), 90)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write a text file with Unix line ends, and any folders that it needs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), newline="\n")


def write_mat(path: Path, variables: dict[str, Any]) -> None:
    """Write a MATLAB file whose bytes do not depend on the date."""
    with path.open("wb") as file:
        savemat(file, variables)
        file.seek(0)
        file.write(b"MATLAB 5.0 MAT-file, written by gazeprep synth".ljust(116))
