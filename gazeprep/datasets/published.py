"""What the readers of the published datasets share: a manifest, and a selection that is checked against it."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from gazeprep.datasets.account import Account
from gazeprep.datasets.files import BadFile
from gazeprep.datasets.manifest import load_manifest, load_protocol
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.table import Table
from gazeprep.errors import UsageError

_CARD = ("title", "licence", "citation", "url", "head_model", "origin")


class PublishedRelease(Release):
    subject_spelling: ClassVar[str]  # for the error that an unknown subject gets

    def __init__(self, raw: Path, selection: Selection) -> None:
        self.selection = complete_selection(type(self), selection)
        self.root = self._find_root(raw.absolute())

    @abstractmethod
    def _find_root(self, raw: Path) -> Path: ...

    @abstractmethod
    def _read(self, source: Source) -> Table:
        """May raise BadFile where not even the number of frames is known."""

    def read(self, source: Source) -> Table:
        try:
            return self._read(source)
        except BadFile as error:
            (self.root / source.file).stat()  # it was listed, so if it is gone the disk is
            account = Account(self.root, 0)
            account.note(error.path, None, "unreadable_annotations", error.detail, samples=1)  # at least
            return account.close()

    def examine(self, source: Source) -> Table:
        """`read`, with the self-checks that are too slow for every build."""
        return self.read(source)

    def shortfalls(self, subject: str, sources: list[Source], frames: int) -> list[str]:
        """What the manifest expects of a subject beyond these sources, which list `frames` frames."""
        return []

    def card(self) -> dict[str, Any]:
        manifest = load_manifest(self.name)
        return {field: manifest[field] for field in _CARD}

    def expected_subjects(self) -> list[str]:
        """The subjects that a complete release has in this selection."""
        splits = load_manifest(self.name)["splits"]
        return sorted(subject for split in splits for subject in splits[split] if self._selects(subject, split))

    @property
    def _protocol(self) -> dict[str, Any]:
        return load_protocol(self.name, self.selection.protocol or "")

    @property
    def _stride(self) -> int:
        return self.selection.stride or 1

    @property
    def _cameras(self) -> tuple[str, ...]:
        return self.selection.cameras or ()

    def _selects(self, subject: str, split: str) -> bool:
        return subject in (self.selection.subjects or [subject]) and split in (self.selection.splits or [split])

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def complete_selection(reader: type[PublishedRelease], selection: Selection) -> Selection:
    """The selection in canonical form, with the protocol's choices filled in; UsageError if it cannot work."""
    dataset, manifest = reader.name, load_manifest(reader.name)
    name = manifest["default_protocol"] if selection.protocol is None else selection.protocol
    protocol = load_protocol(dataset, name)
    for option in ("fov", "calibration", *([] if "annotations" in manifest else ["annotations"])):
        if getattr(selection, option) is not None:
            raise UsageError(f"--{option} does not apply to {dataset}")
    stride = protocol["stride"] if selection.stride is None else selection.stride
    if isinstance(stride, bool) or not hasattr(stride, "__index__") or not 1 <= stride < 2**31:
        raise UsageError(f"--stride must be a whole number from 1, not {stride!r}")

    def chosen(what: str, names: Iterable[str], known: Mapping[str, str], hint: str = "") -> tuple[str, ...]:
        names = [str(name).lower() for name in names]
        hint = hint or f"choose from {', '.join(dict.fromkeys(known.values()))}"
        if not names:
            raise UsageError(f"no {what} is named; {hint}")
        if unknown := [repr(name) for name in names if name not in known]:
            raise UsageError(f"{dataset} has no {what} {', '.join(unknown)}; {hint}")
        return tuple(sorted({known[name] for name in names}))

    splits = subjects = annotations = None
    if selection.splits is not None:
        splits = chosen("split", selection.splits, _as_is(manifest["splits"]) | manifest.get("split_aliases", {}))
    if selection.subjects is not None:
        everyone = _as_is(subject for members in manifest["splits"].values() for subject in members)
        subjects = chosen("subject", selection.subjects, everyone, f"its subjects are {reader.subject_spelling}")
    if "annotations" in manifest:
        wanted = [selection.annotations or manifest["annotations"][0]]
        (annotations,) = chosen("annotations", wanted, _as_is(manifest["annotations"]))
    cameras = protocol.get("cameras", manifest["cameras"]) if selection.cameras is None else selection.cameras
    cameras = chosen("camera", cameras, _as_is(manifest["cameras"]))
    return Selection(name, splits, subjects, cameras, int(stride), annotations)


def _as_is(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}
