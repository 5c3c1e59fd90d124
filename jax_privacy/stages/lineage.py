"""What a run inherits from one of our releases: the budget it spent, and the images it saw."""

import dataclasses
import functools
import math

import numpy as np
from ml_collections import ConfigDict

from jax_privacy import console, files
from jax_privacy.core.account import Entry, unnamed_unit
from jax_privacy.core.accounting import Spend
from jax_privacy.core.claims import Counted, RunDetails
from jax_privacy.core.plan import PARENT, Plan
from jax_privacy.data import dataset, ids
from jax_privacy.data.dataset import Loader
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import registry as sources
from jax_privacy.errors import UserError, listing
from jax_privacy.release import trained_on, verification
from jax_privacy.release.contents import Release
from jax_privacy.stored import runs as stored
from jax_privacy.stored.ledger import Ledger

OWN_RELEASE = "a jax-privacy release"
_NONE = np.zeros(0, "S16")


@dataclasses.dataclass(frozen=True)
class Lineage:
    """With no release in model.weights, nothing is inherited and nothing is refused."""

    config: ConfigDict
    group_name: str

    @property
    def unit(self) -> str:
        """For an account. Two patterns may find different people, such as studies and patients."""
        if pattern := self.config.data.group_pattern:
            return unnamed_unit(files.json_sha256({"pattern": pattern}), self.group_name)
        return self.group_name or "image"

    @functools.cached_property
    def events(self) -> tuple[Spend, ...]:
        """A parent may have seen the same records, so all that it spent is spent again here."""
        parent = self._parent
        if parent is None:
            return ()
        if faults := verification.statement_faults(parent):
            raise UserError(
                f"model.weights is {parent.folder}, which fails to verify: {faults[0]}."
            )
        facts = parent.statement()
        plan = Plan.from_json(facts)
        if not math.isfinite(plan.epsilon):
            has_parent = any(each.name.startswith(PARENT) for each in plan.others)
            if facts["data_is_public"] and not has_parent:
                return ()  # `require_unseen` makes sure that it was other data.
            if self.config.privacy.mode == "private":
                raise UserError(
                    f"model.weights is {parent.folder}, which was trained without noise on data "
                    "that is not public, or from a parent that was, so no ε could hold. Train it "
                    "privately, or on other data with data.public=true."
                )
        if (facts["group_column"] or "") != self.group_name:
            raise UserError(
                f"model.weights is {parent.folder}, whose budget is per "
                f"{facts['group_column'] or 'image'}, but this run's is per "
                f"{self.group_name or 'image'}. They cannot be added; make "
                "data.group_column the same."
            )
        if self.config.data.group_pattern and facts["runs_counted"][0]["unit"] != self.unit:
            raise UserError(
                f"model.weights is {parent.folder}, whose budget can be added only if its people "
                "are these very ones. Give the data.group_pattern that it had."
            )
        if self.group_name == ids.UNNAMED != self.config.data.group_column:
            raise UserError(
                f"model.weights is {parent.folder}, whose budget can be added only if its groups "
                "are these very ones. If they are, say so with data.group_column=group."
            )
        return tuple(dataclasses.replace(each, name=PARENT + each.name) for each in plan.events)

    @property
    def run_ids(self) -> list[str]:
        """Of the parent, of its own parent, and so on, as far as their budget is included."""
        return self._parent.run_ids if self._parent and self.events else []

    def entries(self, unit: str) -> list[Entry]:
        """All that the parent's statement counts. `events` has made sure of their unit."""
        if not (self._parent and self.events):
            return []
        its = RunDetails.stated_in(self._parent.statement())
        # Its ledger as it is now names each run, where an earlier format gave only their sum.
        if self.ledger and (account := Ledger.at(self.ledger).read()).get(self.run_ids[0]):
            its = its.counting("ledger", Counted.of(account, 0))
        folder = str(self._parent.folder.resolve())
        return [
            dataclasses.replace(each, unit=unit, kind="parent", folder=folder)
            if each.id in self.run_ids
            else dataclasses.replace(each, unit=unit)
            for each in its.runs
        ]

    @functools.cached_property
    def ledger(self) -> str | None:
        """The path of the one that the parent named, if its run's folder is there to tell."""
        folders = self._parent.run_folders() if self._parent and self.events else []
        return next(filter(None, (stored.named_ledger(x, self.run_ids[0]) for x in folders)), None)

    def caveats(self) -> list[str]:
        parent = self._parent
        if parent is None or not self.events:
            return []
        reasons = parent.statement()["not_releasable_because"]
        return [f"Its parent model is not releasable. {reason}" for reason in reasons]

    def with_parents_limits(self, plan: Plan, own: RunDetails) -> RunDetails:
        """A statement that includes a parent's budget can claim no more than the parent's does."""
        if self._parent is None:
            return own
        its = RunDetails.stated_in(self._parent.statement())
        is_unknown = its.has_unknown_ancestor or self._seen is None
        own = dataclasses.replace(own, has_unknown_ancestor=is_unknown)
        if not any(each.name.startswith(PARENT) for each in plan.others):
            return own
        return dataclasses.replace(
            own,
            size_is_hidden=own.size_is_hidden and its.size_is_hidden,
            classes_are_declared=own.classes_are_declared and its.classes_are_declared,
            merges_copies=own.merges_copies and its.merges_copies,
        )

    def require_same_records(self, data: dataset.Dataset) -> None:
        parent = self._parent
        if (
            parent is None
            or self.config.privacy.mode != "private"
            or len(data.train) == len(data.listed)
        ):
            return
        facts = parent.statement()
        if (
            facts["epsilon"] is not None
            and not facts["data_is_public"]
            and facts["copies"] == "kept"
        ):
            raise UserError(
                f"model.weights is {parent.folder}, which took each copy of an "
                "image for a record. This data has copies, so its ε would not hold for an image. "
                "Train the parent again."
            )

    def require_unseen(self, settings: DataSettings, load: Loader) -> None:
        """Refuses to train privately on an image that an ancestor learned without noise."""
        parent = self._parent
        if parent is None or self.config.privacy.mode != "private":
            return
        seen, detail = self._seen, ""
        if seen is None:
            facts = parent.statement()
            if facts["epsilon"] is not None or not is_same_benchmark(facts["data"], settings.name):
                console.warn(
                    f"{parent.folder} does not list the images that "
                    "it or its parent learned without noise. ε does not hold for any that this "
                    "run trains on."
                )
                return
        elif not len(seen):
            return
        else:
            data = load(settings)
            digests = dataset.recognisable(settings, data)
            shared = np.flatnonzero(np.isin(digests.train, seen).any(1))
            if len(shared):
                names = [data.listed.name(position) for position in shared[:5]]
                detail = f" {len(shared):,} image(s) are in both, such as:{listing(names)}"
            elif self.config.privacy.release_scores and np.isin(digests.evaluation, seen).any():
                detail = " They are in the evaluation split, which privacy.release_scores protects."
            else:
                return
        raise UserError(
            f"model.weights is {parent.folder}, which was trained without noise on this same "
            f"data, so no ε could hold. Train it privately, or on other images.{detail}"
        )

    def public_images(self, plan: Plan, settings: DataSettings, load: Loader) -> np.ndarray:
        """What a release lists for `require_unseen`. Private images' digests never leave a run."""
        found = [_NONE if self._seen is None else self._seen]
        if not math.isfinite(plan.epsilon) and (data := load(settings)).public:
            found.append(dataset.recognisable(settings, data).train.ravel())
        return np.unique(np.concatenate(found))

    @functools.cached_property
    def _parent(self) -> Release | None:
        return Release.at(self.config.model.weights) if self.config.model.weights else None

    @functools.cached_property
    def _seen(self) -> np.ndarray | None:
        return _learned_without_noise(self._parent) if self._parent else _NONE


def _learned_without_noise(parent: Release) -> np.ndarray | None:
    """Digests of the images that it learned without noise, or None if they cannot be known."""
    facts = parent.statement()
    if parent.stated.is_sealed:
        return parent.public_images()
    if facts["epsilon"] is not None:
        has_parent = facts["pretrained"] and facts["pretrained"]["source"].startswith(OWN_RELEASE)
        return None if has_parent else _NONE
    found = trained_on.read_again(parent)
    return dataset.recognisable(*found).train.ravel() if found else None


def is_same_benchmark(first: str, second: str) -> bool:
    """Compares two sources by name, which is all that can be done without digests."""
    return sources.of(first).collection == sources.of(second).collection != ""
