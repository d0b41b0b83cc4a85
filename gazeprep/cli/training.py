"""Commands that train and use the reference model, and score any model."""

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
    stores_argument,
)
from gazeprep.evaluation.options import FrameOptions
from gazeprep.experiments import DEFAULT_FOLDER
from gazeprep.options import SelectionOptions, WorkerOptions
from gazeprep.training.options import FoldOptions, InferenceOptions, TrainOptions

_result_options = options(
    click.option(
        "--against-store", "against_stores", multiple=True, metavar="STORE", help="Its stores, if they differ."
    ),
    click.option(
        "--leaderboard", metavar="FILE", help="Write the submission file for the dataset's evaluation server."
    ),
)


@click.command()
@stores_argument
@click.option("--out", required=True, metavar="RUN", help="The run's folder.")
@declared(TrainOptions)
def train(stores: tuple[str, ...], out: str, **values: Any) -> None:
    """Train the reference model on the labelled training rows, or resume."""
    click.echo(gazeprep.train(stores, out, **given(values)))


@click.command()
@click.argument("run")
@stores_argument
@declared(FoldOptions)
@click.option("--against", metavar="RUN", help="Compare with this run, on the keys that both score.")
@_result_options
@click.option("--out", metavar="DIR", help="For scores, predictions and plots.  [default: RUN/evaluation]")
@declared(InferenceOptions)
@json_option
def evaluate(run: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Report a run's errors; by default on the subjects that it was not trained on."""
    show(gazeprep.evaluate(run, stores, **given(values)), as_json)


@click.command()
@click.argument("predictions")
@stores_argument
@declared(FrameOptions)
@declared(FoldOptions)
@click.option("--against", metavar="PREDICTIONS", help="Compare with these, on the keys that both score.")
@_result_options
@click.option("--out", metavar="DIR", help="Write scores, predictions and plots there.")
@click.option("--force", is_flag=True, help="Write the submission file although pictures or predictions are missing.")
@json_option
def score(predictions: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Report the errors of any program's PREDICTIONS: a table with a key and a gaze in each row."""
    show(gazeprep.score(predictions, stores, **given(values)), as_json)


@click.command()
@click.argument("run")
@click.argument("media")
@click.option("--out", default="predictions", show_default=True, metavar="DIR", help="For the table and the overlays.")
@intrinsics_options
@click.option("--screen", metavar="FILE", help="The monitor's size and place, for the point of gaze.")
@declared(SelectionOptions, "stride")
@detector_options
@click.option(
    "--follow/--no-follow", default=None, help="Search the whole frame only twice a second.  [default: for a camera]"
)
@click.option("--overlay/--no-overlay", default=True, show_default=True, help="Draw the result on the media.")
@declared(InferenceOptions, "force", "device")
@click.option("--overwrite", is_flag=True, help="Replace earlier predictions in the folder.")
@json_option
def predict(run: str, media: str, as_json: bool, **values: Any) -> None:
    """Give the gaze and head pose of each face in MEDIA: a picture, a video, a folder, or a camera's number."""
    show(gazeprep.predict(run, media, keep=as_json, **given(values)), as_json)


@click.command("export-model")
@click.argument("run")
@click.argument("out", metavar="FILE.onnx")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
def export_model(run: str, out: str, overwrite: bool) -> None:
    """Write a run as ONNX that takes uint8 patches, records how they are made, and needs no torch."""
    click.echo(gazeprep.export_model(run, out, overwrite=overwrite))


@click.command()
@click.argument("manifest")
@click.option("--out", default=DEFAULT_FOLDER, show_default=True, metavar="DIR", help="For stores, runs and tables.")
@click.option("--raw", metavar="DIR", help="Holds a folder for each dataset.  [default: $GAZEPREP_RAW or raw]")
@click.option("--list", "list_jobs", is_flag=True, help="Print the jobs, one a line, and run none.")
@click.option("--only", type=int, metavar="INDEX", help="Run this job alone, counted from 0.")
@click.option("--collect", is_flag=True, help="Write the table from the jobs that are done.")
@click.option("--miniature", is_flag=True, help="Run on a few synthetic faces, to see that it runs.")
@click.option("--master", is_flag=True, help="Read each release once, into a master, and cut the stores from that.")
@detector_options
@declared(WorkerOptions)
@declared(InferenceOptions, "device")
@json_option
def experiment(manifest: str, as_json: bool, **values: Any) -> None:
    """Build, train and score a table of the CROp paper (table1, table2, table4 to table10) or your own, or resume."""
    show(gazeprep.experiment(manifest, **given(values)), as_json)


COMMANDS = [train, evaluate, score, predict, export_model, experiment]
