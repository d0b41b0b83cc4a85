"""Small stores, and a real HTTP server that misbehaves on request."""

import json
import re
import shutil
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main

RELEASES = {
    "mpii": {"subjects": 2, "frames": 6, "scale": 0.25},
    "xgaze": {"subjects": "subject0000,subject0049,subject0087", "frames": 2, "scale": 0.05},
    "eyediap": {"subjects": 2, "frames": 11, "recordings": 2, "scale": 0.5},
    "eve": {"subjects": 3, "frames": 11, "cameras": 1, "scale": 0.15},
}


class Stock:
    """Releases and stores, each made once in a test run. Copy one before changing it."""

    def __init__(self, folder, cluster):
        self.folder, self.cluster = folder, cluster

    def raw(self, dataset):
        path = self.folder / "raw" / dataset
        return path if path.exists() else gazeprep.synthesize(dataset, path, **RELEASES[dataset])

    def store(self, dataset="mpii", **options):
        path = self.folder / ("-".join([dataset, *(f"{name}={value}" for name, value in options.items())]) + ".zarr")
        return path if path.exists() else self.build(dataset, self.raw(dataset), path, **options)

    def build(self, dataset, raw, out, **options):
        return gazeprep.build(dataset, raw, out, scheduler=self.cluster, progress=False, **{"size": 32} | options)

    def copy(self, to, dataset="mpii", **options):
        return shutil.copytree(self.store(dataset, **options), to)

    def own(self, folder, rows, **options):
        """A custom store. Each row is a dict of CSV cells, and gets a picture of noise, a box and a gaze."""
        folder.mkdir()
        lines = []
        for number, cells in enumerate(rows):
            noise = np.random.default_rng(number).integers(40, 255, (60, 80, 3), np.uint8)
            cv2.imwrite(str(folder / f"picture {number}.png"), noise)
            row = {"path": f"picture {number}.png", "box_x1": 20, "box_y1": 10, "box_x2": 60, "box_y2": 50}
            row |= {"gaze_x": 0, "gaze_y": 0, "gaze_z": -1} | cells
            lines.append(",".join(f'"{value}"' for value in row.values()))
        (folder / "labels.csv").write_text("\n".join([",".join(row), *lines]), encoding="utf-8")
        return self.build("custom", folder / "labels.csv", folder.with_suffix(".zarr"), fov=60, mode="crop", **options)


@pytest.fixture(scope="module")
def stock(tmp_path_factory, cluster):
    return Stock(tmp_path_factory.getbasetemp() / "stock", cluster)


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_byte(path, offset=20):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def edit_root(store, change):
    root = json.loads((store / "zarr.json").read_text())
    change(root["attributes"]["gazeprep"])
    (store / "zarr.json").write_text(json.dumps(root))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        name = unquote(address.path)[1:]
        with server.lock:
            server.requests[name] += 1
            server.targets.append(self.path)
            server.seen.add((address.query, self.headers["Authorization"]))
            fault = server.fault(name, server.requests[name])
        if isinstance(fault, int):
            return self.send_page(fault, {})
        if isinstance(fault, tuple):
            return self.send_page(*fault)
        if not (server.folder / name).is_file():
            return self.send_page(404, {})
        whole = (server.folder / name).read_bytes()
        part = server.ranges and fault != "whole" and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        start, stop = (int(part[1]), int(part[2] or len(whole)) + 1) if part else (0, None)
        if part and start >= len(whole):
            return self.send_page(416, {})
        body = bytearray(whole[start:stop])
        self.send_response(206 if part else 200)
        if part:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}")
        if fault != "endless":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if fault == "flip":
            body[len(body) // 2] ^= 1
        if fault == "stall":
            server.closing.wait(20)
        if self.command == "GET":
            server.sent += len(body)
            self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)
        while fault == "endless" and not server.closing.is_set():
            self.wfile.write(bytes(65536))

    do_HEAD = do_GET

    def send_page(self, status, headers):
        page = b"\n<!DOCTYPE html><html><body>A page for people.</body></html>"
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(page), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(page if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *arguments):
        pass  # clients hang up on purpose


@contextmanager
def serving(folder, ranges=True):
    """Serves a folder and lists nothing. `server.targets` are the paths and queries as they were spelt in requests.

    `server.fault(name, nth request)` gives None, "drop", "flip", "stall", "endless", "whole" (the range is ignored), a
    status, or a status and headers. A status comes with a web page.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.ranges, server.fault = folder, ranges, lambda name, count: None
        server.requests, server.seen, server.targets, server.sent = Counter(), set(), [], 0
        server.lock, server.closing = threading.Lock(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
