"""Raw gaze-estimation datasets to unified, verified Zarr stores."""

import os
import sys
from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `gazeprep --help` is instant and only the Dataset and training need torch.
_EXPORTS = {
    "GazeprepError": "errors",
    "crop_rotation": "geometry",
    "build": "pipeline.build",
    "convert": "pipeline.convert",
    "check": "datasets.check",
    "fetch": "detect.packs",
    "open_store": "store.reader",
    "info": "store.card",
    "verify": "store.verify",
    "report": "reporting.page",
    "demo": "reporting.demo",
    "synthesize": "synth.release",
    "GazeDataset": "loading.dataset",
    "ShardSampler": "loading.sampler",
    "pack": "sharing.pack",
    "pull": "sharing.pull",
    "diff": "sharing.diff",
    "export": "exports.export",
    "train": "training.train",
    "evaluate": "evaluation.evaluate",
    "predict": "prediction.predict",
    "experiment": "experiments.experiment",
}


def _turn_off_telemetry() -> None:
    """Runs on import, so before the libraries load: in the driver, and in each worker of any scheduler."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    # Both read their variable as they load, which the caller may have made them do already.
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True


_turn_off_telemetry()


def __getattr__(name: str) -> Any:
    if name == "contact":
        return import_module("gazeprep.contact")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'gazeprep' has no attribute {name!r}")
    return getattr(import_module(f"gazeprep.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*_EXPORTS, "contact", "__version__"]
