"""The contract that every reader meets.

A reader parses annotations into `Table`s, and does nothing else. The pipeline decodes, detects, cuts and writes.

- The reader is pickled for every task, and `read` runs on several workers. So keep it small and deterministic.
- Bad input becomes a `Problem`, through an `Account`, and names no absolute path. A failing disk raises OSError.
- Where annotations are redundant, pass the results of `self_checks.median_check` to `Account.close`. They catch a wrong
  frame or unit before a long build.
- A reader whose layout has `in_archives` reaches all files through `files.Listing`, `files.locate` and the methods of
  paths below `root`, and never through `os` or `open`.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from gazeprep._util.archives import packed_folders
from gazeprep.datasets.manifest import find_manifest, load_manifest
from gazeprep.datasets.table import Table
from gazeprep.errors import GazeprepError, UsageError

if TYPE_CHECKING:
    from gazeprep.datasets.frames import FrameReader


@dataclass(frozen=True)
class Selection:
    """Which frames are wanted and how to read them. None means the protocol's choice, or else all."""

    protocol: str | None = None
    splits: tuple[str, ...] | None = None
    subjects: tuple[str, ...] | None = None
    cameras: tuple[str, ...] | None = None
    stride: int | None = None  # the frames whose number is a multiple of this
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # the dataset's own, as its manifest has them

    def includes(self, subject: str, split: str) -> bool:
        """Whether both the subject and the split are wanted."""
        return (not self.subjects or subject in self.subjects) and (not self.splits or split in self.splits)

    def to_dict(self) -> dict[str, Any]:
        """The common fields and the dataset's own options, side by side."""
        return {name: value for name, value in vars(self).items() if name != "options"} | self.options


@dataclass(frozen=True)
class Source:
    """As many annotations as one worker reads at a time."""

    prefix: tuple[str, ...]  # the leading key fields (subject, recording, camera_id) that all its rows share
    file: str  # its annotation file, relative to the root; a build takes its vanishing for a lost disk
    has_pictures: bool = True  # False if its subject has no media at all: its frames are counted and get no row
    part: int = 0  # rows too many for one source come in several, with one prefix, in the order of their keys
    # Where media lie without their annotation file: that file's name. `file` is then the media's folder or video.
    missing_annotations: str = ""


class Release(ABC):
    """A raw release on disk. It is sent to every worker with every task, so it stays small."""

    name: ClassVar[str]  # the dataset's
    root: Path  # absolute; it may lead into an archive, if the manifest's layout allows that
    selection: Selection  # with the protocol's choices filled in
    patch_size: int | None = None  # set where the media are normalized patches, which are not undistorted
    is_partial: ClassVar[bool] = False  # whether its media hold only a region about the face, as a master does
    own_data: Path | None = None  # set where the dataset's name does not tell which data: the path that was given
    size_tolerance: ClassVar[int] = 0  # the pixels by which a picture's sides may differ from its row's `size`
    slow_checks: bool = False  # set by `check`: `read` adds the self-checks that are too slow for every build
    hints: Path | None = None  # set by `build`: a folder for what `read` learnt from media, to spare the next build
    # How many rows have a target and nothing that says where their gaze starts. A detector's fit then does.
    rows_without_origin: Literal["none", "some", "all"] = "none"
    sources_per_task: ClassVar[int] = 128  # at most, while a build is planned
    revision: ClassVar[int] = 1  # raise it to have stores made again, after a fix that their annotations do not show

    @property
    def origin(self) -> Path:
        """The path that stands for this copy of the data."""
        return self.own_data or self.root

    def frames(self, table: Table) -> "FrameReader":
        """The frames of some of its rows, with the digests of their media."""
        from gazeprep.datasets.frames import FrameReader  # reading annotations must not load the codecs

        return FrameReader(table, self.root, with_digests=True, size_tolerance=self.size_tolerance)

    def packed_subjects(self) -> list[Path]:
        """The folders of the selected subjects that are compressed each as a whole, and are slow to enter first."""
        subjects = self.selection.subjects
        return [folder for folder in packed_folders(self.root) if not subjects or folder.name in subjects]

    def still_has(self, source: Source) -> bool:
        """Whether a source is listed as it was. If not, its bad files betray a disk that has gone away."""
        narrowed = copy.copy(self)
        narrowed.selection = replace(self.selection, subjects=source.prefix[:1] or self.selection.subjects)
        try:
            return self.root.is_dir() and source in narrowed.sources()
        except (GazeprepError, FileNotFoundError, NotADirectoryError):
            return False

    def require_labels(self, fits_origin: bool) -> None:
        """Raise UsageError if no target would give a gaze. `fits_origin` is whether a detector can supply origins."""
        if self.rows_without_origin == "all" and not fits_origin:
            raise UsageError(
                f"{self.origin} has targets, but does not say where the gaze starts. Add --detector insightface, which "
                "finds that point in each picture, or give origin_x_mm, origin_y_mm and origin_z_mm, or the keypoints."
            )

    def holds_media(self, subject: str, recording: str, camera_id: str) -> bool:
        """Whether a recording's media are known to be there, though the annotations do not list it.

        A build then removes its rows unasked, since listing it again would bring them back.
        """
        return False

    @abstractmethod
    def sources(self) -> list[Source]:
        """The selected sources, sorted by prefix and part; no prefix begins a longer one. Best only lists folders."""

    @abstractmethod
    def read(self, source: Source) -> Table:
        """One source's rows. Bad content becomes `problems`; an OSError of a failing disk is raised."""

    def card(self) -> dict[str, Any]:
        """The dataset's terms and conventions, for the store's attributes. A reader without a manifest overrides it."""
        manifest = load_manifest(self.name)
        return {key: getattr(manifest, key) for key in ("title", "licence", "citation", "url", "head_model", "origin")}

    def expected_subjects(self) -> list[str] | None:
        """The subjects that a complete release has in this selection; None if any name may occur."""
        manifest = find_manifest(self.name)
        if manifest is None or not manifest.splits:
            return list(self.selection.subjects) if self.selection.subjects else None
        splits = manifest.splits
        return sorted(name for split in splits for name in splits[split] if self.selection.includes(name, split))

    def missing_parts(self, subject: str, sources: list[Source], frames: int) -> list[str]:
        """What a complete release has of a subject and this copy lacks, as sentences for `check`.

        Args:
            subject: A subject that is present.
            sources: Its selected sources that have their annotation file.
            frames: How many frames they list, usable or not.
        """
        return []

    def unannotated_pictures(self, source: Source) -> list[str]:
        """The pictures among a source's that no annotation names, relative to the root, for `check`."""
        return []
