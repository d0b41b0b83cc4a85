"""An experiment's manifest, read into the cells of its table and the jobs that fill them."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import dataset_options
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.options import ContentOptions
from gazeprep.training.options import RunOptions
from gazeprep.view_table import get_view

MANIFESTS = Path(__file__).with_name("manifests")
OFF_AXIS = "off-axis"  # our synthetic heads, in the place of a dataset
Options = dict[str, Any]


class Layer(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What a cell takes from the manifest, then from its row, then from its column. `experiment` describes the keys.

    Options stay as they are written, since the names of stores and runs are digests of them.
    """

    build: Options = {}
    test_build: Options = {}
    train: Options = {}
    test: dict[Literal["dataset", "split", "subjects", "sample_lists"], str] = {}
    folds: list[int] | None = None
    metric: Literal["gaze", "head", "pnp"] | None = None


class Column(Layer):
    """A column of the table."""

    name: str


class Row(Layer):
    """A row of the table, with the paper's figures by column, and the columns to leave empty."""

    label: list[str]
    paper: dict[str, float] = {}
    skip: list[str] = []


class Manifest(Layer):
    """An experiment's TOML file. `datasets` holds build options for single datasets."""

    title: str
    labels: list[str]
    columns: list[Column]
    rows: list[Row]
    choices: list[str] = []
    datasets: dict[str, Options] = {}


@dataclass(frozen=True)
class StoreSpec:
    """A store: its dataset, and options of `build`."""

    dataset: str
    options: Options

    @property
    def detector(self) -> str:
        """Where its face boxes come from."""
        return str(self.options.get("detector", ContentOptions.detector))

    @property
    def name(self) -> str:
        """Equal stores have one name."""
        return f"{self.dataset}-{self.detector}-{short_digest(self.options)}"


@dataclass(frozen=True)
class TestSpec:
    """Rows of a store to score."""

    store: StoreSpec
    rows: Options  # split, subjects and fold

    @property
    def name(self) -> str:
        """Equal tests have one name."""
        return f"{self.store.name}-{short_digest(self.rows)}"


@dataclass
class Job:
    """One training and its tests; without stores, the tests of a baseline that needs no training."""

    stores: list[StoreSpec]
    options: Options
    tests: list[TestSpec] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Equal trainings have one name, so tables in one folder share them."""
        if not self.stores:
            return "pnp"
        datasets = "+".join(store.dataset for store in self.stores)
        digest = short_digest([[store.name for store in self.stores], self.options])
        return f"{datasets}-{self.options.get('view', 'crop')}-{digest}"

    def __str__(self) -> str:
        shown = ("backbone", "head_pose", "jitter", "fold")
        settings = [f"{name}={self.options[name]}" for name in shown if name in self.options]
        detectors = {f"detector={store.detector}" for store in self.stores}
        tested = ", ".join(dict.fromkeys(test.store.dataset for test in self.tests))
        if not self.stores:
            return f"score the head pose that is fitted to landmarks (pnp) on {tested}"
        return f"train {self.name} ({', '.join([*sorted(detectors), *settings])}) and test on {tested}"


@dataclass(frozen=True)
class Cell:
    """One figure of the table, with the paper's."""

    metric: str
    paper: float | None
    parts: list[tuple[Job, TestSpec]]  # one for each fold


class ExperimentSpec:
    """A manifest, checked and laid out.

    Args:
        manifest: A file, or the name of a shipped one.
        detector: The build options that stores with a detector get.
        miniature: Whether to shrink every job.

    Attributes:
        rows: Each row's labels, and its cells by column.
        jobs: All that the cells need, each once.
    """

    def __init__(self, manifest: PathLike, detector: Options, miniature: bool):
        self.path, self._detector, self._miniature = _find(manifest), detector, miniature
        self._jobs: dict[str, Job] = {}
        try:
            self.manifest = msgspec.toml.decode(self.path.read_bytes(), type=Manifest)
            self.columns = [column.name for column in self.manifest.columns]
            self.rows = [(row.label, self._cells(row)) for row in self.manifest.rows]
        except KeyError as error:
            raise GazeprepError(f"{self.path}: the key {error} is missing") from None
        except (ValueError, msgspec.DecodeError) as error:
            raise GazeprepError(f"{self.path}: {error}") from None
        self.jobs = list(self._jobs.values())

    def _cells(self, row: Row) -> dict[str, Cell]:
        if len(row.label) != len(self.manifest.labels):
            raise ValueError(f"the row {row.label} must have one label for each of {self.manifest.labels}")
        if unknown := {*row.paper, *row.skip} - set(self.columns):
            raise ValueError(f"the row {row.label} names {', '.join(sorted(unknown))}, which is no column")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("two columns have one name")
        return {column.name: self._cell(row, column) for column in self.manifest.columns if column.name not in row.skip}

    def _cell(self, row: Row, column: Column) -> Cell:
        top = self.manifest
        build, test_build, train, rows = (
            getattr(top, table) | getattr(row, table) | getattr(column, table)
            for table in ("build", "test_build", "train", "test")
        )
        metric = column.metric or row.metric or top.metric or "gaze"
        folds = next((layer.folds for layer in (column, row, top) if layer.folds is not None), [])
        # A misspelt option would otherwise cost days of training with the default.
        backbone = RunOptions.of(train, others=["datasets"]).backbone
        tested = self._store(rows.pop("dataset"), build | test_build)
        if not rows.keys() & {"split", "subjects"} and not folds:
            raise ValueError("each cell must name its test rows: give test.split, test.subjects or folds")
        datasets = [] if metric == "pnp" else msgspec.convert(train.pop("datasets"), list[str])
        if not datasets and metric != "pnp":
            raise ValueError("train.datasets is empty")
        if train.get("head_pose") is False and metric == "head":
            raise ValueError("the metric head needs train.head_pose = true")
        if "view" in train and train.get("head_pose") == (not get_view(train["view"]).needs_pose):
            del train["head_pose"]  # the default, so the run is that of a table which does not name it
        if self._miniature:
            train |= {
                "backbone": backbone.replace("resnet18", "test_resnet"),
                "pretrained": False,
                "epochs": 1,
                "batch_size": 4,
            }
            folds = folds[:2]
        stores, parts = [self._store(dataset, build) for dataset in datasets], []
        for fold in [{"fold": number} for number in folds] or [{}]:
            job, test = Job(stores, train | fold), TestSpec(tested, rows | fold)
            job = self._jobs.setdefault(job.name, job)
            if test not in job.tests:
                job.tests.append(test)
            parts.append((job, test))
        return Cell(metric, row.paper.get(column.name), parts)

    def _store(self, dataset: str, options: Options) -> StoreSpec:
        if not dataset.replace("-", "_").isidentifier():
            raise ValueError(f"{dataset!r} is not the name of a dataset")
        options = self.manifest.datasets.get(dataset, {}) | options
        if ContentOptions.of(options, others=dataset_options()).detector == ContentOptions.detector:
            options.pop("detector", None)
        else:
            options |= self._detector
        if self._miniature:
            options["size"] = 32
        return StoreSpec(dataset, options)


def stores_of(jobs: Iterable[Job]) -> list[StoreSpec]:
    """The stores that these jobs train or test on, each once."""
    specs = (spec for job in jobs for spec in (*job.stores, *(test.store for test in job.tests)))
    return list({spec.name: spec for spec in specs}.values())


def _find(manifest: PathLike) -> Path:
    shipped = {path.stem: path for path in sorted(MANIFESTS.glob("*.toml"))}
    path = Path(manifest).expanduser()
    if not path.is_file() and str(manifest) not in shipped:
        raise UsageError(f"{manifest} is neither a file nor one of the shipped manifests: {', '.join(shipped)}")
    return path if path.is_file() else shipped[str(manifest)]


def short_digest(value: object) -> str:
    """Eight hexadecimal digits for a value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
