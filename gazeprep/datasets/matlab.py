"""Reading MATLAB files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile


@contextmanager
def mat_variables(path: Path, content: bytes, expected: str) -> Iterator[dict[str, Array]]:
    """A MATLAB file's variables by name, to be taken apart inside the `with` block.

    Args:
        path: The file, for the error.
        content: Its bytes.
        expected: What it must hold, in words.

    Raises:
        BadFile: The bytes are damaged, or the block fails on what they hold.
    """
    from scipy.io import loadmat  # slow to import

    try:
        yield loadmat(io.BytesIO(content))
    except BadFile:
        raise
    except Exception as error:  # scipy raises many types for damaged bytes; the disk is no longer involved
        raise BadFile(path, f"is not a MATLAB file with {expected}") from error
