"""`gazeprep demo`: from nothing to a store of each dataset, a picture and reports, without a download."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gazeprep._util.outputs import Output, output_folder
from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import installed_manifests
from gazeprep.options import WorkerOptions
from gazeprep.pipeline.build import build
from gazeprep.pipeline.cluster import default_workers, local_cluster
from gazeprep.reporting.page import render_page
from gazeprep.store.reader import open_store
from gazeprep.synth.release import synthesize

log = logging.getLogger(__name__)
_PICTURE = "faces.jpg"
_MOST_WORKERS = 4  # more would take longer to start than to work


@dataclass(frozen=True)
class Demo:
    """The paths that `demo` wrote: one picture, and by dataset the stores and their reports."""

    picture: Path
    stores: dict[str, Path]
    reports: dict[str, Path]

    def to_dict(self) -> dict[str, Any]:
        """The fields, for JSON."""
        return dict(vars(self))

    def __str__(self) -> str:
        lists = {
            "Stores": self.stores.values(),
            "Faces with gaze arrows": [self.picture],
            "Reports": self.reports.values(),
        }
        return "\n".join(line for title, paths in lists.items() for line in (f"{title}:", *map(str, paths)))


def demo(out: PathLike = "demo", *, workers: int | None = None, scheduler: str | None = None) -> Demo:
    """Make small synthetic datasets, build a store of each, and write pictures of the result. Needs no download.

    The datasets imitate MPIIFaceGaze, ETH-XGaze, EYEDIAP and EVE. The folder gets their files in `raw/`, the stores in
    `stores/`, an HTML report on each store, and `faces.jpg`, which shows faces with gaze arrows.

    Args:
        out: The folder, which may be that of an earlier demo.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster to use instead.

    Returns:
        The paths of the stores, the reports and a picture of faces.

    Raises:
        GazeprepError: A dataset, store or file that no demo made has one of these names in the folder.
    """
    WorkerOptions(workers=workers, scheduler=scheduler)  # checks them
    releases = {name: it.synth["demo"] for name, it in installed_manifests().items() if "demo" in it.synth}
    pages = {dataset: f"{dataset}.html" for dataset in releases}
    with output_folder(out, "demo", [_PICTURE, *pages.values()]) as output:
        root = output.folder
        stores = {dataset: root / "stores" / f"{dataset}.zarr" for dataset in releases}
        for dataset, store in stores.items():
            _require_no_real_data(output, dataset, store)
        processes = workers or min(default_workers(), _MOST_WORKERS)
        with nullcontext(scheduler) if scheduler else local_cluster(processes) as address:
            for dataset, options in releases.items():
                raw = root / "raw" / dataset
                log.info("Building %s from synthetic data in %s", dataset, raw)
                if not raw.exists():
                    synthesize(dataset, output.drafts / "raw" / dataset, **options)
                    output.publish(keep_earlier=True)
                build(dataset, raw, stores[dataset], scheduler=address, progress=False)
                output.draft(pages[dataset]).write_bytes(render_page(open_store(stores[dataset]), raw))
        sheet = np.vstack([np.asarray(open_store(path).show(count=3, size=192)) for path in stores.values()])
        Image.fromarray(sheet).save(output.draft(_PICTURE), quality=95)
        output.publish(keep_earlier=True)
    return Demo(root / _PICTURE, stores, {dataset: root / page for dataset, page in pages.items()})


def _require_no_real_data(output: Output, dataset: str, store: Path) -> None:
    """A release and a store may lie at the demo's names only if an earlier demo made that release."""
    if not any(name.startswith(f"raw/{dataset}/") for name in output.earlier):
        output.claim([f"raw/{dataset}", store.relative_to(output.folder).as_posix()])
