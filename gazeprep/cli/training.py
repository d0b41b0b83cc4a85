"""Commands that train and use the reference model, and score any model."""

from typing import Any

import click

import gazeprep
from gazeprep.cli.help import Command
from gazeprep.cli.options import (
    FOLLOW_HELP,
    Decorator,
    declared,
    detector_options,
    given,
    json_option,
    media_options,
    options,
    path_argument,
    path_option,
    show,
    stores_argument,
)
from gazeprep.evaluation.options import FrameOptions
from gazeprep.experiments import DEFAULT_FOLDER
from gazeprep.options import WorkerOptions
from gazeprep.training.options import FoldOptions, InferenceOptions, TrainOptions

_TEST_ROWS = {"Which rows to score": "--split --subjects --fold --sample-lists"}


def _scoring_options(other: str, metavar: str, usual_subjects: str) -> Decorator:
    subjects = f"{usual_subjects}, unless --split or --fold is given"
    return options(
        declared(FoldOptions, defaults_in_words={"subjects": subjects}),
        path_option(
            "--against",
            metavar=metavar,
            help=f"Compare with {other}, on the samples that both have.  [default: no comparison]",
        ),
        path_option(
            "--against-store",
            "against_stores",
            multiple=True,
            metavar="STORE",
            help="The store that `--against` is scored on. Repeat the option for several.  [default: the same stores]",
        ),
        path_option(
            "--leaderboard",
            metavar="FILE",
            help="Write a submission for the dataset's evaluation server to this file.  [default: none]",
        ),
    )


@click.command(
    cls=Command,
    sections={
        "Output": "--out --save-every",
        "Which rows to train on": "--split --subjects --fold --sample-lists",
        "The model": "--view --backbone --pretrained --head-pose",
        "Optimization": "--epochs --batch-size --lr --lr-step --seed",
        "Augmentation": "--jitter --mirror",
        "Where it runs": "--device --precision --workers",
    },
    examples="""
        gazeprep train mpii.zarr --out runs/first --fold 0
        gazeprep train xgaze.zarr eve.zarr --out runs/both --backbone resnet50
    """,
)
@stores_argument
@path_option("--out", required=True, metavar="RUN", help="The folder for the model and its training curve.")
@declared(TrainOptions)
def train(stores: tuple[str, ...], out: str, **values: Any) -> None:
    """Train a gaze model on one or more stores.

    It uses the labelled training rows, and never a subject of a validation or test split. Other commands take the
    resulting folder as their RUN. Run the same command again to resume interrupted training.
    """
    click.echo(gazeprep.train(stores, out, **given(values)))


@click.command(
    cls=Command,
    sections={
        **_TEST_ROWS,
        "Comparing two models": "--against --against-store",
        "Output": "--out --leaderboard --json",
    },
    examples="""
        gazeprep evaluate runs/first mpii.zarr
        gazeprep evaluate runs/first mpii.zarr --against runs/second
    """,
)
@path_argument("run")
@stores_argument
@_scoring_options("this other run", "RUN", "those that the run was not trained on")
@path_option(
    "--out", metavar="DIR", help="The folder for the scores, predictions and plots.  [default: RUN/evaluation]"
)
@declared(InferenceOptions)
@json_option
def evaluate(run: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Measure the errors of a model that gazeprep trained.

    It runs the model in the folder RUN on each store, and reports its gaze and head-pose errors in degrees. By default
    it uses only the subjects that the model was not trained on.
    """
    show(gazeprep.evaluate(run, stores, **given(values)), as_json)


@click.command(
    cls=Command,
    sections={
        "Input": "--frame",
        **_TEST_ROWS,
        "Comparing two models": "--against --against-frame --against-store",
        "Output": "--out --leaderboard --force --json",
    },
    examples="""
        gazeprep score predictions.csv mpii.zarr --frame norm
        gazeprep score ours.csv mpii.zarr --against theirs.csv
    """,
)
@path_argument("predictions")
@stores_argument
@declared(FrameOptions)
@_scoring_options("this other table of predictions", "PREDICTIONS", "those that have predictions")
@path_option(
    "--out", metavar="DIR", help="The folder for the scores, predictions and plots.  [default: only print the scores]"
)
@click.option(
    "--force", is_flag=True, help="Write the `--leaderboard` file even if pictures or predictions are missing."
)
@json_option
def score(predictions: str, stores: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Measure the errors of any model, from its predictions.

    PREDICTIONS is a table, such as a CSV file. Each row has a sample's `key` and its predicted gaze: either
    `gaze_pitch_rad` and `gaze_yaw_rad`, the same with `_deg`, or `gaze_x`, `gaze_y` and `gaze_z`.
    """
    show(gazeprep.score(predictions, stores, **given(values)), as_json)


@click.command(
    cls=Command,
    sections={
        "The camera": "--fov --calibration --screen",
        "Finding the faces": "--stride --follow --detector-model --landmarks",
        "Output": "--out --overlay --overwrite --json",
    },
    examples="""
        gazeprep predict runs/first talk.mp4 --fov 60
        # Live, from the first camera
        gazeprep predict gaze.onnx 0 --calibration webcam.yml --screen screen.toml
    """,
)
@path_argument("run")
@path_argument("media")
@path_option(
    "--out",
    default="predictions",
    show_default=True,
    metavar="DIR",
    help="The folder for the table `faces.csv` and the overlays.",
)
@media_options
@path_option(
    "--screen",
    metavar="FILE",
    help="A TOML file with the monitor's size and position. With it, the table also has the screen pixel that each "
    "person looks at.  [default: none]",
)
@click.option("--follow/--no-follow", default=None, help=f"{FOLLOW_HELP}  [default: yes for a camera, no for files]")
@click.option(
    "--overlay/--no-overlay",
    default=True,
    help="Whether to draw the gaze on a copy of each picture or video, or for a camera in a window.  [default: yes]",
)
@declared(InferenceOptions, "force", "device")
@click.option("--overwrite", is_flag=True, help="Replace earlier predictions in the folder.")
@json_option
def predict(run: str, media: str, as_json: bool, **values: Any) -> None:
    """Estimate gaze in pictures, videos or a live camera.

    It finds each face, and gives its gaze and head pose. RUN is a folder from `train` or a file from `export-model`.
    MEDIA is a picture, a video, a folder of them, or the number of a camera.
    """
    show(gazeprep.predict(run, media, keep=as_json, **given(values)), as_json)


@click.command("export-model", cls=Command, examples="gazeprep export-model runs/first gaze.onnx")
@path_argument("run")
@path_argument("out", metavar="FILE.onnx")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
def export_model(run: str, out: str, overwrite: bool) -> None:
    """Write a model as an ONNX file, which runs without PyTorch.

    RUN is a folder from `train`. The file takes face images as uint8 RGB, and records how they must be cut, so
    `predict` accepts it in place of the run.
    """
    click.echo(gazeprep.export_model(run, out, overwrite=overwrite))


@click.command(
    cls=Command,
    sections={
        "Input and output": "--raw --out --miniature --master",
        "Running the jobs one by one": "--list --only --collect",
        "Finding the faces": "--detector-model --landmarks",
        "Where it runs": "--workers --scheduler --device",
    },
    examples="""
        gazeprep experiment table10 --miniature
        gazeprep experiment table1 --raw /data/raw
    """,
)
@path_argument("manifest")
@path_option(
    "--out",
    default=DEFAULT_FOLDER,
    show_default=True,
    metavar="DIR",
    help="The folder for the stores, runs and tables.",
)
@path_option(
    "--raw",
    metavar="DIR",
    help="The folder that has a subfolder of raw data for each dataset.  [default: $GAZEPREP_RAW, or else raw]",
)
@click.option("--list", "list_jobs", is_flag=True, help="Print the jobs, one on each line, without running them.")
@click.option(
    "--only", type=int, metavar="INDEX", help="Run only this job of the list, counted from 0.  [default: all jobs]"
)
@click.option("--collect", is_flag=True, help="Write the table from the jobs that are finished, without running more.")
@click.option(
    "--miniature", is_flag=True, help="Run on a few synthetic faces, to see that it works. The scores mean nothing."
)
@click.option(
    "--master", is_flag=True, help="Read each dataset only once, into a master store, and cut the others from that."
)
@detector_options("the manifest's")
@declared(WorkerOptions)
@declared(InferenceOptions, "device")
@json_option
def experiment(manifest: str, as_json: bool, **values: Any) -> None:
    """Build, train and score a whole table of results.

    MANIFEST is a TOML file that describes the table, or the name of a table in the CROp paper: `table1`, `table2`, or
    `table4` to `table10`. Run the same command again to resume.
    """
    show(gazeprep.experiment(manifest, **given(values)), as_json)


COMMANDS = [train, evaluate, score, predict, export_model, experiment]
