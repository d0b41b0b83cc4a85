"""An archive's members by folder and name, in SQLite, so that millions take little memory and can be shared."""

import posixpath
import sqlite3
import threading
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from gazeprep._util.archives.formats import Kind, Member

PACKED_SUFFIX = b".tar.gz"
_PLACE = "kind, offset, size, packed_size, crc"
_TABLES = f"""
    PRAGMA journal_mode = OFF;
    CREATE TABLE members (folder, name, {_PLACE}, PRIMARY KEY (folder, name)) WITHOUT ROWID;
    CREATE TABLE copies (offset INTEGER PRIMARY KEY, data);
"""
_ROW = "INTO members VALUES (?, ?, ?, ?, ?, ?, ?)"


class Index:
    """Names are bytes, with "/" between their parts and none at either end. Threads may share an index."""

    def __init__(self, database: sqlite3.Connection):
        self._database, self._lock = database, threading.Lock()

    def __del__(self) -> None:
        self._database.close()

    @classmethod
    def of(cls, members: Iterable[tuple[bytes, Member, bytes]]) -> "Index":
        """Index what `zip_members` or `tar_members` gives. As in extracting, the last of equal names counts."""
        index = cls(sqlite3.connect("", check_same_thread=False))  # which spills into a nameless temporary file
        folders, links = {b""}, []

        def rows() -> Iterable[tuple[Any, ...]]:
            for given, member, link in members:
                path = _normalized(given)
                folder, _, name = path.rpartition(b"/")
                if not path:
                    continue
                above = path if member.kind == Kind.FOLDER else folder
                while above not in folders:  # which need not be members themselves
                    folders.add(above)
                    above = above.rpartition(b"/")[0]
                if member.kind == Kind.LINK:
                    links.append((folder, name, _normalized(link)))
                elif member.kind != Kind.FOLDER:
                    if name.endswith(PACKED_SUFFIX):
                        yield folder, name.removesuffix(PACKED_SUFFIX), *Member(Kind.PACKED_FOLDER, member.offset)
                    yield folder, name, *member

        with index._database as database:
            database.executescript(_TABLES)
            database.executemany(f"REPLACE {_ROW}", rows())
            plain_folders = ((*path.rpartition(b"/")[::2], *Member(Kind.FOLDER)) for path in folders if path)
            database.executemany(f"REPLACE {_ROW}", plain_folders)
            for folder, name, target in links:
                if (member := index.find(target)) and member.kind == Kind.PLAIN:
                    database.execute(f"REPLACE {_ROW}", (folder, name, *member))
        return index

    @classmethod
    def load(cls, file: Path) -> "Index | None":
        """The index that `save` wrote; None if it is not there or is no index."""
        try:
            index = cls(sqlite3.connect(f"{file.as_uri()}?immutable=1&mode=ro", uri=True, check_same_thread=False))
            index.children(b"", 1)
        except sqlite3.Error:
            return None
        return index

    def save(self, file: Path) -> None:
        """Write it for other processes, if the disk allows. Without the file they index the archive themselves."""
        draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}")
        with suppress(OSError, sqlite3.Error), self._lock:
            with closing(sqlite3.connect(draft)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                self._database.backup(copy)
            draft.replace(file)

    def find(self, path: bytes) -> Member | None:
        """The file or folder of this name."""
        folder, _, name = path.rpartition(b"/")
        found = self._ask(f"SELECT {_PLACE} FROM members WHERE folder = ? AND name = ?", folder, name)
        return Member(*found[0]) if found else None if path else Member(Kind.FOLDER)

    def children(self, folder: bytes, limit: int | None = None) -> list[tuple[bytes, int]]:
        """The name and the kind of a folder's entries that do not start with a dot, or of the first `limit`."""
        query = "SELECT name, kind FROM members WHERE folder = ? AND substr(name, 1, 1) != ? LIMIT ?"
        return self._ask(query, folder, b".", limit or -1)

    def small_files(self, suffixes: tuple[bytes, ...], most_bytes: int) -> list[Member]:
        """The files of at most this size whose names have one of these lower-case endings."""
        found = self._ask(f"SELECT name, {_PLACE} FROM members WHERE size BETWEEN 1 AND ?", most_bytes)
        return [Member(*place) for name, *place in found if name.lower().endswith(suffixes)]

    def add_copy(self, member: Member, data: bytes) -> None:
        """Keep some bytes for a member."""
        with self._database:
            self._ask("REPLACE INTO copies VALUES (?, ?)", member.offset, data)

    def copy_of(self, member: Member) -> bytes | None:
        """What `add_copy` was given for a member."""
        found = self._ask("SELECT data FROM copies WHERE offset = ?", member.offset)
        return found[0][0] if found else None

    def _ask(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()


def _normalized(name: bytes) -> bytes:
    """Empty for a name that leads out of the archive."""
    path = posixpath.normpath(name.lstrip(b"/"))
    return b"" if path.partition(b"/")[0] in (b".", b"..") else path
