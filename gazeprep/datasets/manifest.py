"""The TOML manifests: per dataset its licence, citation, splits, protocols and expected counts."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from gazeprep.errors import UsageError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the manifests inside the package; a checkout has them beside it.
MANIFESTS = _PACKAGE / "manifests" if (_PACKAGE / "manifests").is_dir() else _PACKAGE.parent / "manifests"


@cache
def load_manifest(dataset: str) -> dict[str, Any]:
    return tomllib.loads((MANIFESTS / f"{dataset}.toml").read_text(encoding="utf-8"))


def load_protocol(dataset: str, name: str) -> dict[str, Any]:
    """A named selection. Its `folds`, where it has them, list the held-out subjects of each fold."""
    protocols = load_manifest(dataset)["protocols"]
    if name not in protocols:
        raise UsageError(f"{dataset} has no protocol {name!r}; choose from {', '.join(protocols)}")
    return dict(protocols[name])
