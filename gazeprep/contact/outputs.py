"""Where results go."""

import os
from pathlib import Path
from typing import Any

from gazeprep._util.paths import in_store
from gazeprep._util.strict_json import strict_json
from gazeprep.errors import GazeprepError, UsageError


def claim(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """The file to write. Asked before the long work, so that neither that nor an earlier file is lost."""
    file = Path(path).expanduser().resolve()
    if file.is_dir():
        raise UsageError(f"{file} is a folder; name a file")
    if in_store(file):
        raise UsageError(f"{file} lies inside a store, which holds nothing but Zarr")
    if file.exists() and not overwrite:
        raise GazeprepError(f"{file} exists. Choose another --out, or add --overwrite.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(strict_json(content) + "\n", encoding="utf-8")
