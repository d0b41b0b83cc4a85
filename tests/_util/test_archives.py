import os
import pickle
import random
import shutil
import subprocess
import tarfile
import zipfile
from functools import partial

import pytest

from gazeprep._util.archives import ArchivePath, archive, close_archives, shared_indexes, through_archives
from gazeprep._util.file_errors import BadFile
from gazeprep.errors import GazeprepError
from support.archives import add_bytes, tarred, tarred_by_subject, zipped


def zip64(folder, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 2)
        return zipped(folder, path)


def by_the_tar_command(folder, path):
    subprocess.run([shutil.which("tar"), "-cf", path, "-C", folder.parent, f"./{folder.name}"], check=True)
    return path


WRITERS = {
    "deflated.zip": zipped,
    "stored.ZIP": partial(zipped, compression=zipfile.ZIP_STORED),
    "wide.zip": zip64,
    "pax.tar": tarred,
    "gnu.tar": partial(tarred, format=tarfile.GNU_FORMAT),
    "ustar.tar": partial(tarred, format=tarfile.USTAR_FORMAT),
    "command.tar": by_the_tar_command,
    "nested.tar": tarred_by_subject,
}


@pytest.fixture
def tree(tmp_path):
    rng, root = random.Random(0), tmp_path / "tree"
    names = {"a/empty.txt": 0, "a/info.json": 512, "a/x/1.jpg": 3000, "b/é 数.jpg": 513, f"b/{'d' * 80}/{'f' * 60}": 7}
    for name, size in names.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(rng.randbytes(size))
    (root / "a/nothing").mkdir()
    return root


def content(path):
    if path.is_dir():
        return {entry.name: content(entry) for entry in path.iterdir() if not entry.name.endswith(".tar.gz")}
    return path.stat().st_size, path.read_bytes()


def top(path):
    return through_archives(path) / ("" if path.name == "nested.tar" else "tree")


@pytest.mark.parametrize("name", WRITERS)
def test_an_archive_reads_like_its_folder(tree, tmp_path, name):
    root = top(WRITERS[name](tree, tmp_path / name))
    assert content(root) == content(tree)
    assert not (root / "a/x/2.jpg").exists() and not (root / "a/info.json/below").exists()
    with pytest.raises(FileNotFoundError):
        (root / "c/1.jpg").read_bytes()
    with pytest.raises(OSError, match="Read-only"):
        (root / "a/info.json").write_text("")
    assert root.parent.parent.is_dir() and name in content(through_archives(tmp_path / name).parent)


@pytest.mark.parametrize("name", ["deflated.zip", "wide.zip", "pax.tar", "nested.tar"])
def test_a_cut_is_an_error_and_no_flipped_byte_gives_a_traceback(tree, tmp_path, name):
    whole, rng = WRITERS[name](tree, tmp_path / name).read_bytes(), random.Random(1)
    used = len(whole.rstrip(b"\0"))
    for number, length in enumerate([512, 1024, used - 1, *(rng.randrange(512, used) for _ in range(20))]):
        (cut := tmp_path / f"{number}{name}").write_bytes(whole[:length])
        with pytest.raises(GazeprepError, match=f"{cut} is cut short or damaged"):
            content(through_archives(cut))
    refused = 0
    for number in range(100):
        flipped = bytearray(whole)
        flipped[rng.randrange(used)] ^= 1 << rng.randrange(8)
        (path := tmp_path / f"flipped{number}{name}").write_bytes(flipped)
        try:
            content(through_archives(path))
        except GazeprepError:
            refused += 1
    assert refused > 20


def test_a_download_that_ends_in_zeros_is_cut(tree, tmp_path):
    path = tarred(tree, tmp_path / "a.tar")
    os.truncate(path, 3 * 512)
    os.truncate(path, 2**22)
    with pytest.raises(GazeprepError, match="cut short"):
        content(through_archives(path))


def test_a_damaged_member_of_a_zip_is_a_bad_file(tree, tmp_path):
    path = zipped(tree, tmp_path / "a.zip", zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace((tree / "a/x/1.jpg").read_bytes()[:9], bytes(9)))
    with pytest.raises(BadFile, match="damaged in its archive"):
        (top(path) / "a/x/1.jpg").read_bytes()
    assert content(top(path) / "b") == content(tree / "b")


def test_links_stay_inside_and_names_that_lead_outside_are_ignored(tree, tmp_path):
    os.link(tree / "a/x/1.jpg", tree / "b/hard.jpg")
    (tree / "b/soft.jpg").symlink_to("../a/x/1.jpg")
    expected = content(tree)
    (tmp_path / "private.txt").write_text("private")
    (tree / "b/out.txt").symlink_to("../../private.txt")
    path = tarred(tree, tmp_path / "a.tar")
    with tarfile.open(path, "a") as file:
        add_bytes(file, "../beside.txt", b"x")
    assert content(through_archives(path)) == {"tree": expected} and not (tmp_path / "beside.txt").exists()


def test_a_rewritten_archive_is_read_anew(tree, tmp_path):
    file = top(zipped(tree, tmp_path / "a.zip")) / "a/info.json"
    before = file.stat()
    (tree / "a/info.json").write_text("{}")
    zipped(tree, tmp_path / "a.zip")
    assert file.read_text() == "{}" and file.stat().st_ino != before.st_ino


def test_a_job_indexes_once_and_decompresses_again_only_for_pictures(tree, tmp_path, monkeypatch):
    calls = []
    for name in ("tar_members", "inflated"):
        function = getattr(archive, name)
        monkeypatch.setattr(archive, name, lambda *args, n=name, f=function: calls.append(n) or f(*args))
    root, hints = top(tarred_by_subject(tree, tmp_path / "nested.tar")), tmp_path / "hints"
    with shared_indexes(root, hints):
        assert (root / "a").is_dir() and calls == ["tar_members", "inflated", "tar_members"]
        sent = pickle.dumps(root)
        archive.jobs.clear()  # as in a new worker
        close_archives()
        there = pickle.loads(sent)
        assert isinstance(there, ArchivePath) and len(sent) < 500
        assert content(there / "a/info.json") == content(tree / "a/info.json")
        assert (there / "a/x/1.jpg").stat().st_size == 3000 and len(calls) == 3
        assert content(there / "a") == content(tree / "a") and calls[3:] == ["inflated"]
    [kept] = hints.iterdir()
    assert (tree / "a/x/1.jpg").read_bytes()[:16] not in kept.read_bytes()
    kept.write_bytes(kept.read_bytes()[:5000])
    with shared_indexes(root, hints):
        assert content(root) == content(tree)
