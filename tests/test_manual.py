"""The code of the README, the tutorial and the guides runs as printed."""

import functools
import os
import re
import shutil
import sys
from itertools import islice
from pathlib import Path

import av
import pytest
import torch

from gazeprep.media.writing import VideoWriter
from support.manual import ROOT, run_page

GUIDES = sorted(page.stem for page in (ROOT / "docs/guides").glob("*.md"))


@pytest.fixture(scope="module")
def follow(tmp_path_factory):
    """Runs a page, once, in the reader's folder, and gives what its commands printed."""
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.delenv("GAZEPREP_CACHE", raising=False)
        patch.setenv("INSIGHTFACE_HOME", str(folder / "insightface"))
        torch.manual_seed(0)
        yield functools.cache(lambda name: run_page(ROOT / "docs" / f"{name}.md"))


@pytest.fixture(scope="module")
def faces(follow, shared, detector_pack):
    """A photograph, a second of video, and a detector under the default pack's name."""
    shutil.copytree(detector_pack, "insightface/models/buffalo_l", copy_function=shutil.copyfile)
    shutil.copyfile(shared / "faces/portrait.jpg", "photo.jpg")
    with av.open(shared / "faces/conversation.mp4") as source, VideoWriter(Path("talk.mp4"), (640, 360), 25) as video:
        for frame in islice(source.decode(video=0), 25):
            video.write(frame.to_ndarray(width=640, height=360, format="rgb24"))


def test_the_tutorial_ends_with_the_scores_that_it_promises(follow):
    printed = follow("tutorial")
    assert "OK: 400 samples can be built." in printed and "400 of 400 rows scored" in printed
    error, baseline = re.search(r"gaze error ([\d.]+)°.*mean gaze ([\d.]+)°", printed).groups()
    assert float(error) == pytest.approx(6, abs=2) and round(float(baseline)) == 14
    assert Path("mpii.report.html").exists() and Path("sideways.jpg").exists()


def test_the_readme_gets_to_a_training_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "36 rows of 3 subjects" in run_page(ROOT / "README.md")


def test_the_store_opens_as_its_reference_page_says(follow, capsys):
    follow("tutorial")
    follow("reference/store")
    assert "(subject: 4, pitch_yaw: 2)" in capsys.readouterr().out


@pytest.mark.parametrize("guide", GUIDES)
def test_every_command_of_a_guide_succeeds(guide, follow, request):
    text = (ROOT / f"docs/guides/{guide}.md").read_text(encoding="utf-8")
    assert "```" in text
    if re.search(r"photo\.jpg|talk\.mp4|insightface", text):
        request.getfixturevalue("faces")
    follow("tutorial")
    if "runs/first" in text:
        follow("guides/train")
    follow(f"guides/{guide}")
