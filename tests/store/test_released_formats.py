"""Files as a release wrote them, from synthetic faces. Every later release must open them: never write them again."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zarr

import gazeprep
from gazeprep.contact import EyeContactDetector
from gazeprep.training.inference import infer
from support.sharing_tools import contents
from support.stores import arrays, assert_same_arrays

VERSION_1 = Path(__file__).parents[1] / "released" / "1"


@pytest.mark.parametrize("name", ["lz4.zip", "jpeg.zip"])
def test_stores_open_whole(name):
    store = gazeprep.open_store(VERSION_1 / name)
    good = [0, 2, 3, 4, 5]
    with zarr.storage.ZipStore(store.path, mode="r") as archive:
        stored = {name: values[good] for name, values in arrays(archive).items()}
    assert_same_arrays(stored, {name: store[name][good] for name in stored})
    assert gazeprep.verify(store).ok and gazeprep.info(store).failed["crop"] == {"missing_file": 1}
    assert [item["key"] for item in gazeprep.GazeDataset(store)] == stored["key"].tolist()


def test_a_store_is_pulled_as_it_is(tmp_path):
    copy = gazeprep.pull(VERSION_1 / "lz4.zip", tmp_path / "copy.zarr", progress=False)
    with zipfile.ZipFile(VERSION_1 / "lz4.zip") as archive:
        assert contents(copy) == {name: archive.read(name) for name in archive.namelist()}


def test_a_checkpoint_gives_the_answers_it_gave_then():
    answers = json.loads((VERSION_1 / "answers.json").read_text())
    found = infer(VERSION_1 / "model.safetensors", VERSION_1 / "lz4.zip")
    np.testing.assert_allclose(found.gaze, answers["gaze"], atol=1e-3)
    np.testing.assert_allclose(found.head, answers["head"], atol=1e-3)


def test_an_eye_contact_detector_still_knows_its_device():
    detector = EyeContactDetector.load(VERSION_1 / "contact.safetensors")
    # It was fitted on features that begin with the gaze point in decimetres; the device lay at (0, 0.4).
    features = np.array([[0, 0.4, 0, 0], [-2.6, 0.6, 0, 0], [2.5, -0.8, 0, 0]])
    assert detector.predict(features).tolist() == [True, False, False]
