"""Training from a store, evaluation, prediction, and the latency of each stage (Table 3 of the CROp paper)."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import gazeprep
from bench.harness import Bench, Table, measure, times


def run(bench: Bench) -> Iterator[Table]:
    import torch

    from gazeprep.training.devices import choose_device

    torch.set_num_threads(1)  # the figures are per core
    device = str(choose_device(None))
    raw, store, runs = store_and_runs(bench, device)
    yield training_rates(bench, store, runs["crop"], device)
    yield latencies(bench, runs, device)
    yield commands(bench, raw, store, runs["crop"], device)


def store_and_runs(bench: Bench, device: str) -> tuple[Path, Path, dict[str, Path]]:
    """A synthetic release, its store, and a barely trained run for each view."""
    size, frames = bench.count(256, 64), bench.count(64, 8)
    raw = bench.made(f"training-raw-{frames}", lambda path: gazeprep.synthesize("mpii", path, frames=frames, noise=1))
    store = gazeprep.build("mpii", raw, bench.work / f"training-{size}.zarr", size=size, margin=0.3, progress=False)
    options = {"pretrained": False, "epochs": 1, "device": device, "progress": False}
    runs = {
        view: gazeprep.train(store, bench.fresh(f"training-{view}"), view=view, subjects="p00", batch_size=8, **options)
        for view in ("crop", "norm")
    }
    return raw, store, runs


def device_title(device: str) -> str:
    import torch

    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return "the CPU" if device == "cpu" else device


class _Hdf5Faces:
    """The usual loader: LZF-compressed patches, normalized to float32 one by one on the CPU."""

    def __init__(self, path: Path, store: Any):
        self.path, self.count, self.file = path, len(store), None
        with h5py.File(path, "w") as file:
            images = store["crop/image"]
            file.create_dataset("face_patch", data=images[:], chunks=(1, *images.shape[1:]), compression="lzf")
            file["gaze"], file["head"] = (store[f"crop/{name}"].astype(np.float32) for name in ("gaze", "head"))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        self.file = self.file or h5py.File(self.path)  # opened in each worker
        image = (self.file["face_patch"][index] / np.float32(255) - np.float32(0.45)) / np.float32(0.226)
        return {"image": image.transpose(2, 0, 1), "gaze": self.file["gaze"][index], "head": self.file["head"][index]}


def training_rates(bench: Bench, store: Path, trained: Path, device_name: str) -> Table:
    import roma
    import timm
    import torch

    from gazeprep.loading.jitter import JitteredCrops
    from gazeprep.training.checkpoint import open_run
    from gazeprep.training.devices import choose_device
    from gazeprep.training.learner import Learner
    from gazeprep.training.loss import angular_loss, geodesic_loss

    device, dataset = choose_device(device_name), gazeprep.GazeDataset(store)
    on_gpu = device.type != "cpu"
    torch.backends.cudnn.benchmark = on_gpu
    batch, steps = bench.count(64 if on_gpu else 16, 4), bench.count(300 if on_gpu else 6, 2)
    warm = 20 if on_gpu else 1
    order = np.random.default_rng(0).integers(len(dataset), size=(warm + steps, batch)).tolist()

    def rate(step: Callable[[Any], object], batches: Callable[[], Iterable[Any]]) -> float:
        for number, values in enumerate(batches(), 1):
            step(values)
            if number in (warm, warm + steps) and on_gpu:
                torch.cuda.synchronize(device) if device.type == "cuda" else torch.mps.synchronize()
            if number == warm:
                began = time.perf_counter()
            ended = time.perf_counter()
        return steps * batch / (ended - began)

    plain = timm.create_model("resnet18", num_classes=12).to(device)
    optimizer = torch.optim.Adam(plain.parameters(), 1e-4)

    def plain_step(values: dict[str, Any]) -> float:
        image, gaze, head = (values[name].to(device) for name in ("image", "gaze", "head"))
        output = plain(image)
        matrices = output[:, 3:].view(-1, 3, 3)
        rotation = roma.special_procrustes(matrices.cpu() if matrices.is_mps else matrices).to(device)
        loss = (angular_loss(output[:, :3], gaze) + geodesic_loss(rotation, head)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def loader(samples: Any) -> Callable[[], Iterator[Any]]:
        if isinstance(samples, _Hdf5Faces):
            workers = min(os.cpu_count() or 1, 12) if on_gpu else 0
            return lambda: iter(
                torch.utils.data.DataLoader(samples, batch_sampler=order, num_workers=workers, pin_memory=on_gpu)
            )
        return lambda: iter(gazeprep.Loader(samples, batch, device=device, sampler=np.ravel(order)))

    learner, first = Learner(open_run(trained).record, device), next(loader(dataset)())
    resident = [{name: first[name].to(device) for name in ("image", "gaze", "head")}] * len(order)
    hdf5 = _Hdf5Faces(bench.fresh("training.h5"), dataset.stores[0])
    loops = {
        "tensors already on the device": (learner.step, lambda: resident),
        "a store": (learner.step, loader(dataset)),
        "a store, with box jitter": (learner.step, loader(JitteredCrops(store))),
        "HDF5, plain float32 loop": (plain_step, loader(hdf5)),
    }
    # In turns, so that a busy moment does not fall on one loop alone.
    rates = np.max([[rate(*loop) for loop in loops.values()] for _ in range(bench.count(2, 1))], axis=0).tolist()
    table = Table(
        f"Training ResNet-18 at {dataset.stores[0].recipe.size} px, batches of {batch}, on {device_title(device_name)}",
        ["From", "Samples/s", "Against tensors on the device", "Against HDF5"],
    )
    for name, value in zip(loops, rates, strict=True):
        ratios = value / rates[0], value / rates[-1]
        table.add(name, value, *(times(ratio) if "store" in name else "" for ratio in ratios))
    return table


def latencies(bench: Bench, runs: dict[str, Path], device: str) -> Table:
    from gazeprep._util.onnx_sessions import has_cuda_runtime, wanted_gpu
    from gazeprep.datasets.frames import FrameReader
    from gazeprep.datasets.registry import make_selection, open_release
    from gazeprep.detect.detector import Detection
    from gazeprep.detect.models import InsightFace
    from gazeprep.detect.packs import load_pack
    from gazeprep.detect.search import find_subject
    from gazeprep.loading.batches import channels_first
    from gazeprep.media.frame import ArrayFrame
    from gazeprep.media.ideal import IdealFrame
    from gazeprep.recipe import Recipe
    from gazeprep.training.checkpoint import open_run
    from gazeprep.training.inference import apply_model
    from gazeprep.views.faces import Face, fitted_face
    from gazeprep.views.framing import frame_views, render_views

    count, scale = bench.count(8, 2), 0.2 if bench.quick else 1
    options = {"subjects": 1, "frames": 1, "cameras": count, "scale": scale, "noise": 1}
    raw = bench.made(f"training-xgaze-{count}", lambda path: gazeprep.synthesize("xgaze", path, **options))
    release = open_release("xgaze", raw, make_selection())
    rows, pack = release.read(release.sources()[0]), load_pack(bench.pack, _landmarks(bench) == 106)
    gpu = wanted_gpu(device) if device.startswith("cuda") and has_cuda_runtime() else None
    detector, checkpoints = InsightFace(pack, gpu), {view: open_run(path) for view, path in runs.items()}
    models = {view: checkpoint.model(device) for view, checkpoint in checkpoints.items()}
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)

    def timed(view: str, stage: str, job: Callable[..., Any], *arguments: Any) -> Any:
        began = time.perf_counter()
        result = job(*arguments)
        seconds[view, stage].append(time.perf_counter() - began)
        return result

    def cut(ideal: IdealFrame, face: Face, recipe: Recipe) -> tuple[Any, Any]:
        view, framed = recipe.mode, frame_views(face, ideal.K, recipe)
        images, _ = render_views(ideal, framed, recipe, face.bbox)
        return channels_first(images[f"{view}/image"])[None], framed[f"{view}/rotation"][None]

    for row, frame in enumerate(FrameReader(rows, release.root)):
        # Decoded beforehand, and only as finely as a build would: the paper leaves decoding out.
        pixels, factor, _ = frame.decode(4 * scale)
        K = np.diag([1 / factor, 1 / factor, 1]) @ rows["K"][row]
        decoded = ArrayFrame(pixels, frame.header.orientation, bool(rows["turned"][row]))
        ideal = IdealFrame(decoded, K, rows["lens"][row])
        for view, model in models.items():
            found = timed(view, "Detector", find_subject, detector, ideal, None, False, model.size)
            if not isinstance(found, Detection):
                continue
            face = Face(found.bbox)
            if view == "norm":
                points = found.keypoints
                if pack.landmarks:
                    points = timed(view, "Landmarks", detector.landmarks, ideal, found.bbox)
                face = timed(view, "PnP", fitted_face, points, K)
            patch = timed(view, "Rotation and patch", cut, ideal, face, Recipe("xgaze", mode=view, size=model.size))
            timed(view, "Model", apply_model, model, *patch)

    stages = ["Detector", "Landmarks", "PnP", "Rotation and patch", "Model"]
    lacking = "" if pack.landmarks else f"; {pack.name} has no 106-point model, so PnP takes the detector's five points"
    table = Table(
        f"Median ms per synthetic XGaze face, with {pack.name} on {'the CPU' if gpu is None else 'CUDA'} and the "
        f"model on {device_title(device)}{lacking}",
        ["View", *stages, "Total"],
    )
    for view in ("norm", "crop"):
        medians = [1000 * float(np.median(seconds[view, stage] or 0)) for stage in stages]
        table.add(view, *(value or "" for value in medians), sum(medians))
    table.add("norm in the paper (RTX A6000)", "10.88", "2.79", "with the patch", "2.67", "4.40", "20.74")
    table.add("crop in the paper (RTX A6000)", "10.88", "", "", "0.69", "4.40", "15.97")
    return table


def commands(bench: Bench, raw: Path, store: Path, trained: Path, device: str) -> Table:
    table = Table("Evaluation and prediction, without start-up", ["Call", "Frames", "Frames/s", "CPU ms per frame"])

    def add(name: str, job: Callable[[], int]) -> None:
        counts = []
        cost = measure(lambda: counts.append(job()), repeats=2)
        table.add(name, counts[0], counts[0] / cost.wall, 1000 * cost.cpu / counts[0])

    running = {"device": device, "progress": False}
    add("evaluate, with table and plot", lambda: gazeprep.evaluate(trained, store, **running).scores[0].rows)
    media, stride = (bench.shared / "faces/conversation.mp4", bench.count(8, 150)) if bench.shared else (raw / "p00", 1)
    options = {"fov": 60, "stride": stride, "detector_model": bench.pack, "landmarks": _landmarks(bench)}
    for name, out in (("predict", None), ("predict, with overlay", bench.fresh("predictions"))):
        add(
            name,
            lambda out=out: gazeprep.predict(trained, media, out, overwrite=True, **running, **options).frames,
        )
    return table


def _landmarks(bench: Bench) -> int:
    """The test data's pack has the detector alone."""
    return 5 if bench.shared else 106
