"""The default names of stores, and the other stores in the cache that may have the same rows."""

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path

from gazeprep._util.paths import cache_folder
from gazeprep.errors import StoreError
from gazeprep.pipeline.reuse import same_pixels
from gazeprep.recipe import Recipe
from gazeprep.store.reader import Store, open_store


def default_path(recipe: Recipe, own_data: Path | None) -> Path:
    """A path in the cache, named after the recipe, and after the data where the dataset's name does not tell them."""
    name = recipe.name + ("-" + _hashed(own_data.stem, str(own_data)) if own_data else "")
    name += f"-{_kind(recipe)}"
    if chosen := ",".join((recipe.splits or ()) + (recipe.subjects or ())):
        name += "+" + _slug(chosen)
    return (cache_folder() / f"{name}.zarr").resolve()


def relatives(path: Path, recipe: Recipe) -> list[Store]:
    """The other stores beside the default `path` that have this recipe, for whichever subjects and raw folder."""
    stores = []
    for other in sorted(set(path.parent.glob(f"{recipe.name}-*{_kind(recipe)}*.zarr")) - {path}):
        try:
            stores.append(open_store(other))
        except StoreError:
            continue
    return [store for store in stores if same_pixels(store.recipe, recipe)]


def _kind(recipe: Recipe) -> str:
    general = replace(recipe, subjects=None, splits=None).fingerprint[:8]
    return f"{recipe.mode}-{recipe.detector}-{recipe.size}-{general}"


def _slug(text: str) -> str:
    if re.fullmatch(r"[\w,.-]{1,40}", text):
        return text.replace(",", "+")
    return _hashed(text, text)


def _hashed(hint: str, identity: str) -> str:
    return re.sub(r"\W", "_", hint[:24]) + "_" + hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]
