"""Commands that read raw data and write stores."""

from pathlib import Path
from typing import Any

import click

import gazeprep
from gazeprep.cli.datasets import DatasetCommand, dataset_argument
from gazeprep.cli.help import Command
from gazeprep.cli.options import declared, given, json_option, path_argument, path_option, show
from gazeprep.options import DEFAULT_PACK, BuildOptions, ConvertOptions, SelectionOptions

_SELECTION = {"Which frames to read": "--protocol --split --subjects --cameras --stride"}
_raw_option = path_option(
    "--raw",
    metavar="PATH",
    help="The raw data: the dataset's folder, its zip or tar file, or a master store. For `custom`, your table, "
    "video or folder.  [default: $GAZEPREP_RAW/DATASET, or else raw/DATASET]",
)


@click.command(
    cls=DatasetCommand,
    sections={"Input": "--raw", **_SELECTION},
    examples="""
        gazeprep check mpii --raw MPIIFaceGaze.zip
        gazeprep check xgaze --raw /data/xgaze --split train
    """,
)
@dataset_argument
@_raw_option
@declared(SelectionOptions)
@json_option
def check(dataset: str, as_json: bool, **values: Any) -> None:
    """Check a dataset's raw files before you build it.

    It reports what is present, missing or damaged, and runs the self-checks, which test whether the annotations agree
    with one another. It decodes no pictures, so it is quick. It exits with 1 if no sample can be built, or if more than
    a third of them fail a self-check.
    """
    result = gazeprep.check(dataset, **given(values))
    show(result, as_json)
    raise SystemExit(0 if result.ok else 1)


@click.command(
    cls=DatasetCommand,
    sections={
        "Input and output": "--raw --out --like",
        **_SELECTION,
        "The images": "--mode --size --eyes --margin --codec --undistort",
        "Finding the faces": "--detector --detector-model --landmarks --box --square",
        "The normalized cameras": "--norm-distance --norm-focal --norm-fov --eye-distance --eye-focal --eye-fov",
        "Robustness tests": "--box-noise --occlusion --seed",
        "Updating a store": "--overwrite --keep-missing --drop-missing --accept-changes --recheck",
        "Where it runs": "--workers --scheduler --device",
    },
    examples="""
        gazeprep build mpii --raw MPIIFaceGaze.zip --out mpii.zarr
        # Crops alone, around the boxes that a face detector finds
        gazeprep build xgaze --raw /data/xgaze --mode crop --detector insightface
        # Your own video
        gazeprep build custom --raw talk.mp4 --fov 60 --detector insightface
    """,
)
@dataset_argument
@_raw_option
@path_option(
    "--out",
    metavar="STORE",
    help="The folder to write the store to.  [default: a name made from the options, in $GAZEPREP_CACHE or stores/]",
)
@declared(BuildOptions)
@json_option
def build(dataset: str, as_json: bool, **values: Any) -> None:
    """Build a store of face images and labels from raw data.

    It prints the store's path. Run the same command again to resume an interrupted build, to take in new or changed
    files, or to repair damage. Rows that are still right are reused.
    """
    _print(gazeprep.build(dataset, **given(values)), as_json)


@click.command(
    cls=Command,
    sections={"What to keep": "--codec --view --split --subjects", "Where it runs": "--workers --scheduler"},
    examples="gazeprep convert eve.zarr eve-small.zarr --codec jpeg --view norm",
)
@path_argument("store")
@path_argument("out")
@declared(ConvertOptions)
@json_option
def convert(store: str, out: str, as_json: bool, **values: Any) -> None:
    """Copy a store with another codec, or with fewer rows or views.

    It reads STORE and writes the new store OUT. It does not need the raw data.
    """
    _print(gazeprep.convert(store, out, **given(values)), as_json)


@click.command(cls=Command, examples="gazeprep fetch")
@click.argument("pack", default=DEFAULT_PACK)
def fetch(pack: str) -> None:
    """Download the face detector's weights ahead of time.

    Use it before you build on a machine without a network. PACK names a set of InsightFace models, and is `buffalo_l`
    by default. The command prints the pack's folder, which is in $INSIGHTFACE_HOME/models or ~/.insightface/models.
    """
    click.echo(gazeprep.fetch(pack))


def _print(store: Path, as_json: bool) -> None:
    if as_json:
        show(gazeprep.info(store), as_json)
    else:
        click.echo(store)


COMMANDS = [check, build, convert, fetch]
