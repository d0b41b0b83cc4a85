"""Whatever happens to raw data, and wherever a build dies: a store that builds is the store of those data."""

import itertools
import random
import shutil
from contextlib import ExitStack, suppress
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import gazeprep
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.cluster import Workers
from support.own_data import paint, write_labels
from support.stores import edit_field

FLAGS = ["", "", "overwrite", "keep_missing accept_changes", "drop_missing accept_changes"]
FOREIGN = ["NOTES.txt", "crop/image/README", "mine/zarr.json"]


class Killed(BaseException):
    pass


class OwnData:
    """A table of pictures that all have the same size in bytes."""

    dataset = "custom"

    def __init__(self, root, _template):
        self.root, self.yaws, self.fresh = root, {}, itertools.count(1)
        for _ in range(5):
            self.add(0)

    raw = property(lambda self: write_labels(self.root, self.yaws))
    pictures = property(lambda self: sorted(self.root.glob("*.bmp")))

    def add(self, _number):
        name = f"{next(self.fresh)}.bmp"
        self.yaws[name] = 0
        self.retake(self.root / name)

    def retake(self, picture):
        paint(picture, (next(self.fresh), 90, 200))

    def edit(self, picture):
        self.yaws[picture.name] += 1

    def rename(self, picture):
        self.yaws[picture.rename(self.root / f"{next(self.fresh)}.bmp").name] = self.yaws.pop(picture.name)

    def delete(self, picture, with_annotations):
        picture.unlink()
        if with_annotations:
            del self.yaws[picture.name]


class Published:
    """MPII, whose subjects come and go."""

    dataset = "mpii"

    def __init__(self, root, template):
        self.root, self.template, self.fresh = root, template, itertools.count(1)
        self.add(0)
        self.add(1)

    raw = property(lambda self: self.root)
    pictures = property(lambda self: sorted(self.root.rglob("*.jpg")))

    def add(self, number):
        subject = f"p0{number % 3}"
        if not (self.root / subject).exists():
            shutil.copytree(self.template / subject, self.root / subject)

    def retake(self, picture):
        Image.new("RGB", Image.open(picture).size, (next(self.fresh), 90, 200)).save(picture)

    def edit(self, picture):
        subject = picture.parents[1]
        edit_field(subject / f"{subject.name}.txt", 0, 24, str(next(self.fresh)))

    def rename(self, picture):
        picture.rename(self.root / "parked").rename(picture)  # a release's names are fixed, so only its stamp changes

    def delete(self, picture, with_annotations):
        if not with_annotations:
            picture.unlink()
        elif len({other.parents[1] for other in self.pictures}) > 1:
            shutil.rmtree(picture.parents[1])


def rows_of(path):
    """Every array's value, by key."""
    store = gazeprep.open_store(path)
    labels = {name: store[name] for name in store.columns}
    return {
        key: {name: values[row] for name, values in labels.items()}
        | {"image": None if labels["crop/status"][row] else store["crop/image"][row]}
        for row, key in enumerate(labels["key"])
    }


def is_same(a, b):
    with suppress(AssertionError):
        np.testing.assert_equal(a, b)
        return True
    return False


class Cache:
    """Raw data and their store. Each method is one event, and checks what must hold after it."""

    def __init__(self, folder, kind, template, cluster, seen):
        self.folder, self.cluster, self.seen, self.names = folder, cluster, seen, itertools.count()
        self.data, self.out = kind(folder / "raw", template), folder / "store"
        self.earlier = []  # every row that was ever right for the raw data
        self.foreign = {}
        self.build("")
        for name in FOREIGN:
            self.foreign[self.out / name] = name
            (self.out / name).parent.mkdir(exist_ok=True)
            (self.out / name).write_text(name)

    def picture(self, number):
        return self.data.pictures[number % len(self.data.pictures)]

    def run(self, out, **options):
        options |= {"mode": "crop", "size": 16, "shard_size": 2, "scheduler": self.cluster, "progress": False}
        return gazeprep.build(self.data.dataset, self.data.raw, out, **options)

    def fresh_rows(self):
        rows = rows_of(self.run(self.folder / f"fresh{next(self.names)}"))
        self.earlier += rows.values()
        return rows

    def change_a_picture(self, number, change):
        getattr(self.data, change)(self.picture(number))

    def delete(self, number, with_annotations):
        if len(self.data.pictures) > 2:
            self.data.delete(self.picture(number), with_annotations)

    def relocate(self, place):
        if place == "hints":
            (self.folder / ".store.stamps").unlink(missing_ok=True)
        else:
            function = shutil.copytree if place == "copy" else shutil.move
            self.data.root = function(self.data.root, self.folder / f"raw{next(self.names)}")

    def kill(self, step, overwrite):
        """After that many finished tasks and renames. The tasks under way go on, as on a real cluster."""
        steps, real_map, real_replace = itertools.count(), Workers.map, type(self.out).replace
        self.fresh_rows()

        def count(result):
            if next(steps) == step:
                raise Killed
            return result

        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(Workers, "map", lambda *given: map(count, real_map(*given))))
            stack.enter_context(mock.patch("pathlib.Path.replace", lambda *given: count(real_replace(*given))))
            try:
                self.run(self.out, overwrite=overwrite, keep_missing=True, accept_changes=True)
            except Killed:
                self.seen.add("killed")
            except GazeprepError as error:
                assert "--drop-missing" in str(error)
        if not self.out.exists() or not all(path.exists() for path in self.foreign):  # in the midst of the swap
            self.build("keep_missing accept_changes", known=False)
        self.rows = rows_of(self.out)

    def build(self, flags, known=True):
        before, fresh = getattr(self, "rows", {}), self.fresh_rows()
        try:
            self.rows = rows_of(self.run(self.out, **dict.fromkeys(flags.split(), True)))
        except GazeprepError as error:
            assert "drop_missing" not in flags and ("--drop-missing" in str(error) or "--accept-changes" in str(error))
            assert not known or is_same(rows_of(self.out), before)
            self.seen.add("refused")
            return
        kept = {key for key, row in self.rows.items() if key not in fresh or not is_same(row, fresh[key])}
        assert self.rows.keys() >= fresh.keys() and gazeprep.verify(self.out).ok
        assert not kept or "keep_missing" in flags or (self.data.dataset == "mpii" and not flags)
        for key in kept:
            assert key not in fresh or fresh[key]["image"] is None, f"{key} is stale"
            assert any(is_same(self.rows[key], row) for row in self.earlier)
            self.seen.add("kept")
        pictures = {row["media_digest"] for row in self.rows.values()}
        for key, row in before.items():
            is_there = key in self.rows and self.rows[key]["image"] is not None
            if row["image"] is not None and not is_there and row["media_digest"] not in pictures:
                assert "drop_missing" in flags, f"{key} is lost"
                self.seen.add("dropped")

    def step(self, rng):
        number, maybe = rng.randrange(100), rng.random() < 0.5
        events = [
            lambda: self.change_a_picture(number, rng.choice(["retake", "edit", "rename"])),
            lambda: self.data.add(number),
            lambda: self.delete(number, maybe),
            lambda: self.relocate(rng.choice(["copy", "move", "hints"])),
            lambda: self.kill(rng.randrange(15), maybe),
            lambda: self.build(rng.choice(FLAGS)),
        ]
        rng.choices(events, weights=[4, 1, 2, 1, 2, 5])[0]()
        assert {path: path.read_text() for path in self.foreign} == self.foreign


@pytest.mark.parametrize("kind", [OwnData, Published])
def test_edits_retakes_renames_deletions_copies_and_kills(kind, cluster, tmp_path_factory, request):
    template = gazeprep.synthesize("mpii", tmp_path_factory.mktemp("template"), subjects=3, frames=3, scale=0.15)
    seen = set()
    for seed in range(request.config.getoption("--histories")):
        cache, rng = Cache(tmp_path_factory.mktemp(f"seed{seed}-"), kind, template, cluster, seen), random.Random(seed)
        for _ in range(30):
            cache.step(rng)
    assert seen == {"killed", "refused", "kept", "dropped"}
