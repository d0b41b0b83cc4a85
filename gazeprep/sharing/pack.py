"""`gazeprep pack`: a store as one zip that is read in place."""

import logging
import os
import shutil
import zipfile
from pathlib import Path

from tqdm import tqdm

from gazeprep._util.outputs import output_file
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.sharing.terms import terms
from gazeprep.store.reader import Store, open_store
from gazeprep.store.verify import find_damage

log = logging.getLogger(__name__)
_BLOCK = 2**20
_REPAIR = "Run `gazeprep verify` on it, then build or pull it again."


def pack(
    store: str | os.PathLike[str] | Store,
    file: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write the zip, check every chunk in it, and return its path. The same store always gives the same bytes."""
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
            raise GazeprepError(f"{path} needs {tqdm.format_sizeof(needed, 'B')}, more than its disk has free")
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
    bar = tqdm(desc="packing", total=sum(sizes.values()), unit="B", unit_scale=True, disable=None if progress else True)
    with bar, zipfile.ZipFile(path, "w", zipfile.ZIP_STORED, allowZip64=True) as archive:
        for name, size in sizes.items():
            entry = zipfile.ZipInfo(name)
            entry.file_size, entry.external_attr = size, 0o100644 << 16
            with archive.open(entry, "w") as member:
                for offset in range(0, size, _BLOCK):
                    bar.update(member.write(store.files.read_range(name, offset, _BLOCK)))
