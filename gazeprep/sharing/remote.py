"""Bytes from a path, HTTP(S) or S3: bounded in size, retried, and with errors that show no credentials."""

import errno
import io
import re
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any, TypeVar
from urllib.parse import quote

import fsspec
from fsspec.callbacks import Callback

from gazeprep.errors import GazeprepError, UsageError

T = TypeVar("T")
PAUSES = (0.25, 0.5, 1, 2, 4)  # seconds between attempts
CONNECT_SECONDS, READ_SECONDS = 10, 30
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class NotFound(GazeprepError):
    """The source has no such file."""


class TooLarge(GazeprepError):
    """The source sends more bytes than the file can have."""


class Remote:
    """A folder or a file to read from.

    Args:
        url: A path, or an http://, https:// or s3:// address.
        connections: The most transfers at a time.
        anonymous: For S3: whether to go without credentials.
        endpoint_url: For S3: a server other than Amazon's.

    Attributes:
        shown: The address without credentials, for messages.
        named_like_zip: Whether the address ends in .zip.
        stop: Once set, the transfers under way give up.
    """

    def __init__(self, url: str, connections: int, anonymous: bool, endpoint_url: str | None):
        match = re.match(r"([A-Za-z][\w+.:-]*)://", url)
        self._scheme = scheme = match[1].lower() if match else "file"
        self._is_http = scheme in ("http", "https")
        self.shown = url if scheme == "file" else _without_credentials(url)
        self._query = ""
        self.stop = Event()
        options: dict[str, Any] = {}
        if scheme != "s3" and (anonymous or endpoint_url):
            raise UsageError("anonymous and endpoint_url apply to s3:// alone")
        if self._is_http:
            import aiohttp

            url, mark, query = url.partition("#")[0].partition("?")
            self._query = mark + query
            # aiohttp's default ends every transfer after five minutes, however well it is going.
            timeout = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS)
            options = {"client_kwargs": {"timeout": timeout, "trust_env": True}}
        elif scheme == "s3":
            if self.shown != url:
                raise UsageError("an S3 address takes no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
            import s3fs  # noqa: F401  (fsspec would hide which module is missing)

            # One layer of retries, ours: three multiply into minutes of silence.
            config = {"retries": {"total_max_attempts": 1}, "max_pool_connections": connections}
            options = {"anon": anonymous, "endpoint_url": endpoint_url, "max_concurrency": 1, "config_kwargs": config}
        elif scheme == "file":
            url = str(Path(url[match.end() :] if match else url).expanduser().resolve())
        else:
            raise UsageError(f"cannot pull from {scheme}://; give a path, or an http://, https:// or s3:// address")
        self._base = url.rstrip("/")
        self.named_like_zip = self._base.lower().endswith(".zip")
        self._fs = fsspec.filesystem(scheme, skip_instance_cache=True, **options)
        self._fs.retries = 1

    def size(self) -> int | None:
        """The size in bytes of the file at the address; None if the server does not say."""
        return self._retried("", lambda: self._fs.size(self._base + self._query))

    def download(self, name: str, path: Path, limit: int) -> None:
        """Copy a file to `path`.

        Args:
            name: The file below the address, or "" for the file at the address.
            path: Where to write it.
            limit: The most bytes that it can have.

        Raises:
            NotFound: There is no such file.
            TooLarge: It exceeds the limit.
        """
        address = self._base + (f"/{quote(name) if self._is_http else name}" if name else "") + self._query

        def attempt() -> None:
            bound = _SizeLimit(limit, self._named(name), self.stop)
            if self._scheme == "file":  # a local copy reports no progress, and a device would never end
                if not Path(address).is_file():
                    raise FileNotFoundError(address)
                bound.set_size(Path(address).stat().st_size)
            self._fs.get_file(address, str(path), callback=bound)

        self._retried(name, attempt)

    def read(self, start: int, length: int) -> bytes:
        """`length` bytes from `start` of the file at the address. TooLarge if the server can only send the whole."""

        def attempt() -> bytes:
            if not self._is_http:
                return bytes(self._fs.cat_file(self._base, start=start, end=start + length))
            # Not cat_file, which would take a whole file into memory from a server that ignores ranges.
            sink, headers = io.BytesIO(), {"Range": f"bytes={start}-{start + length - 1}"}
            bound = _SizeLimit(length, self.shown, self.stop)
            self._fs.get_file(self._base + self._query, sink, callback=bound, headers=headers)
            return sink.getvalue()

        return self._retried("", attempt) if length > 0 else b""

    def _named(self, name: str) -> str:
        return f"{self.shown.rstrip('/')}/{name}" if name else self.shown

    def _retried(self, name: str, attempt: Callable[[], T]) -> T:
        pauses = iter(PAUSES)
        while True:
            try:
                return attempt()
            except GazeprepError:
                raise
            except Exception as raised:  # aiohttp and botocore share no narrower class
                # fsspec reports every failure to learn a size over HTTP as a missing file.
                error = (self._is_http and isinstance(raised, FileNotFoundError) and raised.__cause__) or raised
                if getattr(error, "errno", None) in _LOCAL_FAULTS:
                    raise
                if isinstance(error, FileNotFoundError | IsADirectoryError) or getattr(error, "status", 0) == 404:
                    raise NotFound(f"{self._named(name)} does not exist") from None
                cause, lasting = self._explain(error)
                if lasting or (pause := next(pauses, None)) is None or self.stop.wait(pause):
                    advice = "" if lasting else ". Run the command again to resume."
                    raise GazeprepError(f"cannot read {self._named(name)}: {cause}{advice}") from None

    def _explain(self, error: BaseException) -> tuple[str, bool]:
        """The cause, and whether another attempt is pointless. aiohttp's own messages quote the whole address."""
        if type(error).__name__ == "NoCredentialsError":
            return "no S3 credentials were found. Set them, or add --anonymous for a public bucket.", True
        if status := getattr(error, "status", None):
            return f"the server answers with HTTP status {status}", status < 500 and status not in (408, 429)
        if self._is_http and isinstance(error, ValueError) and not isinstance(error, OSError):
            return "the address is malformed", True
        if self._is_http:
            return getattr(error, "strerror", None) or f"the connection failed ({type(error).__name__})", False
        return str(error), self._scheme == "file" or isinstance(error, PermissionError | ValueError)


class _SizeLimit(Callback):
    """Ends a transfer that announces or sends more than it can rightly hold."""

    def __init__(self, limit: int, name: str, stop: Event):
        super().__init__()
        self._limit, self._name, self._stop = limit, name, stop

    def call(self, *_: Any, **__: Any) -> None:
        if self._stop.is_set():
            raise GazeprepError(f"the transfer of {self._name} was stopped")
        if max(self.size or 0, self.value) > self._limit:
            raise TooLarge(f"{self._name} is larger than the {self._limit} bytes it can have")


def _without_credentials(url: str) -> str:
    scheme, _, rest = url.partition("://")
    place, *query = re.split(r"[?#]", rest, maxsplit=1)
    # An @ after a ? may end a password or lie in a token, so then neither side is safe to show.
    return f"{scheme}://" + ("..." if "@" in "".join(query) else place.rpartition("@")[2])
