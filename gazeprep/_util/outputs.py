"""The guard of all that gazeprep writes outside stores: it deletes and replaces only files that it wrote.

A *result* is the set of files that one command leaves in a folder. They are drafted in a hidden scratch folder, and
get their names when all are whole. The folder's ledger lists each result's files with their hashes, so a file that
the user has edited since is the user's. When a result is replaced, its unchanged files that the new one lacks go too.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from gazeprep._util.durable import move_into, publish, sync_file, sync_folder, write_failure, write_file
from gazeprep._util.locks import locked
from gazeprep._util.paths import PathLike, in_store
from gazeprep._util.system import POSIX
from gazeprep.errors import GazeprepError, UsageError

LEDGER = ".gazeprep-files"
_MOST_SYNCED = 256  # flushing each of an export's pictures would take longer than writing it

Recognizer = Callable[[Path], bool]
Hashes = dict[str, list[str]]  # by file name; two while a file is being replaced


@contextmanager
def output_folder(
    folder: PathLike,
    result: str,
    names: Sequence[str] = (),
    *,
    overwrite: bool = True,
    inputs: Iterable[object] = (),
    recognize: Recognizer | None = None,
    ledger: bool = True,
    wait: bool = True,
) -> Iterator["Output"]:
    """Write a result into a folder. It replaces the earlier one when the block ends without an error.

    Args:
        folder: It is made if need be, and may hold any other files.
        result: Tells this result from others in the same folder, such as "export".
        names: The files to `claim` at once. The first stands for the whole result: it goes first and comes last.
        overwrite: Whether to go on if that first file is there from an earlier result.
        inputs: Paths that the command reads. They are neither replaced nor deleted. Other objects are ignored.
        recognize: See `Output.claim`.
        ledger: False for files whose format says who wrote them, or that are never replaced.
        wait: Whether to wait for another process that writes the same result, or to refuse.

    Raises:
        GazeprepError: A name is taken, or the disk failed.
        UsageError: The folder lies in a store.
    """
    folder = Path(folder).expanduser().resolve()
    if folder.is_file():
        raise GazeprepError(f"{folder} is a file: name a folder")
    if in_store(folder):
        raise UsageError(f"{folder} lies inside a store, which holds nothing but Zarr: choose another place")
    prefix = f".gazeprep-{xxhash.xxh32_hexdigest(os.fsencode(result))}"
    output = Output(folder, result, folder / f"{prefix}-{uuid.uuid4().hex}", inputs, ledger)
    new_folders = [place for place in (folder, *folder.parents) if not place.exists()]
    try:
        with locked(folder / f"{prefix}.lock", folder, wait=wait):
            for left_by_a_kill in folder.glob(f"{prefix}-{'[0-9a-f]' * 32}"):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            try:
                output.start(names, overwrite, recognize)
                yield output
                output.publish()
            finally:
                shutil.rmtree(output.scratch, ignore_errors=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise write_failure(error, output.current) from None
    finally:
        _remove_empty(new_folders)


def output_file(file: PathLike, kind: str, *companions: str, **options: Any) -> AbstractContextManager["Output"]:
    """`output_folder` for one file of a `kind`, such as "report". It is the `main` one; `companions` lie beside it."""
    path = Path(file).expanduser().resolve()
    if path.is_dir():
        raise UsageError(f"{path} is a folder: choose another name for the file")
    return output_folder(path.parent, f"{kind} {path.name}", [path.name, *companions], **options)


def starts_with(file: Path, text: bytes, within: int = 0) -> bool:
    """Whether the file exists and has `text` at its start, or at most `within` bytes after it."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return text in opened.read(within + len(text))


class Output:
    """One result while it is written. Names are relative to the folder, with forward slashes.

    Attributes:
        folder: Where the result goes.
        scratch: A folder for temporary files on the same disk. It is removed at the end, or by the next run.
        drafts: The folder whose files become the result.
        main: The name that stands for the whole result, or "".
        current: The file that was drafted last, or else the folder, for messages.
        earlier: The files of the earlier result.
        files: The place of each file that was drafted, in that order, once for each time.
    """

    def __init__(self, folder: Path, result: str, scratch: Path, inputs: Iterable[object], ledger: bool):
        self.folder, self.scratch, self.drafts = folder, scratch, scratch / "drafts"
        self.main, self.current = "", folder
        self.earlier: Hashes = {}
        self.files: list[str] = []
        self._result, self._has_ledger = result, ledger
        self._inputs = {Path(path).expanduser().resolve() for path in inputs if isinstance(path, str | os.PathLike)}
        self._is_listed = False
        self._stamps: dict[str, tuple[int, ...]] = {}  # of files found to be ours, which spares reading them again

    @property
    def path(self) -> Path:
        """The place of the main file."""
        return self.folder / self.main

    def start(self, names: Sequence[str], overwrite: bool, recognize: Recognizer | None) -> None:
        """Called by `output_folder` once it holds the lock."""
        if self._has_ledger:
            self.earlier = self._read_ledger().get(self._result, {})
            self._is_listed = bool(self.earlier)
        self.claim(names, recognize)
        if names:
            self.main = names[0]
            if not overwrite and self.path.exists():
                raise GazeprepError(f"{self.path} is an earlier result. Choose another place, or add --overwrite.")
        self.drafts.mkdir(parents=True)

    def claim(self, names: Iterable[str], recognize: Recognizer | None = None) -> None:
        """Make sure, before the long work, that these files can be written.

        Args:
            names: The files.
            recognize: Tells gazeprep's own file by its content. It is asked only if no ledger lists this result.

        Raises:
            GazeprepError: One is an input, or something is in its place that is not this result's unchanged file.
        """
        for name in names:
            path = self.folder / name
            if path in self._inputs:
                raise GazeprepError(f"{path} is an input of this command, so it is not replaced: choose another place")
            obstacle = self._obstacle(name)
            if obstacle is None or self._is_ours(name):
                continue
            if recognize and not self._is_listed and self._is_plain_file(name) and recognize(path):
                self.earlier[name] = [_hash(path)]
                continue
            cause = "it is not on record as this command's output"
            if name in self.earlier:
                cause = "it has changed since gazeprep wrote it"
            raise GazeprepError(f"{obstacle} exists already, and {cause}: move or delete it, or choose another place")

    def draft(self, name: str) -> Path:
        """Claim a file, and return the path to write it to."""
        self.claim([name])
        self.current = self.folder / name
        self.files.append(str(self.current))
        (self.drafts / name).parent.mkdir(parents=True, exist_ok=True)
        return self.drafts / name

    def publish(self, *, keep_earlier: bool = False) -> None:
        """Give the drafts their names, if there are any.

        Args:
            keep_earlier: Add to the earlier result, replacing its files one by one. Otherwise its files go before the
                first new one comes, so that a crash cannot leave a mixture.
        """
        names = sorted(path.relative_to(self.drafts).as_posix() for path in self.drafts.rglob("*") if path.is_file())
        if not names:
            return
        self.claim(names)
        if len(names) <= _MOST_SYNCED:
            for name in names:
                with (self.drafts / name).open("rb" if POSIX else "r+b") as file:  # Windows syncs only for a writer
                    sync_file(file)
        new = {name: [_hash(self.drafts / name)] for name in names} if self._has_ledger else {}
        self._record(self.earlier | {name: [*self.earlier.get(name, ()), *new[name]] for name in new})
        if not keep_earlier and len({*self.earlier, *names}) > 1:  # a lone file is replaced by its rename
            self._delete(sorted(self.earlier, key=lambda name: name != self.main))
        move_into(self.drafts, self.folder, last=self.main)
        sync_folder(self.folder)
        self._record(self.earlier | new)

    def remove(self, name: str) -> None:
        """Delete a file of this result, unless it has become the user's."""
        self._delete([name])
        self._record(self.earlier)

    def _delete(self, names: list[str]) -> None:
        folders: set[Path] = set()
        for name in names:
            if self.folder / name in self._inputs:
                continue
            if self._is_ours(name):
                (self.folder / name).unlink()
                folders.update(self.folder / parent for parent in Path(name).parents[:-1])
            self.earlier.pop(name, None)
        _remove_empty(sorted(folders, reverse=True))

    def _obstacle(self, name: str) -> Path | None:
        """What has this name already, or stands where a plain folder above it must be."""
        place = self.folder
        for part in name.split("/"):
            place /= part
            if not os.path.lexists(place):
                return None
            if place.is_symlink() or not place.is_dir():
                break
        return place

    def _is_plain_file(self, name: str) -> bool:
        path = self.folder / name
        return self._obstacle(name) == path and not path.is_symlink() and path.is_file()

    def _is_ours(self, name: str) -> bool:
        if name not in self.earlier or not self._is_plain_file(name):
            return False
        status = (self.folder / name).stat()
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
        if self._stamps.get(name) != stamp and _hash(self.folder / name) not in self.earlier[name]:
            return False
        self._stamps[name] = stamp
        return True

    def _read_ledger(self) -> dict[str, Hashes]:
        path = self.folder / LEDGER
        try:
            ledger = msgspec.convert(json.loads(path.read_bytes()), dict[str, Hashes])
            if not any({"", ".."} & set(name.split("/")) for files in ledger.values() for name in files):
                return ledger
        except FileNotFoundError:
            return {}
        except (ValueError, msgspec.ValidationError):
            pass
        raise GazeprepError(f"{path} is not a sound list of gazeprep's files: move it, or choose another place")

    def _record(self, files: Hashes) -> None:
        self.earlier = files
        if self._has_ledger:
            with locked(self.folder / f"{LEDGER}.lock"):  # other results share the ledger
                text = json.dumps(self._read_ledger() | {self._result: files}, sort_keys=True)
                write_file(self.scratch / LEDGER, text.encode())
                publish(self.scratch / LEDGER, self.folder / LEDGER)


def _hash(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
