"""Flags from declared options, and the options and output that several commands share."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click

from gazeprep._util.options import Option, Options
from gazeprep._util.strict_json import strict_json
from gazeprep.datasets.manifest import installed_manifests
from gazeprep.options import DEFAULT_PACK, ContentOptions, RowOptions, SelectionOptions

Decorator = Callable[[Any], Any]

# Lets the shell complete paths. It checks nothing, since the library's messages say more.
_PATH = click.Path(readable=False)
path_argument = partial(click.argument, type=_PATH)
path_option = partial(click.option, type=_PATH)


def options(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def declared(holder: type[Options], *names: str, defaults_in_words: Mapping[str, str] = {}) -> Decorator:
    """A flag for each of the named options of `holder`, or for all. One that is not given has the value None.

    `defaults_in_words` describes the defaults that are different for this command.
    """
    decorators = []
    for name in names or holder.declared():
        option = holder.declared()[name]
        option = option._replace(default_in_words=defaults_in_words.get(name, option.default_in_words))
        flag, settings = flag_for(name, option)
        decorators.append(click.option(flag, **settings))
    return options(*decorators)


def flag_for(name: str, option: Option) -> tuple[str, dict[str, Any]]:
    """The flag of a declared option, and its settings for `click.Option`."""
    flag = "--" + name.replace("_", "-")
    settings: dict[str, Any] = {"default": None, "help": option.describe(), "metavar": option.metavar}
    if option.plain_type is bool:
        flag += "" if option.default is False else f"/--no-{flag[2:]}"
        settings["is_flag"] = True
    elif option.choices:
        settings["type"] = click.Choice(list(option.choices))
    else:
        settings["type"] = _PATH if option.parse is os.fspath else option.plain_type
    if name == "protocol":
        settings["shell_complete"] = _complete_protocol
    if option.default_in_words:
        settings["help"] += f"  [default: {option.default_in_words}]"
    elif option.default is not None and option.default is not False:
        settings["help"] += f"  [default: {'yes' if option.default is True else option.default}]"
    return flag, settings


def _complete_protocol(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    # While an option lacks its value, click leaves the arguments unassigned in `args`.
    words = [context.params.get("dataset"), *context.args]
    protocols = [name for dataset, it in installed_manifests().items() if dataset in words for name in it.protocols]
    return [name for name in protocols if name.startswith(typed)]


def detector_options(source: str) -> Decorator:
    """The detector's flags for a command that takes their defaults from `source`, such as "the run's"."""
    usual = {"detector_model": DEFAULT_PACK, "landmarks": ContentOptions.landmarks}
    in_words = {name: f"{source}, or else {default}" for name, default in usual.items()}
    return declared(ContentOptions, *usual, defaults_in_words=in_words)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
row_options = declared(RowOptions)
stores_argument = path_argument("stores", nargs=-1, required=True, metavar="STORE...")
media_options = options(
    click.option(
        "--fov",
        type=float,
        metavar="DEGREES",
        help="The camera's field of view, in degrees across the width of the upright picture.  "
        "[pictures and videos need this or --calibration]",
    ),
    path_option(
        "--calibration",
        metavar="FILE",
        help="The camera's calibration, in a file from OpenCV, ROS, Kalibr or MATLAB.  "
        "[pictures and videos need this or --fov]",
    ),
    declared(SelectionOptions, "stride", defaults_in_words={"stride": "1"}),
    detector_options("the run's"),
)
FOLLOW_HELP = "Look for faces where the previous frame had them, and search the whole frame only twice a second."


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, so that defaults live in the library alone."""
    return {name: value for name, value in values.items() if value is not None}


def show(result: Any, as_json: bool) -> None:
    """Print a result that has `to_dict()` and `__str__`."""
    click.echo(strict_json(result.to_dict()) if as_json else str(result))
