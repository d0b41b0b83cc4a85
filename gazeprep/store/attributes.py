"""The root attribute `gazeprep`, which says what a store holds and how it is laid out."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
from packaging.version import InvalidVersion, Version

from gazeprep import __version__
from gazeprep.errors import LaterStoreError, StoreError
from gazeprep.recipe import Recipe, is_later_recipe
from gazeprep.store.schema import FORMAT_VERSION, Column, label_columns

# Names become paths, so none may lead out of the store's folder.
NodeName = Annotated[str, msgspec.Meta(pattern=r"\A\w+(/\w[\w .-]*)?\Z")]
Count = Annotated[int, msgspec.Meta(ge=1, le=2**62)]
_ESSENTIAL = {"key", "subject", "recording", "camera_id", "split", "frame", "status", "digest"}


class Attributes(msgspec.Struct, frozen=True, kw_only=True):
    """Holds no absolute path and no time, so that equal stores have equal bytes."""

    format_version: int
    id: Annotated[str, msgspec.Meta(pattern=r"\A[\w-]+\Z")]  # a hash of the content; until complete, names the build
    rows: Count
    shard_size: Count  # rows in a file of an image array
    label_chunk: Count  # rows in a file of a label array
    recipe: dict[str, Any]
    fingerprint: str  # of the recipe
    revisions: dict[str, int] = {}  # of the code that made the rows; 1 for whatever is not named
    made_from: str = ""  # for a conversion, a hash of the store that it was made from
    labels: dict[NodeName, Column] = {}  # every array but the images
    extra: dict[NodeName, str]  # the data types of a lab's own columns
    dataset: dict[str, Any]  # title, licence, citation, head model and origin
    conventions: dict[str, str]
    statuses: dict[str, Annotated[int, msgspec.Meta(ge=0, le=255)]]
    versions: dict[str, str | None]  # of gazeprep and the libraries that wrote the store
    complete: bool = False
    nodes: dict[NodeName, int] = {}  # the checksum of each array's and group's metadata

    @property
    def content_hash(self) -> str:
        """Of the recipe and the checksums, which cover every label and image."""
        return hashlib.sha256(f"{self.fingerprint} {sorted(self.nodes.items())}".encode()).hexdigest()[:16]


def parse_root(data: bytes, path: Path) -> tuple[Attributes, Recipe]:
    """Read a store's root `zarr.json`, of any released format.

    Args:
        data: The file's content.
        path: The store, for messages.

    Raises:
        StoreError: If the file is damaged, or a later release wrote it and this one cannot read it.
    """
    stored = None
    try:
        stored = json.loads(data)["attributes"]["gazeprep"]
        attrs = msgspec.convert(stored, Attributes)
        recipe = Recipe.from_dict(attrs.recipe)
        if attrs.format_version == 1 and not attrs.labels:  # it names its arrays, but not their types
            known = label_columns(recipe, attrs.extra)
            named = {name: column for name, column in known.items() if name in attrs.nodes or not attrs.complete}
            attrs = msgspec.structs.replace(attrs, labels=named)
        readable = attrs.format_version <= FORMAT_VERSION and attrs.labels.keys() >= _ESSENTIAL
        if readable and recipe.fingerprint == attrs.fingerprint:
            return attrs, recipe
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    if _is_from_later_release(stored):
        raise LaterStoreError(f"{path} was written by a later release than {__version__}: upgrade gazeprep")
    raise StoreError(f"{path} is not a gazeprep store, or its zarr.json is damaged")


def _is_from_later_release(stored: Any) -> bool:
    try:
        return bool(
            stored["format_version"] > FORMAT_VERSION
            or is_later_recipe(stored["recipe"], stored["fingerprint"])
            or Version(stored["versions"]["gazeprep"]) > Version(__version__)
        )
    except (KeyError, TypeError, AttributeError, InvalidVersion):
        return False
