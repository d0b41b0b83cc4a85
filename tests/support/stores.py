"""Looking at stores from outside, with plain zarr and the file system."""

import numpy as np
import zarr


def arrays(path):
    members = zarr.open_group(path, mode="r").members(max_depth=None)
    return {name: node[:] for name, node in members if isinstance(node, zarr.Array)}


def assert_same_arrays(a, b):
    a, b = (side if isinstance(side, dict) else arrays(side) for side in (a, b))
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_array_equal(a[name], b[name], err_msg=name)


def file_states(path):
    """What changes when a file is written again."""
    return {str(f.relative_to(path)): (f.stat().st_ino, f.stat().st_mtime_ns) for f in path.rglob("*") if f.is_file()}


def flip_byte(path, at=40):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.unlink()  # shards may be hard links
    path.write_bytes(data)


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((a.astype(float) - b) ** 2), 1e-12))


def edit_field(file, number, field, value):
    lines = [line.split() for line in file.read_text().splitlines()]
    lines[number][field] = value
    file.write_text("".join(" ".join(line) + "\n" for line in lines))
