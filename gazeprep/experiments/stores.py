"""An experiment's stores, kept up to date with their raw data."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gazeprep._util.names import name_list
from gazeprep._util.outputs import output_folder
from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import dataset_options, load_manifest
from gazeprep.datasets.registry import raw_path
from gazeprep.detect.packs import with_pack
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.experiments.off_axis import write_off_axis
from gazeprep.experiments.spec import OFF_AXIS, StoreSpec
from gazeprep.options import RowOptions
from gazeprep.pipeline.build import build
from gazeprep.pipeline.cluster import local_cluster
from gazeprep.store.reader import Store, open_store
from gazeprep.synth.release import synthesize

log = logging.getLogger(__name__)


@dataclass
class ExperimentStores:
    """The stores in an experiment's folder.

    Attributes:
        folder: The experiment's folder.
        raw: Holds a folder for each dataset; None stands for $GAZEPREP_RAW, else `raw`.
        miniature: Whether the raw data are synthetic, and made on demand.
        detector_model: The pack of the stores that use a detector, by name or folder.
        from_masters: The stores that are cut from masters, and so decide which rows those hold.
        device: The experiment's, which its detectors follow as far as they can.
    """

    folder: Path
    raw: PathLike | None
    miniature: bool
    detector_model: PathLike | None
    from_masters: list[StoreSpec]
    device: str | None = None
    _opened: dict[str, Store] = field(default_factory=dict)

    def open(self, spec: StoreSpec) -> Store:
        """The store, opened once, so that all that is read from it belongs to one state of it."""
        if spec.name not in self._opened:
            self._opened[spec.name] = open_store(self._path(spec))
        return self._opened[spec.name]

    def is_complete(self, spec: StoreSpec) -> bool:
        """Whether the store is there and finished."""
        try:
            self.open(spec)
        except StoreError:
            return False
        return True

    def check_inputs(self, specs: Sequence[StoreSpec]) -> None:
        """Refuse a `raw` with none of these stores' datasets, and a pack with other weights than they were built by."""
        datasets = sorted({spec.dataset for spec in specs} - {OFF_AXIS})
        if self.raw is not None and datasets and not any(map(self._has_raw, datasets)):
            exists = Path(self.raw).expanduser().exists()
            fault = f"has no data in {' or '.join(datasets)}" if exists else "does not exist"
            raise UsageError(f"{self.raw} {fault}. Correct --raw, or leave it out to use finished stores as they are.")
        # A pack that is given by name might have to be downloaded, so comparing it is left to `build`.
        if self.detector_model and Path(self.detector_model).expanduser().is_dir():
            for store in map(self.open, filter(self.is_complete, specs)):
                if with_pack(store.recipe, self.detector_model)[0].detector_checksum != store.recipe.detector_checksum:
                    raise GazeprepError(
                        f"{self.detector_model} has other weights than the pack of that name that built {store.path}. "
                        "Give its folder another name, or the experiment another --out."
                    )

    def update(self, specs: Sequence[StoreSpec], workers: int | None, scheduler: str | None, progress: bool) -> None:
        """Build or update each store, all on one cluster. A finished store without raw data stays as it is."""
        masters = {master.name: master for master in map(self._master_of, specs) if master}
        to_build = []
        for spec in [*masters.values(), *specs]:
            if self._has_source(spec) or not self.is_complete(spec):
                to_build.append(spec)
            else:
                log.info("%s is used as it is: %s has no raw data.", self._path(spec), self._raw_folder(spec.dataset))
        if to_build:
            with nullcontext(scheduler) if scheduler else local_cluster(workers) as address:
                for spec in to_build:
                    self._build(spec, address, progress)

    def _build(self, spec: StoreSpec, scheduler: str, progress: bool) -> None:
        path, options, was_complete = self._path(spec), dict(spec.options), self.is_complete(spec)
        if self.detector_model and "detector_model" in options:
            options["detector_model"] = self.detector_model
        if self.device in ("cpu", "mps"):  # a GPU for the model need not be one for ONNX Runtime, so cuda stays "auto"
            options["device"] = "cpu"
        raw = self._synthesize(spec.dataset) if self._is_synthetic(spec.dataset) else self._raw_folder(spec.dataset)
        if master := self._master_of(spec):
            raw = self._path(master)
        dataset = "custom" if spec.dataset == OFF_AXIS else spec.dataset
        self._opened.pop(spec.name, None)
        try:
            build(dataset, raw, path, scheduler=scheduler, progress=progress, **options)
        except GazeprepError as error:
            if not was_complete:
                raise
            raise GazeprepError(
                f"{error}\nThat is from `gazeprep build`, which was to update {path}. For other data or another "
                "detector, give the experiment another --out."
            ) from error

    def _master_of(self, spec: StoreSpec) -> StoreSpec | None:
        """The master that a store is cut from. It has the splits and subjects of all stores that read alike."""
        if spec not in self.from_masters:
            return None
        reading = _reading(spec)
        alike = [it.options for it in self.from_masters if (it.dataset, _reading(it)) == (spec.dataset, reading)]
        for name in RowOptions.declared():
            if all(name in options for options in alike):
                reading[name] = sorted({one for options in alike for one in name_list(options[name]) or ()})
        size = max(64 if self.miniature else 448, *(options.get("size", 0) for options in alike))
        return StoreSpec(spec.dataset, reading | {"mode": "master", "size": size})

    def _has_source(self, spec: StoreSpec) -> bool:
        master = self._master_of(spec)
        return self._has_raw(spec.dataset) or bool(master and self.is_complete(master))

    def _path(self, spec: StoreSpec) -> Path:
        return self.folder / "stores" / f"{spec.name}.zarr"

    def _is_synthetic(self, dataset: str) -> bool:
        return self.miniature or dataset == OFF_AXIS

    def _raw_folder(self, dataset: str) -> Path:
        if self._is_synthetic(dataset):
            return self.folder / "raw" / dataset
        return raw_path(dataset, Path(self.raw, dataset) if self.raw else None)

    def _has_raw(self, dataset: str) -> bool:
        folder = self._raw_folder(dataset)
        return folder.is_dir() and any(folder.iterdir())

    def _synthesize(self, dataset: str) -> Path:
        path = self._raw_folder(dataset)
        raw = path / "labels.csv" if dataset == OFF_AXIS else path
        with output_folder(path.parent, f"synth {dataset}", ledger=False) as output:
            if raw.exists():
                return raw
            if dataset == OFF_AXIS:
                write_off_axis(output.drafts / dataset, *((2, 2) if self.miniature else (80, 40)))
            else:
                synthesize(dataset, output.drafts / dataset, **load_manifest(dataset).synth.get("miniature", {}))
        return raw


def _reading(spec: StoreSpec) -> dict[str, Any]:
    """The options that decide which frames of a subject are read, and how."""
    return {
        name: it for name, it in spec.options.items() if name in ("protocol", "cameras", "stride", *dataset_options())
    }
