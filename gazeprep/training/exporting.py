"""`gazeprep export-model`: a run as one ONNX file, which records how its patches are made."""

import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from gazeprep._util.arrays import Array
from gazeprep._util.outputs import output_file
from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import angle_between, geodesic_distance
from gazeprep.training.checkpoint import Checkpoint, open_run
from gazeprep.training.inference import TorchNetwork
from gazeprep.training.model import GazeModel
from gazeprep.training.onnx_network import INPUT, OnnxNetwork
from gazeprep.training.record import HEADER_KEY, ONNX_SUFFIX, RunLike, onnx_checksum

_MOST_DEGREES = 0.01
_SQUARINGS = 20


def export_model(run: RunLike, out: PathLike, *, overwrite: bool = False) -> Path:
    """Write a run's network as one ONNX file, which runs without torch and records how its patches are made.

    The file is written only if its answers agree with the run's within 0.01°.

    The input `patches` is uint8 RGB (B, H, W, 3). The outputs are `gaze` (B, 3) and, if the run learnt it, `head`
    (B, 3, 3), in the frame of the patches' view, and `features` (B, D).

    Args:
        run: The run's folder, or a checkpoint file.
        out: The file, whose name ends in .onnx.
        overwrite: Replace an earlier export.

    Returns:
        The file's path.

    Raises:
        GazeprepError: The backbone cannot be exported, or the export's answers differ from the run's.
    """
    checkpoint = open_run(run)
    if Path(out).suffix.lower() != ONNX_SUFFIX:
        raise UsageError(f"{out} must end in {ONNX_SUFFIX}")
    size = checkpoint.record.preprocessing.size
    patches = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), np.uint8)
    with output_file(out, "export-model", overwrite=overwrite, inputs=[checkpoint.path]) as output:
        model = _to_onnx(checkpoint, patches[:2])  # the check then has another batch size
        state = {"crc32": onnx_checksum(model), "checkpoint_sha256": checkpoint.checkpoint_sha256()}
        onnx.helper.set_model_props(model, {HEADER_KEY: checkpoint.record.header(state)})
        draft = output.draft(output.main)
        draft.write_bytes(model.SerializeToString())
        _require_same_answers(checkpoint, draft, patches)
    return output.path


def nearest_rotation(matrices: Tensor) -> Tensor:
    """The rotations (B, 3, 3) nearest to matrices (B, 3, 3), by products alone, since ONNX has no SVD.

    Each entry of a rotation is a quadratic form in its unit quaternion q. So the sum of those entries, weighted by a
    matrix, is qᵀ N q, and is largest for the top eigenvector of N (Horn 1987). Once a shift has made all eigenvalues
    positive, squaring N again and again leaves a multiple of q qᵀ.
    """
    entries = matrices.reshape(-1, 9)
    bound = 2 * entries.square().sum(dim=1).sqrt().reshape(-1, 1, 1) + 1e-12  # no eigenvalue is larger in size
    power = (entries @ _QUADRATIC_FORMS).reshape(-1, 4, 4) / bound + torch.eye(4)
    for _ in range(_SQUARINGS):
        power = power @ power / power.square().sum(dim=(1, 2), keepdim=True)  # which is the square's trace
    return (power.reshape(-1, 16) @ _QUADRATIC_FORMS.T).reshape(-1, 3, 3)


def _quadratic_forms() -> Tensor:
    """(9, 16): takes q qᵀ, for q = (w, v), to the rotation (w² - v·v) I + 2 v vᵀ + 2 w [v]×."""
    forms, eye = np.zeros((3, 3, 4, 4)), np.eye(3)
    for row, column in np.ndindex(3, 3):
        form, outer = forms[row, column], np.outer(eye[row], eye[column])
        form[0, 0] = eye[row, column]
        form[1:, 1:] = outer + outer.T - eye[row, column] * eye
        form[0, 1:] = form[1:, 0] = np.cross(eye[column], eye[row])
    return torch.tensor(forms.reshape(9, 16), dtype=torch.float32)


_QUADRATIC_FORMS = _quadratic_forms()


class _Exportable(nn.Module):
    """Takes patches as `Preprocessor` gives them, and has no output that is None."""

    def __init__(self, model: GazeModel):
        super().__init__()
        self.model = model

    def forward(self, patches: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(patches.permute(0, 3, 1, 2).float(), nearest_rotation)
        return tuple(output for output in outputs if output is not None)


def _to_onnx(checkpoint: Checkpoint, patches: Array) -> Any:
    model = checkpoint.model()
    # The exporter's remarks are about its own workings, and its result is checked.
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Exportable(model).eval(),
                (torch.from_numpy(patches),),
                input_names=[INPUT],
                output_names=["gaze", "head", "features"] if model.head_pose else ["gaze", "features"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise GazeprepError(f"torch cannot export the backbone of {checkpoint.path}: {cause}") from error
    assert program is not None
    exported = program.model_proto
    for node in exported.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
    return exported


def _require_same_answers(checkpoint: Checkpoint, file: Path, patches: Array) -> None:
    (gaze, head, _), (true_gaze, true_head, _) = OnnxNetwork(file)(patches), TorchNetwork(checkpoint, "cpu")(patches)
    errors = angle_between(gaze, true_gaze)
    if head is not None and true_head is not None:
        errors = np.maximum(errors, geodesic_distance(head.astype(float), true_head.astype(float)))
    if not (degrees := math.degrees(errors.max())) <= _MOST_DEGREES:
        raise GazeprepError(
            f"the export of {checkpoint.path} differs from the run by {degrees:.3g}°, so it is not written"
        )
