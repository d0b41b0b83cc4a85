"""Files from a path, HTTP(S) or S3: bounded in size, resumed after a failure, and with no credentials in errors."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import closing
from threading import Event, Lock

from gazeprep.errors import GazeprepError, UsageError
from gazeprep.sharing.transports import S3, Answer, Disk, Failure, Http, Transport

log = logging.getLogger(__name__)
PAUSES = (0.5, 1, 2, 4, 8)  # seconds between attempts
LONGEST_WAIT = 600  # seconds that a server may ask for; Hugging Face counts requests over five minutes
BLOCK = 2**20  # bytes in memory for each transfer. After this much progress, its attempts are counted anew.
_RESUME = "Run the same command again to resume."


class NotFound(GazeprepError):
    """The source has no such file."""


class Refused(GazeprepError):
    """A request has failed, and another attempt is pointless."""


class TooLarge(GazeprepError):
    """The source sends more bytes than the file can have."""

    def __init__(self, shown: str, limit: int):
        super().__init__(f"{shown} is too large: it can have at most {limit} bytes")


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

    def __init__(self, url: str, connections: int = 1, anonymous: bool = False, endpoint_url: str | None = None):
        match = re.match(r"([A-Za-z][\w+.:-]*)://", url)
        scheme = match[1].lower() if match else "file"
        self.shown = url if scheme == "file" else _without_credentials(url)
        self.named_like_zip = self.shown.rstrip("/").lower().endswith(".zip")
        self.stop = Event()
        self._quiet_until, self._lock = 0.0, Lock()
        self.transport: Transport
        if scheme != "s3" and (anonymous or endpoint_url):
            raise UsageError("--anonymous and --endpoint-url apply only to s3:// addresses")
        if scheme in ("http", "https"):
            self.transport = Http(url)
        elif scheme == "s3":
            if self.shown != url:
                raise UsageError("an S3 address takes no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
            self.transport = S3(url, connections, anonymous, endpoint_url)
        elif scheme == "file":
            self.transport = Disk(url[match.end() :] if match else url)
        else:
            raise UsageError(f"cannot pull from {scheme}://; give a path, or an http://, https:// or s3:// address")

    def batches(self, names: list[str]) -> list[list[str]]:
        """The names in groups that one request can fetch. In a folder, each file is alone."""
        return [[name] for name in names]

    def fetch(self, names: list[str], limit: int) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Give the name and the blocks of each file. Use up the blocks before taking the next file.

        Args:
            names: Files below the address, or "" for the file at the address.
            limit: The most bytes that each can have.

        Raises:
            NotFound: There is no such file.
            TooLarge: A file exceeds the limit.
        """
        for name in names:
            with closing(Transfer(self, name)) as transfer:
                yield name, transfer.whole(limit)

    def request(self, name: str, start: int, stop: int | None) -> Answer:
        """Make one request, as soon as the server's rate limit allows it."""
        while (left := self._quiet_until - time.monotonic()) > 0:
            self.pause(left)
        answer = self.transport.request(name, start, stop)
        if answer.wait <= LONGEST_WAIT:  # otherwise the next request is refused, and reports it
            self.hold_requests(answer.wait)
        return answer

    def hold_requests(self, seconds: float) -> None:
        """Let no transfer send a request for that long."""
        with self._lock:
            now = time.monotonic()
            if seconds and self._quiet_until <= now:
                log.info("The server asks for a pause. Waiting %.0f s.", seconds)
            self._quiet_until = max(self._quiet_until, now + seconds)

    def pause(self, seconds: float) -> None:
        """Sleep, but give up as soon as `stop` is set."""
        if self.stop.wait(seconds):
            raise GazeprepError(f"the transfer from {self.shown} was stopped")


class Transfer:
    """Reads one file with as few requests as it can. After a failure, it asks for the rest.

    Args:
        remote: The source.
        name: The file below the source's address, or "" for the file at the address.
        stop: The offset before which all reads end; None for the end of the file.

    Attributes:
        size: After a read, the size of the whole file in bytes, if the source says it.
        sends_parts: After a read, whether the source can send a part of the file.
    """

    def __init__(self, remote: Remote, name: str = "", stop: int | None = None):
        self._remote, self._name, self._stop = remote, name, stop
        self._shown = f"{remote.shown.rstrip('/')}/{name}" if name else remote.shown
        self._answer: Answer | None = None
        self._failures, self._last_failure_at = 0, 0
        self.size: int | None = None
        self.sends_parts = False

    def whole(self, limit: int) -> Iterator[bytes]:
        """The whole file in blocks. Raises TooLarge as soon as it announces or sends more than `limit` bytes."""
        received = 0
        for block in self.blocks(0, limit + 1):
            received += len(block)
            if max(received, self.size or 0) > limit:
                raise TooLarge(self._shown, limit)
            yield block

    def read(self, start: int, length: int) -> bytes:
        """`length` bytes from the offset `start`, or fewer if the file ends first."""
        return b"".join(self.blocks(start, length))

    def blocks(self, start: int, length: int) -> Iterator[bytes]:
        """The bytes that `read` gives, in blocks of at most `BLOCK`."""
        position, end = start, start + length
        while position < min(it for it in (end, self._stop, self.size) if it is not None):
            self._remote.pause(0)
            try:
                block = self._next_block(position, min(end - position, BLOCK))
            except GazeprepError:
                raise
            except FileNotFoundError:
                raise NotFound(f"{self._shown} does not exist") from None
            except Exception as error:  # aiohttp and botocore share no narrower class
                self.close()
                failure = error if isinstance(error, Failure) else self._remote.transport.explain(error)
                self._wait_or_give_up(failure, position)
                continue
            if not block:
                return
            position += len(block)
            yield block

    def close(self) -> None:
        """End the request that is under way."""
        if self._answer:
            self._answer.close()
            self._answer = None

    def _next_block(self, position: int, length: int) -> bytes:
        if self._answer is None or self._answer.position > position:
            self.close()
            self._answer = self._remote.request(self._name, position, self._stop)
            self.size, self.sends_parts = self._answer.size, self._answer.sends_parts
        answer = self._answer
        if answer.position > position:
            raise Failure("the server sends another part of the file than was asked for")
        # Pass over a gap between two reads, or the start of the file if the server cannot send a part.
        while answer.position < position and (unwanted := answer.read(min(position - answer.position, BLOCK))):
            answer.position += len(unwanted)
            self._remote.pause(0)
        block = answer.read(length)
        answer.position += len(block)
        if not block and answer.position < (self.size or 0):
            raise Failure("the connection ended early")
        return block

    def _wait_or_give_up(self, failure: Failure, position: int) -> None:
        if position >= self._last_failure_at + BLOCK:
            self._failures = 0
        self._last_failure_at = position
        message = f"cannot read {self._shown}: {failure.cause}"
        if failure.lasting:
            raise Refused(message) from None
        if failure.wait > LONGEST_WAIT:
            raise GazeprepError(f"{message}, and asks to wait {failure.wait / 60:.0f} minutes. {_RESUME}") from None
        if self._failures == len(PAUSES):
            raise GazeprepError(f"{message}. It was tried {self._failures + 1} times. {_RESUME}") from None
        self._remote.hold_requests(failure.wait)
        self._remote.pause(PAUSES[self._failures])
        self._failures += 1


def _without_credentials(url: str) -> str:
    scheme, _, rest = url.partition("://")
    place, *query = re.split(r"[?#]", rest, maxsplit=1)
    # An @ after a ? may end a password or lie in a token, so then neither side is safe to show.
    return f"{scheme}://" + ("..." if "@" in "".join(query) else place.rpartition("@")[2])


def refuse_web_page(start: bytes, shown: str) -> None:
    """Raise an error if `start`, the first bytes from the address `shown`, are HTML."""
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise GazeprepError(
            f"{shown} is a web page, not a store. Give the address that the page's download button leads to: on "
            "Zenodo it has /files/ in it, and on Hugging Face /resolve/. A private file may also give a login page."
        )
