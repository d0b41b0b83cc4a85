"""Paths, as people give them."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def in_store(path: Path) -> bool:
    """Whether writing here would put something other than Zarr into a store."""
    return any((place / "zarr.json").exists() for place in (path, *path.parents))


def cache_folder() -> Path:
    """Where stores go that are given no place: $GAZEPREP_CACHE, else stores/."""
    return Path(os.environ.get("GAZEPREP_CACHE") or "stores").expanduser().resolve()
