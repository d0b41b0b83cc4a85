import base64
import os
import shutil
import subprocess
import sys
import threading
import traceback
import zipfile

import pytest

import gazeprep
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.sharing import remote, transports
from support.sharing_tools import contents, edit_root, flip_byte, run, serving
from support.sharing_tools import stock as stock

SHARD = "norm/image/c.1.0.0.0"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def source(stock, tmp_path):
    return stock.copy(tmp_path / "served" / "my store")


@pytest.fixture
def server(source):
    with serving(source.parent) as server:
        server.store = f"{server.url}/my%20store"
        yield server


def fetched(server):
    """The files below the root that were asked for since the last call."""
    names = {name.removeprefix("my store/") for name in server.requests} - {"zarr.json"}
    server.requests.clear()
    return names


def test_path_is_copied_and_leaves_no_scratch(source, tmp_path):
    result = run("pull", source, tmp_path / "out" / "copy")
    assert result.stdout == f"{tmp_path}/out/copy\n" and "CC BY-NC-SA" in result.stderr
    assert contents(tmp_path / "out" / "copy") == contents(source)
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["copy"]


@pytest.mark.parametrize("fault", ["drop", "flip", 503])
def test_every_file_may_fail_once(server, source, tmp_path, fault):
    server.fault = lambda name, count: fault if count == 1 else None
    assert contents(gazeprep.pull(server.store, tmp_path / "copy")) == contents(source)


def test_silent_server_times_out_and_is_tried_again(server, source, tmp_path, monkeypatch):
    monkeypatch.setattr(transports, "READ_SECONDS", 1)
    server.fault = lambda name, count: "stall" if name.endswith(SHARD) and count == 1 else None
    assert contents(gazeprep.pull(server.store, tmp_path / "copy")) == contents(source)
    assert server.requests[f"my store/{SHARD}"] >= 2


@pytest.mark.parametrize("fault", ["drop", "flip", "endless", 404, 403])
def test_failed_pull_is_unfinished_and_resumes(server, source, tmp_path, fault):
    server.fault = lambda name, count: fault if name.endswith(SHARD) else None
    with pytest.raises(GazeprepError, match=SHARD):
        gazeprep.pull(server.store, tmp_path / "copy")
    for path in (tmp_path / "copy", *(tmp_path / "copy.work").iterdir()):
        with pytest.raises(StoreError, match="unfinished"):
            gazeprep.open_store(path)
    fetched(server)
    server.fault = lambda name, count: None
    assert contents(gazeprep.pull(server.store, tmp_path / "copy")) == contents(source)
    again = fetched(server)
    assert SHARD in again and all(name.startswith("norm/image/c.") for name in again)


def test_one_failure_ends_the_retries_of_the_others(server, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (30, 0))
    faults = {"my store/crop/image/c.0.0.0.0": 403, "my store/crop/image/c.1.0.0.0": 503}
    server.fault = lambda name, count: faults.get(name)
    with pytest.raises(GazeprepError, match="403"):
        gazeprep.pull(server.store, tmp_path / "copy")
    assert server.requests["my store/crop/image/c.1.0.0.0"] <= 1


def test_killed_pull_resumes(server, source, tmp_path):
    reached = threading.Event()
    server.fault = lambda name, count: (reached.set() or "stall") if name.endswith(SHARD) and count == 1 else None
    with subprocess.Popen([sys.executable, "-m", "gazeprep", "pull", server.store, tmp_path / "copy"]) as process:
        was_reached = reached.wait(60)
        process.kill()
    assert was_reached and not (tmp_path / "copy").exists()
    assert contents(gazeprep.pull(server.store, tmp_path / "copy")) == contents(source)
    assert server.requests["my store/key/c.0"] == 1


def test_only_the_damage_is_fetched_again(server, source, tmp_path):
    copy = gazeprep.pull(source, tmp_path / "copy")
    gazeprep.pull(server.store, copy)
    assert not fetched(server)
    damaged = {SHARD, "norm/crc/c.0", "key/zarr.json"}
    for name in damaged:
        flip_byte(copy / name)
    (copy / "crop/image/c.0.0.0.0").unlink()
    assert not gazeprep.verify(copy).ok
    assert contents(gazeprep.pull(server.store, copy)) == contents(source)
    assert fetched(server) == damaged | {"crop/image/c.0.0.0.0"}
    assert not (tmp_path / "copy.damaged.json").exists()

    (copy / "zarr.json").write_text("{")
    assert contents(gazeprep.pull(server.store, copy)) == contents(source)
    assert not fetched(server)


def test_other_stores_and_folders_are_kept(stock, source, tmp_path):
    other = stock.copy(tmp_path / "other", codec="zstd")
    before = contents(other)
    with pytest.raises(GazeprepError, match="another store"):
        gazeprep.pull(source, other)
    assert contents(other) == before
    assert contents(gazeprep.pull(source, other, overwrite=True)) == contents(source)

    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.tex").write_text("mine")
    for target in (tmp_path / "thesis", tmp_path / "thesis" / "draft.tex"):
        with pytest.raises(GazeprepError, match="choose another place"):
            gazeprep.pull(source, target, overwrite=True)
    assert [path.read_text() for path in (tmp_path / "thesis").glob("[!.]*")] == ["mine"]


@pytest.mark.parametrize(("ranges", "name"), [(True, "a.zip"), (False, "a.zip"), (True, "download")])
def test_zip_over_http(source, tmp_path, ranges, name):
    gazeprep.pack(source, source.parent / name)
    with serving(source.parent, ranges) as server:
        server.fault = lambda name, count: "drop" if count % 4 == 3 else None
        assert contents(gazeprep.pull(f"{server.url}/{name}", tmp_path / "copy")) == contents(source)


def test_repair_from_a_zip_reads_little_of_it(server, source, tmp_path, monkeypatch):
    monkeypatch.setattr("gazeprep.sharing.archive._TAIL", 100)  # the usual tail would be all of this small zip
    packed = gazeprep.pack(source, source.parent / "a.zip")
    copy = shutil.copytree(source, tmp_path / "copy")
    flip_byte(copy / SHARD)
    assert contents(gazeprep.pull(f"{server.url}/a.zip", copy)) == contents(source)
    directory = packed.stat().st_size - packed.read_bytes().index(b"PK\x01\x02")
    # The root is read twice, and as the last member its range runs on over the directory.
    needed = 3 * directory + 2 * (source / "zarr.json").stat().st_size + (source / SHARD).stat().st_size
    assert server.sent < needed + 1000 < packed.stat().st_size / 2


def test_damaged_zips_are_refused(source, tmp_path):
    data = gazeprep.pack(source, tmp_path / "a.zip").read_bytes()
    flip_byte(tmp_path / "a.zip", data.index((source / SHARD).read_bytes()) + 20)
    (tmp_path / "short.zip").write_bytes(data[:-100])
    shutil.make_archive(tmp_path / "deflated", "zip", source)
    messages = {"a.zip": SHARD, "short.zip": "whole zip", "deflated.zip": "compressed", "absent": "no store"}
    for name, message in messages.items():
        with pytest.raises(GazeprepError, match=message):
            gazeprep.pull(tmp_path / name, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_strange_archive_members_are_never_written(source, tmp_path):
    packed = gazeprep.pack(source, tmp_path / "a.zip")
    with zipfile.ZipFile(packed, "a") as archive:
        for name in ("../escaped", "../../escaped", f"{tmp_path}/escaped", "key/../../escaped"):
            archive.writestr(name, "x")
    assert contents(gazeprep.pull(packed, tmp_path / "deep" / "copy")) == contents(source)
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda attrs: attrs["nodes"].update({"../../escaped": 1}), "damaged"),
        (lambda attrs: attrs["nodes"].update({"key/..": 1}), "damaged"),
        (lambda attrs: attrs["extra"].update({"extra/../../escaped": "float64"}), "damaged"),
        (lambda attrs: attrs["nodes"].pop("norm/image"), "damaged"),
        (lambda attrs: attrs.pop("dataset"), "damaged"),
        (lambda attrs: attrs.update(rows=float("inf")), "damaged"),
        (lambda attrs: attrs.update(rows=10**15), "absurd"),
        (lambda attrs: attrs.update(rows=10**8), "absurd"),
        (lambda attrs: attrs.update(shard_size=10**15), "absurd"),
        (lambda attrs: attrs.update(label_chunk=10**15), "absurd"),
        (lambda attrs: attrs.update(complete=False), "unfinished"),
        (lambda attrs: attrs.update(format_version=99), "upgrade"),
    ],
)
def test_bad_metadata_is_refused_before_anything_else_is_fetched(server, source, tmp_path, change, message):
    edit_root(source, change)
    with pytest.raises(GazeprepError, match=message) as raised:
        gazeprep.pull(server.store, tmp_path / "deep" / "copy")
    assert server.url in str(raised.value)
    assert not fetched(server) and not list((tmp_path / "deep").glob("[!.]*"))


def test_row_count_must_agree_with_the_arrays(source, tmp_path):
    edit_root(source, lambda attrs: attrs.update(rows=attrs["rows"] - 4))
    with pytest.raises(GazeprepError, match="does not have 8 rows"):
        gazeprep.pull(source, tmp_path / "copy")


@pytest.mark.parametrize("fault", [None, "drop", 401, 404, 500])
@pytest.mark.parametrize("name", ["my%20store", "a.zip"])
def test_credentials_are_sent_but_never_shown(server, source, tmp_path, fault, name):
    gazeprep.pack(source, source.parent / "a.zip")
    server.fault = lambda name, count: fault
    url = server.url.replace("//", "//ada:hunter2@") + f"/{name}?token=sesame"
    if fault is None:
        shown = run("pull", url, tmp_path / "copy").output
        assert contents(tmp_path / "copy") == contents(source)
    else:
        with pytest.raises(GazeprepError) as raised:
            gazeprep.pull(url, tmp_path / "copy")
        shown = "".join(traceback.format_exception(raised.value))
        assert f"{server.url}/{name}" in shown
    assert "hunter2" not in shown and "sesame" not in shown
    assert server.seen == {("token=sesame", "Basic " + base64.b64encode(b"ada:hunter2").decode())}


def test_wrong_usage(source, tmp_path):
    for url, options in (("ftp://127.0.0.1/a", {}), (source, {"workers": 0}), (source, {"anonymous": True})):
        with pytest.raises(UsageError):
            gazeprep.pull(url, tmp_path / "copy", **options)


@pytest.fixture(scope="module")
def s3(stock, tmp_path_factory):
    """The endpoint of a loopback server whose bucket `lab` has a public `store` folder and a private `a.zip`."""
    import boto3
    from moto.server import ThreadedMotoServer

    folder = tmp_path_factory.mktemp("s3")
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), str(folder / "none")),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="lab")
        for name, data in contents(stock.store()).items():
            client.put_object(Bucket="lab", Key=f"store/{name}", Body=data, ACL="public-read")
        client.put_object(Bucket="lab", Key="a.zip", Body=gazeprep.pack(stock.store(), folder / "a.zip").read_bytes())
        yield endpoint, client
        server.stop()


@pytest.mark.parametrize("name", ["store", "a.zip"])
def test_s3(stock, s3, tmp_path, name):
    copy = gazeprep.pull(f"s3://lab/{name}", tmp_path / "copy", endpoint_url=s3[0])
    assert contents(copy) == contents(stock.store())


def test_s3_with_damaged_bytes(stock, s3, tmp_path):
    endpoint, client = s3
    copy, good = stock.copy(tmp_path / "copy"), (stock.store() / SHARD).read_bytes()
    (copy / SHARD).unlink()
    client.put_object(Bucket="lab", Key=f"store/{SHARD}", Body=good[:20] + b"oops" + good[24:])
    with pytest.raises(GazeprepError, match=SHARD):
        gazeprep.pull("s3://lab/store", copy, endpoint_url=endpoint)
    client.put_object(Bucket="lab", Key=f"store/{SHARD}", Body=good, ACL="public-read")
    assert contents(gazeprep.pull("s3://lab/store", copy, endpoint_url=endpoint)) == contents(stock.store())


def test_s3_with_dropped_connections(stock, s3, tmp_path):
    source = stock.copy(tmp_path / "served" / "lab" / "store")
    with serving(tmp_path / "served") as server:  # to a GET, a path-style bucket is a folder
        server.fault = lambda name, count: "drop" if name.endswith(SHARD) and count == 1 else None
        assert contents(gazeprep.pull("s3://lab/store", tmp_path / "copy", endpoint_url=server.url)) == contents(source)
        assert server.requests[f"lab/store/{SHARD}"] == 2


def test_s3_without_credentials(stock, s3, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    command = ("pull", "s3://lab/store", tmp_path / "copy", "--endpoint-url", s3[0])
    refused = run(*command)
    assert refused.exit_code == 1 and "--anonymous" in refused.stderr and "resume" not in refused.stderr
    assert run(*command, "--anonymous").exit_code == 0
    assert contents(tmp_path / "copy") == contents(stock.store())
    in_address = run("pull", "s3://ada:hunter2@lab/store", tmp_path / "copy", "--endpoint-url", s3[0])
    assert in_address.exit_code == 2 and "hunter2" not in in_address.output
