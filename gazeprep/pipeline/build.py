"""`gazeprep build`: a raw release to a store."""

import hashlib
import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from gazeprep._util.names import Names
from gazeprep._util.paths import PathLike
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Release, Source
from gazeprep.detect.packs import DEFAULT_PACK, load_pack
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.pipeline.cluster import check_worker_options, connect
from gazeprep.pipeline.plan import Plan, check_shard_size, plan_build
from gazeprep.pipeline.reuse import same_pixels
from gazeprep.pipeline.survey import Surveyed, survey
from gazeprep.pipeline.update import Update
from gazeprep.recipe import Recipe, parse_eyes
from gazeprep.store.card import info
from gazeprep.store.existing import existing_store
from gazeprep.store.reader import Store, open_store
from gazeprep.store.verify import find_damage, noted_damage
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
    strict: bool = False,
    progress: bool = True,
) -> Path:
    """Build, resume or update a store, and return its path. The options are those of `gazeprep build`.

    `mode` and `size` default to "both" and 256; for a pre-normalized release, to "norm" and its own size.
    """
    check_worker_options(workers, scheduler)
    check_shard_size(shard_size)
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
    selection = make_selection(protocol, split, subjects, cameras, stride, annotations, fov, calibration)
    release = open_release(dataset, raw, selection)
    if release.patch_size:
        recipe = _for_patches(recipe, release, mode, size)
    chosen = {name: value for name, value in vars(release.selection).items() if name != "calibration"}
    recipe = replace(recipe, **chosen).canonical()
    pack = load_pack(detector_model, recipe.fits_pose and recipe.landmarks == 106) if detector != "gt" else None
    if pack:
        recipe = replace(recipe, detector_model=pack.name, detector_checksum=pack.checksum)
    path = Path(out).expanduser().resolve() if out else default_path(recipe, release.own_data)
    sources = release.sources()

    workspace = Workspace(path)
    with workspace.locked():
        here = existing_store(path, overwrite)
        if here and not overwrite:
            _require_same_recipe(here, recipe)
        current = here if here and here.attrs["complete"] and not overwrite else None
        if current is None:
            _require_sources(release, sources)
        donors = [(current, find_damage(current) if recheck else noted_damage(current))] if current else []
        if not out and not overwrite:
            donors += [(store, noted_damage(store)) for store in _cached_relatives(path, recipe)]
        with connect(workers, scheduler) as cluster:
            written = workspace.folder if workspace.scratch.exists() else path
            cluster.require([release.root, written, *([pack.detector] if pack else [])])
            surveyed = survey(cluster, release, sources, recheck or release.always_recheck, progress)
            _require_agreement(release, surveyed)
            plan = plan_build(recipe, release.card(), surveyed, current, shard_size)
            _require_rows(release, plan)
            Update(workspace, cluster, plan, donors, overwrite, progress, release, pack).run()
        card = info(path)
    log.log(logging.WARNING if card.bad_input else logging.INFO, "%s", card.summary())
    if strict and card.bad_input:
        raise GazeprepError(f"{path} is complete, but bad input cost it samples, and --strict is set")
    return path


def default_path(recipe: Recipe, own_data: Path | None) -> Path:
    """Named after the recipe. Stores that differ only in subjects or splits share the part before the `+`."""
    name = recipe.dataset + ("-" + _hashed(own_data.stem, str(own_data)) if own_data else "")
    general = replace(recipe, subjects=None, splits=None).fingerprint[:8]
    name += f"-{recipe.mode}-{recipe.detector}-{recipe.size}-{general}"
    if chosen := ",".join((recipe.splits or ()) + (recipe.subjects or ())):
        name += "+" + _slug(chosen)
    return Path(os.environ.get("GAZEPREP_CACHE") or "stores", f"{name}.zarr").expanduser().resolve()


def _slug(text: str) -> str:
    if re.fullmatch(r"[\w,.-]{1,40}", text):
        return text.replace(",", "+")
    return _hashed(text, text)


def _hashed(hint: str, identity: str) -> str:
    return re.sub(r"\W", "_", hint[:24]) + "_" + hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]


def _cached_relatives(path: Path, recipe: Recipe) -> list[Store]:
    """Stores in the cache with other subjects of the same recipe."""
    stores = []
    for other in sorted(set(path.parent.glob(path.stem.partition("+")[0] + "*.zarr")) - {path}):
        try:
            stores.append(open_store(other))
        except StoreError:
            continue
    return [store for store in stores if same_pixels(store.recipe, recipe)]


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


def _require_agreement(release: Release, surveyed: list[Surveyed]) -> None:
    failed = [check for source in surveyed for check in source.failed_checks]
    if contradictions := [str(check) for check in failed if check.confirmed]:
        raise GazeprepError(
            f"{len(contradictions)} self-checks of {release.root} contradict the reader, so labels would be wrong:\n  "
            + "\n  ".join(contradictions[:10])
            + f"\nNothing was written. `gazeprep check {release.name}` shows all; --subjects leaves some out."
        )
    for check in failed[:5]:
        log.warning("unconfirmed self-check: %s", check)


def _require_rows(release: Release, plan: Plan) -> None:
    if not plan.rows:
        reasons = sorted({reason for counts in plan.skipped.values() for reason in counts})
        reasons += ["{file}: {detail}".format(**problem) for problem in plan.problems[:3]]
        raise GazeprepError(f"{release.root} has no usable sample ({'; '.join(reasons) or 'no annotation rows'})")
    if kept := sum(len(piece.digests) for piece in plan.pieces if piece.source is None):
        log.warning("%d rows are kept from the store, though their raw data are gone or unreadable.", kept)
