"""Commands that read raw data and write stores."""

from pathlib import Path
from typing import Any

import click

import gazeprep
from gazeprep.cli.options import DatasetCommand, declared, given, json_option, raw_option, show
from gazeprep.options import DEFAULT_PACK, BuildOptions, ConvertOptions, SelectionOptions


@click.command(cls=DatasetCommand)
@click.argument("dataset")
@raw_option
@declared(SelectionOptions)
@json_option
def check(dataset: str, as_json: bool, **values: Any) -> None:
    """Check a raw release before building it.

    Reports what is present, missing or damaged, and runs the geometric self-checks. Exits with 1 if no sample can
    be built, or more than a third of them fail a self-check.
    """
    result = gazeprep.check(dataset, **given(values))
    show(result, as_json)
    raise SystemExit(0 if result.ok else 1)


@click.command(cls=DatasetCommand)
@click.argument("dataset")
@raw_option
@click.option("--out", metavar="STORE", help="[default: named after the recipe, under $GAZEPREP_CACHE or stores/]")
@declared(BuildOptions)
@json_option
def build(dataset: str, as_json: bool, **values: Any) -> None:
    """Build a store from a raw release, or resume, update or repair it."""
    _print(gazeprep.build(dataset, **given(values)), as_json)


@click.command()
@click.argument("store")
@click.argument("out")
@declared(ConvertOptions)
@json_option
def convert(store: str, out: str, as_json: bool, **values: Any) -> None:
    """Re-encode a store or cut it down, without the raw data."""
    _print(gazeprep.convert(store, out, **given(values)), as_json)


@click.command()
@click.argument("pack", default=DEFAULT_PACK)
def fetch(pack: str) -> None:
    """Download an InsightFace pack ahead of time, for offline nodes."""
    click.echo(gazeprep.fetch(pack))


def _print(store: Path, as_json: bool) -> None:
    if as_json:
        show(gazeprep.info(store), as_json)
    else:
        click.echo(store)


COMMANDS = [check, build, convert, fetch]
