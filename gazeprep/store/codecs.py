"""Chunks to bytes and back, exactly as the Zarr codecs named in the metadata do it."""

from typing import Any

import numpy as np
import simplejpeg
from crc32c import crc32c
from numcodecs import VLenUTF8, blosc

from gazeprep._util.arrays import Array
from gazeprep.store.schema import Column

JPEG_CODEC = "imagecodecs_jpeg"
JPEG_QUALITY, JPEG_SUBSAMPLING = 94, "420"
_BLOSC_LEVEL = 1
# Blosc's header has 16 bytes. One of its flags says that the data follow as they are.
PLAIN_HEADER, SEAL, _PLAIN_FLAG = 16, 4, 0x02
# `lz4` is chosen for speed, and decompressing costs several times what reading in place does.
_LEAST_LZ4_SAVING = 0.5
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC = {"name": "crc32c"}

blosc.use_threads = False  # chunks are small, and a pool does not survive a fork


def checksum(data: bytes) -> int:
    """The CRC-32C of `data`."""
    return crc32c(data)


def seal(payload: bytes) -> bytes:
    """`payload` followed by its checksum, as Zarr's crc32c codec writes it."""
    return payload + checksum(payload).to_bytes(4, "little")


def sealed_crc(chunk: bytes) -> int:
    """The checksum at the end of a chunk."""
    return int.from_bytes(chunk[-4:], "little")


def is_intact(chunk: bytes, crc: int | None = None) -> bool:
    """Whether a chunk matches its own checksum, and that is the expected one."""
    # The checksum of any data followed by their own checksum is this constant; using it saves a copy.
    return len(chunk) > 4 and checksum(chunk) == 0x48674BC7 and (crc is None or sealed_crc(chunk) == crc)


def image_codecs(codec: str) -> list[dict[str, Any]]:
    """Zarr's description of how an image is encoded with one of `recipe.CODECS`."""
    if codec == "jpeg":
        return [{"name": JPEG_CODEC, "configuration": {"level": JPEG_QUALITY, "subsampling": JPEG_SUBSAMPLING}}, _CRC]
    return [{"name": "bytes"}, _blosc(codec, 1), _CRC]


def encode_jpeg(image: Array, quality: int = JPEG_QUALITY, subsampling: str = JPEG_SUBSAMPLING) -> bytes:
    """An (H, W, 3) uint8 RGB image as a JPEG file's bytes."""
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, "RGB", subsampling))


def encode_image(image: Array, codec: str) -> bytes:
    """An (H, W, 3) uint8 RGB image as a chunk, with its checksum."""
    if codec == "jpeg":
        return seal(encode_jpeg(image))
    level = 0 if codec == "lz4" and not _is_worth_lz4(image) else _BLOSC_LEVEL  # 0: Blosc's header, then the pixels
    return seal(blosc.compress(np.ascontiguousarray(image), codec.encode(), level, blosc.NOSHUFFLE))


def _is_worth_lz4(image: Array) -> bool:
    """Whether lz4 halves the image. If not, it stays uncompressed, so that the Loader can read it in place.

    It is judged by every eighth row, which spares most photographs a compression that would be thrown away.
    """
    sample = np.ascontiguousarray(image[::8])
    return len(blosc.compress(sample, b"lz4", _BLOSC_LEVEL, blosc.NOSHUFFLE)) <= (1 - _LEAST_LZ4_SAVING) * sample.nbytes


def is_plain_image(header: bytearray, pixels: Array, sealed: bytearray, crc: int) -> bool:
    """Whether the three parts of a chunk are intact, have the checksum `crc`, and hold the pixels uncompressed."""
    is_plain = header[2] & _PLAIN_FLAG != 0
    return is_plain and crc32c(pixels, crc32c(header)) == crc == int.from_bytes(sealed, "little")  # type: ignore[arg-type]


def decode_image(chunk: bytes, codec: str, out: Array) -> Array:
    """Decode a chunk into `out`, a contiguous (H, W, 3) uint8 array, and return it. ValueError for another size."""
    payload = memoryview(chunk)[:-4]
    if codec == "jpeg" and simplejpeg.decode_jpeg(payload, buffer=out).shape == out.shape:
        return out
    if codec != "jpeg" and int.from_bytes(chunk[4:8], "little") == out.nbytes:  # the size in Blosc's header
        blosc.decompress(payload, out)
        return out
    raise ValueError("the image has the wrong size")


def label_codecs(column: Column) -> list[dict[str, Any]]:
    """Zarr's description of how a label array's chunks are encoded."""
    if column.data_type == "string":
        return [{"name": "vlen-utf8", "configuration": {}}, _blosc("zstd", 1), _CRC]
    return [_BYTES, _blosc("lz4", column.dtype.itemsize), _CRC]


def encode_labels(values: Array, column: Column) -> bytes:
    """The rows (label_chunk, *column.shape) of a label array as a chunk, with its checksum."""
    settings = label_codecs(column)[1]["configuration"]
    data = VLenUTF8().encode(values) if column.data_type == "string" else np.ascontiguousarray(values, column.dtype)
    shuffle = blosc.SHUFFLE if settings["shuffle"] == "shuffle" else blosc.NOSHUFFLE
    return seal(blosc.compress(data, settings["cname"].encode(), settings["clevel"], shuffle))


def decode_labels(chunk: bytes, column: Column) -> Array:
    """The rows (label_chunk, *column.shape) in a chunk. Its checksum is not checked."""
    data = blosc.decompress(memoryview(chunk)[:-4])
    if column.data_type == "string":
        return np.asarray(VLenUTF8().decode(data))
    return np.frombuffer(data, column.dtype).reshape(-1, *column.shape)


def _blosc(name: str, type_size: int) -> dict[str, Any]:
    shuffle = "shuffle" if type_size > 1 else "noshuffle"
    settings = {"typesize": type_size, "cname": name, "clevel": _BLOSC_LEVEL, "shuffle": shuffle, "blocksize": 0}
    return {"name": "blosc", "configuration": settings}
