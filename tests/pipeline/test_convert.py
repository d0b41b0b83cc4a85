import shutil

import pytest

import gazeprep
from gazeprep.errors import GazeprepError
from support.stores import arrays, assert_same_arrays, file_states, flip_byte, psnr


def test_converted_stores_equal_built_ones(mpii, releases, run_build, cluster, tmp_path):
    whole = run_build(mpii, eyes="4x4")
    shutil.rmtree(mpii)
    for name, options, same in [
        ("zstd", {"codec": "zstd"}, {"codec": "zstd", "eyes": "4x4"}),
        ("jpeg", {"codec": "jpeg"}, {"codec": "jpeg", "eyes": "4x4"}),
        ("part", {"view": "norm", "subjects": "p00,p02"}, {"mode": "norm", "subjects": "p00,p02"}),
    ]:
        converted = gazeprep.convert(whole, tmp_path / name, scheduler=cluster, **options)
        assert_same_arrays(converted, built := run_build(releases("mpii"), f"{name}-built", **same))
        assert gazeprep.info(converted).fingerprint == gazeprep.info(built).fingerprint
        before = file_states(converted)
        assert file_states(gazeprep.convert(whole, converted, scheduler=cluster, **options)) == before


def test_jpeg_keeps_38_db_and_says_so_ever_after(releases, run_build, cluster, tmp_path):
    whole = run_build(releases("mpii"), size=256, mode="crop", subjects="p00")
    expected = arrays(whole)["crop/image"]
    with pytest.raises(GazeprepError, match="--overwrite"):
        gazeprep.convert(whole, whole, codec="jpeg", scheduler=cluster)
    gazeprep.convert(whole, whole, codec="jpeg", scheduler=cluster, overwrite=True)
    assert 38 < psnr(arrays(whole)["crop/image"], expected) < 60
    assert gazeprep.info(gazeprep.convert(whole, tmp_path / "back", codec="lz4", scheduler=cluster)).recipe["was_jpeg"]


def test_damage_is_not_re_encoded_into_a_good_looking_store(releases, run_build, cluster, tmp_path):
    whole = run_build(releases("mpii"))
    flip_byte(whole / "norm/image/c.3.0.0.0")
    with pytest.raises(GazeprepError, match=r"norm/image/c\.3\.0\.0\.0"):
        gazeprep.convert(whole, tmp_path / "out", codec="jpeg", scheduler=cluster)
    with pytest.raises(GazeprepError, match="unfinished"):
        gazeprep.open_store(tmp_path / "out")


def test_a_copy_follows_its_repaired_source(mpii, run_build, cluster, tmp_path):
    picture = next(mpii.rglob("*.jpg"))
    picture.rename(tmp_path / "away")
    copy = gazeprep.convert(run_build(mpii), tmp_path / "copy", codec="jpeg", scheduler=cluster, overwrite=True)
    assert gazeprep.info(copy).good["crop"] == 35
    (tmp_path / "away").rename(picture)
    assert gazeprep.info(gazeprep.convert(run_build(mpii), copy, codec="jpeg", scheduler=cluster)).good["crop"] == 36
