"""Commands for eye contact and attention."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.options import (
    declared,
    detector_options,
    given,
    intrinsics_options,
    json_option,
    options,
    show,
    split_option,
    stores_argument,
    subjects_option,
)
from gazeprep.contact.settings import GlanceRule, Settings
from gazeprep.options import SelectionOptions
from gazeprep.training.options import InferenceOptions

_running_options = options(
    declared(InferenceOptions, "force", "device"),
    click.option("--overwrite", is_flag=True, help="Replace earlier results."),
    json_option,
)


@click.group()
def contact() -> None:
    """Detect eye contact without labels, and measure attention."""


@contact.command()
@click.argument("run")
@stores_argument
@click.option("--out", required=True, metavar="FILE", help="The detector. A plot of the gaze plane goes beside it.")
@split_option
@subjects_option
@declared(Settings)
@_running_options
def fit(run: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Fit a detector to people who look at a device next to the camera, and elsewhere."""
    show(gazeprep.contact.fit(run, stores, **given(values)), as_json)


@contact.command()
@click.argument("run")
@click.argument("fitted")
@stores_argument
@click.option("--out", required=True, metavar="FILE", help="A CSV file with a row for each frame.")
@split_option
@subjects_option
@_running_options
def predict(run: str, fitted: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Say for each frame whether there is eye contact, by the detector in the file FITTED."""
    show(gazeprep.contact.predict(run, fitted, stores, **given(values)), as_json)


@contact.command()
@click.argument("run")
@stores_argument
@click.option("--train", multiple=True, metavar="STORE", help="Fit on this store instead; may be repeated.")
@click.option("--out", metavar="DIR", help="For the scores and plots.")
@split_option
@subjects_option
@declared(Settings)
@_running_options
def evaluate(run: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Score the method and its baselines against the column eye_contact, leaving one person out."""
    show(gazeprep.contact.evaluate(run, stores, **given(values)), as_json)


@contact.command()
@click.argument("source")
@click.option("--out", default="attention", show_default=True, metavar="DIR", help="For the tables and the timeline.")
@click.option("--run", metavar="RUN", help="The gaze model, unless SOURCE holds predictions.")
@click.option("--fitted", metavar="FILE", help="A detector from `contact fit`.  [default: fit one on SOURCE]")
@declared(GlanceRule)
@intrinsics_options
@declared(SelectionOptions, "stride")
@detector_options
@click.option("--follow", is_flag=True, default=None, help="Search the whole frame only twice a second.")
@click.option("--workers", type=int, help="Videos to work on at once.  [default: 1]")
@declared(Settings)
@_running_options
def attention(source: str, as_json: bool, **values: Any) -> None:
    """Find the glances in SOURCE: a video, a folder of videos, a store, or a CSV file from `contact predict`."""
    show(gazeprep.contact.attention(source, **given(values)), as_json)


COMMANDS = [contact]
