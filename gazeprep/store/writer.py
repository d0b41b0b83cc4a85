"""The driver's share of writing a store: its metadata and its label arrays."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.durable import publish, sync_folder, write_file
from gazeprep.problems import Log
from gazeprep.recipe import Recipe
from gazeprep.store import codecs
from gazeprep.store.attributes import Attributes
from gazeprep.store.schema import LOG_GROUP, Column, chunk_file, dimension_names

LABEL_CHUNK = 8192


def create_store(path: Path, attrs: Attributes, scratch: Path) -> None:
    """Make an unfinished store at `path`, with folders for the image shards. `scratch` is a folder on the same disk."""
    draft = scratch / "new"
    for name in Recipe.from_dict(attrs.recipe).images:
        (draft / name).mkdir(parents=True)
    write_file(draft / "zarr.json", _group({"gazeprep": msgspec.to_builtins(attrs)}))
    publish(draft, path)


def write_labels(path: Path, attrs: Attributes, batches: Iterable[dict[str, Array]]) -> dict[str, int]:
    """Write the label arrays, and all metadata below the root but the log's.

    Args:
        path: The store's folder.
        attrs: Its attributes, which name the arrays.
        batches: All rows in order, in batches of any length. Each maps every array's name to (n, ...) values.

    Returns:
        The checksum of each array's and group's metadata, by name.
    """
    recipe, rows, chunk_rows = Recipe.from_dict(attrs.recipe), attrs.rows, attrs.label_chunk
    columns = attrs.labels
    checksums: dict[str, list[int]] = {name: [] for name in columns}
    for name in columns:
        (path / name).mkdir(parents=True, exist_ok=True)
    for index, chunk in enumerate(_rechunk(batches, columns, chunk_rows)):
        for name, column in columns.items():
            data = codecs.encode_labels(chunk[name], column)
            write_file(path / chunk_file(name, index, 1 + len(column.shape)), data)
            checksums[name].append(codecs.sealed_crc(data))

    metadata = {}
    for name, column in columns.items():
        fill = "NaN" if column.data_type == "float64" else column.fill
        shape, chain = (rows, *column.shape), codecs.label_codecs(column)
        metadata[name] = _array(name, shape, chunk_rows, column.data_type, fill, chain, {"crc32c": checksums[name]})
    for name, (width, height) in recipe.images.items():
        sharding = {
            "chunk_shape": [1, height, width, 3],
            "codecs": codecs.image_codecs(recipe.codec),
            "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
            "index_location": "end",
        }
        chain = [{"name": "sharding_indexed", "configuration": sharding}]
        metadata[name] = _array(name, (rows, height, width, 3), attrs.shard_size, "uint8", 0, chain, {})
    metadata |= {name.partition("/")[0]: _group({}) for name in list(metadata) if "/" in name}
    return {name: _write_node(path / name, data) for name, data in metadata.items()}


def finish_store(path: Path, attrs: Attributes, log: Log, scratch: Path) -> None:
    """Write the log, and last the root, whose attributes say whether the store is complete."""
    nodes = attrs.nodes | {LOG_GROUP: _write_node(path / LOG_GROUP, _group(msgspec.to_builtins(log)))}
    write_file(
        scratch / "zarr.json", _group({"gazeprep": msgspec.to_builtins(msgspec.structs.replace(attrs, nodes=nodes))})
    )
    sync_folder(path)
    publish(scratch / "zarr.json", path / "zarr.json")


def _rechunk(batches: Iterable[dict[str, Array]], columns: dict[str, Column], size: int) -> Iterator[dict[str, Array]]:
    chunk: dict[str, Array] = {}
    filled = 0
    for batch in batches:
        taken, rows = 0, len(batch["frame"])
        while taken < rows:
            chunk = chunk or {name: column.blank(size) for name, column in columns.items()}
            count = min(rows - taken, size - filled)
            for name, values in chunk.items():
                values[filled : filled + count] = np.asarray(batch[name][taken : taken + count], values.dtype)
            taken, filled = taken + count, filled + count
            if filled == size:
                yield chunk
                chunk, filled = {}, 0
    if chunk:
        yield chunk


def _write_node(folder: Path, metadata: bytes) -> int:
    folder.mkdir(exist_ok=True)
    write_file(folder / "zarr.json", metadata)
    sync_folder(folder)
    return codecs.checksum(metadata)


def _group(attributes: dict[str, Any]) -> bytes:
    return _json({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _array(
    name: str,
    shape: tuple[int, ...],
    rows: int,
    data_type: str,
    fill: Any,
    chain: list[dict[str, Any]],
    attrs: dict[str, Any],
) -> bytes:
    return _json(
        {
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "dimension_names": dimension_names(name, shape[1:]),
            "data_type": data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": (rows, *shape[1:])}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": fill,
            "codecs": chain,
            "attributes": attrs,
        }
    )


def _json(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=1, allow_nan=False).encode()
