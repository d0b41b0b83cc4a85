"""Raw gaze-estimation datasets to unified, verified Zarr stores."""

import os
import sys
from importlib.util import find_spec

import lazy_loader

__version__ = "0.2.0"


def _turn_off_telemetry() -> None:
    """Runs on import, so before the libraries load: in the driver, and in each worker of any scheduler."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    # Both read their variable as they load, which the caller may have made them do already.
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True


_turn_off_telemetry()

# Names are imported on first use, so that `gazeprep --help` is instant and only the Dataset and training need torch.
__getattr__, _, _PUBLIC = lazy_loader.attach_stub(__name__, __file__)
_NEEDS = {"contact": "sklearn"}
_NEEDS |= dict.fromkeys(("GazeDataset", "JitteredCrops", "Clips", "MultiView", "ShardSampler", "Loader"), "torch")
_NEEDS |= dict.fromkeys(("train", "evaluate", "export_model", "experiment"), "timm")
# `help` and `import *` load all that is listed, so names whose extra is not installed are left out.
__all__ = [name for name in _PUBLIC if name not in _NEEDS or find_spec(_NEEDS[name])]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
