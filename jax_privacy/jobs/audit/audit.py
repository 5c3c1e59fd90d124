"""An audit: training through the real sampler, updater and noise, with canaries by coin flip."""

import contextlib
import dataclasses
import functools
import math
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jax_privacy import console, files
from jax_privacy.core import account
from jax_privacy.core.gate import Gate
from jax_privacy.core.mechanisms import Banded
from jax_privacy.core.plan import Plan, PlanJson
from jax_privacy.data.split import Split
from jax_privacy.errors import RunError, UserError
from jax_privacy.jobs import compiling, lifecycle, roc_plot, sameness, scoring
from jax_privacy.jobs.audit import bound, canaries
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.progress import Progress
from jax_privacy.jobs.spending import Spending
from jax_privacy.models.model import SPARE_WEIGHTS
from jax_privacy.runtime import devices
from jax_privacy.settings import identity
from jax_privacy.stages import planning
from jax_privacy.stages.data import Asked
from jax_privacy.stages.network import Network
from jax_privacy.stages.planned import Planned
from jax_privacy.stored import runs as stored

RESULT = "audit.json"
# Where the figures go when they come from private training images, which no noise protects.
_PRIVATE_FIGURES = "private/figures"
_COUNTS = (10, 1_000_000)


class Result(PlanJson):
    epsilon_lower_bound: float
    epsilon_empirical: float | None
    confidence: float
    exceeds_claim: bool
    canaries: str
    count: int
    guesses: int
    correct: int
    releasable: bool
    not_releasable_because: list[str]


def audit(
    asked: Asked, folder: Path | None, stem: str, kind: str, count: int | None
) -> tuple[Result, Path]:
    """Writes audit.json and audit.png, and no model. A finished audit is read, not repeated.

    Returns the figures, and the folder that holds them. With no `folder`, `stem` begins its name.
    """
    count = canaries.KINDS[kind].usual_count if count is None else count
    if not _COUNTS[0] <= count <= _COUNTS[1]:
        raise UserError(f"--count is {count}. It must be from {_COUNTS[0]} to {_COUNTS[1]:,}.")
    asked, config = dataclasses.replace(asked, is_an_audit=True), asked.config
    settings = {**identity.of(config), "--canaries": kind, "--count": count}
    devices.start_for_training(config.training.memory_limit_gb)
    devices.require(config.training.devices)
    folder = folder or sameness.default_folder(stem, asked, settings, _begun)
    return lifecycle.complete(Audit(asked.within(folder / "private"), folder, settings))


class Trial(NamedTuple):
    """What an audit trains on. `gate` has the canaries that the coins included."""

    stage: Planned
    gate: Gate
    planted: canaries.GradientCanaries | canaries.MislabelledCanaries
    included: np.ndarray


@dataclasses.dataclass(frozen=True)
class Audit:
    """A `lifecycle.Job`. It starts afresh if it is killed, so it pays only once it has figures."""

    asked: Asked
    folder: Path
    settings: dict[str, Any]
    id: str = dataclasses.field(default_factory=account.new_id)

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return lifecycle.claim(self.folder, RESULT)

    def compare(self) -> tuple[Result, Path] | None:
        _, begun = self._network, _begun(self.folder)
        if not (self.folder / RESULT).exists():
            return None
        result = files.read_json(self.folder / RESULT, stored.AUDIT_RESULT_VERSION)
        # An audit from before ledgers has no id, so one is made from its folder and result.
        audit_id = begun["id"] or files.json_sha256({str(self.folder.resolve()): result})[:32]
        spending = self._spending(Plan.from_json(result), audit_id)
        if spending.ledgers.lack(audit_id):
            spending.enter(is_spent=True)
        return self._outcome()

    def admit(self) -> Trial:
        network, count = self._network, self.settings["--count"]
        data, config = network.data, network.config
        network.refuse_doubts()
        # A dummy plan: the inputs do not depend on it, and the real plan needs the canaries.
        inputs = Planned(network, Plan(1, 1, 0, 0.0, None, 0.5)).inputs(data.gate)
        planted = canaries.KINDS[self.settings["--canaries"]](
            inputs.for_the_owner().train, len(data.classes), count, inputs.generator("canaries")
        )
        included = inputs.generator("coins").integers(2, size=count).astype(bool)

        def including(chosen: np.ndarray) -> Gate:
            return inputs.mapped(lambda x: canaries.training_split(x, planted, chosen), lambda x: x)

        # N is public, so it counts the canaries that are expected, not those that the coins chose.
        size = planning.size(config, including(np.arange(count) % 2 == 0))
        plan = planning.for_size(config, size, data.lineage)
        data.require_sound_parent()
        self._spending(plan, self.id).require_room()
        return Trial(Planned(network, plan), including(included).opened(plan), planted, included)

    def work(self, trial: Trial) -> tuple[Trial, np.ndarray]:
        stage, gate, planted, included = trial
        plan, network = stage.plan, stage.network
        recipe = dataclasses.replace(planted.recipe(stage.recipe), record=gate.record_shapes)
        updater, layout = compiling.updater_for(network, recipe)
        if not plan.hides_size:  # Its count is not paid for until the end.
            console.say(planning.describe(plan, stage.config, network.data.overview))
            console.say(layout)
        weights = {SPARE_WEIGHTS: np.zeros(len(included), np.float32)} | stage.initial_weights(gate)
        start = recipe.initial_state({x: weights[x] for x in recipe.objective.model.shapes})
        progress, trail = Progress(plan, 0, visible=True), None
        if isinstance(plan.mechanism, Banded) and isinstance(planted, canaries.GradientCanaries):
            # A canary that is left out gets a cohort at random, as it would have.
            cohorts = gate.generator("absent cohorts").integers(plan.bands, size=len(included))
            own = gate.for_the_owner().train.record_numbers[len(planted.ordinary) :]
            cohorts[included] = gate.cohorts()[own]
            trail = canaries.BandedScores(plan, cohorts)
        with gate.trainer(updater, start) as trainer, contextlib.closing(progress):
            while trainer.step < plan.steps:
                if not trainer.update()["weights_are_finite"]:
                    raise RunError(
                        "The weights are no longer finite. Lower optimizer.learning_rate."
                    )
                progress.show(trainer.step)
                if trail:
                    trail.note(trainer.step - 1, trainer.state)

        def logits(split: Split) -> np.ndarray:
            evaluator = scoring.evaluator_for(trainer.updater)
            found = evaluator.outputs(trainer.state.released, split.read, len(split))
            return np.concatenate([outputs for _, outputs in found])

        return trial, trail.scores if trail else planted.scores(trainer.state, logits)

    def publish(self, done: tuple[Trial, np.ndarray]) -> tuple[Result, Path]:
        (stage, _, planted, included), scores = done
        spending = self._spending(stage.plan, self.id)
        spending.enter()
        record = {**sameness.of(self._network, self.settings), **spending.entered}
        files.write_json(self.folder / "private" / RESULT, record, stored.AUDIT_RECORD_VERSION)
        is_private = planted.scores_training_images and not self._network.data.is_public
        _write(self.folder, is_private, stage.plan, scores, included, self.settings["--canaries"])
        return self._outcome()

    @functools.cached_property
    def _network(self) -> Network:
        return sameness.require(self.folder, _begun(self.folder), self.asked, self.settings)

    def _spending(self, plan: Plan, audit_id: str) -> Spending:
        data = self._network.data
        return Spending(
            data.lineage, plan, data.is_public, data.merges_copies, "audit", self.folder, audit_id
        )

    def _outcome(self) -> tuple[Result, Path]:
        if not self._network.data.is_public:
            shutil.rmtree(RunFolder(self.folder).features, ignore_errors=True)
        private = self.folder / _PRIVATE_FIGURES
        home = private if private.exists() else self.folder
        return stored.audit_result(home / RESULT), home


def _begun(folder: Path) -> Any:
    marker = folder / "private" / RESULT
    return stored.audit_record(marker) if marker.exists() else None


def _write(
    folder: Path, is_private: bool, plan: Plan, scores: np.ndarray, included: np.ndarray, kind: str
) -> None:
    home = folder / _PRIVATE_FIGURES if is_private else folder
    home.mkdir(exist_ok=True)
    result = _result(plan, scores, included, kind)
    title = f"ε ≥ {result['epsilon_empirical']} at {bound.CONFIDENCE:.0%} confidence"
    tests = {f"Measured on {len(scores):,} canaries": scores}
    files.write_atomically(home / "audit.png", roc_plot.draw(plan, tests, included, title))
    files.write_json(home / RESULT, result, stored.AUDIT_RESULT_VERSION)
    if is_private:
        withheld = dict.fromkeys(
            ("epsilon_lower_bound", "epsilon_empirical", "exceeds_claim", "guesses", "correct")
        )
        files.write_json(
            folder / RESULT,
            {**result, **withheld, "figures": _PRIVATE_FIGURES},
            stored.AUDIT_RESULT_VERSION,
        )


def _result(plan: Plan, scores: np.ndarray, included: np.ndarray, kind: str) -> Result:
    found = bound.lower_bound(scores, included, plan.delta)
    return {
        "epsilon_lower_bound": math.floor(found.epsilon * 1000) / 1000,
        "epsilon_empirical": math.floor(bound.empirical_epsilon(scores, included, plan) * 1000)
        / 1000,
        "confidence": bound.CONFIDENCE,
        "exceeds_claim": found.epsilon > plan.epsilon or bound.refutes(scores, included, plan),
        **plan.as_json(),
        "canaries": kind,
        "count": len(scores),
        "guesses": found.guesses,
        "correct": found.correct,
        "releasable": False,
        "not_releasable_because": ["It is an audit: its training data was altered on purpose."],
    }
