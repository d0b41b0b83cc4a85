"""What the tests of training share."""

import csv

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep.training.checkpoint import MODEL_FILE, open_run, save_checkpoint

TINY = {"backbone": "test_resnet", "pretrained": False, "epochs": 1, "batch_size": 4}
TINY_FLAGS = ["--backbone", "test_resnet", "--no-pretrained", "--batch-size", "4"]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Tiny networks gain nothing from a second thread, and on a busy machine they lose much by waiting for it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def builder(cluster, folder):
    def build(dataset, raw, name=None, **options):
        options = {"size": 32, "scheduler": cluster, "progress": False} | options
        return gazeprep.build(dataset, raw, folder / f"{name or dataset}.zarr", **options)

    return build


def direction(pitch, yaw):
    """Straight at the camera, raised by the pitch and then turned by the yaw."""
    return Rotation.from_euler("xy", [-pitch, yaw]).apply([0, 0, -1.0])


def constant_run(store, folder, pitchyaw=(0.1, -0.2), head_rotvec=(0.1, 0.2, -0.1), **options):
    """A real run whose last layer is then set to give one answer, so that every figure can be worked out apart."""
    checkpoint = open_run(gazeprep.train(store, folder, **TINY | options))
    tensors = checkpoint.tensors()
    bias = [*pitchyaw, *Rotation.from_rotvec(head_rotvec).as_matrix().ravel()][: len(tensors["last.bias"])]
    tensors |= {"last.weight": torch.zeros_like(tensors["last.weight"]), "last.bias": torch.tensor(bias).float()}
    save_checkpoint(folder / MODEL_FILE, checkpoint.record, checkpoint.state, tensors)
    return folder


def degrees_between(a, b):
    return np.degrees(np.arccos(np.clip((a * b).sum(axis=-1), -1, 1)))


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))
