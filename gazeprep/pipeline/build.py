"""`gazeprep build`: a raw release to a store."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from gazeprep._util.archives import close_archives, on_disk
from gazeprep._util.paths import PathLike
from gazeprep._util.system import require_posix
from gazeprep.datasets.manifest import dataset_options, find_manifest
from gazeprep.datasets.registry import make_selection
from gazeprep.datasets.release import Release
from gazeprep.detect.packs import with_pack
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.options import BuildOptions, SelectionOptions
from gazeprep.pipeline.cache import default_path, relatives
from gazeprep.pipeline.cluster import connect
from gazeprep.pipeline.destination import Destination
from gazeprep.pipeline.master import open_raw
from gazeprep.pipeline.planner import Planner
from gazeprep.pipeline.stamps import reader_hints
from gazeprep.pipeline.survey import index_packed_subjects
from gazeprep.pipeline.update import Update
from gazeprep.pipeline.worker_detector import WorkerDetector
from gazeprep.recipe import Recipe
from gazeprep.sharing.diff import diff
from gazeprep.status import Status
from gazeprep.store.card import info
from gazeprep.store.command import options_like
from gazeprep.store.existing import existing_store
from gazeprep.store.reader import Store, open_store
from gazeprep.store.workspace import Workspace
from gazeprep.view_table import get_view

log = logging.getLogger(__name__)


@BuildOptions.document
def build(
    dataset: str, raw: PathLike | None = None, out: PathLike | None = None, *, progress: bool = True, **given: Any
) -> Path:
    """Build a store from a raw release, or resume, update or repair it.

    The same input gives the same arrays for any number of workers, unless a detector runs on a GPU. Adding a view can
    change another view's pixels by a few grey levels, because a JPEG is decoded at the scale that the finest view
    needs. It never changes a label. If no sample is usable, the build fails and leaves no store.

    The summary goes to the logger `gazeprep`. Unlike the command line, this function sets no handler for SIGTERM.

    Args:
        dataset: The name of an installed dataset, such as "mpii", or "custom" for your own data.
        raw: The release, a folder a little above it, its zip or tar, or a master store. The default is
            $GAZEPREP_RAW/<dataset>, else raw/<dataset>.
        out: The store's folder. By default it is named after the recipe, under $GAZEPREP_CACHE, else stores/.
        progress: Whether to show progress bars.
        **given: The options below, and the dataset's own, such as `fov`. For a release of normalized patches, `mode`
            and `size` default to "norm" and the patches' size; for a master, `size` and `codec` to 448 and "jpeg".
            For a dataset without head poses, `mode` defaults to "crop" unless there is a detector.

    Returns:
        The store's path.

    Raises:
        GazeprepError: The input is bad, or the update would lose rows. The message says what to do.
    """
    require_posix()
    given = {name: value for name, value in given.items() if value is not None}
    model = open_store(given["like"]) if "like" in given else None
    if model and model.recipe.dataset != dataset:
        raise UsageError(f"{model.path} is a store of {model.recipe.dataset}, not of {dataset}")
    given = options_like(model.recipe, given) if model else given
    options = BuildOptions.of(given, others=dataset_options())
    release, recipe = _open(dataset, raw, given)
    recipe, pack = with_pack(recipe, options.detector_model)
    detector = WorkerDetector(recipe.detector, pack, options.device) if recipe.detects else None
    if not detector and options.device.startswith("cuda"):
        log.warning("--device has no effect here: only a detector uses a GPU, and this build has none")
    path = Path(out).expanduser().resolve() if out else default_path(recipe, release.own_data)

    if release.is_partial and not release.patch_size and path.is_relative_to(release.root):
        raise UsageError(f"{path} is the master, or lies in it: a cut needs a place of its own")
    workspace = Workspace(path)
    with workspace.locked(may_only_read=True), reader_hints(release, path):
        here = existing_store(path, options.overwrite)
        if here and not options.overwrite:
            _require_same_recipe(here, recipe)
        needs_sources = (options.overwrite and not options.keep_missing) or not (here and here.attrs.complete)
        if needs_sources and not release.packed_subjects():  # which only the workers can list in good time
            _require_sources(release)
        destination = Destination(workspace, here, options, verify=options.recheck)
        with connect(options.workers, options.scheduler) as cluster:
            written = workspace.folder if destination.is_writable else path
            cluster.require([on_disk(release.root), written, *([pack.detector] if pack else [])])
            if detector:
                detector.require_gpu(cluster)
            if release.packed_subjects():
                index_packed_subjects(cluster, release, progress)
                if needs_sources:
                    _require_sources(release)
            planner = Planner(cluster, release, destination, options, progress)
            plan = planner.plan(recipe, [] if out or options.overwrite else relatives(path, recipe))
            Update(destination, cluster, plan, release.origin, progress, release, detector).run()
            if plan.is_packed:  # workers that outlive the build hold their last subjects
                cluster.on_each(close_archives)
        card = info(path)
    log.log(logging.WARNING if card.bad_input else logging.INFO, "%s", card.summary())
    if beyond := max(counts.get(Status.BEYOND_MASTER.label, 0) for counts in card.failed.values()):
        log.warning("%d rows need more area or detail than %s has. The raw data would give them.", beyond, release.root)
    if model:
        difference = diff(path, model)
        log.log(logging.INFO if difference.same else logging.WARNING, "Against --like:\n%s", difference)
    if options.strict and card.bad_input:
        raise GazeprepError(f"{path} is complete, but bad input cost it samples, and --strict is set")
    return path


def _open(dataset: str, raw: PathLike | None, given: dict[str, Any]) -> tuple[Release, Recipe]:
    """The raw data, and the recipe that the given options mean for them."""
    own = dataset_options()
    given = Recipe.defaults_of(given.get("mode")) | given
    recipe = BuildOptions.of(given, others=own).recipe(dataset)  # refuses wrong usage before any folder is read
    if (manifest := find_manifest(dataset)) and not manifest.has_head_pose and not recipe.detects:
        recipe = BuildOptions.of({"mode": "crop"} | given, others=own).recipe(dataset)
        if any(get_view(name).needs_pose for name in recipe.views):
            raise UsageError(
                f"{manifest.title} has no head poses, which normalized faces and eyes need. Build --mode crop, or add "
                "--detector insightface to fit them."
            )
    selection = make_selection(**{name: given.get(name) for name in (*SelectionOptions.declared(), *own)})
    release = open_raw(dataset, raw, selection)
    if (release.is_partial or release.patch_size) and recipe.mode == "master":
        raise UsageError(f"{release.root} has no more than a master would. `gazeprep convert` cuts a master down.")
    if release.patch_size:
        defaults = {"mode": "norm", "size": release.patch_size}
        recipe = BuildOptions.of(defaults | given | {"undistort": False}, others=own).recipe(dataset)
        recipe = replace(recipe, prenormalized=not release.is_partial)
        _require_within_patches(recipe, release)
    release.require_labels(fits_origin=recipe.detects or recipe.mode == "master")  # a cut may bring the detector
    recipe = replace(recipe, fits_origin=release.rows_without_origin != "none")
    chosen = dict(vars(release.selection))
    # The content of a file that an option names reaches the rows' digests, and its place must not matter.
    kept = {name: it for name, it in chosen.pop("options").items() if it is not None}
    kept = {name: it for name, it in kept.items() if name not in own or own[name].type != "path"}
    return release, replace(recipe, from_master=release.is_partial, own_options=kept, **chosen).canonical()


def _require_within_patches(recipe: Recipe, release: Release) -> None:
    if recipe.mode != "norm" or recipe.detects or recipe.box_noise or recipe.occlusion:
        raise GazeprepError(
            f"{release.root} is the pre-normalized release. Its patches are already warped, and it has no full frames, "
            "so it cannot give crops or detections. Build --mode norm from it, or use the raw release."
        )
    if recipe.prenormalized and (recipe.eyes or recipe.canonical().norm_camera):
        raise GazeprepError(
            f"{release.root} has patches alone, which do not say where the eyes are or how far the face is. Put the "
            "raw release's annotations and calibration beside them, and point --raw at the folder that holds both."
        )


def _require_same_recipe(store: Store, recipe: Recipe) -> None:
    differences = store.recipe.differences(recipe)
    if store.recipe.is_selected_by(recipe):  # these two may grow
        differences = {name: pair for name, pair in differences.items() if name not in ("subjects", "splits")}
    if differences:
        named = [f"{name} is {_shown(old)} there, not {_shown(new)}" for name, (old, new) in differences.items()]
        advice = "Choose another --out, or add --overwrite."
        if differences.keys() <= {"subjects", "splits"}:
            advice = (
                "To add subjects or splits, also name those that the store has, or name none. The raw data of the "
                "store's own rows are not needed. For a separate store choose another --out, or add --overwrite."
            )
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
