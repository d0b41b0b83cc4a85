"""The files of a packed store, read from their places in the zip. The zip's names never become paths on disk."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from fsspec.spec import AbstractBufferedFile

from gazeprep.sharing.remote import NotFound, Remote, TooLarge, Transfer, refuse_web_page
from gazeprep.store.files import member_start, zip_members

log = logging.getLogger(__name__)
# All in bytes. At Zenodo's 133 requests a minute, batches of 32 MiB allow 70 MB/s.
_BATCH = 2**25
_LARGEST_GAP = 2**18  # between two files of a batch; fetching it costs less than another request
_TAIL = 2**18  # holds the whole directory of most zips
_LARGEST_DIRECTORY = 2**28
_LARGEST_HEADER = 30 + 2 * 0xFFFF  # its fixed fields, a name and an extra field


class Archive:
    """The zip at `remote`. From a server that cannot send parts, it is first copied into the folder `scratch`."""

    def __init__(self, remote: Remote, scratch: Path):
        self.shown, self.stop = remote.shown, remote.stop
        with closing(Transfer(remote, stop=64)) as first:
            refuse_web_page(first.read(0, 64), self.shown)
        size = first.size
        if size is None or not first.sends_parts:
            log.info("The server cannot send parts of a file, so the whole zip is downloaded first.")
            whole = scratch / "whole.zip"
            with closing(Transfer(remote)) as transfer, whole.open("wb") as file:
                file.writelines(transfer.whole(shutil.disk_usage(scratch).free // 2))
            remote, size = Remote(str(whole)), whole.stat().st_size
        self._remote = remote
        self._members = zip_members(_Directory(remote, size), self.shown)
        # A header's length is known only once it is read. But a file ends before the next header starts.
        headers = sorted({header for header, _ in self._members.values()})
        following = dict(zip(headers, [*headers[1:], size], strict=False))
        self._ends = {
            name: min(following[header], header + _LARGEST_HEADER + length)
            for name, (header, length) in self._members.items()
        }

    def batches(self, names: list[str]) -> list[list[str]]:
        """The names in groups that lie together in the zip, so that one request can fetch each group."""
        batches: list[list[str]] = []
        for name in sorted(names, key=self._header):
            if (
                batches
                and self._header(name) - self._ends[batches[-1][-1]] <= _LARGEST_GAP
                and self._ends[name] - self._header(batches[-1][0]) <= _BATCH
            ):
                batches[-1].append(name)
            else:
                batches.append([name])
        return batches

    def fetch(self, names: list[str], limit: int) -> Iterator[tuple[str, Iterator[bytes]]]:
        """As `Remote.fetch`, for one of the `batches`."""
        with closing(Transfer(self._remote, stop=self._ends.get(names[-1]))) as transfer:
            for name in names:
                header, size = self._header(name), self._members[name][1]
                if size > limit:
                    raise TooLarge(f"{name} in {self.shown}", limit)
                yield name, transfer.blocks(member_start(header, transfer.read), size)

    def _header(self, name: str) -> int:
        if name not in self._members:
            raise NotFound(f"{self.shown} holds no {name}")
        return self._members[name][0]


class _Directory(AbstractBufferedFile):
    """The zip as a file from which zipfile can read the directory. Its many small reads are served from the tail."""

    def __init__(self, remote: Remote, size: int):
        super().__init__(remote, remote.shown, size=size, cache_type="none")
        self._tail_start = max(size - _TAIL, 0)
        self._tail = self._request(self._tail_start, size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        if start >= self._tail_start:
            return self._tail[start - self._tail_start : end - self._tail_start]
        return self._request(start, min(end, start + _LARGEST_DIRECTORY))

    def _request(self, start: int, end: int) -> bytes:
        with closing(Transfer(self.fs, stop=end)) as transfer:
            return transfer.read(start, end - start)
