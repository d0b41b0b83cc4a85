"""Commands that look at a store."""

import json
from typing import Any

import click

import gazeprep
from gazeprep.cli.datasets import CommandWithDatasetFiles
from gazeprep.cli.help import Command
from gazeprep.cli.options import given, json_option, path_argument, path_option, show


@click.command(cls=Command, examples="gazeprep info mpii.zarr")
@path_argument("store")
@json_option
def info(store: str, as_json: bool) -> None:
    """Print what a store holds and how it was built.

    It shows the build's options, the numbers of rows and subjects, the conventions of the labels, and the dataset's
    licence and citation. With `--json` it also lists the bad input that the build met, by file and line.
    """
    show(gazeprep.info(store), as_json)


@click.command(cls=Command, examples="gazeprep verify mpii.zarr")
@path_argument("store")
@json_option
def verify(store: str, as_json: bool) -> None:
    """Check every file of a store against its checksum.

    It names the damaged files, and exits with 1 if there are any. To repair them, run the `build` or `pull` that made
    the store again.
    """
    verdict = gazeprep.verify(store)
    show(verdict, as_json)
    raise SystemExit(0 if verdict.ok else 1)


@click.command(
    cls=CommandWithDatasetFiles,
    sections={"Input and output": "--out --raw"},
    examples="gazeprep report mpii.zarr --raw MPIIFaceGaze.zip",
)
@path_argument("store")
@path_option("--out", metavar="FILE", help="The HTML file to write.  [default: NAME.report.html beside the store]")
@path_option(
    "--raw",
    metavar="PATH",
    help="The raw data, so that the page can show whole frames.  "
    "[default: $GAZEPREP_RAW/DATASET or raw/DATASET, if it exists]",
)
@json_option
def report(store: str, as_json: bool, **values: Any) -> None:
    """Write an HTML page with a store's faces and statistics.

    The page is one file, and shows the labels drawn on sample faces. If the build was given a file, such as a
    `--calibration`, give it again to see whole frames.
    """
    path = gazeprep.report(store, **given(values))
    click.echo(json.dumps({"report": str(path)} | gazeprep.info(store).to_dict(), indent=2) if as_json else path)


@click.command(cls=Command, examples="gazeprep ls /data/stores")
@path_argument("folder", required=False)
@json_option
def ls(folder: str | None, as_json: bool) -> None:
    """List the stores in a folder.

    It shows how each store was built, its rows, its size and whether it is complete. FOLDER is by default the one that
    `build` writes to: $GAZEPREP_CACHE, or else stores/.
    """
    show(gazeprep.list_stores(folder), as_json)


COMMANDS = [ls, info, verify, report]
