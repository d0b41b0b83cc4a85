"""The directories of zip and tar files.

`zipfile` and `tarfile` make an object of each member, which for millions of them takes gigabytes and minutes. The
functions here only walk the headers.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO, NamedTuple

_BLOCK = 512
_CHUNK = 2**20
_ZIP_END = struct.Struct("<4sH4xH4xL2x")  # signature, disk, members, the directory's offset
_ZIP64_END = struct.Struct("<4s12xL12xQ8xQ")  # the same
_ZIP64_LOCATOR_BYTES = 20
_ZIP_ENTRY = struct.Struct("<4xHH4xLLLHHH8xL")  # after its signature
_ZIP_HEADER = struct.Struct("<4s22xHH")  # signature, and the lengths of the name and the extra field
_LONGEST_COMMENT = 2**16
_BEYOND_ANY_FILE = 2**44  # a damaged number must still fit an offset


class Damaged(Exception):
    """The bytes are cut short or wrong."""


class Unsupported(Exception):
    """The file is of a kind that cannot be read in place."""


class Kind(IntEnum):
    """What a member is, and how its bytes are kept."""

    FOLDER = 0
    PLAIN = 1  # in a tar, from its offset on
    STORED = 2  # in a zip, after the header at its offset
    DEFLATED = 3  # likewise, compressed
    LINK = 4
    PACKED_FOLDER = 5  # a .tar.gz inside the archive, seen as the folder that it unpacks to


class Member(NamedTuple):
    """Where a member's bytes are."""

    kind: int
    offset: int = 0
    size: int = 0
    packed_size: int = 0
    crc: int = 0


def zip_members(file: BinaryIO) -> Iterator[tuple[bytes, Member, bytes]]:
    """Each member's name and place, and an empty link. Raises Damaged or Unsupported."""
    count, start = _zip_directory(file)
    file.seek(start % _BEYOND_ANY_FILE)
    while file.read(4) == b"PK\1\2":
        count -= 1
        flags, method, crc, packed, size, *lengths, offset = _ZIP_ENTRY.unpack(_read(file, _ZIP_ENTRY.size))
        if flags & 1 or method not in (0, 8):  # encrypted, or neither stored nor deflated
            raise Unsupported
        rest = _read(file, sum(lengths))
        name = rest[: lengths[0]].replace(b"\\", b"/")  # as some tools on Windows write it
        if 0xFFFFFFFF in (size, packed, offset):
            size, packed, offset = _widened(rest[lengths[0] : lengths[0] + lengths[1]], size, packed, offset)
        kind = Kind.FOLDER if name.endswith(b"/") else Kind.DEFLATED if method else Kind.STORED
        yield name, Member(kind, offset, size, packed, crc), b""
    if count % 2**16:  # some tools let the count overflow
        raise Damaged


def _zip_directory(file: BinaryIO) -> tuple[int, int]:
    """How many members there are, and where their list starts."""
    file.seek(max(file.seek(0, os.SEEK_END) - 2 * _LONGEST_COMMENT, 0))
    tail = file.read()
    end = tail.rfind(b"PK\5\6")
    # A zip that was cut after a zip inside it has that one's end, but far from its own.
    after_comment = end + _ZIP_END.size + int.from_bytes(tail[end + 20 : end + 22], "little")
    if end < 0 or after_comment > len(tail) or any(tail[after_comment:]):
        file.seek(0)
        raise Damaged if file.read(4) == b"PK\3\4" else Unsupported
    _, disk, count, start = _ZIP_END.unpack_from(tail, end)
    wide_end = end - _ZIP64_LOCATOR_BYTES - _ZIP64_END.size
    if wide_end >= 0 and tail.startswith(b"PK\6\6", wide_end):
        _, disk, count, start = _ZIP64_END.unpack_from(tail, wide_end)
    if disk:  # one of several volumes
        raise Unsupported
    return count, start


def _widened(extra: bytes, *values: int) -> list[int]:
    """The values, with those that did not fit 32 bits taken in turn from the Zip64 part of the `extra` field."""
    while extra and not extra.startswith(b"\1\0"):
        extra = extra[4 + int.from_bytes(extra[2:4], "little") :]
    wide = (int.from_bytes(extra[at : at + 8], "little") % _BEYOND_ANY_FILE for at in (4, 12, 20))
    return [next(wide) if value == 0xFFFFFFFF else value for value in values]


def tar_members(file: BinaryIO) -> Iterator[tuple[bytes, Member, bytes]]:
    """Each member's name and place, and the member that it links to, if any. Raises Damaged or Unsupported."""
    descriptor, offset = file.fileno(), 0
    announced: dict[bytes, bytes] = {}  # what earlier headers say of the next member
    while True:
        header = os.pread(descriptor, _BLOCK, offset)
        if not offset and header[257:262] != b"ustar":
            raise Unsupported
        if header == bytes(_BLOCK):
            # A download that was given its full length ahead has zeros from where it broke off.
            if os.fstat(descriptor).st_size - offset > _CHUNK:
                raise Damaged
            return
        if len(header) < _BLOCK or _number(header[148:156]) != sum(header) - sum(header[148:156]) + 8 * ord(" "):
            raise Damaged
        offset += _BLOCK
        flag = header[156:157]
        size = _number(announced[b"size"], 10) if b"size" in announced else _number(header[124:136])
        if flag in b"xLK":
            text = os.pread(descriptor, min(size, _CHUNK), offset)
            announced |= _pax_fields(text) if flag == b"x" else {b"path" if flag == b"L" else b"linkpath": _text(text)}
        elif flag == b"S" or any(key.startswith(b"GNU.sparse") for key in announced):
            raise Unsupported
        else:
            prefix = _text(header[345:500]) if header[262] == 0 else b""  # GNU's format keeps other things there
            name = announced.get(b"path") or prefix + b"/" + _text(header[:100])
            if flag in b"12":  # a hard link starts from the top, and a symbolic one from its own folder
                link = announced.get(b"linkpath") or _text(header[157:257])
                yield name, Member(Kind.LINK), link if flag == b"1" else name + b"/../" + link
            elif flag in b"\x00057":
                yield name, Member(Kind.FOLDER if flag == b"5" else Kind.PLAIN, offset, size, size), b""
            announced = {}
        offset += size + -size % _BLOCK


def _pax_fields(text: bytes) -> dict[bytes, bytes]:
    """From lines such as "30 path=p00/day01/0005.jpg"."""
    pairs = (line.partition(b" ")[2].partition(b"=") for line in text.split(b"\n"))
    return {key: value for key, _, value in pairs}


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes, base: int = 8) -> int:
    if field.startswith(b"\x80"):  # too large for octal digits
        return int.from_bytes(field[1:]) % _BEYOND_ANY_FILE
    try:
        return abs(int(_text(field).strip() or b"0", base))
    except ValueError:
        raise Damaged from None


def _read(file: BinaryIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise Damaged
    return data


def member_chunks(file: BinaryIO, member: Member) -> Iterator[bytes]:
    """A member's bytes, in pieces of bounded size. Threads may share the file. Raises Damaged."""
    if member.kind == Kind.PLAIN:
        yield from _chunks(file, member.offset, member.size)
        return
    signature, *lengths = _ZIP_HEADER.unpack(b"".join(_chunks(file, member.offset, _ZIP_HEADER.size)))
    chunks = _chunks(file, member.offset + _ZIP_HEADER.size + sum(lengths), member.packed_size)
    crc = size = 0
    for chunk in inflated(chunks, -zlib.MAX_WBITS) if member.kind == Kind.DEFLATED else chunks:
        crc, size = zlib.crc32(chunk, crc), size + len(chunk)
        if size > member.size:
            raise Damaged
        yield chunk
    if (signature, crc) != (b"PK\3\4", member.crc):
        raise Damaged


def _chunks(file: BinaryIO, offset: int, size: int) -> Iterator[bytes]:
    for start in range(0, size, _CHUNK):
        count = min(_CHUNK, size - start)
        chunk = os.pread(file.fileno(), count, offset + start)
        if len(chunk) < count:
            raise Damaged
        yield chunk


def inflated(chunks: Iterator[bytes], wbits: int) -> Iterator[bytes]:
    """Decompress one stream or several in a row, in the format that zlib's `wbits` names. Raises Damaged."""
    stream = zlib.decompressobj(wbits)
    try:
        for chunk in chunks:
            while chunk:
                if stream.eof:
                    if not chunk.strip(b"\0"):  # padding
                        break
                    stream = zlib.decompressobj(wbits)
                yield stream.decompress(chunk, 4 * _CHUNK)
                chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
    except zlib.error:
        raise Damaged from None
    if not stream.eof:
        raise Damaged
