"""Commands that write stores."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.options import (
    given,
    json_option,
    options,
    raw_option,
    selection_options,
    show,
    split_option,
    subjects_option,
    workers_option,
)

_CODECS = click.Choice(["lz4", "zstd", "jpeg"])
writing_options = options(
    workers_option,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead."),
    click.option("--shard-size", type=int, metavar="ROWS", help="Rows per shard.  [default: 4 to 256, by the plan]"),
    click.option("--overwrite", is_flag=True, help="Replace the store at the destination once the new one is whole."),
    click.option("--drop-missing", is_flag=True, help="Give up the store's rows that cannot be made again."),
    json_option,
)


@click.command()
@click.argument("dataset", metavar="mpii|xgaze|eyediap|eve|custom")
@raw_option
@click.option("--out", metavar="STORE", help="[default: named after the recipe, under $GAZEPREP_CACHE or stores/]")
@click.option("--mode", type=click.Choice(["crop", "norm", "both"]), help="The face views.  [default: both]")
@click.option("--detector", type=click.Choice(["gt", "insightface"]), help="What frames them.  [default: gt]")
@click.option("--detector-model", metavar="PACK", help="An InsightFace pack's name or folder.  [default: buffalo_l]")
@click.option("--landmarks", type=click.Choice([106, 5]), help="The points a pose is fitted to.  [default: 106]")
@click.option("--box", type=click.Choice(["detector", "keypoints"]), help="keypoints: frame detected faces like gt.")
@click.option("--square", type=click.Choice(["grow", "pad"]), help="pad: black out what is outside the detected box.")
@click.option("--size", type=int, help="The side of the face patches, 16 to 1024.  [default: 256]")
@click.option("--eyes", metavar="WxH", help="Add the two eye views, such as 60x36.")
@click.option("--margin", type=float, metavar="F", help="Store crop/context, wider by F crops on each side.")
@click.option("--codec", type=_CODECS, help="[default: lz4]")
@click.option("--undistort/--no-undistort", default=True, help="The second treats the lens as ideal.")
@click.option("--box-noise", type=float, metavar="F", help="Shift and rescale each box at random, by up to F.")
@click.option("--occlusion", type=float, metavar="F", help="Black out this share of each box, at random.")
@click.option("--seed", type=int, help="For box noise and occlusion.  [default: 0]")
@selection_options
@click.option("--recheck", is_flag=True, help="Read all media whatever their time stamps say, and verify the store.")
@click.option("--keep-missing", is_flag=True, help="Keep the store's rows whose raw data are gone.")
@click.option("--accept-changes", is_flag=True, help="Update from another copy that disagrees with the store.")
@click.option("--strict", is_flag=True, help="Exit with 1 if bad input cost any sample.")
@writing_options
def build(dataset: str, as_json: bool, **values: Any) -> None:
    """Build a store from a raw release, or resume, update or repair it."""
    _print(gazeprep.build(dataset, **given(values)), as_json)


@click.command()
@click.argument("store")
@click.argument("out")
@click.option("--codec", type=_CODECS, help="[default: as it is]")
@click.option("--view", type=click.Choice(["crop", "norm"]), help="Keep this view alone.")
@split_option
@subjects_option
@writing_options
def convert(store: str, out: str, as_json: bool, **values: Any) -> None:
    """Re-encode a store or cut it down, without the raw data."""
    _print(gazeprep.convert(store, out, **given(values)), as_json)


@click.command()
@click.argument("pack", default="buffalo_l")
def fetch(pack: str) -> None:
    """Download an InsightFace pack ahead of time, for offline nodes."""
    click.echo(gazeprep.fetch(pack))


def _print(store: Any, as_json: bool) -> None:
    if as_json:
        show(gazeprep.info(store), as_json)
    else:
        click.echo(store)


COMMANDS = [build, convert, fetch]
