"""Commands that look at a store."""

import json
from typing import Any

import click

import gazeprep
from gazeprep.cli.options import DatasetFilesCommand, given, json_option, raw_option, show


@click.command()
@click.argument("store")
@json_option
def info(store: str, as_json: bool) -> None:
    """Print a store's card: recipe, counts, conventions and licence."""
    show(gazeprep.info(store), as_json)


@click.command()
@click.argument("store")
@json_option
def verify(store: str, as_json: bool) -> None:
    """Check every chunk of a store, and name the damaged files."""
    verdict = gazeprep.verify(store)
    show(verdict, as_json)
    raise SystemExit(0 if verdict.ok else 1)


@click.command(cls=DatasetFilesCommand)
@click.argument("store")
@click.option("--out", metavar="FILE", help="The page, if it is not to lie beside the store.")
@raw_option
@json_option
def report(store: str, as_json: bool, **values: Any) -> None:
    """Write one self-contained HTML page about a store."""
    path = gazeprep.report(store, **given(values))
    click.echo(json.dumps({"report": str(path)} | gazeprep.info(store).to_dict(), indent=2) if as_json else path)


@click.command()
@click.argument("folder", required=False)
@json_option
def ls(folder: str | None, as_json: bool) -> None:
    """List the stores in FOLDER, or in the cache, with their recipe, rows, size and state."""
    show(gazeprep.list_stores(folder), as_json)


COMMANDS = [ls, info, verify, report]
