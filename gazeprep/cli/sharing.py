"""Commands that take stores to other labs and other programs."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.help import Command
from gazeprep.cli.options import declared, given, json_option, options, path_argument, show
from gazeprep.exports.formats import ALL_OPTIONS, FORMATS
from gazeprep.options import PullOptions


@click.command(cls=Command, examples="gazeprep pack mpii.zarr mpii.zip")
@path_argument("store")
@path_argument("file")
@click.option("--overwrite", is_flag=True, help="Replace an existing FILE once the new zip is complete.")
def pack(store: str, file: str, overwrite: bool) -> None:
    """Write a store as one zip file, to send or to archive.

    The zip is verified once it is written. gazeprep reads it like any other store, without unpacking it.
    """
    click.echo(gazeprep.pack(store, file, overwrite=overwrite))


@click.command(
    cls=Command,
    examples="""
        gazeprep pull https://example.org/mpii.zip mpii.zarr
        gazeprep pull s3://bucket/mpii.zarr mpii.zarr --anonymous
    """,
)
@path_argument("url")
@path_argument("store")
@declared(PullOptions)
def pull(url: str, store: str, **values: Any) -> None:
    """Download or copy a store, and verify every file.

    URL is a store or its zip, given as a path or as an `http://`, `https://` or `s3://` address. STORE is the folder to
    copy it to. Run the same command again to resume or repair the copy.
    """
    click.echo(gazeprep.pull(url, store, **given(values)))


@click.command(cls=Command, examples="gazeprep diff ours.zarr theirs.zarr")
@path_argument("a")
@path_argument("b")
@json_option
def diff(a: str, b: str, as_json: bool) -> None:
    """Compare the samples, labels and pixels of two stores.

    The rows of the stores A and B are matched by their keys. The command exits with 1 if the stores differ.
    """
    difference = gazeprep.diff(a, b)
    show(difference, as_json)
    raise SystemExit(0 if difference.same else 1)


@click.command(
    cls=Command,
    sections={
        "The format": "--format --layout --partial-frames",
        "What to export": "--view --size --split --subjects --sample-lists",
    },
    examples="""
        gazeprep export xgaze.zarr xgaze_224 --format xgaze-h5 --size 224
        gazeprep export mpii.zarr MPIIFaceGaze --format gazehub --size 224
    """,
)
@path_argument("store")
@path_argument("out", metavar="DIR")
@click.option("--format", required=True, type=click.Choice(list(FORMATS)), help="The file format to write.")
@options(*(declared(holder, name) for name, holder in ALL_OPTIONS.items()))
@json_option
def export(store: str, out: str, as_json: bool, **values: Any) -> None:
    """Write a store in a format that other gaze trainers read.

    `xgaze-h5` writes HDF5 files like those of ETH-XGaze, and `gazehub` writes images and label files like those of
    GazeHub. The files go into the folder DIR.
    """
    show(gazeprep.export(store, out, **given(values)), as_json)


COMMANDS = [pack, pull, diff, export]
