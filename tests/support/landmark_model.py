"""A pack whose 106-point model gives fixed points."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def pack_with_landmarks(folder, detector_pack, points):
    """The real 106-point weights cannot be used. This model has their interface, and gives fixed points."""
    constants = [numpy_helper.from_array(np.float32(v), n) for n, v in [("zero", [[0]]), ("points", [points.ravel()])]]
    nodes = [
        helper.make_node("ReduceMean", ["data"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "zero"], ["nothing"]),
        helper.make_node("Add", ["nothing", "points"], ["fc1"]),
    ]
    shapes = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)]
        for n, s in [("data", [1, 3, 192, 192]), ("fc1", [1, 212])]
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "g", *shapes, constants), opset_imports=[helper.make_opsetid("", 13)]
    )
    model.ir_version = 8
    folder.mkdir()
    shutil.copy(Path(detector_pack, "det_2.5g.onnx"), folder)
    onnx.save(model, folder / "2d106det.onnx")
    return folder
