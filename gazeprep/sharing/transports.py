"""One request for the bytes of a file, from a disk, a web server or S3. `remote.py` repeats those that fail."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, urlsplit

import fsspec
from fsspec.asyn import sync

from gazeprep import __version__
from gazeprep.sharing.rate_limits import seconds_to_wait

CONNECT_SECONDS, READ_SECONDS = 10, 30
_URL_SYNTAX = "%/:?#[]@!$&'()*+,;="
_HUGGING_FACE_PAGE = re.compile(r"^(https://(?:huggingface|hf)\.co/(?:datasets/)?+[^/]+/[^/]+)/(?:blob|tree)/")
_STATUS_ADVICE = {
    401: " (the file is private, or the address is wrong)",
    403: " (the file is private, or its link has expired)",
    429: " (too many requests)",
}


@dataclass
class Answer:
    """The bytes that a source has begun to send.

    Attributes:
        read: Gives up to that many further bytes, or none at the end.
        close: Ends the transfer.
        position: The offset in the file of the next byte.
        size: The size of the whole file in bytes, if the source says it.
        sends_parts: Whether the source can send a part of the file. If not, the bytes start at 0.
        wait: The seconds that the source wants to pass before the next request.
    """

    read: Callable[[int], bytes]
    close: Callable[[], None]
    position: int
    size: int | None
    sends_parts: bool = True
    wait: float = 0


class Failure(Exception):
    """A request failed.

    Attributes:
        cause: Why, in words that show no credentials.
        lasting: Whether another attempt is pointless.
        wait: The seconds that the source wants to pass before the next request.
    """

    def __init__(self, cause: str, lasting: bool = False, wait: float = 0):
        self.cause, self.lasting, self.wait = cause, lasting, wait


class Transport(Protocol):
    """A way to reach the file or folder at one address."""

    def request(self, name: str, start: int, stop: int | None) -> Answer:
        """Ask for the bytes from `start` to before `stop` (None for the end) of a file.

        The file is `name` below the address or, if `name` is empty, the address itself. A missing one raises
        FileNotFoundError.
        """

    def explain(self, error: Exception) -> Failure:
        """What any other error of a request, or of reading its answer, means."""


class Disk:
    """A `Transport` for a path."""

    def __init__(self, path: str):
        self._path = Path(path).expanduser().resolve()

    def request(self, name: str, start: int, stop: int | None) -> Answer:
        """See `Transport`."""
        path = self._path / name
        if not path.is_file():  # a device would never end
            raise FileNotFoundError(path)
        file = path.open("rb")
        return Answer(file.read, file.close, file.seek(start), path.stat().st_size)

    def explain(self, error: Exception) -> Failure:
        """See `Transport`."""
        return Failure(str(error), lasting=True)


class Http:
    """A `Transport` for an http:// or https:// address.

    Every request starts at that address. So a host that redirects to a signed link makes a fresh one each time.
    """

    def __init__(self, url: str):
        import aiohttp
        from yarl import URL

        class Request(aiohttp.ClientRequest):
            """Quotes what a redirect has left unquoted and must not, such as a space, as browsers do."""

            def __init__(self, method: str, url: URL, **more: Any):
                quoted = quote(str(url), safe=_URL_SYNTAX, errors="surrogateescape")
                super().__init__(method, URL(quoted, encoded=True), **more)

        self._url = url
        settings = {
            # aiohttp's default ends every transfer after five minutes, however well it is going.
            "timeout": aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS),
            "trust_env": True,  # for proxies and ~/.netrc
            "requote_redirect_url": False,  # a signature holds only for the link as the host spelt it
            "request_class": Request,
            "read_bufsize": 2**20,
            # Zenodo asks programs to name themselves. Offsets count the file's own bytes, so it is not to be gzipped.
            "headers": {"User-Agent": f"gazeprep/{__version__}", "Accept-Encoding": "identity"},
        }
        # fsspec runs the event loop and closes the session. Its own requests hide statuses and headers.
        self._fs = fsspec.filesystem("http", skip_instance_cache=True, client_kwargs=settings)

    def request(self, name: str, start: int, stop: int | None) -> Answer:
        """See `Transport`."""
        loop = self._fs.loop
        response = sync(loop, self._get, name, _byte_range(start, stop))
        status, headers = response.status, response.headers
        # Hugging Face states its limit on the redirect, not on the file.
        wait = max(seconds_to_wait(hop.status, hop.headers) for hop in (*response.history, response))

        def close() -> None:
            loop.call_soon_threadsafe(response.release)

        if status in (200, 206):
            return _answer(lambda size: sync(loop, response.content.read, size), close, status, headers, wait)
        close()
        if status == 404:
            raise FileNotFoundError(name)
        if status == 416:  # the file ends before `start`
            return Answer(lambda size: b"", close, start, start)
        expired_redirect = status == 403 and bool(response.history)
        lasting = status < 500 and status not in (408, 429) and not expired_redirect
        raise Failure(f"the server answers with HTTP status {status}{_STATUS_ADVICE.get(status, '')}", lasting, wait)

    def explain(self, error: Exception) -> Failure:
        """See `Transport`. aiohttp's own messages are not used, because they quote the whole address."""
        if isinstance(error, TimeoutError):
            return Failure("the server does not answer")
        if isinstance(error, ValueError) and not isinstance(error, OSError):
            return Failure("the address is malformed", lasting=True)
        return Failure(getattr(error, "strerror", None) or f"the connection failed ({type(error).__name__})")

    async def _get(self, name: str, byte_range: dict[str, str]) -> Any:
        from yarl import URL

        session = await self._fs.set_session()
        return await session.get(URL(file_url(self._url, name), encoded=True), headers=byte_range)


def file_url(url: str, name: str) -> str:
    """The address to request for the file `name` below `url`, or for `url` itself if `name` is empty.

    What is already quoted in `url` keeps its spelling, since it may be signed. The page of a file or folder on Hugging
    Face becomes the address of its content.
    """
    from yarl import URL

    parts = urlsplit(_HUGGING_FACE_PAGE.sub(r"\1/resolve/", url))
    origin = str(URL(f"{parts.scheme}://{parts.netloc}")).rstrip("/")
    path = parts.path.rstrip("/") + (f"/{quote(name)}" if name else "")
    return origin + quote(path + (f"?{parts.query}" if parts.query else ""), safe=_URL_SYNTAX)


class S3:
    """A `Transport` for an s3:// address."""

    def __init__(self, url: str, connections: int, anonymous: bool, endpoint_url: str | None):
        import s3fs

        self._bucket, _, self._key = url.partition("://")[2].rstrip("/").partition("/")
        # Only `Transfer` retries: with botocore's and s3fs's retries too, a failure would take minutes of silence.
        config = {"retries": {"total_max_attempts": 1}, "max_pool_connections": connections}
        self._fs = s3fs.S3FileSystem(
            anon=anonymous, endpoint_url=endpoint_url, config_kwargs=config, skip_instance_cache=True
        )
        self._fs.retries = 1

    def request(self, name: str, start: int, stop: int | None) -> Answer:
        """See `Transport`."""
        key, loop = f"{self._key}/{name}".strip("/"), self._fs.loop
        if not key:
            raise FileNotFoundError(self._bucket)
        response = self._fs.call_s3("get_object", Bucket=self._bucket, Key=key, **_byte_range(start, stop))
        body, http = response["Body"], response["ResponseMetadata"]
        return _answer(
            lambda size: sync(loop, body.read, size),
            lambda: loop.call_soon_threadsafe(body.close),
            http["HTTPStatusCode"],
            http["HTTPHeaders"],
        )

    def explain(self, error: Exception) -> Failure:
        """See `Transport`."""
        if type(error).__name__ == "NoCredentialsError":
            return Failure("no S3 credentials were found. Set them, or add --anonymous for a public bucket.", True)
        return Failure(str(error), lasting=isinstance(error, PermissionError | ValueError))


def _byte_range(start: int, stop: int | None) -> dict[str, str]:
    if start == 0 and stop is None:
        return {}
    return {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}


def _answer(
    read: Callable[[int], bytes], close: Callable[[], None], status: int, headers: Mapping[str, str], wait: float = 0
) -> Answer:
    if status == 206 and (part := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("content-range", ""))):
        return Answer(read, close, int(part[1]), None if part[2] == "*" else int(part[2]), wait=wait)
    length = "" if status == 206 or "content-encoding" in headers else headers.get("content-length", "")
    return Answer(read, close, 0, int(length) if length.isdecimal() else None, sends_parts=False, wait=wait)
