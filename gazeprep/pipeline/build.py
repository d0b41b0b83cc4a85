"""`gazeprep build`: a raw release to a store."""

import logging
from dataclasses import replace
from pathlib import Path

from gazeprep._util.names import Names
from gazeprep._util.paths import PathLike
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Release, Source
from gazeprep.detect.packs import DEFAULT_PACK, load_pack
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.cache import default_path, relatives
from gazeprep.pipeline.cluster import check_worker_options, connect
from gazeprep.pipeline.destination import Destination
from gazeprep.pipeline.losses import Choice
from gazeprep.pipeline.plan import check_shard_size
from gazeprep.pipeline.planner import Planner
from gazeprep.pipeline.update import Update
from gazeprep.recipe import Recipe, parse_eyes
from gazeprep.store.card import info
from gazeprep.store.existing import existing_store
from gazeprep.store.reader import Store
from gazeprep.store.workspace import Workspace

log = logging.getLogger(__name__)


def build(
    dataset: str,
    raw: PathLike | None = None,
    out: PathLike | None = None,
    *,
    mode: str | None = None,
    detector: str = "gt",
    detector_model: PathLike = DEFAULT_PACK,
    landmarks: int = 106,
    box: str = "detector",
    square: str = "grow",
    size: int | None = None,
    eyes: str | tuple[int, int] | None = None,
    margin: float = 0.0,
    codec: str = "lz4",
    undistort: bool = True,
    box_noise: float = 0.0,
    occlusion: float = 0.0,
    seed: int = 0,
    protocol: str | None = None,
    split: Names = None,
    subjects: Names = None,
    cameras: Names = None,
    stride: int | None = None,
    annotations: str | None = None,
    fov: float | None = None,
    calibration: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
    recheck: bool = False,
    overwrite: bool = False,
    keep_missing: bool = False,
    drop_missing: bool = False,
    accept_changes: bool = False,
    strict: bool = False,
    progress: bool = True,
) -> Path:
    """Build, resume or update a store, and return its path. The options are those of `gazeprep build`.

    `mode` and `size` default to "both" and 256; for a pre-normalized release, to "norm" and its own size.
    """
    check_worker_options(workers, scheduler)
    check_shard_size(shard_size)
    choice = Choice(keep_missing, drop_missing)
    recipe = Recipe(
        dataset,
        mode=Recipe.mode if mode is None else mode,
        size=Recipe.size if size is None else size,
        eyes=parse_eyes(eyes),
        margin=margin,
        codec=codec,
        undistort=undistort,
        detector=detector,
        landmarks=landmarks,
        box=box,
        square=square,
        box_noise=box_noise,
        occlusion=occlusion,
        seed=seed,
    )
    selection = make_selection(
        protocol, split, subjects, cameras, stride, annotations=annotations, fov=fov, calibration=calibration
    )
    release = open_release(dataset, raw, selection)
    if release.patch_size:
        recipe = _for_patches(recipe, release, mode, size)
    chosen = {name: value for name, value in release.selection.to_dict().items() if name != "calibration"}
    recipe = replace(recipe, **chosen).canonical()
    pack = load_pack(detector_model, recipe.fits_pose and recipe.landmarks == 106) if detector != "gt" else None
    if pack:
        recipe = replace(recipe, detector_model=pack.name, detector_checksum=pack.checksum)
    path = Path(out).expanduser().resolve() if out else default_path(recipe, release.own_data)

    workspace = Workspace(path)
    with workspace.locked():
        here = existing_store(path, overwrite)
        if here and not overwrite:
            _require_same_recipe(here, recipe)
        if overwrite or not (here and here.attrs.complete):
            _require_sources(release, release.sources())
        destination = Destination(workspace, here, overwrite, drop_missing, verify=recheck)
        with connect(workers, scheduler) as cluster:
            written = workspace.folder if destination.is_writable else path
            cluster.require([release.root, written, *([pack.detector] if pack else [])])
            planner = Planner(cluster, release, destination, choice, accept_changes, recheck, progress)
            plan = planner.plan(recipe, [] if out or overwrite else relatives(path, recipe))
            plan.chosen_shard_size = shard_size
            Update(destination, cluster, plan, release.origin, progress, release, pack).run()
        card = info(path)
    log.log(logging.WARNING if card.bad_input else logging.INFO, "%s", card.summary())
    if strict and card.bad_input:
        raise GazeprepError(f"{path} is complete, but bad input cost it samples, and --strict is set")
    return path


def _for_patches(recipe: Recipe, release: Release, mode: str | None, size: int | None) -> Recipe:
    needs_frames = recipe.eyes or recipe.margin or recipe.box_noise or recipe.occlusion or recipe.detector != "gt"
    if needs_frames or mode not in (None, "norm"):
        raise GazeprepError(
            f"{release.root} is the pre-normalized release. Its patches are already warped, and it has no full frames, "
            "intrinsics or face positions, so it cannot give crops, eye patches or detections. Build --mode norm from "
            "it, or use the raw release."
        )
    return replace(
        recipe, mode="norm", size=size or release.patch_size or recipe.size, prenormalized=True, undistort=False
    )


def _require_same_recipe(store: Store, recipe: Recipe) -> None:
    differences = store.recipe.differences(recipe)
    for name in ("subjects", "splits"):  # these may grow
        old, new = differences.get(name, (None, None))
        if new is None or (old is not None and set(old) <= set(new)):
            differences.pop(name, None)
    if differences:
        named = "; ".join(
            f"{name} is {_shown(old)} there, not {_shown(new)}" for name, (old, new) in differences.items()
        )
        raise GazeprepError(f"{store.path} has another recipe ({named}). Choose another --out, or add --overwrite.")


def _shown(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else "unset" if value is None else str(value)


def _require_sources(release: Release, sources: list[Source]) -> None:
    found = {source.prefix[:1] for source in sources}
    if absent := [name for name in release.selection.subjects or () if not found & {(name,), ()}]:
        raise GazeprepError(f"{release.root} has no annotations of {', '.join(absent)} in this selection")
    if not sources:
        raise GazeprepError(f"{release.root} has no annotations in this selection")
