"""Commands for eye contact and attention."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.help import Group
from gazeprep.cli.options import (
    FOLLOW_HELP,
    declared,
    given,
    json_option,
    media_options,
    options,
    path_argument,
    path_option,
    row_options,
    show,
    stores_argument,
)
from gazeprep.contact.settings import ContactOptions, GlanceRule, Settings

_FITTING = {
    "Fitting the detector": "--min-confidence --min-cluster --max-offset --margin --components --kernel --cost --seed"
}
_running_options = options(
    declared(ContactOptions, "force", "device", "overwrite"),
    json_option,
)


@click.group(
    cls=Group,
    sections={"Commands": "fit predict evaluate attention"},
    examples="gazeprep contact attention talk.mp4 --run runs/first --fov 60",
)
def contact() -> None:
    """Detect eye contact, and measure attention over time.

    An eye-contact detector tells whether a person looks at a device next to the camera. It is fitted without labels,
    from the output of a gaze model that `gazeprep train` has made.
    """


@contact.command(
    sections={"Input and output": "--out --split --subjects", **_FITTING},
    examples="gazeprep contact fit runs/first people.zarr --out contact.safetensors",
)
@path_argument("run")
@stores_argument
@path_option(
    "--out",
    required=True,
    metavar="FILE",
    help="The file to write the detector to. A plot of where the people looked is written beside it.",
)
@row_options
@declared(Settings)
@_running_options
def fit(run: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Fit an eye-contact detector, without labels.

    RUN is a trained gaze model. The stores must show people who look at a device next to the camera some of the time,
    and elsewhere the rest of the time.
    """
    show(gazeprep.contact.fit(run, stores, **given(values)), as_json)


@contact.command(examples="gazeprep contact predict runs/first contact.safetensors new.zarr --out a.csv")
@path_argument("run")
@path_argument("fitted")
@stores_argument
@path_option("--out", required=True, metavar="FILE", help="The CSV file to write, with a row for each frame.")
@row_options
@_running_options
def predict(run: str, fitted: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Say for each frame of a store whether there is eye contact.

    FITTED is a detector's file from `contact fit`, and RUN is the gaze model that it was fitted with.
    """
    show(gazeprep.contact.predict(run, fitted, stores, **given(values)), as_json)


@contact.command(
    sections={"Input and output": "--train --out --split --subjects", **_FITTING},
    examples="""
        gazeprep contact evaluate runs/first labelled.zarr --out scores
        gazeprep contact evaluate runs/first labelled.zarr --train other.zarr
    """,
)
@path_argument("run")
@stores_argument
@path_option(
    "--train",
    multiple=True,
    metavar="STORE",
    help="Fit the detector on this store. Repeat the option for several stores.  "
    "[default: score each person with a detector that is fitted on all the others]",
)
@path_option("--out", metavar="DIR", help="The folder for the scores and plots.  [default: only print the scores]")
@row_options
@declared(Settings)
@_running_options
def evaluate(run: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Score the detector and its baselines against labels.

    RUN is a trained gaze model. The stores must have a column `eye_contact` with the labels.
    """
    show(gazeprep.contact.evaluate(run, stores, **given(values)), as_json)


@contact.command(
    sections={
        "Input and output": "--run --fitted --out",
        "What counts as a glance": "--max-gap --min-glance --max-hold",
        "Videos": "--fov --calibration --stride --detector-model --landmarks --follow --workers",
        **_FITTING,
    },
    examples="""
        gazeprep contact attention talk.mp4 --run runs/first --fov 60
        gazeprep contact attention predictions.csv --min-glance 0.5
    """,
)
@path_argument("source")
@path_option(
    "--out", default="attention", show_default=True, metavar="DIR", help="The folder for the tables and the timeline."
)
@path_option("--run", metavar="RUN", help="The trained gaze model.  [needed unless SOURCE is a CSV file]")
@path_option("--fitted", metavar="FILE", help="A detector's file from `contact fit`.  [default: fit one on SOURCE]")
@declared(GlanceRule)
@media_options
@click.option("--follow", is_flag=True, default=None, help=FOLLOW_HELP)
@click.option("--workers", type=int, metavar="N", help="How many videos to work on at the same time.  [default: 1]")
@declared(Settings)
@_running_options
def attention(source: str, as_json: bool, **values: Any) -> None:
    """Find when, how often and how long people look at the device.

    SOURCE is a video, a folder of videos, a store, or a CSV file from `contact predict`. A glance is one stretch of eye
    contact.
    """
    show(gazeprep.contact.attention(source, **given(values)), as_json)


COMMANDS = [contact]
