"""Commands that make synthetic data."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.datasets import dataset_argument
from gazeprep.cli.help import Command
from gazeprep.cli.options import declared, json_option, path_argument, show
from gazeprep.options import SynthOptions, WorkerOptions


@click.command(
    cls=Command,
    sections={
        "How much to render": "--subjects --cameras --recordings --frames",
        "The pictures": "--scale --noise --independent --seed",
    },
    examples="""
        gazeprep synth mpii raw/mpii --subjects 4 --frames 100
        gazeprep synth xgaze raw/xgaze --scale 0.2
    """,
)
@dataset_argument
@path_argument("out", metavar="DIR")
@declared(SynthOptions)
def synth(dataset: str, out: str, **values: Any) -> None:
    """Render synthetic faces in the file layout of a real dataset.

    It writes a small imitation of DATASET into the new folder DIR, where `check` and `build` read it like the real one.
    DATASET is any built-in dataset of `build --help` except `custom`.
    """
    counts = {name: int(it) for name, it in values.items() if isinstance(it, str) and it.removeprefix("-").isdecimal()}
    click.echo(gazeprep.synthesize(dataset, out, **(values | counts)))


@click.command(cls=Command, examples="gazeprep demo")
@path_argument("out", metavar="[DIR]", default="demo")
@declared(WorkerOptions, "workers")
@json_option
def demo(out: str, workers: int | None, as_json: bool) -> None:
    """Build stores from synthetic faces, and show the result.

    It writes the stores, a report on each and a picture of their faces into the folder DIR, which is `demo` by default.
    It downloads nothing.
    """
    show(gazeprep.demo(out, workers=workers), as_json)


COMMANDS = [synth, demo]
