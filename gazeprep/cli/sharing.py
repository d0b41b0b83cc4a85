"""Commands that take stores to other labs and other programs."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.options import given, json_option, show, split_option, subjects_option, workers_option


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
@click.option("--workers", type=int, help="Transfers at a time.  [default: 8]")
@click.option("--anonymous", is_flag=True, help="S3: a public bucket, without credentials.")
@click.option("--endpoint-url", metavar="URL", help="S3: a server other than Amazon's.")
@click.option("--overwrite", is_flag=True, help="Replace another store at STORE once the copy is whole.")
@click.option("--drop-missing", is_flag=True, help="Do so even if that store has rows that the copy lacks.")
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
@click.option("--format", required=True, type=click.Choice(["xgaze-h5", "gazehub"]))
@click.option("--view", type=click.Choice(["norm", "crop"]), help="[default: norm]")
@click.option("--size", type=int, help="Resize the faces; most trainers expect 224.  [default: as stored]")
@split_option
@subjects_option
@click.option("--sample-lists", metavar="DIR", help="MPII: the 45,000-sample protocol, from MPIIGaze's lists.")
@click.option("--layout", type=click.Choice(["mpii", "eyediap", "xgaze"]), help="gazehub: whose label fields.")
@click.option("--partial-frames", is_flag=True, help="xgaze-h5: keep frames that lack a camera, which breaks row % 18.")
@workers_option
@click.option("--scheduler", metavar="ADDRESS", help="xgaze-h5: run on this Dask cluster instead.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export once the new one is whole.")
@json_option
def export(store: str, out: str, as_json: bool, **values: Any) -> None:
    """Write a store in a format that existing gaze trainers read."""
    show(gazeprep.export(store, out, **given(values)), as_json)


COMMANDS = [pack, pull, diff, export]
