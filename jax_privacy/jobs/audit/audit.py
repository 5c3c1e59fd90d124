"""An audit: training through the real sampler, updater and noise, with canaries by coin flip."""

import contextlib
import dataclasses
import functools
import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jax_privacy import console, files
from jax_privacy.jobs.audit import bound, canaries, plot
from jax_privacy.settings import identity
from jax_privacy.core.records import Records
from jax_privacy.data.split import Split
from jax_privacy.errors import RunError, UserError
from jax_privacy.models.model import SPARE_WEIGHTS
from jax_privacy.core.mechanisms import Banded
from jax_privacy.core.plan import Plan, PlanJson
from jax_privacy.core.secret import Secret
from jax_privacy.jobs import train as running, sameness, spending
from jax_privacy.stages import planning
from jax_privacy.stages.setup import Setup
from jax_privacy.jobs.folder.run_folder import RunFolder, claim
from jax_privacy.jobs.progress import Progress
from jax_privacy.runtime import devices
from jax_privacy.stored import runs as stored
from jax_privacy.training.evaluation import Evaluator
from jax_privacy.core.trainer import Trainer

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
    config: ConfigDict, folder: Path | None, stem: str, kind: str, count: int | None
) -> tuple[Result, Path]:
    """Writes audit.json and audit.png, and no model. A finished audit is read, not repeated.

    Returns the figures, and the folder that holds them. With no `folder`, `stem` begins its name.
    """
    count = canaries.KINDS[kind].usual_count if count is None else count
    if not _COUNTS[0] <= count <= _COUNTS[1]:
        raise UserError(f"--count is {count}. It must be from {_COUNTS[0]} to {_COUNTS[1]:,}.")
    settings = {**identity.of(config), "--canaries": kind, "--count": count}
    devices.start_for_training(config.training.memory_limit_gb)
    devices.require(config.training.devices)
    setup = Setup(config)
    if folder is None:
        folder, setup = sameness.default_folder(stem, setup, settings, _begun)
    setup.features_folder, setup.private_folder = (
        RunFolder(folder).features,
        RunFolder(folder).private,
    )
    with claim(folder, RESULT):
        if begun := _begun(folder):
            setup = sameness.require(folder, begun, setup, settings)
        if not (folder / RESULT).exists():
            audit_id = spending.new_id()
            spend = functools.partial(_spending, setup, folder, audit_id)
            plan, scores, included = _train_with_canaries(setup, kind, count, spend)
            # An audit starts afresh if it is killed, so it is entered only once it has figures.
            spend(plan).enter()
            record = {**sameness.of(setup, settings), "id": audit_id}
            files.write_json(folder / "private" / RESULT, record, stored.AUDIT_RECORD_VERSION)
            is_private = canaries.KINDS[kind].scores_training_images and not setup.data.public
            _write(folder, is_private, plan, scores, included, kind)
        elif config.privacy.ledger:
            _enter_afterwards(setup, folder)
        if not setup.data.public:
            shutil.rmtree(RunFolder(folder).features, ignore_errors=True)
        home = folder / _PRIVATE_FIGURES if (folder / _PRIVATE_FIGURES).exists() else folder
        return stored.audit_result(home / RESULT), home


def _spending(setup: Setup, folder: Path, audit_id: str, plan: Plan) -> spending.Spending:
    ledger = spending.ledger_of(setup.config, audit_id, None)
    return spending.Spending(setup, plan, "audit", folder, audit_id, ledger)


def _enter_afterwards(setup: Setup, folder: Path) -> None:
    """For an audit that has finished. A ledger that lists it already stays as it is."""
    result = files.read_json(folder / RESULT, stored.AUDIT_RESULT_VERSION)
    # One that has no id is known by its place and its figures.
    audit_id = _begun(folder)["id"] or files.json_sha256({str(folder.resolve()): result})[:32]
    _spending(setup, folder, audit_id, Plan.from_json(result)).enter(is_spent=True)


def _begun(folder: Path) -> Any:
    marker = folder / "private" / RESULT
    return stored.audit_record(marker) if marker.exists() else None


def _write(
    folder: Path, is_private: bool, plan: Plan, scores: np.ndarray, included: np.ndarray, kind: str
) -> None:
    home = folder / _PRIVATE_FIGURES if is_private else folder
    home.mkdir(exist_ok=True)
    result = _result(plan, scores, included, kind)
    plot.write(plan, scores, included, result["epsilon_empirical"] or 0.0, home / "audit.png")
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


def _train_with_canaries(
    setup: Setup, kind: str, count: int, spend: Callable[[Plan], spending.Spending]
) -> tuple[Plan, np.ndarray, np.ndarray]:
    setup.refuse_doubts()
    config = setup.config
    secret = Secret.fresh()
    if config.privacy.seed is not None:  # But not the secret of a training run with that seed.
        secret = Secret(Secret.from_seed(config.privacy.seed).generator("audit", 0).bytes(32))
    train = setup.train_split
    planted = canaries.KINDS[kind](
        train, len(setup.data.classes), count, secret.generator("canaries", 0)
    )
    included = secret.generator("coins", 0).integers(2, size=count).astype(bool)

    def records_with(included: np.ndarray) -> Records:
        return Records(
            canaries.training_split(train, planted, included), config.data.images_per_group
        )

    # N is public, so it counts the canaries that are expected, not those that the coins chose.
    size = planning.size(config, len(records_with(np.arange(count) % 2 == 0)), secret)
    plan = planning.solved_plan(config, size, setup.lineage)
    setup.require_sound_parent()
    spend(plan).require_room()
    records = records_with(included)
    recipe = dataclasses.replace(planted.recipe(setup.recipe(plan)), record=records.shapes)
    if not plan.hides_size:  # Its count is not paid for until the end.
        console.say(planning.describe(plan, config, setup.data.unit))
    updater = running.compile_updater(setup, recipe)
    weights = {SPARE_WEIGHTS: np.zeros(count, np.float32)} | setup.initial_weights(plan, secret)
    start = recipe.initial_state({name: weights[name] for name in recipe.objective.model.shapes})
    progress, trail = Progress(plan, 0, visible=True), None
    if isinstance(plan.mechanism, Banded) and isinstance(planted, canaries.GradientCanaries):
        # The guarantee holds even against one who knows the cohorts. A canary that is left out
        # gets one at random, as it would have.
        cohorts = secret.generator("absent cohorts", 0).integers(plan.bands, size=count)
        own = canaries.training_split(train, planted, included).record_numbers[len(train) :]
        cohorts[included] = plan.mechanism.cohorts(secret, len(records))[own]
        trail = canaries.BandedScores(plan, cohorts)
    with Trainer(updater, records, secret, start) as trainer, contextlib.closing(progress):
        while trainer.step < plan.steps:
            if not trainer.update()["weights_are_finite"]:
                raise RunError("The weights are no longer finite. Lower optimizer.learning_rate.")
            progress.show(trainer.step)
            if trail:
                trail.note(trainer.step - 1, trainer.state)

    def logits(split: Split) -> np.ndarray:
        found = Evaluator.of_updater(trainer.updater).outputs(
            trainer.state.released, split.read, len(split)
        )
        return np.concatenate([outputs for _, outputs in found])

    return plan, trail.scores if trail else planted.scores(trainer.state, logits), included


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
