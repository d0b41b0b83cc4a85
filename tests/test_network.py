"""Nothing leaves the machine unasked. No test here can reach out: each uses a stand-in, or refuses the connection."""

import os
import subprocess
import sys

import httpx2
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils import _http

from gazeprep.errors import GazeprepError
from gazeprep.training.model import GazeModel

SWITCHES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")
# As sitecustomize, it runs first in the driver and in each worker.
WATCH = """
import os, sys

def note(line):
    with open(os.environ["WATCH_LOG"], "a") as log:
        log.write(line + "\\n")

def watch(event, arguments):
    host = "localhost"
    if event in ("socket.connect", "socket.sendto", "socket.bind") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    if host not in ("localhost", "127.0.0.1", "::1"):
        note(f"refused {event} {host}")
        raise PermissionError(host)
    if event == "import" and arguments[0] == "onnxruntime":
        if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            note("refused to load with telemetry")
            raise ImportError("onnxruntime")
        note("loaded without telemetry")

sys.addaudithook(watch)
"""


def run_watched(folder, *arguments):
    """Runs Python without the switches that the tests set, and gives the lines that the watch noted."""
    (folder / "sitecustomize.py").write_text(WATCH)
    log = folder / "watch.log"
    log.touch()
    environment = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    environment |= {"WATCH_LOG": str(log), "PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    result = subprocess.run([sys.executable, *arguments], env=environment, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(log.read_text().splitlines())


def test_a_detector_build_stays_on_loopback_and_loads_the_runtime_without_telemetry(mpii, detector_pack, tmp_path):
    build = ["build", "mpii", "--raw", mpii, "--subjects", "p00", "--mode", "crop", "--size", "32", "--workers", "1"]
    detector = ["--detector", "insightface", "--detector-model", detector_pack]
    assert run_watched(tmp_path, "-m", "gazeprep", *build, *detector) == {"loaded without telemetry"}


def test_a_worker_that_inherits_nothing_from_the_driver_turns_telemetry_off(tmp_path):
    task = "import pickle; pickle.loads(b'cgazeprep.pipeline.worker\\nwrite_shards\\n.'); import onnxruntime"
    assert run_watched(tmp_path, "-c", task) == {"loaded without telemetry"}


def test_libraries_that_the_caller_imported_first_are_told_to_stop(tmp_path):
    script = """
import sys
from unittest.mock import Mock
from huggingface_hub import constants
runtime = sys.modules["onnxruntime"] = Mock()
import gazeprep
runtime.disable_telemetry_events.assert_called_once_with()
assert constants.HF_HUB_DISABLE_TELEMETRY
"""
    assert run_watched(tmp_path, "-c", script) == set()


@pytest.fixture
def hub_requests(tmp_path, monkeypatch):
    """An empty cache, and a hub in this process that notes each request and has no files."""
    requests = []

    def answer(request):
        requests.append(request)
        return httpx2.Response(404, headers={"X-Error-Code": "RepoNotFound"})

    hooks = {"request": [_http.hf_request_event_hook]}
    set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(answer), event_hooks=hooks))
    settings = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    yield requests
    set_client_factory(_http.default_client_factory)


def test_the_hub_is_asked_only_for_weights_that_are_not_cached(hub_requests, tmp_path):
    with pytest.raises(GazeprepError, match="cannot make the backbone"):
        GazeModel("test_resnet", 32, head_pose=False, pretrained=True)
    assert hub_requests and all("/resolve/" in request.url.path for request in hub_requests)

    hub_requests.clear()
    weights, commit = timm.create_model("test_resnet").state_dict(), "0" * 40
    cached = tmp_path / "models--timm--test_resnet.r160_in1k"
    for folder in ("refs", f"snapshots/{commit}"):
        (cached / folder).mkdir(parents=True, exist_ok=True)
    (cached / "refs/main").write_text(commit)
    safetensors.torch.save_file(weights, cached / "snapshots" / commit / "model.safetensors")
    loaded = GazeModel("test_resnet", 32, head_pose=False, pretrained=True).backbone.state_dict()
    assert not hub_requests and all(torch.equal(value, weights[name]) for name, value in loaded.items())
