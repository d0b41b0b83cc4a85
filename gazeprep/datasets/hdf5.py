"""Reading whole HDF5 datasets through h5py's low-level API, which is several times faster on small files."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from h5py import Dataset, h5d, h5f, h5fd, h5p, h5s, h5t

from gazeprep._util.archives import in_archive
from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, opening

_H5PY_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError)
_MEMORY_TYPES = {"f8": h5t.NATIVE_DOUBLE, "f4": h5t.NATIVE_FLOAT, "i1": h5t.NATIVE_INT8}
_MAX_VALUES = 1 << 27  # a damaged header must not make us allocate without bound

_ACCESS = h5p.create(h5p.FILE_ACCESS)
_ACCESS.set_file_locking(False, True)  # nothing writes to a release, and network disks often cannot lock


class Hdf5File:
    """An open HDF5 file. Its methods raise BadFile for damaged content, and OSError for a failing disk."""

    def __init__(self, path: Path, handle: h5f.FileID) -> None:
        self.path, self._handle = path, handle

    def __contains__(self, name: str) -> bool:
        with _reading(self.path, "is damaged"):
            return bool(self._handle.links.exists(name.encode()))

    def shape(self, name: str) -> tuple[int, ...]:
        """The stored shape of the dataset `name`."""
        with _reading(self.path, f"{name} is missing or damaged"):
            return tuple(h5d.open(self._handle, name.encode()).shape)

    def read(self, name: str, shape: tuple[int, ...], kind: str = "f8") -> Array:
        """Read a whole dataset.

        Args:
            name: Its path in the file.
            shape: The shape to return. The stored one may differ only in axes of length one. The first may be -1.
            kind: The type to return: "f8", "f4" or "i1".
        """
        with _reading(self.path, f"{name} is missing or damaged"):
            dataset = h5d.open(self._handle, name.encode())
            stored = dataset.shape
            wanted = stored[:1] + shape[1:] if shape[0] < 0 else shape
            if not stored or _squeezed(stored) != _squeezed(wanted) or stored[0] > _MAX_VALUES:
                raise BadFile(self.path, f"{name} has shape {stored}, not {shape}".replace("-1", "N"))
            values = np.empty(wanted, kind)
            dataset.read(h5s.ALL, h5s.ALL, values, _MEMORY_TYPES[kind])
        return values

    def read_texts(self, name: str) -> list[str]:
        """The strings of the dataset `name`, be they of fixed or of variable length."""
        with _reading(self.path, f"{name} is missing or damaged"):
            dataset = Dataset(h5d.open(self._handle, name.encode()))
            if dataset.size > _MAX_VALUES // 64:
                raise BadFile(self.path, f"{name} has shape {dataset.shape}")
            return [bytes.decode(text, errors="replace") for text in dataset[...].ravel().tolist()]


@contextmanager
def open_hdf5(path: Path) -> Iterator[Hdf5File]:
    """Open an HDF5 file for reading, without a lock. Raises BadFile if it is missing or damaged."""
    with _reading(path, "is not a whole HDF5 file"):
        handle = _open_member(path) if in_archive(path) else _open(os.fsencode(path))
    with closing(handle):
        yield Hdf5File(path, handle)


def _open(name: bytes) -> h5f.FileID:
    try:
        return h5f.open(name, h5f.ACC_RDONLY, _ACCESS)
    except OSError as error:
        if "locking flag" not in str(error):
            raise
        return h5f.open(name, h5f.ACC_RDONLY)  # this process has it open already, and HDF5 wants the same settings


def _open_member(path: Path) -> h5f.FileID:
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5fd.fileobj_driver, path.open("rb"))
    return h5f.open(os.fsencode(path), h5f.ACC_RDONLY, access)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


@contextmanager
def _reading(path: Path, detail: str) -> Iterator[None]:
    """Like `opening`. h5py reports a failing disk as any of several types, often with the errno only in the text."""
    try:
        yield
    except _H5PY_ERRORS as error:
        match = re.search(r"errno = (\d+)", str(error))
        code = getattr(error, "errno", None) or (int(match[1]) if match else 0)
        if not code:
            raise BadFile(path, detail) from error
        with opening(path):
            raise OSError(code, os.strerror(code), str(path)) from error
