"""From a recipe back to the options and the command that make it."""

import shlex
from typing import Any

from gazeprep.datasets.manifest import find_manifest
from gazeprep.options import ContentOptions
from gazeprep.recipe import Recipe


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
    if recipe.prenormalized:  # where no option but the size has an effect
        defaults |= {"size": None, "undistort": False}
    chosen = {name: values.get(name) for name in ContentOptions.declared()} | recipe.own_options
    return {name: value for name, value in chosen.items() if value not in (None, defaults.get(name))}


def command_for(recipe: Recipe) -> str:
    """The shell command that builds a store of this recipe."""
    raw = "MASTER" if recipe.from_master else "RAW"
    words = ["gazeprep", "build", recipe.dataset, "--raw", raw]
    for name, value in options_of(recipe).items():
        flag, text = name.replace("_", "-"), ",".join(value) if isinstance(value, tuple) else str(value)
        words += [f"--no-{flag}"] if value is False else [f"--{flag}", text]
    return shlex.join(words)
