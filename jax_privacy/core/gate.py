"""The gate, which alone holds the records and the secret, and gives out only what a plan pays for.

Python cannot stop hostile code, so this guards against our own mistakes.
"""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.sparse

from jax_privacy.core import held_out, statistics
from jax_privacy.core.accounting import Event
from jax_privacy.core.claims import Receipt
from jax_privacy.core.mechanisms import Banded
from jax_privacy.core.plan import RECORD_COUNT, Plan
from jax_privacy.core.recipe import State
from jax_privacy.core.records import Records, means_by_record
from jax_privacy.core.trainer import Trainer
from jax_privacy.core.updater import Updater
from jax_privacy.core.vault import Vault
from jax_privacy.data.batch import Batch
from jax_privacy.data.dataset import Dataset
from jax_privacy.data.split import Split

# From a block of records to an array with a row for each.
OfRecords = Callable[[Batch], np.ndarray]
# From a split to an array with a row for each image.
OfImages = Callable[[Split], np.ndarray]


@dataclasses.dataclass(frozen=True, repr=False)
class Gate:
    """Until it is `opened` for a plan, it gives only shapes and a noisy count."""

    _data: Dataset
    _images_per_group: int
    _vault: Vault
    _plan: Plan | None = None
    # Statistics that were drawn, though the vault does not have them.
    _drawn: Collection[str] = ()

    @classmethod
    def around(
        cls, data: Dataset, images_per_group: int, seed: int | None, is_for_an_audit: bool = False
    ) -> "Gate":
        return cls(data, images_per_group, Vault(seed, is_for_an_audit=is_for_an_audit))

    def for_the_owner(self) -> Dataset:
        """The one other door. Nothing that is made from this may enter a release."""
        return self._data

    @property
    def record_shapes(self) -> Batch:
        return self._records().shapes

    def count(self, paid: Event) -> int:
        """N with noise. A count below its noise says only that there are few."""

        def draw() -> np.ndarray:
            noise = self._vault.secret.generator(RECORD_COUNT, 0).standard_normal()
            return np.array([len(self._records()) + paid.noise_multiplier * noise, deviation])

        deviation = paid.noise_multiplier
        count, drawn_with = self._vault.once(RECORD_COUNT, draw)
        if drawn_with != deviation:
            raise IndexError("The records have been counted already, with other noise.")
        return round(max(float(count), deviation, 1))

    def opened(
        self,
        plan: Plan,
        folder: Path | None = None,
        has_updates: bool = False,
        drawn: Collection[str] = (),
    ) -> "Gate":
        """For a plan that is paid for. The secret and the answers are kept in `folder`."""
        vault = Vault(self._vault.seed, folder, has_updates) if folder else self._vault
        return dataclasses.replace(self, _plan=plan, _vault=vault, _drawn=drawn)

    def mapped(
        self, training: Callable[[Split], Split], scoring: Callable[[Split], Split | None]
    ) -> "Gate":
        """With each image replaced by something that depends on it alone, such as its features."""
        train, evaluation = training(self._data.train), self._data.evaluation
        data = dataclasses.replace(
            self._data, train=train, evaluation=evaluation and scoring(evaluation)
        )
        return dataclasses.replace(self, _data=data)

    @property
    def plan(self) -> Plan:
        assert self._plan, "The gate has not been opened."
        return self._plan

    def deviation(self, name: str, step: int = 0) -> float:
        """The σ of a statistic, which the plan must pay for. A parent model's have other names."""
        paid = next((each for each in self.plan.others if each.name == name), None)
        if (
            not isinstance(paid, Event)
            or not 0 <= step < paid.steps
            or paid in self.plan.prior_events
        ):
            raise IndexError(f"The plan does not pay for sum {step} of the {name}.")
        return paid.noise_multiplier

    def sum_of_records(self, name: str, step: int, vectors: OfRecords, bound: float) -> np.ndarray:
        """The noisy sum of the records' vectors, each cut to length `bound`."""
        return bound * self._noisy(
            name, step, lambda: statistics.bounded_sum(self._in_blocks(vectors), bound)
        )

    def second_moment(self, name: str, matrices: OfRecords) -> np.ndarray:
        """The noisy sum of XᵀX, where each record's X is cut to a Frobenius norm of 1."""
        noisy = self._noisy(
            name, 0, lambda: statistics.bounded_second_moment(self._in_blocks(matrices))
        )
        return np.asarray((noisy + noisy.T) / 2)

    def sum_of_images(
        self, name: str, values: OfImages, vectors: Callable[[np.ndarray], np.ndarray], bound: float
    ) -> np.ndarray:
        """A noisy sum in which a record has the mean of its images' vectors, cut to `bound`.

        `vectors` makes them from a few images' `values` at a time, since they may be long.
        """

        def total() -> np.ndarray:
            found = values(self._data.train)
            blocks = means_by_record(self._data.train, lambda at: vectors(found[at]))
            return statistics.bounded_sum(blocks, bound)

        return bound * self._noisy(name, 0, total)

    def sum_of_held_out(
        self, vectors: Callable[[Split], scipy.sparse.csr_array], size: int
    ) -> np.ndarray:
        """The one noisy sum of the held-out images' vectors. With no such images, it is noise."""
        if not self.plan.scores_held_out:
            raise IndexError("The plan does not pay for scoring the held-out records.")

        def draw() -> np.ndarray:
            rows, records = scipy.sparse.csr_array((1, size)), np.zeros(1, int)
            if split := self._data.evaluation:
                rows, records = vectors(split), held_out.records_of(split, self._data.listed)
            generator = self._vault.secret.generator(held_out.SCORES, 0)
            noisy = held_out.noisy_sum(rows, records, events, generator)
            return self._rounded(noisy, held_out.noise_of(events).deviation)

        events = self.plan.own_events
        return self._vault.once(held_out.SCORES, draw)

    def trainer(self, updater: Updater, start: State, weights: OfImages | None = None) -> Trainer:
        """Takes the plan's updates. `weights` scale each image's clipped gradient, by at most 1."""
        assert updater.recipe.plan == self.plan
        records = self._records(weights(self._data.train) if weights else None)
        return Trainer(updater, records, self._vault.secret, start)

    def receipt(self, step: int) -> Receipt:
        """All that has been drawn so far, for the model after that many updates."""
        plan = self.plan
        drawn = tuple(
            each
            for each in plan.others
            if each in plan.prior_events
            or each.name in self._drawn
            or self._vault.holds(f"{each.name} 0")
        )
        is_scored = self._vault.holds(held_out.SCORES)
        plan = dataclasses.replace(plan, steps=step, others=drawn, scores_held_out=is_scored)
        return Receipt(plan, is_seeded=self._vault.seed is not None)

    def generator(
        self, purpose: Literal["search", "canaries", "coins", "absent cohorts"]
    ) -> np.random.Generator:
        """Secret randomness for a job's own choices, which tells nothing of the noise."""
        return self._vault.secret.generator(purpose, 0)

    def cohorts(self) -> np.ndarray:
        """Each record's cohort, for an audit: the guarantee holds against one who knows them."""
        mechanism = self.plan.mechanism
        assert self._vault.is_for_an_audit
        assert isinstance(mechanism, Banded)
        return mechanism.cohorts(self._vault.secret, len(self._records()))

    def _records(self, weights: np.ndarray | None = None) -> Records:
        return Records(self._data.train, self._images_per_group, weights)

    def _in_blocks(self, rows: OfRecords) -> "map[np.ndarray]":
        records = self._records()
        keys = self._vault.secret.record_keys(-1, np.arange(len(records)))
        return map(rows, records.in_blocks(keys))

    def _noisy(self, name: str, step: int, total: Callable[[], np.ndarray]) -> np.ndarray:
        sigma = self.deviation(name, step)

        def draw() -> np.ndarray:
            # A stream's purpose must never change, or a resumed run would get other noise.
            purpose = "statistics" if name == statistics.MEANS else name
            exact, generator = total(), self._vault.secret.generator(purpose, step)
            return self._rounded(exact + sigma * generator.standard_normal(exact.shape), sigma)

        return self._vault.once(f"{name} {step}", draw)

    def _rounded(self, noisy: np.ndarray, sigma: float) -> np.ndarray:
        return np.round(noisy / grid) * grid if (grid := self.plan.grid(sigma)) else noisy
