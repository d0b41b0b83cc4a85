"""What the readers of published datasets share: finding the release, and reporting an unreadable annotation file."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

from gazeprep._util.file_errors import BadFile
from gazeprep.datasets.account import Account
from gazeprep.datasets.layouts import find_root
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.table import Table


class PublishedRelease(Release):
    """A release that lies in one of its manifest's layouts. A subclass gives `name`, `sources` and `_read`.

    It finds its root by those layouts, and reports an annotation file that cannot be read.

    Args:
        raw: The release, or a folder a little above it; absolute.
        selection: Checked and filled in, as `open_release` passes it.
    """

    def __init__(self, raw: Path, selection: Selection) -> None:
        self.selection = selection
        self.root = self._find_root(raw)
        self._stride = selection.stride or 1
        self._cameras = selection.cameras or ()

    @abstractmethod
    def _read(self, source: Source) -> Table:
        """One source's rows. May raise BadFile where not even the number of frames is known."""

    def read(self, source: Source) -> Table:
        """One source's rows, or no rows and a problem if its annotations cannot be read at all."""
        path = self.root / source.file
        try:
            if source.missing_annotations:
                raise BadFile(
                    path, f"cannot be used, since its annotation file {source.missing_annotations} is missing"
                )
            return self._read(source)
        except BadFile as error:
            path.stat()  # it was listed, so if it is gone the disk is
            account = Account(self.root, 1)  # it had at least one frame
            account.lose_file(error, "unreadable_annotations")
            return account.close()

    @property
    def _rules(self) -> dict[str, Any]:
        """The protocol's conditions on frames."""
        return load_manifest(self.name).protocols[self.selection.protocol or ""].rules

    def _find_root(self, raw: Path) -> Path:
        return find_root(raw, self.name)[0]

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()
