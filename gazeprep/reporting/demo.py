"""`gazeprep demo`: from nothing to four stores, a picture and reports, without a download."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.durable import publish
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.build import build
from gazeprep.pipeline.cluster import check_worker_options, default_workers, local_cluster
from gazeprep.reporting.page import report
from gazeprep.reporting.pictures import spread_rows, view_picture
from gazeprep.sharing.output import writing
from gazeprep.store.reader import Store, open_store
from gazeprep.synth.release import synthesize

log = logging.getLogger(__name__)
_RELEASES: dict[str, dict[str, Any]] = {
    "mpii": {"frames": 16},
    "eyediap": {"frames": 31, "recordings": 2},
    "eve": {"frames": 21, "cameras": 2, "scale": 0.5},
    "xgaze": {"scale": 0.15},
}
_MARK = ".gazeprep-demo"
_MOST_WORKERS = 4  # more would take longer to start than to work
_PAIRS, _SIDE, _GAP, _HEADING = 3, 192, 12, 30


@dataclass(frozen=True)
class Demo:
    picture: Path
    stores: dict[str, Path]
    reports: dict[str, Path]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        lists = {
            "Stores": self.stores.values(),
            "Faces with gaze arrows": [self.picture],
            "Reports": self.reports.values(),
        }
        return "\n".join(line for title, paths in lists.items() for line in (f"{title}:", *map(str, paths)))


def demo(out: str | os.PathLike[str] = "demo", *, workers: int | None = None, scheduler: str | None = None) -> Demo:
    """Synthesize and build all four datasets in `out`: a new or empty folder, or that of an earlier demo."""
    check_worker_options(workers, scheduler)
    root = Path(out).expanduser().resolve()
    if root.exists() and not (root / _MARK).exists() and (not root.is_dir() or any(root.iterdir())):
        raise GazeprepError(f"{root} exists and is not a demo's folder: name a new one")
    if scheduler is None:
        with local_cluster(workers or min(default_workers(), _MOST_WORKERS)) as address:
            return demo(root, scheduler=address)
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARK).touch()
    stores, reports = {}, {}
    for dataset, options in _RELEASES.items():
        raw = root / "raw" / dataset
        log.info("%s: a synthetic release in %s", dataset, raw)
        if not raw.exists():
            _synthesize_whole(dataset, raw, options)
        stores[dataset] = build(dataset, raw, root / "stores" / f"{dataset}.zarr", scheduler=scheduler, progress=False)
        reports[dataset] = report(stores[dataset], root / f"{dataset}.html", raw=raw)
    sheet = np.vstack([_strip(open_store(path)) for path in stores.values()])
    (root / "faces.jpg").write_bytes(cv2.imencode(".jpg", np.ascontiguousarray(sheet[..., ::-1]))[1])
    return Demo(root / "faces.jpg", stores, reports)


def _synthesize_whole(dataset: str, raw: Path, options: dict[str, Any]) -> None:
    with writing(raw) as workspace:
        publish(synthesize(dataset, workspace.scratch / dataset, **options), raw)


def _strip(store: Store) -> Array:
    """Some rows side by side, each as its crop and its normalized face."""
    pair = 2 * _SIDE + _GAP
    strip = np.full((_HEADING + _SIDE + _GAP, _GAP + _PAIRS * pair, 3), 255, np.uint8)
    for place, row in enumerate(spread_rows(store, _PAIRS).tolist()):
        for offset, view in ((0, "crop"), (_SIDE, "norm")):
            left = _GAP + place * pair + offset
            strip[_HEADING:-_GAP, left : left + _SIDE] = view_picture(store, view, row, _SIDE)
            title = f"{store.attrs['dataset']['title']}, {view}" if left == _GAP else view
            cv2.putText(strip, title, (left, _HEADING - 8), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
    return strip
