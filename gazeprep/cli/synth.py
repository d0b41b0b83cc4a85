"""Commands that make synthetic data."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.options import declared, json_option, show, workers_option
from gazeprep.options import SynthOptions


@click.command()
@click.argument("dataset")
@click.argument("out", metavar="DIR")
@declared(SynthOptions)
def synth(dataset: str, out: str, **values: Any) -> None:
    """Render a small release in a dataset's raw layout into the new folder DIR."""
    counts = {name: int(it) for name, it in values.items() if isinstance(it, str) and it.removeprefix("-").isdecimal()}
    click.echo(gazeprep.synthesize(dataset, out, **(values | counts)))


@click.command()
@click.argument("out", metavar="[DIR]", default="demo")
@workers_option
@json_option
def demo(out: str, workers: int | None, as_json: bool) -> None:
    """Synthesize and build each dataset, and show the result. Needs no download."""
    show(gazeprep.demo(out, workers=workers), as_json)


COMMANDS = [synth, demo]
