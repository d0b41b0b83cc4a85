"""Which entries in a store's folder are the store's own, and which somebody has put there."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from gazeprep.errors import StoreError
from gazeprep.store.schema import LOG_GROUP

_METADATA = "zarr.json"
_OWN_FILE = re.compile(r"zarr\.json|c\.\d+(\.0)*")


def has_store_arrays(folder: Path) -> bool:
    """Whether the folder is a store by its arrays, whatever the state of its root."""
    arrays = [folder / name for name in ("key", "digest", "camera/K")]
    return all(map(Path.is_dir, arrays)) and any(_lists_checksums(array / _METADATA) for array in arrays)


def foreign_entries(folder: Path, successor: Path) -> list[Path]:
    """The files and whole folders in `folder` that are no part of its store, as relative paths.

    Args:
        folder: A store, finished or not. If it is none, all its entries are foreign.
        successor: The store that replaces it. Where the root of `folder` is damaged, this one's names count as its own.
    """
    nodes = _listed_nodes(folder)
    if not nodes and has_store_arrays(folder):
        nodes = _listed_nodes(successor) | _recognized_nodes(folder)
    return list(_foreign_below(folder, Path(), nodes | {parent for node in nodes for parent in node.parents}))


def _foreign_below(folder: Path, node: Path, nodes: set[Path]) -> Iterator[Path]:
    for entry in sorted((folder / node).iterdir()):
        name = node / entry.name
        if name in nodes and entry.is_dir():
            if not entry.is_symlink():  # deleting a link loses nothing
                yield from _foreign_below(folder, name, nodes)
        elif not (node in nodes and _OWN_FILE.fullmatch(entry.name) and entry.is_file()):
            yield name


def _listed_nodes(folder: Path) -> set[Path]:
    """The arrays and groups that the root names or implies; an unfinished store lists none. Empty without a root."""
    from gazeprep.store.reader import Store  # the reader imports the workspace, which imports this module

    try:
        store = Store(folder)
    except (StoreError, OSError):
        return set()
    return set(map(Path, (*store.attrs.nodes, *store.columns, *store.recipe.images, LOG_GROUP)))


def _recognized_nodes(folder: Path) -> set[Path]:
    """The label arrays, known by the checksums in their metadata, and the images that go with them."""
    nodes = set()
    for file in (*folder.glob(f"*/{_METADATA}"), *folder.glob(f"*/*/{_METADATA}")):
        node = file.parent.relative_to(folder)
        if not has_store_arrays(folder / node.parts[0]) and _lists_checksums(file):
            nodes.add(node)
    for checksums, images in (("crc", "image"), ("context_crc", "context")):
        nodes |= {node.with_name(images) for node in nodes if node.name == checksums}
    return nodes


def _lists_checksums(metadata: Path) -> bool:
    try:
        return "crc32c" in json.loads(metadata.read_bytes())["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
