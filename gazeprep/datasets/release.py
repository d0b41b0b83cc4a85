"""The contract that every reader meets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from gazeprep.datasets.table import Table


@dataclass(frozen=True)
class Selection:
    """Which frames are wanted and how to read them. None means the protocol's choice."""

    protocol: str | None = None
    splits: tuple[str, ...] | None = None
    subjects: tuple[str, ...] | None = None
    cameras: tuple[str, ...] | None = None
    stride: int | None = None
    annotations: str | None = None  # xgaze: "official" or "updated"
    fov: float | None = None  # custom: degrees across the upright picture's width
    calibration: str | None = None  # custom: an OpenCV calibration file


@dataclass(frozen=True)
class Source:
    """As many annotations as one worker reads at a time."""

    prefix: tuple[str, ...]  # the leading key fields (subject, recording, camera_id) that all its rows share
    file: str  # its annotation file, relative to the root; a build takes its vanishing for a lost disk
    has_pictures: bool = True  # False if its subject has no media at all: its frames are counted and get no row


class Release(ABC):
    """A raw release on disk. It is sent to every worker with every task, so it stays small."""

    name: ClassVar[str]
    root: Path  # absolute
    selection: Selection  # with the protocol's choices filled in
    patch_size: int | None = None  # set where the media are normalized patches, which allow the norm view alone
    own_data: Path | None = None  # set where the dataset's name does not tell which data: the path that was given
    revision: ClassVar[int] = 1  # raise it to have stores made again, after a fix that their annotations do not show

    @property
    def origin(self) -> Path:
        """The path that stands for this copy of the data."""
        return self.own_data or self.root

    def holds_media(self, subject: str, recording: str, camera_id: str) -> bool:
        """Whether a recording's media are known to be there, though the annotations do not list it.

        A build then removes its rows unasked, since listing it again would bring them back.
        """
        return False

    @abstractmethod
    def sources(self) -> list[Source]:
        """The selected sources, sorted by prefix; no prefix begins another. Lists folders and parses nothing."""

    @abstractmethod
    def read(self, source: Source) -> Table:
        """One source's rows. Bad content becomes `problems`; an OSError of a failing disk is raised."""

    @abstractmethod
    def card(self) -> dict[str, Any]:
        """For the store's attributes: `title`, `licence`, `citation`, `url`, `head_model` and `origin`."""
