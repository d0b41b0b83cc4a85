"""`gazeprep synth`."""

from typing import Any

import click

from gazeprep.cli.options import given


def _count_or_names(_context: click.Context, _option: click.Parameter, value: str | None) -> int | str | None:
    return int(value) if value is not None and value.removeprefix("-").isdecimal() else value


def _choice_option(name: str, text: str) -> Any:
    return click.option(name, metavar="N|A,B", callback=_count_or_names, help=text)


@click.command()
@click.argument("dataset")
@click.argument("out", metavar="DIR")
@_choice_option(
    "--subjects", "A count, or names as in the release. For one EYEDIAP name add a comma: 12,  [default: 3]"
)
@click.option("--frames", type=int, metavar="N", help="Per subject (MPII), camera (XGaze) or recording (videos).")
@_choice_option("--cameras", "XGaze: cam00 to cam17. EYEDIAP: vga, hd. EVE: basler, webcam_l, webcam_c, webcam_r.")
@_choice_option("--recordings", "Per subject. EYEDIAP: CS_M, FT_S and so on. EVE: how many clips.")
@click.option("--independent", is_flag=True, help="Videos for training: a fresh pose, target and light in each frame.")
@click.option("--seed", type=int, help="Chooses the people and all that they do.  [default: 0]")
@click.option("--scale", type=float, metavar="F", help="Shrink the pictures and their calibration.  [default: 1]")
@click.option("--noise", type=float, metavar="F", help="Sensor noise; 1 gives files of real weight.  [default: 0]")
@click.option("--workers", type=int, help="Threads.  [default: one per CPU, up to 8]")
def synth(dataset: str, out: str, **options: Any) -> None:
    """Render a small release in a dataset's raw layout into the new folder DIR."""
    from gazeprep.synth.release import synthesize

    click.echo(synthesize(dataset, out, **given(options)))


COMMANDS = [synth]
