"""An experiment's manifest, read into the cells of its table and the jobs that fill them."""

import hashlib
import json
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError, UsageError

MANIFESTS = Path(__file__).with_name("manifests")
OFF_AXIS = "off-axis"  # our synthetic heads, in the place of a dataset
METRICS = {"gaze": "gaze_degrees", "head": "head_degrees", "pnp": "pnp_degrees"}
_NUMBER = (int, float)
_BUILD = {
    **dict.fromkeys(("mode", "detector", "box", "square", "codec", "protocol", "split", "subjects", "cameras"), str),
    **dict.fromkeys(("size", "stride", "seed", "landmarks"), int),
    **dict.fromkeys(("margin", "box_noise", "occlusion"), _NUMBER),
    "annotations": str,
    "undistort": bool,
}
_TRAIN = {
    **dict.fromkeys(("view", "backbone", "precision", "split", "subjects"), str),
    **dict.fromkeys(("epochs", "batch_size", "lr_step", "seed"), int),
    **dict.fromkeys(("lr", "jitter"), _NUMBER),
    **dict.fromkeys(("pretrained", "head_pose"), bool),
    "datasets": [str],
}
_TEST = {"dataset": str, "split": str, "subjects": str}
# A cell takes these from the manifest, then its row, then its column.
_LAYER = {"build": _BUILD, "test_build": _BUILD, "train": _TRAIN, "test": _TEST, "folds": [int], "metric": str}
_MANIFEST = _LAYER | {
    "title": str,
    "labels": [str],
    "choices": [str],
    "datasets": {str: _BUILD},
    "columns": [_LAYER | {"name": str}],
    "rows": [_LAYER | {"label": [str], "paper": {str: _NUMBER}, "skip": [str]}],
}
Options = dict[str, Any]


@dataclass(frozen=True)
class StoreSpec:
    dataset: str
    options: Options

    @property
    def name(self) -> str:
        return f"{self.dataset}-{self.options.get('detector', 'gt')}-{short_digest(self.options)}"


@dataclass(frozen=True)
class Test:
    store: StoreSpec
    rows: Options  # split, subjects and fold

    @property
    def name(self) -> str:
        return f"{self.store.name}-{short_digest(self.rows)}"


@dataclass
class Job:
    """One training and its tests; without stores, the tests of a baseline that needs no training."""

    stores: list[StoreSpec]
    options: Options
    tests: list[Test] = field(default_factory=list)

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
        detectors = {store.options.get("detector", "gt") for store in self.stores}
        tested = ", ".join(dict.fromkeys(test.store.dataset for test in self.tests))
        return " ".join([self.name, *sorted(detectors), *settings, "->", tested])


@dataclass(frozen=True)
class Cell:
    metric: str
    paper: float | None
    parts: list[tuple[Job, Test]]  # one for each fold


class Design:
    """`detector` holds the build options that detector stores get; `miniature` shrinks every job."""

    def __init__(self, manifest: PathLike, detector: Options, miniature: bool):
        self.path, self._detector, self._miniature = _find(manifest), detector, miniature
        try:
            self._manifest = manifest_values = tomllib.loads(self.path.read_text(encoding="utf-8"))
            _check(manifest_values, _MANIFEST, "")
            self.title, self.labels = manifest_values["title"], manifest_values["labels"]
            self.choices: list[str] = manifest_values.get("choices", [])
            self.columns = [column["name"] for column in manifest_values["columns"]]
            self._jobs: dict[str, Job] = {}
            self.rows = [(row["label"], self._cells(row)) for row in manifest_values["rows"]]
        except KeyError as error:
            raise GazeprepError(f"{self.path}: {error} is missing") from None
        except ValueError as error:
            raise GazeprepError(f"{self.path}: {error}") from None
        self.jobs = list(self._jobs.values())

    def _cells(self, row: Options) -> dict[str, Cell]:
        if len(row["label"]) != len(self.labels):
            raise ValueError(f"the row {row['label']} must have one label for each of {self.labels}")
        if unknown := {*row.get("paper", ()), *row.get("skip", ())} - set(self.columns):
            raise ValueError(f"the row {row['label']} names {', '.join(sorted(unknown))}, which is no column")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("two columns have one name")
        return {
            column["name"]: self._cell([self._manifest, row, column], row.get("paper", {}).get(column["name"]))
            for column in self._manifest["columns"]
            if column["name"] not in row.get("skip", ())
        }

    def _cell(self, layers: list[Options], paper: float | None) -> Cell:
        build, test_build, train, rows = (
            {name: value for layer in layers for name, value in layer.get(table, {}).items()}
            for table in ("build", "test_build", "train", "test")
        )
        metric, folds = (
            next((layer[name] for layer in reversed(layers) if name in layer), None) for name in ("metric", "folds")
        )
        if (metric := metric or "gaze") not in METRICS:
            raise ValueError(f"metric is {metric!r}; choose from {', '.join(METRICS)}")
        tested = self._store(rows.pop("dataset"), build | test_build)
        if not rows and not folds:
            raise ValueError("each cell must name its test rows, by split, subjects or folds")
        stores = [self._store(dataset, build) for dataset in train.pop("datasets")] if metric != "pnp" else []
        if not stores and metric != "pnp":
            raise ValueError("train.datasets is empty")
        if train.get("head_pose") is False and metric == "head":
            raise ValueError("the metric head needs head_pose")
        if "view" in train and train.get("head_pose") == (train["view"] == "crop"):
            del train["head_pose"]  # the default, so the run is that of a table which does not name it
        if self._miniature:
            backbone = train.get("backbone", "resnet18").replace("resnet18", "test_resnet")
            train |= {"backbone": backbone, "pretrained": False, "epochs": 1, "batch_size": 4}
            folds = folds and folds[:2]
        parts = []
        for fold in [{"fold": number} for number in folds] if folds else [{}]:
            job, test = Job(stores, train | fold), Test(tested, rows | fold)
            job = self._jobs.setdefault(job.name, job)
            if test not in job.tests:
                job.tests.append(test)
            parts.append((job, test))
        return Cell(metric, paper, parts)

    def _store(self, dataset: str, options: Options) -> StoreSpec:
        if not dataset.replace("-", "_").isidentifier():
            raise ValueError(f"{dataset!r} is not the name of a dataset")
        options = self._manifest.get("datasets", {}).get(dataset, {}) | options
        if options.get("detector") == "gt":
            del options["detector"]
        if "detector" in options:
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


def _check(value: Any, schema: Any, where: str) -> None:
    """A misspelt option would otherwise cost days of training with the default."""
    kind: Any = type(schema) if isinstance(schema, dict | list) else schema
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise ValueError(f"{where} is {value!r}, which is not of type {getattr(kind, '__name__', 'number')}")
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check(item, schema[0], f"{where}[{index}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in schema and str not in schema:
                raise ValueError(
                    f"{where or 'the manifest'} has the unknown key {name!r}; it takes {', '.join(schema)}"
                )
            _check(item, schema.get(name, schema.get(str)), f"{where}.{name}".lstrip("."))


def short_digest(value: object) -> str:
    """Eight hexadecimal digits for a value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
