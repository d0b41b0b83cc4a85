"""A shard's labels, as one file beside the store. Its presence says that the shard is finished."""

import io
import warnings
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.durable import publish, write_file


def record_path(records: Path, shard: int) -> Path:
    """The file of a shard's record, in a build's folder of records."""
    return records / f"{shard}.npy"


def write_record(path: Path, draft: Path, arrays: dict[str, Array]) -> None:
    """Write equally long arrays as the record at `path`, by way of the temporary file `draft`."""
    # Text as fixed-width fields, which load without pickle.
    arrays = {name: values.astype(str) if values.dtype == object else values for name, values in arrays.items()}
    layout = [(name, values.dtype, values.shape[1:]) for name, values in arrays.items()]
    record = np.empty(len(arrays["frame"]), layout)
    for name, values in arrays.items():
        record[name] = values
    data = io.BytesIO()  # numpy's own file writing reports a full disk without its error number
    with warnings.catch_warnings(action="ignore"):  # it notes that names beyond ASCII need numpy 1.17
        np.save(data, record)
    write_file(draft, data.getvalue())
    publish(draft, path)


def read_record(path: Path) -> dict[str, Array]:
    """A record's arrays, by name."""
    record = np.load(path, max_header_size=2**20)
    return {name: record[name] for name in record.dtype.names}
