"""Flags from declared options, and the options and output that several commands share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import click

from gazeprep._util.options import Option, Options
from gazeprep._util.strict_json import strict_json
from gazeprep.datasets.manifest import dataset_options, installed_readers
from gazeprep.options import ContentOptions, RowOptions, WorkerOptions

Decorator = Callable[[Any], Any]


def options(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def declared(holder: type[Options], *names: str, with_defaults: bool = True) -> Decorator:
    """A flag for each of the named options of `holder`, or for all. One that is not given has the value None."""
    chosen = {name: holder.declared()[name] for name in names or holder.declared()}
    flags = (_flag(name, it if with_defaults else it._replace(default=None)) for name, it in chosen.items())
    return options(*(click.option(flag, **settings) for flag, settings in flags))


def _flag(name: str, option: Option) -> tuple[str, dict[str, Any]]:
    flag = "--" + name.replace("_", "-")
    settings: dict[str, Any] = {"default": None, "help": option.describe(), "metavar": option.metavar}
    if option.plain_type is bool:
        flag += "" if option.default is False else f"/--no-{flag[2:]}"
        settings["is_flag"] = True
    else:
        settings["type"] = click.Choice(list(option.choices)) if option.choices else option.plain_type
    if option.default is not None and option.default is not False:
        settings["help"] += f"  [default: {'yes' if option.default is True else option.default}]"
    return flag, settings


class DatasetCommand(click.Command):
    """A command that also takes the installed datasets' own options. Their manifests are read only when it is used."""

    @cached_property
    def _own_options(self) -> list[click.Parameter]:
        self.epilog = f"DATASET is one of {', '.join(installed_readers())}."
        return _dataset_flags()

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """The command's parameters, with the datasets' options before `--help`."""
        *common, help_option = super().get_params(ctx)
        return [*common, *self._own_options, help_option]


class DatasetFilesCommand(DatasetCommand):
    """A command on a store that takes those of the datasets' own options that name a file, which no store keeps."""

    @cached_property
    def _own_options(self) -> list[click.Parameter]:
        return _dataset_flags("path")


def _dataset_flags(type: str | None = None) -> list[click.Parameter]:
    flags = (_flag(name, it.declaration()) for name, it in dataset_options(type).items())
    return [click.Option([flag], **settings) for flag, settings in flags]


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
raw_option = click.option("--raw", metavar="PATH", help="The release.  [default: $GAZEPREP_RAW/DATASET or raw/DATASET]")
split_option, subjects_option = declared(RowOptions, "split"), declared(RowOptions, "subjects")
workers_option = declared(WorkerOptions, "workers")
detector_options = declared(ContentOptions, "detector_model", "landmarks", with_defaults=False)
intrinsics_options = options(
    click.option("--fov", type=float, metavar="DEGREES", help="The field of view across the upright picture's width."),
    click.option("--calibration", metavar="FILE", help="A calibration file of OpenCV, ROS, Kalibr or MATLAB."),
)
stores_argument = click.argument("stores", nargs=-1, required=True, metavar="STORE...")


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, so that defaults live in the library alone."""
    return {name: value for name, value in values.items() if value is not None}


def show(result: Any, as_json: bool) -> None:
    """Print a result that has `to_dict()` and `__str__`."""
    click.echo(strict_json(result.to_dict()) if as_json else str(result))
