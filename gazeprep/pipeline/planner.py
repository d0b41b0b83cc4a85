"""From raw data and the stores that exist to the plan of a build."""

import copy
import logging
from dataclasses import dataclass, replace

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.progress import progress_bar
from gazeprep.datasets.frames import CONTENT
from gazeprep.datasets.release import Release, Selection
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.options import BuildOptions
from gazeprep.pipeline.cluster import Workers
from gazeprep.pipeline.destination import Destination
from gazeprep.pipeline.losses import discount_kept_rows, require_same_copy, settle_missing
from gazeprep.pipeline.master import open_raw
from gazeprep.pipeline.plan import NONE, Donor, Plan, new_rows
from gazeprep.pipeline.reuse import can_give, candidates, open_donor, require_known_arrays, take_from
from gazeprep.pipeline.stamps import Stamps
from gazeprep.pipeline.survey import Survey, survey
from gazeprep.pipeline.tasks import divide
from gazeprep.pipeline.worker import read_content
from gazeprep.recipe import Recipe
from gazeprep.store.reader import Store

log = logging.getLogger(__name__)


@dataclass
class Planner:
    """Decides for every row whether it is decoded, taken over or kept, and refuses what would lose rows unasked."""

    workers: Workers
    release: Release
    destination: Destination
    options: BuildOptions
    progress: bool

    def plan(self, recipe: Recipe, relatives: list[Store]) -> Plan:
        """The plan for this recipe. `relatives` are further stores that may give rows."""
        destination, current = self.destination, self.destination.current
        replaced = [current, *destination.interrupted] if current else destination.interrupted
        raw = survey(self.workers, self.release, recipe, bool(replaced or relatives), self.progress)
        _require_agreement(self.release, raw)
        if not self.options.recheck:
            destination.stamps.fill_in(raw.plan.rows)
        if current and not self.options.overwrite:
            _require_no_later_revision(current.store, raw.plan)
            require_known_arrays(current.store)
        plan = copy.copy(raw.plan)
        for old in replaced:
            self._require_same_copy(raw.plan, old)
            self._read_renamed_media(raw.plan, old)
        for old in replaced:
            if old is current or old.store.recipe.dataset == recipe.dataset:
                keeps_absent = old is current and not self.options.overwrite and not self.release.own_data
                edited = destination.is_origin(old.store, self.release.origin) is not False and not plan.log.problems
                of_old = self._raw_of(old.store, raw)
                settle_missing(plan, old, of_old, self.release, self.options, keeps_absent, edited)
        _require_rows(self.release, plan)
        discount_kept_rows(plan, raw)

        for donor in destination.donors():
            self._take(plan, donor)
        for store in relatives:
            if (plan.rows["donor"] == NONE).any():
                if not self.options.recheck:
                    Stamps.load(store.path).fill_in(plan.rows)
                self._take(plan, open_donor(store))
        return plan

    def _require_same_copy(self, plan: Plan, old: Donor) -> None:
        theirs, ours, options = old.store.recipe, plan.recipe, self.options
        if options.accept_changes or (options.overwrite and options.drop_missing):
            return
        if theirs.differences(ours).keys() & {"dataset", "prenormalized", "from_master"}:
            return  # the media are of another kind
        is_origin = self.destination.is_origin(old.store, self.release.origin)
        if is_origin is not None or old.store.attrs.complete:
            self._read_media(plan, candidates(plan, old))
            require_same_copy(plan, old, self.release, is_origin, self.destination.stamps.origin_of(old.store))

    def _take(self, plan: Plan, donor: Donor) -> None:
        if can_give(donor.store, plan):
            self._read_media(plan, candidates(plan, donor))
            take_from(plan, donor)

    def _read_renamed_media(self, plan: Plan, old: Donor) -> None:
        """Read the files of a lab's own that may be the store's under a new name."""
        if self.release.own_data:
            unlisted = old.rows[~np.isin(old.rows["key"], plan.rows["key"])]
            self._read_media(plan, np.isin(plan.rows["media_size"], unlisted["media_size"]))

    def _read_media(self, plan: Plan, wanted: Array) -> None:
        """Learn the content of the wanted rows, by reading the files whose stamps have not told it."""
        unknown = np.flatnonzero(wanted & (plan.rows["media_digest"] == 0) & (plan.rows["source"] != NONE))
        if not len(unknown):
            return
        tasks = divide(plan, unknown, 1, self.workers.count)
        shared = (self.release, self.destination.workspace.scratch.name)
        with progress_bar("comparing", len(unknown), "samples", self.progress) as bar:
            for index, content in self.workers.map(read_content, shared, tasks):
                first = np.searchsorted(unknown, tasks[index].start)
                for name in CONTENT.names or ():
                    plan.rows[name][unknown[first : first + len(content)]] = content[name]
                bar.update(len(content))
        self.destination.stamps.add(plan.rows)
        if self.destination.current:  # so that a refusal does not waste the reading
            self.destination.save_stamps()

    def _raw_of(self, store: Store, raw: Survey) -> Survey:
        """What the raw data hold of a store's selection, which may be wider than the one that is being built."""
        old, new = store.recipe, raw.plan.recipe
        if old.dataset != new.dataset:
            return Survey(replace(raw.plan, rows=new_rows(0)), set(), [])
        if self.options.drop_missing or old.is_selected_by(new):
            return raw
        names = ("protocol", "splits", "subjects", "cameras", "stride")
        own = self.release.selection.options | old.own_options
        selection = Selection(options=own, **{name: getattr(old, name) for name in names})
        try:
            wider = open_raw(old.dataset, self.release.origin, selection)
        except GazeprepError:  # such as a subject that a table no longer has
            return raw
        found = survey(self.workers, wider, old, True, self.progress)
        self.destination.stamps.fill_in(found.plan.rows)
        return found


def _require_agreement(release: Release, raw: Survey) -> None:
    contradictions = [str(check) for check in raw.failed_checks if check.confirmed]
    if raw.verdict.stops:
        raise GazeprepError(
            f"{release.root}: {raw.verdict}:\n  "
            + "\n  ".join(contradictions[:10])
            + f"\nNothing was written. `gazeprep check {release.name}` shows all; --subjects leaves some out."
        )
    for contradiction in contradictions[:5]:
        log.warning("a recording is not read, because its annotations fail a self-check: %s", contradiction)
    for check in [check for check in raw.failed_checks if not check.confirmed][:5]:
        log.warning("a self-check fails, but the real release is not known to pass it, so the rows are used: %s", check)


def _require_no_later_revision(store: Store, plan: Plan) -> None:
    if any(store.attrs.revisions.get(part, 1) > number for part, number in plan.revisions.items()):
        raise StoreError(f"{store.path} was made by a later release, whose rows are better: upgrade gazeprep")


def _require_rows(release: Release, plan: Plan) -> None:
    if not len(plan.rows):
        reasons = sorted({reason for counts in plan.log.skipped.values() for reason in counts})
        reasons += map(str, plan.log.problems[:3])
        raise GazeprepError(f"{release.root} has no usable sample ({'; '.join(reasons) or 'no annotation rows'})")
