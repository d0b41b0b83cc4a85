"""`gazeprep build`: a raw release to a store."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import dataset_options
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Release
from gazeprep.detect.packs import with_pack
from gazeprep.errors import GazeprepError
from gazeprep.options import BuildOptions, SelectionOptions
from gazeprep.pipeline.cache import default_path, relatives
from gazeprep.pipeline.cluster import connect
from gazeprep.pipeline.destination import Destination
from gazeprep.pipeline.planner import Planner
from gazeprep.pipeline.stamps import reader_hints
from gazeprep.pipeline.update import Update
from gazeprep.recipe import Recipe, RecipeOptions
from gazeprep.store.card import info
from gazeprep.store.existing import existing_store
from gazeprep.store.reader import Store
from gazeprep.store.workspace import Workspace

log = logging.getLogger(__name__)


@BuildOptions.document
def build(
    dataset: str, raw: PathLike | None = None, out: PathLike | None = None, *, progress: bool = True, **given: Any
) -> Path:
    """Build a store from a raw release, or resume, update or repair it.

    Args:
        dataset: The name of an installed dataset, such as "mpii", or "custom" for your own data.
        raw: The release, or a folder a little above it. The default is $GAZEPREP_RAW/<dataset>, else raw/<dataset>.
        out: The store's folder. By default it is named after the recipe, under $GAZEPREP_CACHE, else stores/.
        progress: Whether to show progress bars.
        **given: The options below, and the dataset's own, such as `fov`. For a release of normalized patches, `mode`
            and `size` default to "norm" and the patches' size.

    Returns:
        The store's path.

    Raises:
        GazeprepError: The input is bad, or the update would lose rows. The message says what to do.
    """
    own = dataset_options()
    options = BuildOptions.of(given, others=own)
    recipe = Recipe(dataset, eyes=options.eyes, **{name: getattr(options, name) for name in RecipeOptions.declared()})  # type: ignore[arg-type]
    selection = make_selection(**{name: given.get(name) for name in (*SelectionOptions.declared(), *own)})
    release = open_release(dataset, raw, selection)
    if release.patch_size:
        recipe = _for_patches(recipe, release, given.get("mode"), given.get("size"))
    chosen = dict(vars(release.selection))
    # The content of a file that an option names reaches the rows' digests, and its place must not matter.
    kept = {name: it for name, it in chosen.pop("options").items() if it is not None and own[name].type != "path"}
    recipe, pack = with_pack(replace(recipe, own_options=kept, **chosen).canonical(), options.detector_model)
    path = Path(out).expanduser().resolve() if out else default_path(recipe, release.own_data)

    workspace = Workspace(path)
    with workspace.locked(may_only_read=True), reader_hints(release, path):
        here = existing_store(path, options.overwrite)
        if here and not options.overwrite:
            _require_same_recipe(here, recipe)
        if (options.overwrite and not options.keep_missing) or not (here and here.attrs.complete):
            _require_sources(release)
        destination = Destination(workspace, here, options, verify=options.recheck)
        with connect(options.workers, options.scheduler) as cluster:
            written = workspace.folder if destination.is_writable else path
            cluster.require([release.root, written, *([pack.detector] if pack else [])])
            planner = Planner(cluster, release, destination, options, progress)
            plan = planner.plan(recipe, [] if out or options.overwrite else relatives(path, recipe))
            Update(destination, cluster, plan, release.origin, progress, release, pack).run()
        card = info(path)
    log.log(logging.WARNING if card.bad_input else logging.INFO, "%s", card.summary())
    if options.strict and card.bad_input:
        raise GazeprepError(f"{path} is complete, but bad input cost it samples, and --strict is set")
    return path


def _for_patches(recipe: Recipe, release: Release, mode: str | None, size: int | None) -> Recipe:
    needs_frames = recipe.eyes or recipe.margin or recipe.box_noise or recipe.occlusion or recipe.detects
    if needs_frames or mode not in (None, "norm"):
        raise GazeprepError(
            f"{release.root} is the pre-normalized release. Its patches are already warped, and it has no full frames, "
            "intrinsics or face positions, so it cannot give crops, eye patches or detections. Build --mode norm from "
            "it, or use the raw release."
        )
    size = size or release.patch_size or recipe.size
    return replace(recipe, mode="norm", size=size, prenormalized=True, undistort=False)


def _require_same_recipe(store: Store, recipe: Recipe) -> None:
    differences = store.recipe.differences(recipe)
    if store.recipe.is_selected_by(recipe):  # these two may grow
        differences = {name: pair for name, pair in differences.items() if name not in ("subjects", "splits")}
    if differences:
        named = [f"{name} is {_shown(old)} there, not {_shown(new)}" for name, (old, new) in differences.items()]
        advice = "Choose another --out, or add --overwrite."
        if differences.keys() <= {"subjects", "splits"}:
            advice = f"To add to it, name its own as well, or none; their raw data may be gone. {advice}"
        raise GazeprepError(f"{store.path} has another recipe ({'; '.join(named)}). {advice}")


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "unset" if value is None else str(value)


def _require_sources(release: Release) -> None:
    found = {source.prefix[:1] for source in release.sources()}
    if absent := [name for name in release.selection.subjects or () if not found & {(name,), ()}]:
        raise GazeprepError(f"{release.root} has no annotations of {', '.join(absent)} in this selection")
    if not found:
        raise GazeprepError(f"{release.root} has no annotations in this selection")
