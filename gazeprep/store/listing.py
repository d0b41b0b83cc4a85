"""`gazeprep ls`: the stores in a folder."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gazeprep._util.paths import PathLike, cache_folder
from gazeprep._util.progress import in_bytes
from gazeprep.errors import GazeprepError, LaterStoreError, StoreError
from gazeprep.revisions import revisions_for
from gazeprep.store.contents import has_store_arrays
from gazeprep.store.reader import Store
from gazeprep.store.verify import noted_damage
from gazeprep.store.workspace import Workspace, work_folder


@dataclass(frozen=True)
class Entry:
    """One store of a listing. What cannot be read is None.

    A store is `damaged` if a file is gone or `verify` found a fault, `outdated` if this release would make its rows
    differently, and `needs upgrade` if a later release wrote it.
    """

    path: Path
    state: str  # complete, unfinished, update unfinished, outdated, damaged, or needs upgrade
    recipe: str | None = None  # in words
    rows: int | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class StoreList:
    """The stores in a folder. `str` gives what `gazeprep ls` prints."""

    folder: Path
    stores: list[Entry]

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        if not self.stores:
            return f"{self.folder} holds no store"
        lines = [("store", "rows", "size", "state", "recipe")]
        for entry in self.stores:
            rows, size = f"{entry.rows:,}" if entry.rows else "", in_bytes(entry.bytes) if entry.bytes else ""
            lines.append((entry.path.name, rows, size, entry.state, entry.recipe or ""))
        name, rows_width, size_width, state = (max(len(line[column]) for line in lines) for column in range(4))
        return "\n".join(
            f"{a:{name}}  {b:>{rows_width}}  {c:>{size_width}}  {d:{state}}  {e}" for a, b, c, d, e in lines
        )


def list_stores(folder: PathLike | None = None) -> StoreList:
    """List the stores and packed stores in a folder, without reading their images.

    Args:
        folder: By default the cache: $GAZEPREP_CACHE, else stores/. A store's own folder lists that store.
    """
    place = cache_folder() if folder is None else Path(folder).expanduser().resolve()
    if folder is not None and not place.exists():
        raise GazeprepError(f"{place} does not exist")
    if own := _entry(place):
        return StoreList(place.parent, [own])
    # A pull has no folder until it ends, but it has its work folder.
    paths = {path.with_name(path.name.removesuffix(".work")) for path in place.glob("*")}
    return StoreList(place, [entry for path in sorted(paths) if (entry := _entry(path))])


def _entry(path: Path) -> Entry | None:
    try:
        store = Store(path)
    except LaterStoreError:
        return Entry(path, "needs upgrade")
    except StoreError:
        if has_store_arrays(path):
            return Entry(path, "damaged")
        return Entry(path, "unfinished") if not path.exists() and _has_work(path) else None
    except OSError:
        return None
    return Entry(path, _state(store), store.recipe.in_words(), len(store), store.size())


def _has_work(path: Path) -> bool:
    with suppress(GazeprepError):
        return work_folder(path).is_dir() and bool(Workspace(path).entries("records|leftover|pull"))
    return False


def _state(store: Store) -> str:
    if not store.attrs.complete:
        return "unfinished"
    if noted_damage(store):
        return "damaged"
    if _has_work(store.path):
        return "update unfinished"
    current = revisions_for(store.recipe, 1)
    return "outdated" if any(store.attrs.revisions.get(part, 1) < it for part, it in current.items()) else "complete"
