"""The members of a packed store, each read from its place in the zip. Its names are looked up, never followed."""

import shutil
from pathlib import Path

from fsspec.spec import AbstractBufferedFile

from gazeprep.sharing.remote import NotFound, Remote, TooLarge
from gazeprep.store.files import member_start, zip_members

_BLOCK = 2**24  # bytes in one request
_LARGEST_DIRECTORY = 2**28  # bytes


class Archive:
    """The zip at `remote`. From a server that cannot send parts, it is first copied into the folder `scratch`."""

    def __init__(self, remote: Remote, scratch: Path):
        self.shown, self.stop = remote.shown, remote.stop
        size = remote.size()
        try:
            remote.read(0, 1)
        except TooLarge:
            size = None
        if size is None:  # the server sends whole files only
            whole = scratch / "whole.zip"
            remote.download("", whole, shutil.disk_usage(scratch).free // 2)
            remote, size = Remote(str(whole), 1, False, None), whole.stat().st_size
        self._remote = remote
        self._members = zip_members(_RemoteFile(remote, self.shown, size=size, cache_type="none"), self.shown)

    def download(self, name: str, path: Path, limit: int) -> None:
        """Copy the member `name` to `path`. Raises NotFound, or TooLarge if it has more than `limit` bytes."""
        if name not in self._members:
            raise NotFound(f"{self.shown} holds no {name}")
        header, size = self._members[name]
        if size > limit:
            raise TooLarge(f"{name} in {self.shown} is larger than the {limit} bytes it can have")
        start = member_start(header, self._remote.read)
        with path.open("wb") as file:
            for offset in range(0, size, _BLOCK):
                file.write(self._remote.read(start + offset, min(_BLOCK, size - offset)))


class _RemoteFile(AbstractBufferedFile):
    """A `Remote`, given as the file system, as a file from which zipfile can read the directory."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.read(start, min(end - start, _LARGEST_DIRECTORY))
