"""What only a GPU can show. scripts/check-gpu runs these; with `--device cpu` they are merely rehearsed."""

import json
import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import gazeprep
from gazeprep._util.onnx_sessions import wanted_gpu
from gazeprep.detect.detector import load_detector
from gazeprep.detect.packs import load_pack
from gazeprep.geometry import angle_between, geodesic_distance
from gazeprep.media.ideal import IdealFrame
from gazeprep.media.pictures import picture_frame
from gazeprep.pipeline.cluster import default_workers
from gazeprep.pipeline.gpu_places import visible_gpus
from gazeprep.training.checkpoint import RESUME_FILE, open_run
from gazeprep.training.inference import infer
from gazeprep.training.learner import Learner
from support.batches import assert_same
from support.training_kit import TINY, TINY_FLAGS, builder, read_csv

pytestmark = pytest.mark.gpu
BOX_PX, DEGREES = 0.05, 0.2  # torch's convolutions use TF32 on a GPU


@pytest.fixture(scope="module")
def device(pytestconfig):
    return pytestconfig.getoption("--device")


@pytest.fixture(scope="module")
def onnx_device(device):
    if device == "mps":
        pytest.skip("ONNX Runtime cannot use mps")
    return device


@pytest.fixture(scope="module")
def pack(request):
    """The test data's detector, or else the default pack, which scripts/check-gpu has fetched."""
    return request.getfixturevalue("detector_pack") if os.environ.get("GAZEPREP_TEST_DATA") else "buffalo_l"


@pytest.fixture(scope="module")
def store(cluster, releases, tmp_path_factory):
    return builder(cluster, tmp_path_factory.mktemp("gpu"))("mpii", releases("mpii"), size=64, margin=0.3)


@pytest.fixture(scope="module")
def run(store, device, tmp_path_factory):
    return gazeprep.train(store, tmp_path_factory.mktemp("gpu") / "run", device=device, **TINY)


@pytest.fixture(scope="module")
def pictures(releases):
    return sorted(releases("mpii").glob("p00/*/*.jpg"))[:3]


def command(*arguments, launcher=()):
    words = [sys.executable, *launcher, "-m", "gazeprep", *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done


def test_the_detector_finds_the_cpus_boxes_and_landmarks(pack, pictures, onnx_device):
    weights = load_pack(pack, with_landmarks=pack == "buffalo_l")
    detectors = [load_detector("insightface", weights, gpu) for gpu in (None, wanted_gpu(onnx_device))]
    frame = IdealFrame(picture_frame(bytearray(pictures[0].read_bytes()), False), np.eye(3), np.zeros(5))
    for side in (192, *range(320, 641, 32), 192):  # more sizes than get a session of their own
        expected, found = (max(it.detect_whole(frame, side, 1), key=lambda face: face.score) for it in detectors)
        assert np.abs(found.bbox - expected.bbox).max() < BOX_PX
        assert np.abs(found.keypoints - expected.keypoints).max() < BOX_PX
    if weights.landmarks:
        assert np.abs(np.subtract(*(it.landmarks(frame, expected.bbox) for it in detectors))).max() < BOX_PX


def test_a_build_with_many_workers_fills_the_places_and_agrees_with_the_cpu(
    releases, pack, onnx_device, run_build, tmp_path
):
    workers = 3 if onnx_device == "cpu" else min(max(default_workers(), 8), 32)
    flags = ["--mode", "crop", "--size", 32, "--detector", "insightface", "--detector-model", pack]
    flags += ["--raw", releases("mpii"), "--out", tmp_path / "many.zarr", "--workers", workers]
    done = command("build", "mpii", *flags, "--device", onnx_device)
    places = 0 if onnx_device == "cpu" else min(sum(gpu.places for gpu in visible_gpus()), workers)
    where = {0: "the CPU.", workers: "CUDA."}.get(places, f"CUDA in {places} of {workers} workers")
    assert f"runs on {where}" in re.sub(r"\s+", " ", done.stdout + done.stderr)
    on_cpu = run_build(releases("mpii"), mode="crop", detector="insightface", detector_model=pack, device="cpu")
    found, expected = (gazeprep.open_store(it)["detection/bbox"] for it in (tmp_path / "many.zarr", on_cpu))
    assert np.isfinite(expected).mean() > 0.9
    np.testing.assert_allclose(found, expected, atol=BOX_PX)


@pytest.mark.parametrize("threads", [0, 4])
@pytest.mark.parametrize("kind", ["GazeDataset", "JitteredCrops"])
def test_batches_on_the_device_equal_those_on_the_cpu(store, device, kind, threads):
    """Work is queued ahead of each batch, so one whose memory is used again too early would show."""
    dataset, names = getattr(gazeprep, kind)(store), ("image", "gaze", "head")
    loaders = [gazeprep.Loader(dataset, 2, True, where, threads, seed=1) for where in (device, "cpu")]
    busy = torch.ones((64, 64) if device == "cpu" else (4096, 4096), device=device)
    for _ in range(3):
        found = []
        for batch in loaders[0]:
            assert batch["image"].device.type == device
            torch.mm(busy, busy)
            found.append([batch[name].clone() for name in names])
        expected = [[batch[name] for name in names] for batch in loaders[1]]
        assert_same([[tensor.cpu() for tensor in batch] for batch in found], expected)


def test_gradients_equal_the_cpus(store, device, tmp_path):
    options = TINY | {"subjects": "p00", "precision": "float32", "device": "cpu"}
    record = open_run(gazeprep.train(store, tmp_path / "run", **options)).record
    gradients = []
    for where in (device, "cpu"):
        learner = Learner(record, torch.device(where))
        learner.step(next(iter(gazeprep.Loader(gazeprep.GazeDataset(store), 8, device=where))))
        gradients.append(torch.cat([it.grad.flatten().cpu() for it in learner.model.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 0.1 * gradients[1].norm()


@pytest.mark.parametrize("case", [{}, {"precision": "float16"}, {"backbone": "gazetr", "precision": "float32"}])
def test_an_interrupted_run_resumes_to_nearly_the_same_weights(store, device, tmp_path, monkeypatch, case):
    options, step = TINY | {"subjects": "p00", "epochs": 2, "device": device} | case, Learner.step

    def interrupt(self, batch):
        if self.steps == 3:
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", interrupt)
        gazeprep.train(store, tmp_path / "broken", save_every=0, **options)
    halfway = open_run(tmp_path / "broken" / RESUME_FILE).tensors()["last.weight"].clone()
    resumed, whole = (
        open_run(gazeprep.train(store, tmp_path / name, **options)).tensors()["last.weight"]
        for name in ("broken", "whole")
    )
    # A GPU's sums are not repeatable, so the gap is measured against what the last steps changed.
    assert (resumed - whole).norm() <= 0.3 * (whole - halfway).norm()


def test_training_lowers_the_error(store, device, tmp_path):
    run = gazeprep.train(store, tmp_path / "run", device=device, **TINY | {"epochs": 12, "lr": 3e-3})
    errors = [float(row["gaze_degrees"]) for row in read_csv(run / "curve.csv")]
    assert np.mean(errors[-2:]) < 0.9 * errors[0]


def test_evaluation_agrees_with_the_cpu(run, store, device):
    found, expected = (infer(run, store, device=where, progress=False) for where in (device, "cpu"))
    assert np.degrees(angle_between(found.gaze, expected.gaze)).max() < DEGREES
    assert np.degrees(geodesic_distance(found.head, expected.head)).max() < DEGREES
    assert gazeprep.evaluate(run, store, device=device, progress=False).scores[0].rows == len(found.rows)


def test_predict_prints_valid_json(run, pack, pictures, device, tmp_path):
    flags = ["--fov", 60, "--detector-model", pack, "--landmarks", 5, "--out", tmp_path / "out", "--json"]
    done = command("predict", run, pictures[0], *flags, "--device", device)
    assert json.loads(done.stdout)["frames"] == 1 and "falls back" not in done.stderr


def test_an_exported_model_and_its_checkpoint_agree_with_the_cpu(run, pack, pictures, onnx_device, tmp_path):
    exported = gazeprep.export_model(run, tmp_path / "model.onnx")
    rgb = picture_frame(bytearray(pictures[0].read_bytes()), False).decode().pixels
    options = {"fov": 60, "detector_model": pack, "landmarks": 5}
    (expected,) = gazeprep.Predictor(run, device="cpu", **options)(rgb)
    for model in (run, exported):
        (found,) = gazeprep.Predictor(model, device=onnx_device, **options)(rgb)
        assert np.degrees(angle_between(found.gaze, expected.gaze)) < DEGREES


def test_torchrun_trains_on_two_devices(store, device, tmp_path, monkeypatch):
    if device != "cpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two NVIDIA GPUs")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, socket.if_indextoname(1))
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command(
        "train", store, "--out", tmp_path / "run", *TINY_FLAGS, "--epochs", 1, "--device", device, launcher=torchrun
    )
    assert open_run(tmp_path / "run").state["processes"] == 2
