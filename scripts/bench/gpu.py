"""The timings of scripts/check-gpu. They need a device, so they are no section of scripts/benchmark."""

import itertools
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np

import gazeprep
from bench import training
from bench.harness import Bench, Table, measure, times
from bench.inputs import release, tripled


def timings(bench: Bench, device: str) -> dict[str, Callable[[], Table]]:
    """Each timing by name, not yet run, so that one may fail without the others."""
    inputs = cache(lambda: training.store_and_runs(bench, device))

    def rates() -> Table:
        _, store, runs = inputs()
        return training.training_rates(bench, store, runs["crop"], device)

    def commands() -> Table:
        raw, store, runs = inputs()
        return training.commands(bench, raw, store, runs["crop"], device)

    return {
        "detector builds": lambda: _detector_builds(bench, "cpu" if device == "mps" else device),
        "training": rates,
        "a plain loop": lambda: _plain_loop(bench, device),
        "latencies": lambda: training.latencies(bench, inputs()[2], device),
        "commands": commands,
    }


def _detector_builds(bench: Bench, device: str) -> Table:
    import torch

    from gazeprep.pipeline.cluster import default_workers, local_cluster

    def free_megabytes() -> float:
        return torch.cuda.mem_get_info(device)[0] / 1e6 if device != "cpu" else 0.0

    raw = tripled(bench, "mpii")
    subjects = sorted(folder.name for folder in raw.iterdir())
    options = {"mode": "crop", "detector": "insightface", "detector_model": bench.pack, "progress": False}
    table = Table(
        f"Detector builds of synthetic MPIIFaceGaze with {Path(bench.pack).name}, without start-up",
        ["Workers", "Rows", "Rows/s with --device cpu", f"With --device {device}", "Gain", "MB taken on the first GPU"],
    )
    for workers in [2] if bench.quick else sorted({1, min(4, default_workers()), default_workers()}):
        rates, free = [], free_megabytes()
        with local_cluster(workers) as scheduler:
            for choice in ("cpu", device):
                chosen = options | {"scheduler": scheduler, "device": choice, "subjects": subjects[:workers]}
                gazeprep.build("mpii", raw, bench.fresh("warm"), stride=bench.count(5, 1), **chosen)
                out = bench.fresh("detected")
                cost = measure(lambda out=out, chosen=chosen: gazeprep.build("mpii", raw, out, **chosen))
                rows = len(gazeprep.open_store(out))
                rates.append(rows / cost.wall)
            table.add(workers, rows, *rates, times(rates[1] / rates[0]), free - free_megabytes())
    return table


def _plain_loop(bench: Bench, device: str) -> Table:
    """A loop such as a user writes, so that it measures the Loader and not our trainer."""
    import timm
    import torch

    from gazeprep.loading.devices import image_layout

    on_cuda, size = device.startswith("cuda"), bench.count(224, 64)
    batch_size, warm, steps = bench.count(256 if on_cuda else 64, 8), bench.count(20, 1), bench.count(100, 2)
    torch.backends.cudnn.benchmark = on_cuda
    model = timm.create_model("resnet18", num_classes=2).to(device, memory_format=image_layout(device))
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    mixed = on_cuda and torch.cuda.is_bf16_supported(including_emulation=False)

    def rate(batches: Iterable[dict]) -> float:
        moments = []
        for number, batch in enumerate(itertools.islice(batches, warm + steps), 1):
            with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=mixed):
                loss = (model(batch["image"] / 255) - batch["pitchyaw"]).abs().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if number in (warm, warm + steps):
                loss.item()  # waits for the device
                moments.append(time.perf_counter())
        return steps * batch_size / (moments[1] - moments[0])

    table = Table(
        f"A plain loop over the Loader: ResNet-18 at {size} px, batches of {batch_size}, on "
        f"{training.device_title(device)}",
        ["Codec", "Samples/s from tensors on the device", "From the store", "Share"],
    )
    for codec in ("lz4", "jpeg"):
        options = {"mode": "crop", "size": size, "codec": codec, "progress": False}
        store = gazeprep.build("mpii", release(bench, "mpii"), bench.fresh(f"loop-{codec}"), **options)
        dataset = gazeprep.GazeDataset(store, mirror=0.5)
        order = np.random.default_rng(0).integers(len(dataset), size=(warm + steps) * batch_size)
        loader = gazeprep.Loader(dataset, batch_size, device=device, sampler=order)
        resident, stored = rate(itertools.repeat(next(iter(loader)))), rate(loader)
        table.add(codec, resident, stored, times(stored / resident))
    return table
