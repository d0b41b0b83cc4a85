"""What is at the place where a store is to be written."""

from pathlib import Path

from gazeprep.errors import GazeprepError, StoreError
from gazeprep.store.contents import has_store_arrays
from gazeprep.store.reader import Store


def existing_store(path: Path, overwrite: bool) -> Store | None:
    """The store at `path`, finished or not. Any other file, or folder with visible entries, is refused."""
    if not path.exists() or (path.is_dir() and not any(path.glob("[!.]*"))):
        return None
    if path.is_file():
        raise GazeprepError(f"{path} is a file, but a store is a folder: choose another place")
    try:
        return Store(path)
    except StoreError as error:
        if not has_store_arrays(path):
            found = ", ".join(sorted(entry.name for entry in path.iterdir())[:3])
            raise GazeprepError(f"{path} is not a gazeprep store (it holds {found}): choose another place") from None
        if not overwrite:
            raise GazeprepError(f"{error}. Add --overwrite to replace it.") from None
    return None
