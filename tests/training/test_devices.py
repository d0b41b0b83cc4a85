"""Choosing torch's device, and what mps needs, on mocks. tests/test_gpu.py has the checks for real GPUs."""

import threading

import pytest
import torch

from gazeprep.errors import UsageError
from gazeprep.loading.loader import Loader
from gazeprep.training.devices import choose_device
from gazeprep.training.learner import _dtype
from gazeprep.training.model import GazeModel


@pytest.fixture
def old_gpu(monkeypatch):
    """One that torch counts, but has no code for."""

    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for more.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)


def test_a_gpu_that_torch_cannot_use_is_refused_if_it_is_asked_for(old_gpu):
    for use in (choose_device, lambda name: Loader([0], 1, device=name)):
        with pytest.raises(UsageError, match=r"no kernel image.*whl/cu126"):
            use("cuda")


def test_by_default_it_costs_a_warning_unless_other_processes_would_wait(old_gpu, caplog, monkeypatch):
    assert choose_device(None) == torch.device("cpu") and "whl/cu126" in caplog.text
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="no kernel image"):
        choose_device(None)


def test_mps_is_taken_only_if_it_is_named_and_present(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(UsageError, match="there is no mps"):
        choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_device("mps").type, choose_device(None).type) == ("mps", "cpu")
    assert _dtype("auto", torch.device("mps")) == torch.float32


def test_only_the_callers_thread_copies_to_mps_and_never_float64_or_channels_last(monkeypatch):
    copies, items = [], [{"image": torch.zeros(3, 4, 4, dtype=torch.uint8), "time": 1e9 + 0.25}] * 4

    def to(tensor, device):
        copies.append((str(device), tensor.dtype, tensor.is_contiguous(), threading.current_thread()))
        return tensor

    def collate(items):
        batch = torch.utils.data.default_collate(items)
        return batch | {"image": batch["image"].contiguous(memory_format=torch.channels_last)}

    monkeypatch.setattr("gazeprep.loading.loader.default_collate", collate)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "to", to)
    assert [batch["time"].tolist() for batch in Loader(items, 2, device="mps", threads=2)] == [[1e9 + 0.25] * 2] * 2
    assert copies == [("mps", torch.uint8, True, threading.current_thread())] * 2


class _OnMps(torch.Tensor):
    """A tensor that claims to be on mps, as do all that are computed from it."""

    device, is_mps = torch.device("mps"), True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def to(self, device):
        return self


def test_on_mps_the_backbone_gets_plain_images_and_the_svd_runs_on_the_cpu():
    model, seen = GazeModel("test_resnet", 32, head_pose=True).eval(), {}
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.update(plain=inputs[0].is_contiguous()))

    def to_rotation(matrices):
        seen["svd"] = matrices.device.type
        return matrices.as_subclass(_OnMps)

    images = torch.zeros(2, 3, 32, 32, dtype=torch.uint8).contiguous(memory_format=torch.channels_last)
    output = model(images.as_subclass(_OnMps), to_rotation)
    assert seen == {"plain": True, "svd": "cpu"} and output.head.is_mps
