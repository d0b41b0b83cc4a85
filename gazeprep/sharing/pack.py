"""`gazeprep pack`: a store as one zip that is read in place."""

import logging
import shutil
import zipfile
from pathlib import Path

from gazeprep._util.outputs import output_file
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import in_bytes, progress_bar
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.store.card import terms
from gazeprep.store.reader import Store, open_store
from gazeprep.store.verify import find_damage

log = logging.getLogger(__name__)
_BLOCK = 2**20
_REPAIR = "Run `gazeprep verify` on it, then build or pull it again."


def pack(
    store: PathLike | Store,
    file: PathLike,
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write a store as one zip that is read without unpacking, and check every chunk in it.

    The zip is uncompressed (zip64 where needed), and the same store always gives the same bytes. It gets its name
    only after the check. `GazeDataset`, `info`, `verify`, `diff`, `report`, `export` and `convert` all take it in
    place of a folder. Plain Zarr opens it with `zarr.open_group(zarr.storage.ZipStore(file, mode="r"), mode="r")`.

    Args:
        store: The store, or its path.
        file: The zip to write.
        overwrite: Whether to replace an earlier zip of a store, once the new one is whole. No other file is replaced.
        progress: Whether to show a progress bar in a terminal.

    Returns:
        The zip's path.

    Raises:
        StoreError: The store is damaged.
        GazeprepError: The file exists, or its disk has too little room.
    """
    store = open_store(store)
    with output_file(
        file, "zip", overwrite=overwrite, inputs=[store.path], recognize=_is_packed, ledger=False
    ) as output:
        path, draft = output.path, output.draft(output.main)
        try:
            sizes = {name: store.files.size(name) for name in store.file_names()}
        except FileNotFoundError as error:
            raise StoreError(f"{store.path} lacks {error.filename or error}. {_REPAIR}") from None
        if (needed := sum(sizes.values())) > shutil.disk_usage(draft.parent).free:
            raise GazeprepError(f"{path} needs {in_bytes(needed)}, more than its disk has free")
        _write_zip(store, sizes, draft, progress)
        # The zip is checked, not the store: that covers both, in one pass.
        if damaged := find_damage(Store(draft)):
            names = ", ".join(damage.file for damage in damaged[:3])
            raise StoreError(f"{store.path} has {len(damaged)} damaged files ({names}), so it is not packed. {_REPAIR}")
    log.warning("%s", terms(store))
    return path


def _is_packed(file: Path) -> bool:
    """Whether the file is a zip of a store and nothing else."""
    try:
        own = Store(file).file_names()
    except StoreError:
        return False
    with zipfile.ZipFile(file) as archive:
        return set(archive.namelist()) <= set(own)


def _write_zip(store: Store, sizes: dict[str, int], path: Path, progress: bool) -> None:
    bar = progress_bar("packing", sum(sizes.values()), "B", progress)
    with bar, zipfile.ZipFile(path, "w", zipfile.ZIP_STORED, allowZip64=True) as archive:
        for name, size in sizes.items():
            entry = zipfile.ZipInfo(name)
            entry.file_size, entry.external_attr = size, 0o100644 << 16
            with archive.open(entry, "w") as member:
                for offset in range(0, size, _BLOCK):
                    bar.update(member.write(store.files.read_range(name, offset, _BLOCK)))
