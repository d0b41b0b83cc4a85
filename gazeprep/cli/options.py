"""Options and output that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from gazeprep._util.strict_json import strict_json

DATASETS = ("mpii", "xgaze", "eyediap", "eve")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
raw_option = click.option("--raw", metavar="PATH", help="The release.  [default: $GAZEPREP_RAW/DATASET or raw/DATASET]")
split_option = click.option("--split", metavar="S", help="Splits, separated by commas.")
subjects_option = click.option("--subjects", metavar="A,B", help="Subjects, separated by commas.")
workers_option = click.option("--workers", type=int, help="Local processes.  [default: what CPUs and memory allow]")


def options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Several options as one decorator."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


intrinsics_options = options(
    click.option("--fov", type=float, metavar="DEGREES", help="Own media: field of view across the upright width."),
    click.option("--calibration", metavar="FILE", help="Own media: an OpenCV calibration file."),
)
selection_options = options(
    click.option("--protocol", metavar="NAME", help="A selection named in the dataset's manifest."),
    split_option,
    subjects_option,
    click.option("--cameras", metavar="A,B", help="Cameras, separated by commas (EYEDIAP: vga, hd)."),
    click.option("--stride", type=int, metavar="N", help="Take every Nth frame, from frame 0."),
    click.option("--annotations", type=click.Choice(["official", "updated"]), help="XGaze: whose annotations."),
    intrinsics_options,
)


stores_argument = click.argument("stores", nargs=-1, required=True, metavar="STORE...")
device_option = click.option("--device", metavar="cpu|cuda[:N]", help="[default: a GPU if there is one]")
force_option = click.option("--force", is_flag=True, help="Accept patches that are not made like the training data.")
detector_options = options(
    click.option("--detector-model", metavar="PACK", help="An InsightFace pack's name or folder."),
    click.option("--landmarks", type=click.Choice([106, 5]), help="The points that a pose is fitted to."),
)


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, so that defaults live in the library alone."""
    return {name: value for name, value in values.items() if value is not None}


def show(result: Any, as_json: bool) -> None:
    """Print a result that has `to_dict()` and `__str__`."""
    click.echo(strict_json(result.to_dict()) if as_json else str(result))
