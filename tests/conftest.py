import functools
import os
import re
import shutil
from pathlib import Path

import pytest

# Before any test module loads: one may import ONNX Runtime ahead of gazeprep, and no test may reach beyond loopback.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1", AWS_EC2_METADATA_DISABLED="true"
)
# The tests run on several processes, where spinning thread pools would slow each other down many times over.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


def pytest_addoption(parser):
    parser.addoption("--histories", type=int, default=3, help="How many histories the cache's state machine tries.")
    parser.addoption("--device", help="Run the tests marked gpu on this device: cuda, mps, or cpu to rehearse them.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.getoption("--device"):
        pytest.skip("needs a GPU: run scripts/check-gpu")


@pytest.fixture(scope="session")
def shared():
    """The folder of real samples, photographs and the detector, which the project may not carry."""
    if not os.environ.get("GAZEPREP_TEST_DATA"):
        pytest.skip("GAZEPREP_TEST_DATA is not set")
    return Path(os.environ["GAZEPREP_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def detector_pack(shared):
    return str(shared / "models" / "scrfd_2.5g")


@pytest.fixture(scope="session")
def cluster():
    """The address of a real two-process cluster, which spares each build the start-up."""
    from gazeprep.pipeline.cluster import local_cluster

    with local_cluster(2) as address:
        yield address


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """A small synthetic release by dataset name, made on first use. Tests must not change it."""
    import gazeprep

    options = {
        "mpii": {"subjects": 3, "frames": 12, "scale": 0.5},
        "xgaze": {"subjects": 3, "frames": 1, "cameras": "cam00,cam03,cam04", "scale": 0.15},
        "eyediap": {"subjects": 2, "frames": 30, "recordings": 2},
        "eve": {"subjects": 3, "frames": 30, "cameras": 2, "scale": 0.4},
        "gaze360": {"subjects": 3, "frames": 8},
        "gazecapture": {"subjects": 3, "frames": 4},
    }
    root = tmp_path_factory.mktemp("releases")
    return functools.cache(lambda name: gazeprep.synthesize(name, root / name, **options[name]))


@pytest.fixture
def mpii(releases, tmp_path):
    """A copy that a test may change: 3 subjects of 12 pictures."""
    return shutil.copytree(releases("mpii"), tmp_path / "raw" / "mpii")


@pytest.fixture
def run_build(cluster, tmp_path, caplog):
    """`gazeprep.build` on the shared cluster, at a small size. `run_build.decoded` counts the last one's fresh rows."""
    import gazeprep

    def run(raw, out="store.zarr", dataset="mpii", **options):
        caplog.clear()
        with caplog.at_level("INFO", "gazeprep"):
            options = {"size": 32, "scheduler": cluster, "progress": False} | options
            path = gazeprep.build(dataset, raw, out and tmp_path / out, **options)
        run.decoded = sum(map(int, re.findall(r"(\d+) to decode", caplog.text)))
        return path

    return run
