"""Chunks to bytes and back, exactly as the Zarr codecs named in the metadata do it."""

from typing import Any

import google_crc32c
import numpy as np
import simplejpeg
from numcodecs import VLenUTF8, blosc

from gazeprep._util.arrays import Array
from gazeprep.store.schema import Column

JPEG_CODEC = "imagecodecs_jpeg"
JPEG_QUALITY, JPEG_SUBSAMPLING = 94, "420"
_LEVELS = {"lz4": 1, "zstd": 1}
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC = {"name": "crc32c"}

blosc.use_threads = False  # chunks are small, and a pool does not survive a fork


def checksum(data: bytes) -> int:
    return int(google_crc32c.value(data))


def seal(payload: bytes) -> bytes:
    """Zarr's crc32c codec."""
    return payload + checksum(payload).to_bytes(4, "little")


def sealed_crc(chunk: bytes) -> int:
    return int.from_bytes(chunk[-4:], "little")


def is_intact(chunk: bytes, crc: int | None = None) -> bool:
    """Whether a chunk matches its own checksum, and that is the expected one."""
    # The checksum of any data followed by their own checksum is this constant; using it saves a copy.
    return len(chunk) > 4 and checksum(chunk) == 0x48674BC7 and (crc is None or sealed_crc(chunk) == crc)


def image_codecs(codec: str) -> list[dict[str, Any]]:
    if codec == "jpeg":
        return [{"name": JPEG_CODEC, "configuration": {"level": JPEG_QUALITY, "subsampling": JPEG_SUBSAMPLING}}, _CRC]
    return [{"name": "bytes"}, _blosc(codec, 1), _CRC]


def encode_jpeg(image: Array, quality: int = JPEG_QUALITY, subsampling: str = JPEG_SUBSAMPLING) -> bytes:
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, "RGB", subsampling))


def encode_image(image: Array, codec: str) -> bytes:
    if codec == "jpeg":
        return seal(encode_jpeg(image))
    return seal(blosc.compress(np.ascontiguousarray(image), codec.encode(), _LEVELS[codec], blosc.NOSHUFFLE))


def decode_image(chunk: bytes, codec: str, out: Array) -> Array:
    """Into `out`, a contiguous (H, W, 3) array."""
    payload = memoryview(chunk)[:-4]
    if codec == "jpeg":
        if simplejpeg.decode_jpeg(payload, buffer=out).shape != out.shape:
            raise ValueError("the image has the wrong size")
    else:
        _check_blosc_size(chunk, out.nbytes)
        blosc.decompress(payload, out)
    return out


def label_codecs(column: Column) -> list[dict[str, Any]]:
    first = {"name": "vlen-utf8", "configuration": {}} if column.data_type == "string" else _BYTES
    return [first, _blosc("zstd" if column.data_type == "string" else "lz4", _type_size(column)), _CRC]


def encode_labels(values: Array, column: Column) -> bytes:
    settings = label_codecs(column)[1]["configuration"]
    data = VLenUTF8().encode(values) if column.data_type == "string" else np.ascontiguousarray(values, column.dtype)
    shuffle = blosc.SHUFFLE if settings["shuffle"] == "shuffle" else blosc.NOSHUFFLE
    return seal(blosc.compress(data, settings["cname"].encode(), settings["clevel"], shuffle))


def decode_labels(chunk: bytes, column: Column) -> Array:
    data = blosc.decompress(memoryview(chunk)[:-4])
    if column.data_type == "string":
        return np.asarray(VLenUTF8().decode(data))
    return np.frombuffer(data, column.dtype).reshape(-1, *column.shape)


def _type_size(column: Column) -> int:
    return 1 if column.data_type == "string" else column.dtype.itemsize


def _blosc(name: str, type_size: int) -> dict[str, Any]:
    shuffle = "shuffle" if type_size > 1 else "noshuffle"
    settings = {"typesize": type_size, "cname": name, "clevel": _LEVELS[name], "shuffle": shuffle, "blocksize": 0}
    return {"name": "blosc", "configuration": settings}


def _check_blosc_size(chunk: bytes, expected: int) -> None:
    if int.from_bytes(chunk[4:8], "little") != expected:
        raise ValueError("the image has the wrong size")
