"""Commands that take stores to other labs and other programs."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.options import (
    declared,
    given,
    json_option,
    options,
    show,
)
from gazeprep.exports.formats import ALL_OPTIONS, FORMATS
from gazeprep.options import PullOptions


@click.command()
@click.argument("store")
@click.argument("file")
@click.option("--overwrite", is_flag=True, help="Replace FILE once the new zip is whole.")
def pack(store: str, file: str, overwrite: bool) -> None:
    """Write a store as one verified zip, which is read in place."""
    click.echo(gazeprep.pack(store, file, overwrite=overwrite))


@click.command()
@click.argument("url")
@click.argument("store")
@declared(PullOptions)
def pull(url: str, store: str, **values: Any) -> None:
    """Copy a store or its zip from a path, HTTP(S) or S3; or resume or repair a copy."""
    click.echo(gazeprep.pull(url, store, **given(values)))


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
def diff(a: str, b: str, as_json: bool) -> None:
    """Compare two stores' samples, labels and pixels. Exits with 1 if they differ."""
    difference = gazeprep.diff(a, b)
    show(difference, as_json)
    raise SystemExit(0 if difference.same else 1)


@click.command()
@click.argument("store")
@click.argument("out", metavar="DIR")
@click.option("--format", required=True, type=click.Choice(list(FORMATS)), help="Whose layout to write.")
@options(*(declared(holder, name) for name, holder in ALL_OPTIONS.items()))
@json_option
def export(store: str, out: str, as_json: bool, **values: Any) -> None:
    """Write a store in a format that existing gaze trainers read."""
    show(gazeprep.export(store, out, **given(values)), as_json)


COMMANDS = [pack, pull, diff, export]
