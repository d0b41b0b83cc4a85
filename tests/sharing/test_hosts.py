"""`pull` from loopback servers that behave as Zenodo and Hugging Face do."""

import itertools
import traceback
import tracemalloc
import zipfile
from contextlib import closing

import numpy as np
import pytest

import gazeprep
from gazeprep.errors import GazeprepError
from gazeprep.sharing import archive, rate_limits, remote
from gazeprep.sharing.transports import file_url
from support.sharing_tools import contents, serving
from support.sharing_tools import stock as stock

# Quoting this again would spell %2F, %3B, %7E, %27 and %2b in other ways.
SIGNATURE = "disposition=inline%3B+name*%3DUTF-8%27%27a.zip&Credential=key%2Fs3&Signature=sesame%7E%2b"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def published(stock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    gazeprep.pack(stock.copy(folder / "a.zarr"), folder / "a.zip")
    return folder


@pytest.fixture
def server(published):
    with serving(published) as server:
        yield server


@pytest.fixture
def pulls_whole(published, tmp_path):
    return lambda url: contents(gazeprep.pull(url, tmp_path / "copy")) == contents(published / "a.zarr")


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a transfer pauses."""

    class Clock:
        now = 1000.0

        def monotonic(self):
            return self.now

        def pause(self, seconds):
            self.now += seconds

    clock = Clock()
    monkeypatch.setattr(remote, "time", clock)
    monkeypatch.setattr(remote.Remote, "pause", clock.pause)
    return clock


@pytest.mark.parametrize("name", ["a.zip?download=true", "a.zarr"])
def test_signed_redirects_keep_their_spelling_and_may_expire(server, published, pulls_whole, name):
    serials, valid = itertools.count(), set()

    def redirect(name, count):
        serial = next(serials)
        target = f"/{name}?{SIGNATURE}&serial={serial}"
        if serial != 1:  # this one has expired on arrival
            valid.add(target)
        return 302, {"Location": server.url + target}

    def check_signature(name, count):
        if server.targets[-1] not in valid:
            return 403
        valid.remove(server.targets[-1])  # a link works once
        return "drop" if name == "a.zip" and count == 7 else None

    with serving(published) as hub:
        hub.fault, server.fault = redirect, check_signature
        assert pulls_whole(hub.url.replace("//", "//ada:hunter2@") + f"/{name}")
    assert {authorization for _, authorization in server.seen} == {None}


def test_a_refused_redirect_is_reported_without_its_signature(server, published, tmp_path):
    with serving(published) as hub, pytest.raises(GazeprepError, match=f"{hub.url}/a.zip: .*403.*3 times") as raised:
        hub.fault, server.fault = lambda *_: (302, {"Location": f"{server.url}/a.zip?{SIGNATURE}"}), lambda *_: 403
        gazeprep.pull(f"{hub.url}/a.zip", tmp_path / "copy")
    assert "sesame" not in "".join(traceback.format_exception(raised.value))


def test_a_signed_address_keeps_its_spelling_and_a_zip_takes_few_requests(server, pulls_whole):
    assert pulls_whole(f"{server.url}/a.zip?{SIGNATURE}")
    # The first bytes, the directory, the root twice, the other metadata, the labels and the images.
    assert server.targets == [f"/a.zip?{SIGNATURE}"] * 7


@pytest.mark.parametrize("fault", [503, "drop"])
def test_every_request_for_a_zip_may_fail_once(server, published, pulls_whole, fault):
    server.fault = lambda name, count: fault if count % 2 else None
    assert pulls_whole(f"{server.url}/a.zip?download=1")
    assert server.requests["a.zip"] == 14


def test_a_server_may_ignore_a_range_now_and_then(server, pulls_whole):
    server.fault = lambda name, count: "whole" if count in (2, 6) else None
    assert pulls_whole(f"{server.url}/a.zip")


def test_a_zip_pull_that_gives_up_resumes(server, pulls_whole):
    server.fault = lambda name, count: 503 if count >= 7 else None
    with pytest.raises(GazeprepError, match=f"cannot read {server.url}/a.zip: .*503.*resume"):
        pulls_whole(f"{server.url}/a.zip?download=1")
    assert server.requests.pop("a.zip") == 6 + 3
    server.fault = lambda name, count: None
    assert pulls_whole(f"{server.url}/a.zip?download=1")
    assert server.requests["a.zip"] == 5  # neither the metadata nor the labels are fetched again


def test_a_zip_in_another_order_is_pulled_in_small_batches(published, pulls_whole, tmp_path, monkeypatch):
    files = contents(published / "a.zarr")
    with zipfile.ZipFile(tmp_path / "shuffled.zip", "w") as file:
        for name in np.random.default_rng(0).permutation(list(files)).tolist():
            file.writestr(name, files[name])
    for name, size in {"_BATCH": 5000, "_LARGEST_GAP": 1000, "_TAIL": 100}.items():
        monkeypatch.setattr(archive, name, size)
    with serving(tmp_path) as server:
        assert pulls_whole(f"{server.url}/shuffled.zip")
    assert 10 < server.requests["shuffled.zip"] < len(files)


def test_a_long_transfer_goes_on_where_it_was_dropped(tmp_path):
    data = np.random.default_rng(0).bytes(2**25)
    (tmp_path / "large").write_bytes(data)
    with serving(tmp_path) as server, closing(remote.Transfer(remote.Remote(server.url), "large")) as transfer:
        server.fault = lambda name, count: "drop" if count <= 3 else None  # more than `PAUSES` allow in a row
        assert transfer.read(0, len(data)) == data
    assert server.sent < 2.7 * len(data)  # the mock counts dropped answers in full; starting over would give 4


def test_a_large_member_is_not_held_in_memory(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr("large", bytes(2**24))
    source = archive.Archive(remote.Remote(str(tmp_path / "a.zip")), tmp_path)
    tracemalloc.start()
    sizes = [sum(map(len, blocks)) for _, blocks in source.fetch(["large"], 2**24)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == [2**24] and peak < 2**22


def test_a_rate_limit_is_waited_out(server, clock, pulls_whole, caplog):
    """Three requests in each window of 300 s."""
    windows = []

    def limit(name, count):
        windows.append(clock.now // 300)
        return (429, {"Retry-After": int(300 - clock.now % 300)}) if windows.count(windows[-1]) > 3 else None

    server.fault = limit
    with caplog.at_level("INFO", "gazeprep"):
        assert pulls_whole(f"{server.url}/a.zip")
    assert windows == [3] * 4 + [4] * 4 + [5] and "Waiting 200 s" in caplog.text


def test_a_limit_that_is_used_up_holds_back_the_next_request(server, published, clock, pulls_whole):
    times = []

    def redirect(name, count):
        times.append(clock.now)
        return 302, {"Location": f"{server.url}/{name}", "RateLimit": f'"resolvers";r={abs(2 - count)};t=55'}

    with serving(published) as hub:
        hub.fault = redirect
        assert pulls_whole(f"{hub.url}/a.zip")
    assert times == [1000] * 2 + [1055] * 5


@pytest.mark.parametrize(("seconds", "requests", "message"), [(30, 3, "3 times"), (7200, 1, "wait 120 minutes")])
def test_waiting_is_bounded(server, clock, pulls_whole, seconds, requests, message):
    server.fault = lambda name, count: (429, {"Retry-After": seconds})
    with pytest.raises(GazeprepError, match=f"too many requests.*{message}.*resume"):
        pulls_whole(f"{server.url}/a.zip")
    assert server.requests["a.zip"] == requests and clock.now <= 1060


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry-after": "7"}, 7),
        (503, {"retry-after": "Sun, 09 Sep 2001 01:48:10 GMT"}, 90),
        (429, {"retry-after": "Sun, 09 Sep 2001 01:00:00 GMT"}, 0),
        (429, {"retry-after": "soon"}, 60),
        (429, {"retry-after": "Sun, 09 Sep 99999999999 01:00:00 GMT"}, 60),
        (429, {"ratelimit": '"resolvers";r=0;t=210'}, 210),
        (302, {"ratelimit": '"resolvers";r=10;t=210'}, 0),
        (206, {"retry-after": "60", "x-ratelimit-remaining": "132", "x-ratelimit-reset": "1000000060"}, 0),
        (206, {"retry-after": "60", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "1000000025"}, 25),
        (503, {}, 0),
    ],
)
def test_the_wait_is_read_by_the_servers_clock(status, headers, seconds):
    at_unix_time_1e9 = {"date": "Sun, 09 Sep 2001 01:46:40 GMT"}
    assert rate_limits.seconds_to_wait(status, headers | at_unix_time_1e9) == seconds


@pytest.mark.parametrize("page", ["blob/main/a.zip", "records/123", "tree/main/a.zarr/zarr.json"])
def test_a_web_page_is_named_as_such(server, pulls_whole, page):
    server.fault = lambda name, count: (200, {}) if name == page else None
    with pytest.raises(GazeprepError, match=r"is a web page.*download button"):
        pulls_whole(f"{server.url}/{page.removesuffix('/zarr.json')}")


@pytest.mark.parametrize("answer", [400, 403, (302, {"Location": "/a.zip"})])
def test_a_zip_by_another_name_is_found_whatever_the_host_says_of_files_below_it(server, pulls_whole, answer):
    answers = {"download": (302, {"Location": "/a.zip"}), "download/zarr.json": answer}
    server.fault = lambda name, count: answers.get(name)
    assert pulls_whole(f"{server.url}/download")


def test_a_redirect_may_leave_a_space_or_an_accent_unquoted(published, pulls_whole, tmp_path):
    (tmp_path / "é 1.zip").symlink_to(published / "a.zip")
    location = "/é 1.zip".encode().decode("latin-1")  # the mock writes headers as Latin-1
    with serving(tmp_path) as server:
        server.fault = lambda name, count: (302, {"Location": location}) if name == "a.zip" else None
        assert pulls_whole(f"{server.url}/a.zip")


def test_an_empty_file_is_no_store(tmp_path):
    (tmp_path / "a.zip").touch()
    with serving(tmp_path) as server, pytest.raises(GazeprepError, match="not a store"):
        gazeprep.pull(f"{server.url}/a.zip", tmp_path / "copy")


def test_pasted_addresses():
    """Only text is compared: nothing is requested."""
    hub = "https://huggingface.co/datasets/lab/blob"
    assert file_url(f"{hub}/blob/main/a.zip", "") == f"{hub}/resolve/main/a.zip"
    assert file_url(f"{hub}/tree/main/a.zarr/", "key/c.0") == f"{hub}/resolve/main/a.zarr/key/c.0"
    assert file_url(f"{hub}/resolve/main/a.zip?download=true", "") == f"{hub}/resolve/main/a.zip?download=true"
    assert (
        file_url("https://example.org/a/b/blob/é s?x=%2f#top", "%")
        == "https://example.org/a/b/blob/%C3%A9%20s/%25?x=%2f"
    )
