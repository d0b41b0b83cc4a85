"""Where a build's detector runs, with mock GPUs. tests/test_gpu.py has the checks for real ones."""

from collections import Counter

import pytest
from distributed import Client

import gazeprep
from gazeprep.errors import GazeprepError
from gazeprep.pipeline import gpu_places
from gazeprep.pipeline.gpu_places import Gpu, take_place
from support import mock_cuda


@pytest.fixture
def on_workers(cluster):
    with Client(cluster, set_as_default=False) as client:
        yield lambda *call: list(client.run(*call).values())
        client.run(mock_cuda.uninstall)


@pytest.fixture
def build(run_build, releases, detector_pack):
    options = {"mode": "crop", "subjects": "p00", "detector": "insightface", "detector_model": detector_pack}
    return lambda **more: run_build(releases("mpii"), **options | more)


def test_32_workers_share_out_the_places_of_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    gpus, workers = [Gpu(0, "a", 80 * 2**30), Gpu(1, "b", 8 * 2**30), Gpu(2, "c", 2 * 2**30)], []

    def new_worker(visible):
        workers.append({})
        monkeypatch.setattr(gpu_places, "_held", workers[-1])
        gpu = take_place(visible)
        assert take_place(visible) == gpu and len(workers[-1]) <= 1
        return gpu and gpu.uuid

    taken = [new_worker(gpus) for _ in range(32)]
    assert taken[:3] == ["a", "b", "c"] and Counter(taken) == {"a": 4, "b": 2, "c": 1, None: 25}
    under_another_number = [Gpu(0, "b", 8 * 2**30)]
    assert new_worker(under_another_number) is None
    workers[1][gpus[1]].close()  # as when that worker ends
    assert new_worker(under_another_number) == "b"


def test_a_worker_without_a_place_detects_on_the_cpu(build, on_workers, tmp_path, caplog):
    on_workers(mock_cuda.install, tmp_path, (24, 4))
    mixed = build(device="cuda:1")
    assert "CUDA in 1 of 2 workers and on the CPU in 1 of 2 workers" in caplog.text
    assert sorted(on_workers(mock_cuda.used_gpus), key=len) == [set(), {"1"}]
    on_workers(mock_cuda.install, tmp_path)
    assert gazeprep.diff(mixed, build(out="cpu.zarr", device="cpu")).same
    assert on_workers(mock_cuda.used_gpus) == [set(), set()]


@pytest.mark.parametrize(
    ("device", "setup", "cause"),
    [
        ("cuda", None, r"onnxruntime-gpu\[cuda,cudnn\]"),
        ("cuda", ((), None), "shows 0 GPUs"),
        ("cuda:1", ((24,), None), "shows 1 GPUs"),
        ("cuda", ((24,), "no kernels"), "no kernel image"),
    ],
)
def test_a_gpu_that_cannot_be_had_is_an_error_before_any_work(build, on_workers, tmp_path, device, setup, cause):
    on_workers(*([mock_cuda.install, tmp_path, *setup] if setup else [mock_cuda.remove_runtime]))
    with pytest.raises(GazeprepError, match=f"--device {device} cannot be used.*{cause}"):
        build(device=device)
    assert not list(tmp_path.glob("*store*"))


def test_a_gpu_that_others_fill_is_an_error_if_it_is_asked_for(build, on_workers, tmp_path, request):
    request.addfinalizer(mock_cuda.uninstall)
    mock_cuda.install(tmp_path)
    assert take_place([Gpu(0, "mock0", 4 * 2**30)])
    on_workers(mock_cuda.install, tmp_path, (4,))
    with pytest.raises(GazeprepError, match="taken all places"):
        build(device="cuda")


def test_by_default_a_gpu_that_fails_costs_only_a_warning(build, on_workers, tmp_path, caplog):
    on_workers(mock_cuda.install, tmp_path, (24,), "no context")
    assert len(gazeprep.open_store(build())) == 12
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert len(warnings) == 1 and "falls back to the CPU" in warnings[0] and "out of memory" in warnings[0]
