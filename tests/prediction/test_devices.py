"""Where the detector and an exported model run in one process, with mock GPUs."""

import cv2
import numpy as np
import onnx
import pytest

import gazeprep
from gazeprep.detect.models import InsightFace
from gazeprep.detect.packs import load_pack
from gazeprep.errors import UsageError
from gazeprep.media.frame import ArrayFrame
from gazeprep.media.ideal import IdealFrame
from gazeprep.training.onnx_network import OnnxNetwork
from support import mock_cuda
from support.training_kit import TINY, builder, one_thread  # noqa: F401

_MEANS = """<ir_version: 8, opset_import: ["" : 13]>
means (uint8[batch, 8, 8, 3] patches) => (float[batch, 3] gaze, float[batch, 3] features) {
    values = Cast <to = 1> (patches)
    gaze = ReduceMean <axes = [1, 2], keepdims = 0> (values)
    features = Identity (gaze)
}"""


@pytest.fixture(autouse=True)
def real_devices_afterwards():
    yield
    mock_cuda.uninstall()


@pytest.fixture(scope="module")
def faces_on(cluster, releases, shared, detector_pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    store = builder(cluster, folder)("mpii", releases("mpii"), mode="crop", subjects="p00")
    run, rgb = gazeprep.train(store, folder / "run", **TINY), cv2.imread(str(shared / "faces/portrait.jpg"))[..., ::-1]
    options = {"fov": 60, "detector_model": detector_pack, "landmarks": 5}

    def faces_on(device, make=gazeprep.Preprocessor.like):
        return make(run, device=device, **options)(rgb)

    return faces_on


@pytest.mark.parametrize(("device", "gpus"), [(None, {"0"}), ("cuda:1", {"1"}), ("mps", set())])
def test_the_device_governs_the_detector(faces_on, tmp_path, device, gpus):
    mock_cuda.install(tmp_path)
    assert len(faces_on("cpu", gazeprep.Predictor)) == 1 and not mock_cuda.sessions
    assert len(faces_on(device)) == 1 and mock_cuda.used_gpus() == gpus


@pytest.mark.parametrize("fault", mock_cuda.FAULTS)
def test_a_gpu_that_fails_leaves_standard_output_clean(faces_on, tmp_path, fault, capsys, caplog):
    onnx.save(onnx.parser.parse_model(_MEANS), path := tmp_path / "model.onnx")
    mock_cuda.install(tmp_path, fault=fault)
    with pytest.raises(UsageError, match="--device cuda cannot be used"):
        OnnxNetwork(path, "cuda")
    assert OnnxNetwork(path, None)(np.full((1, 8, 8, 3), 7, np.uint8))[0].tolist() == [[7, 7, 7]]
    assert len(faces_on(None)) == 1
    assert "the model falls back to the CPU" in caplog.text and "the detector falls back to the CPU" in caplog.text
    printed = capsys.readouterr()
    assert not printed.out and "Failed to load" in printed.err


def test_a_gpu_gets_few_and_frugal_sessions(detector_pack, tmp_path):
    mock_cuda.install(tmp_path)
    detector = InsightFace(load_pack(detector_pack, with_landmarks=False), 0)
    for side in range(32, 193, 32):
        for shape in ((side, 192, 3), (192, side, 3)):  # 11 sizes
            detector.detect_whole(IdealFrame(ArrayFrame(np.zeros(shape, np.uint8)), np.eye(3), np.zeros(5)), 192, 1)
    assert len(mock_cuda.sessions) == 9
    frugal = {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested", "use_tf32": "0"}
    assert all(frugal.items() <= options.items() for options in mock_cuda.sessions)
