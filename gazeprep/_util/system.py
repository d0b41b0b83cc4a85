"""What sets Windows apart. There gazeprep reads stores, but does not write them."""

import os

from gazeprep.errors import GazeprepError

POSIX = hasattr(os, "pread")  # Linux, macOS and WSL


def require_posix(task: str = "Writing a store") -> None:
    """Refuse a `task` on Windows, where open files cannot be renamed and Ctrl-C cannot be kept from workers."""
    if not POSIX:
        raise GazeprepError(
            f"{task} needs Linux or macOS. On Windows, run it in WSL, which `wsl --install` sets up. "
            "Opening, loading and scoring a store, as a folder or a zip, need no WSL."
        )
