"""What a search was asked for, checked against its data before anything is spent."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.core import limit
from jax_privacy.data import dataset, sides
from jax_privacy.data.settings import DataSettings, Rules
from jax_privacy.errors import UserError
from jax_privacy.jobs import sameness
from jax_privacy.jobs.ledgers import OFF
from jax_privacy.jobs.search.methods import COMPOSITION, RANDOM_STOPPING, Design, Grid
from jax_privacy.jobs.spending import Spending
from jax_privacy.jobs.sweep.definition import Experiment, Row
from jax_privacy.jobs.sweep.survey import refuse_equal_rows
from jax_privacy.settings import identity
from jax_privacy.settings.flat import storable
from jax_privacy.stages import planning, settling
from jax_privacy.stages.data import Asked, Data, loading_once
from jax_privacy.stages.network import Network
from jax_privacy.stored.identities import Identity, Kept
from jax_privacy.tasks.single_label import MOST_CLASSES_KEPT

# Whether more is better (1) or less is (-1).
METRICS = {"accuracy": 1, "balanced_accuracy": 1, "auc": 1, "loss": -1}
_SHARED_PRIVACY = (
    "mode",
    "delta",
    "seed",
    "hide_size",
    "round_noise",
    "release_scores",
    "ledger",
    "total_epsilon",
)
# These change how the model sees an image, and not what the records are.
_FREE_DATA = ("image_size", "loaded_size", "channels", "mean", "std", "fit", "window",
              "images_per_group", "cache")  # fmt: skip


@dataclasses.dataclass
class Request:
    experiment: Experiment
    metric: str
    total_epsilon: float | None
    # For each row, once the search has begun.
    kept: Sequence[Kept] = ()

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise UserError(f"--select is {self.metric!r}. Choose one of {', '.join(METRICS)}.")
        if self.total_epsilon is not None and not 0 < self.total_epsilon < math.inf:
            raise UserError(f"--total_epsilon is {self.total_epsilon}. It must be positive.")
        shared = [f"privacy.{name}" for name in _SHARED_PRIVACY]
        shared += [f"data.{name}" for name in self.config.data if name not in _FREE_DATA]
        if self.total_epsilon:
            shared.append("privacy.epsilon")
        settings = [storable(row.config) for row in self.experiment.rows]
        for name in shared:
            if any(each[name] != settings[0][name] for each in settings):
                raise UserError(f"The rows differ in {name}, which this search needs to be one.")
        for privacy in (row.config.privacy for row in self.experiment.rows):
            is_fixed = privacy.mode != "private" or privacy.solve_for == "epsilon"
            if self.total_epsilon and (is_fixed or privacy.tan_batch_size):
                raise UserError(
                    "--total_epsilon sets each run's ε. So privacy.mode must be private, "
                    "privacy.solve_for not epsilon, and privacy.tan_batch_size 0."
                )
        self._load = loading_once()

    @property
    def config(self) -> ConfigDict:
        """Stands for all the rows, in what they share."""
        return self.experiment.rows[0].config

    @functools.cached_property
    def splits(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings that give the validation split, and those that give the test split."""
        kept = self._kept(0)
        settings = dataclasses.replace(
            DataSettings.of(settling.with_values(self.config, kept["settled"] if kept else {})),
            rules=Rules(**kept["rules"]) if kept else Rules(),
        )
        validation, test = (
            {f"data.{name}": value for name, value in each.items()}
            for each in dataset.validation_and_test(settings)
        )
        return validation, test

    def data(self, row: int = 0, is_test: bool = False) -> Data:
        own = self.experiment.rows[row].with_settings(self.splits[is_test])
        return Data.of(Asked(own.config, kept=self._kept(row), doubts=own.doubts, load=self._load))

    def test_data(self, row: int) -> Data:
        """A private record that helps to choose the model is not scored a second time."""
        data, used = self.data(row, is_test=True), self.data(row).gate.for_the_owner().evaluation
        if data.is_public or used is None:
            return data
        gate = data.gate.mapped(lambda train: train, lambda test: sides.without(test, used))
        return dataclasses.replace(data, gate=gate)

    @functools.cached_property
    def configs(self) -> list[ConfigDict]:
        """The rows', with the settings that were left to the data."""
        return [self.data(row).config for row in range(len(self.experiment.rows))]

    def _kept(self, row: int) -> Kept | None:
        return self.kept[row] if row < len(self.kept) else None

    def candidates(self, epsilon: float | None) -> list[Row]:
        """The search has one entry in the ledger, so its runs make none of their own."""
        changes = {**self.splits[0], "privacy.ledger": OFF, "privacy.total_epsilon": None}
        changes |= {} if epsilon is None else {"privacy.epsilon": epsilon}
        return [row.with_settings(changes) for row in self.experiment.rows]

    def check(self) -> list[Identity]:
        """Reads the data, and returns for each row what must not change while the search lasts."""
        found: list[Identity] = []
        first = self.test_data(0)
        self._require_scores(Network(first))
        for data in map(self.data, range(len(self.experiment.rows))):
            self._require_scores(network := Network(data))
            data.require_sound_parent()
            its, firsts = data.lineage, first.lineage
            # The models that one run kept share its id, but have spent different amounts.
            if (its.run_ids, its.events) != (firsts.run_ids, firsts.events):
                raise UserError("The rows differ in their private parent, which must be one.")
            own = sameness.of(network, identity.of(data.asked.config))
            scored = {"evaluation": data.evaluation_fingerprint}
            found.append({**own, "fingerprints": own["fingerprints"] | scored})
        return found

    def design(self, may_count: bool) -> tuple[Design, float | None]:
        """Also gives the ε of one run, where the search sets that.

        Unless it `may_count`, a hidden N is rounded, and nothing is drawn.
        """
        configs, data = self.configs, self.data()
        least = min(each.privacy.epsilon for each in configs)
        paying = planning.at_epsilon(configs[0], self.total_epsilon or least)
        rounded = planning.rounded_size(paying, data.overview.records or 0)
        counted = planning.size(paying, data.gate) if may_count else rounded
        records = self.config.data.num_examples or counted
        prior = planning.prior_events(paying, data.lineage)
        grid = Grid(configs, len(self.experiment.rows[0].runs), records, prior)
        if self.total_epsilon is None:
            design, epsilon = grid.design(COMPOSITION, None), None
        else:
            design, epsilon = grid.within(self.total_epsilon, self._methods(data))
        if len({plan.scores_held_out for plan in design.plans}) > 1:
            raise UserError(
                "A row with no updates, no noise or privacy.tan_batch_size has no noisy scores, so "
                "a choice between it and the others would not be private. Leave it out."
            )
        refuse_equal_rows(list(zip(self.experiment.rows, design.plans, strict=True)))
        return design, epsilon

    def _methods(self, data: Data) -> tuple[str, ...]:
        """A ledger that adds up μ² would charge random stopping several times its ε."""
        spending = Spending(data.lineage, data.preview(), data.is_public, data.merges_copies)
        limits = [each.read().limit for each in spending.ledgers]
        is_by_gdp = any(each and each.rule == limit.GDP for each in limits)
        return (COMPOSITION,) if is_by_gdp else (COMPOSITION, RANDOM_STOPPING)

    def _require_scores(self, network: Network) -> None:
        data = network.data.gate.for_the_owner()
        network.refuse_doubts()
        if data.evaluation is None:
            raise UserError("Too few evaluation images are left to choose a model and score it.")
        needs_scores = self.metric == "auc" and data.train.labels.ndim == 1
        needs_bins = self.metric != "accuracy" and network.config.privacy.release_scores
        if (needs_scores or needs_bins) and len(data.classes) > MOST_CLASSES_KEPT:
            raise UserError(
                f"--select is {self.metric}, which is not measured past {MOST_CLASSES_KEPT} "
                "classes. Choose by accuracy."
            )
