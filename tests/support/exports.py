"""One ONNX export for all tests, since torch takes seconds to trace even a tiny network."""

import copy
from pathlib import Path
from unittest import mock

from gazeprep.training import exporting

RUN = Path(__file__).parents[1] / "released/1/model.safetensors"
_trace, _traced = exporting._to_onnx, {}


def traced_once():
    """A context in which `export_model` reuses a checkpoint's graph. It still checks and writes each file."""

    def trace(checkpoint, patches):
        if (key := checkpoint.checkpoint_sha256()) not in _traced:
            _traced[key] = _trace(checkpoint, patches)
        return copy.deepcopy(_traced[key])

    return mock.patch.object(exporting, "_to_onnx", trace)
