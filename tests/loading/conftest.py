import pytest

import gazeprep


@pytest.fixture(scope="session")
def built(releases, cluster, tmp_path_factory):
    """Stores of MPII (36 rows) and EVE (27, of which 18 have gaze), with every view and a margin."""
    folder, options = tmp_path_factory.mktemp("built"), {"size": 32, "eyes": "20x12", "margin": 0.3}
    return [gazeprep.build(it, releases(it), folder / it, scheduler=cluster, **options) for it in ("mpii", "eve")]


@pytest.fixture(scope="session")
def videos(releases, cluster, tmp_path_factory):
    """Every frame of EVE's validation subject, from a camera at 60 frames a second and one at 30."""
    out, options = tmp_path_factory.mktemp("videos") / "eve", {"size": 16, "margin": 0.3, "stride": 1, "split": "val"}
    return gazeprep.build("eve", releases("eve"), out, cameras="basler,webcam_c", scheduler=cluster, **options)
