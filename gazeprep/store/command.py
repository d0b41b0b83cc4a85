"""From a recipe back to the options and the command that make it."""

import math
import shlex
from typing import Any

from gazeprep.datasets.manifest import find_manifest
from gazeprep.options import ContentOptions, SelectionOptions
from gazeprep.recipe import Recipe
from gazeprep.view_table import MODES


def options_of(recipe: Recipe) -> dict[str, Any]:
    """The keyword arguments of `build` that give this recipe, without those that have their defaults."""
    values = vars(recipe) | {"split": recipe.splits, "eyes": recipe.eyes and "{}x{}".format(*recipe.eyes)}
    for prefix, camera in (("norm", recipe.norm_camera), ("eye", recipe.eye_camera)):
        values[f"{prefix}_focal"], values[f"{prefix}_distance"] = camera or (None, None)
    defaults = {name: option.default for name, option in ContentOptions.declared().items()}
    defaults |= recipe.defaults_of(recipe.mode)
    if manifest := find_manifest(recipe.dataset):
        protocol = manifest.protocols.get(recipe.protocol or "")
        defaults |= {name: option.default for name, option in manifest.options.items()}
        defaults["protocol"] = manifest.default_protocol
        if protocol:
            defaults |= {"stride": protocol.stride, "cameras": tuple(sorted(protocol.cameras or manifest.cameras))}
    if recipe.prenormalized or recipe.from_master:  # ready-made patches have a default size of their own
        defaults["size"] = None
    if recipe.prenormalized:
        defaults["undistort"] = False
    chosen = {name: values.get(name) for name in ContentOptions.declared()} | recipe.own_options
    return {name: value for name, value in chosen.items() if value not in (None, defaults.get(name))}


def options_like(recipe: Recipe, given: dict[str, Any]) -> dict[str, Any]:
    """The options of a recipe, with `given` ones in their place, and without those that the given ones make void."""
    mode = given.get("mode", recipe.mode)
    if "master" in (mode, recipe.mode) and mode != recipe.mode:  # only the selection carries over
        void = ContentOptions.declared().keys() - SelectionOptions.declared().keys()
    else:
        void = {"margin"} if "crop" not in MODES.get(mode, ()) else set()
        void |= {"norm_focal", "norm_distance"} if "norm" not in MODES.get(mode, ()) else set()
    inherited = {name: it for name, it in options_of(recipe).items() if name not in void}
    for view, width in (("norm", recipe.size), ("eye", recipe.eyes[0] if recipe.eyes else 0)):
        # As an angle, the camera shows the same area at any size.
        focal = inherited.get(f"{view}_focal")
        if focal and given.keys() & {"size", "eyes", f"{view}_fov", f"{view}_focal"}:
            del inherited[f"{view}_focal"]
            if f"{view}_focal" not in given:
                inherited[f"{view}_fov"] = math.degrees(2 * math.atan(width / 2 / focal))
    return inherited | given


def command_for(recipe: Recipe) -> str:
    """The shell command that builds a store of this recipe."""
    raw = "MASTER" if recipe.from_master else "RAW"
    words = ["gazeprep", "build", recipe.dataset, "--raw", raw]
    for name, value in options_of(recipe).items():
        flag, text = name.replace("_", "-"), ",".join(value) if isinstance(value, tuple) else str(value)
        words += [f"--no-{flag}"] if value is False else [f"--{flag}", text]
    return shlex.join(words)
