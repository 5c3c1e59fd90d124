"""The two ways to pay for a search, and the one that leaves more for each run."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from jax_privacy.core.accounting import Selection, Spend, pooled
from jax_privacy.core.plan import Plan
from jax_privacy.errors import UserError
from jax_privacy.stages import planning
from jax_privacy.stages.solve import largest_epsilon

COMPOSITION, RANDOM_STOPPING = "composition", "random stopping"
# The mean number of runs is that of the grid, within these. Below the first, the chance of no run
# at all is over 0.1%. Past the second, further draws find less than they cost.
_MEAN_RUNS = (7, 15)


@dataclasses.dataclass(frozen=True)
class Design:
    """A plan for each row, and how many runs each row has under composition."""

    method: str
    plans: tuple[Plan, ...]
    seeds: int

    @property
    def mean_runs(self) -> float:
        return float(min(max(len(self.plans) * self.seeds, _MEAN_RUNS[0]), _MEAN_RUNS[1]))

    def plan_of_winner(self, row: int = 0) -> Plan:
        """That row's plan, paying for the whole search. Its ε is the same whichever row wins."""
        plan = dataclasses.replace(self.plans[row], accountant="pld")
        if self.method == RANDOM_STOPPING:
            candidates = tuple(dict.fromkeys(each.own_events for each in self.plans))
            return dataclasses.replace(
                plan, selection=Selection("search", candidates, self.mean_runs)
            )
        losers = list(self.plans * self.seeds)
        del losers[row]
        spent = pooled((x for each in losers for x in each.own_events), "other runs of the search")
        return dataclasses.replace(plan, others=(*plan.others, *spent))

    def draw(self, generator: np.random.Generator) -> list[int]:
        """The row of each run. Under random stopping this list is as secret as the noise."""
        rows = len(self.plans)
        if self.method == COMPOSITION:
            return list(range(rows)) * self.seeds
        return list(generator.integers(rows, size=generator.poisson(self.mean_runs)).tolist())


@dataclasses.dataclass(frozen=True)
class Grid:
    """What the rows are planned from. They share their N, and what was spent before them."""

    configs: Sequence[ConfigDict]
    seeds: int
    count: int
    prior: tuple[Spend, ...]

    def design(self, method: str, epsilon: float | None) -> Design:
        """With each run at this ε, or with None at its config's own."""
        configs = (x if epsilon is None else planning.at_epsilon(x, epsilon) for x in self.configs)
        plans = tuple(planning.solution(each, self.count, self.prior) for each in configs)
        return Design(method, plans, self.seeds)

    def within(
        self, total: float, methods: Sequence[str] = (COMPOSITION, RANDOM_STOPPING)
    ) -> tuple[Design, float]:
        """The better method, with the largest ε for each run."""
        runs = len(self.configs) * self.seeds
        guesses = {COMPOSITION: 0.8 * total / math.sqrt(runs), RANDOM_STOPPING: 0.3 * total}
        found = {method: self._largest(method, total, guesses[method]) for method in methods}
        method = max(found, key=found.__getitem__)
        if not found[method]:
            self.design(COMPOSITION, total)  # Raises the cause, if no ε would have served.
            raise UserError(
                f"--total_epsilon is {total:g}, too little for these runs and what they depend on. "
                "Raise it, or leave privacy.statistics_noise_multiplier at 0."
            )
        return self.design(method, found[method]), found[method]

    def _largest(self, method: str, total: float, guess: float) -> float:
        return largest_epsilon(
            lambda x: self.design(method, x).plan_of_winner().epsilon, total, guess
        )
