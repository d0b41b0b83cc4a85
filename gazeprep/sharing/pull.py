"""`gazeprep pull`: a checked copy of a store. The root's metadata names every file, so nothing is ever listed."""

import hashlib
import json
import logging
import math
import os
import uuid
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from gazeprep._util.durable import publish, sync_file, sync_folder, write_file
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep._util.threads import in_threads
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.options import PullOptions
from gazeprep.sharing.archive import Archive
from gazeprep.sharing.remote import NotFound, Refused, Remote, TooLarge, refuse_web_page
from gazeprep.store.card import terms
from gazeprep.store.codecs import checksum
from gazeprep.store.existing import existing_store
from gazeprep.store.inventory import count_changes, inventory, require_rows_kept
from gazeprep.store.reader import Store
from gazeprep.store.schema import LOG_GROUP
from gazeprep.store.shards import index_bytes
from gazeprep.store.verify import file_checks
from gazeprep.store.workspace import Workspace, damage_note

log = logging.getLogger(__name__)
Source = Remote | Archive
_ROOT, _ZIP_START = "zarr.json", b"PK"
_TRIES = 3  # for a file that arrives whole but wrong
_MOST_ROWS, _MOST_FILES, _MOST_ROWS_PER_FILE = 10**9, 10**6, 2**16
_LARGEST_ROOT, _LARGEST_LABEL_FILE = 2**24, 2**28


@PullOptions.document
def pull(url: PathLike, store: PathLike, *, progress: bool = True, **given: Any) -> Path:
    """Copy a store into a folder, and check every file. Run it again to resume or repair the copy.

    The folder appears only when the copy is whole. Until then the files lie beside it, in `STORE.work`. If the folder
    holds a copy of the same store, only its damaged and missing files are fetched. Another store is replaced only with
    `overwrite`, and any other file, or folder with visible files, is never replaced.

    Any static web server will do, because the store's metadata names every file. A zip is read in parts, with about
    one request for each 32 MiB. If the server cannot send parts, as `python -m http.server` cannot, the zip is first
    downloaded whole. That needs its size again in free space and cannot be resumed, so serve the store's folder there.

    For HTTP(S), credentials come from `user:password@` or the query in the address, or from `~/.netrc`, and the proxy
    variables apply. S3 needs the `s3` extra, and uses AWS's usual files and variables, such as `AWS_ENDPOINT_URL`.
    Messages never show a password or a query.

    A transfer that drops, is silent for 30 s, or gets the HTTP status 408, 429 or 5xx goes on from its last byte. It
    gives up after six such failures in a row. If the server states a rate limit, all transfers wait for it, for up to
    ten minutes at a time. A file that arrives with wrong bytes is fetched up to three times.

    Each file is checked against CRC32C checksums that start in the store's `zarr.json`. This finds damage but not
    forgery, so use HTTPS and a source that you trust. Files in a zip that the metadata does not name are ignored.

    Args:
        url: A store's folder or packed zip, as a path or an http://, https:// or s3:// address.
        store: The folder of the copy.
        progress: Whether to show a progress bar in a terminal.
        **given: The options below.

    Returns:
        The copy's path.

    Raises:
        GazeprepError: A file is missing, refused, damaged every time, or larger than its rows allow (256 MiB for
            labels). Or the store is unfinished, names a path outside itself, or claims more than 10⁹ rows, 10⁶ files
            or 65,536 rows in a file.
    """
    options = PullOptions.of(given)
    remote = Remote(os.fspath(url), options.workers, options.anonymous, options.endpoint_url)
    workspace = Workspace(Path(store).expanduser().resolve())
    with workspace.locked():
        target, scratch = workspace.store, workspace.scratch
        source, root = _open_source(remote, scratch)
        wanted = _open_root(root, source, scratch / "described")
        repairing = _is_copy_of(target, wanted)
        replaced = None if repairing else existing_store(target, options.overwrite)
        if replaced and not options.overwrite:
            raise GazeprepError(f"{target} is another store. Choose another place, or add --overwrite.")
        folder = target if repairing else workspace.folder / f"pull-{hashlib.sha256(root).hexdigest()[:16]}"
        _put_root(folder, root if repairing else _as_unfinished(root, wanted), scratch)
        fetched = _Copy(source, folder, scratch, options.workers).complete(progress)
        if not repairing:
            if replaced:
                rows = inventory(Store(folder))
                if not options.drop_missing:
                    require_rows_kept(replaced, rows, wanted.recipe.name)
                log.info("%s", count_changes(inventory(replaced), rows))
            _put_root(folder, root, scratch)
            workspace.swap(folder)
            for stale in workspace.entries("pull"):
                workspace.discard(stale)
        damage_note(target).unlink(missing_ok=True)
    log.info("Fetched %d files. Every file of the copy is intact.\n%s", fetched, terms(wanted))
    return target


def _open_source(remote: Remote, scratch: Path) -> tuple[Source, bytes]:
    """The folder or the zip at this address, and its root.

    A zip may have any name. Asked for a file below it, hosts find none, refuse, or send the zip itself.
    """
    refusal = None
    if not remote.named_like_zip:
        try:
            if not (root := _read_root(remote)).startswith(_ZIP_START):
                return remote, root
        except NotFound:
            pass
        except (Refused, TooLarge) as error:
            refusal = error
    try:
        archive = Archive(remote, scratch)
        return archive, _read_root(archive)
    except NotFound:
        raise refusal or GazeprepError(f"there is no store at {remote.shown}: no {_ROOT} is found there") from None
    except GazeprepError as error:
        raise refusal or error from None


def _read_root(source: Source) -> bytes:
    """The root holds the checksums of the other files but has none itself, so it is read until two readings agree."""
    readings = set()
    for _ in range(_TRIES + 1):
        [root] = [b"".join(blocks) for _, blocks in source.fetch([_ROOT], _LARGEST_ROOT)]
        refuse_web_page(root, source.shown)
        if root in readings:
            return root
        readings.add(root)
    raise GazeprepError(f"the {_ROOT} of {source.shown} is different each time it is read")


def _open_root(root: bytes, source: Source, folder: Path) -> Store:
    """The store as its root describes it. Opening it refuses any name that could lead out of a folder."""
    folder.mkdir(parents=True)
    (folder / _ROOT).write_bytes(root)
    try:
        store = Store(folder)
    except (StoreError, ArithmeticError, RecursionError) as error:
        cause = str(error).removeprefix(str(folder)) if isinstance(error, StoreError) else f" has a damaged {_ROOT}"
        raise StoreError(source.shown + cause) from None
    images, nodes = store.recipe.images, store.attrs.nodes
    if not store.attrs.complete:
        raise StoreError(f"{source.shown} is unfinished: its build has to end before it can be pulled")
    if lacking := {*store.columns, *images, LOG_GROUP} - nodes.keys():
        raise StoreError(f"{source.shown} has a damaged {_ROOT}: it does not list {min(lacking)}")
    if (
        len(nodes) > _MOST_FILES
        or store.attrs.rows > _MOST_ROWS
        or max(store.shard_size, store.label_chunk) > _MOST_ROWS_PER_FILE
        or store.shards * len(images) + store.label_chunks * len(store.columns) > _MOST_FILES
    ):
        raise StoreError(
            f"{source.shown} claims an absurd size. The limits are {_MOST_ROWS:,} rows, {_MOST_FILES:,} files and "
            f"{_MOST_ROWS_PER_FILE:,} rows in a file."
        )
    return store


def _is_copy_of(folder: Path, wanted: Store) -> bool:
    """Whether the folder is a copy of this store, however damaged."""
    if not folder.is_dir():
        return False
    try:
        attrs = Store(folder).attrs
    except StoreError:
        attrs = None
    if attrs == wanted.attrs:
        return True
    # The root itself may be what is damaged; the other metadata then identify the store.
    files = {folder / name / _ROOT: crc for name, crc in wanted.attrs.nodes.items()}
    same_recipe = attrs is None or attrs.fingerprint == wanted.attrs.fingerprint
    return same_recipe and all(file.is_file() and checksum(file.read_bytes()) == crc for file, crc in files.items())


def _as_unfinished(root: bytes, store: Store) -> bytes:
    document = json.loads(root)
    # An unfinished root of 0.1, which has no `labels`, would be taken to have all the arrays of a new store.
    document["attributes"]["gazeprep"] |= {"complete": False, "labels": msgspec.to_builtins(store.columns)}
    return json.dumps(document).encode()


def _put_root(folder: Path, root: bytes, scratch: Path) -> None:
    folder.mkdir(exist_ok=True)
    if not (folder / _ROOT).exists() or (folder / _ROOT).read_bytes() != root:
        write_file(scratch / _ROOT, root)
        publish(scratch / _ROOT, folder / _ROOT)


class _Copy:
    """Fetches whatever a folder lacks or has wrong. Files only ever arrive by a rename."""

    def __init__(self, source: Source, folder: Path, scratch: Path, workers: int):
        self._source, self._folder, self._scratch, self._workers = source, folder, scratch, workers
        self._store = store = Store(folder)
        self._shard_limits = {
            name: store.shard_size * (6 * math.prod(size) + 4096) + index_bytes(store.shard_size)
            for name, size in store.recipe.images.items()
        }
        self._reopen()

    def complete(self, progress: bool) -> int:
        """Make the folder a whole copy, and return how many files were fetched."""
        fetched = 0
        with progress_bar("pulling", len(self._checks), "files", progress) as bar:
            # Metadata, then label chunks, then shards: each kind is checked against the one before.
            for _, of_kind in groupby(list(self._checks), lambda name: (name.endswith(_ROOT), self._limit(name))):
                names = list(of_kind)
                present = [name for name in names if (self._folder / name).exists()]
                intact = set(self._already_intact(present, bar))
                names = [name for name in names if name not in intact]
                fetched += len(names)
                stale = len(intact) < len(present)
                for _ in range(_TRIES):
                    if stale:
                        self._reopen()
                    names = self._fetch(names, bar)
                    stale = bool(names)
                if names:
                    raise StoreError(
                        f"{len(names)} files of {self._source.shown} arrive damaged every time "
                        f"({', '.join(names[:3])}). Ask its owner to run `gazeprep verify` on it, then pull again."
                    )
                self._require_shapes()
        for name in self._store.attrs.nodes if fetched else ():
            sync_folder(self._folder / name)
        return fetched

    def _reopen(self) -> None:
        """Open the store anew: it keeps files open, and would go on reading those that were replaced."""
        self._checks = {damage.file: check for damage, check in file_checks(Store(self._folder))}

    def _limit(self, name: str) -> int:
        node, _, file = name.rpartition("/")
        return _LARGEST_LABEL_FILE if file == _ROOT else self._shard_limits.get(node, _LARGEST_LABEL_FILE)

    def _already_intact(self, names: list[str], bar: Any) -> Iterator[str]:
        for name, intact in zip(names, in_threads(self._is_intact, names, self._workers), strict=True):
            if intact:
                bar.update()
                yield name

    def _fetch(self, names: list[str], bar: Any) -> list[str]:
        """Fetch files of one kind, and return the names of those that arrive damaged."""
        batches, damaged = self._source.batches(names), []
        results = in_threads(self._fetch_batch, batches, self._workers, self._source.stop)
        for batch, failed in zip(batches, results, strict=True):
            bar.update(len(batch) - len(failed))
            damaged += failed
        return damaged

    def _fetch_batch(self, names: list[str]) -> list[str]:
        for name, blocks in self._source.fetch(names, self._limit(names[0])):
            draft, path = self._scratch / uuid.uuid4().hex, self._folder / name
            with draft.open("wb") as file:
                file.writelines(blocks)
                sync_file(file)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        return [name for name in names if not self._is_intact(name)]

    def _is_intact(self, name: str) -> bool:
        try:
            self._checks[name]()
        except StoreError:
            return False
        except (ValueError, LookupError, TypeError, RuntimeError):  # its checksum is right, but its content is invalid
            return False
        return True

    def _require_shapes(self) -> None:
        store = self._store
        for name, column in store.columns.items():
            node = store.node(name)
            if not isinstance(node, dict) or node.get("shape") != [len(store), *column.shape]:
                raise StoreError(f"{self._source.shown} has a damaged {_ROOT}: {name} does not have {len(store)} rows")
