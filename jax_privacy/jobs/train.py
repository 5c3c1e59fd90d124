"""Training from a config: starting or resuming a run in its folder, and finishing it."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.settings import identity
from jax_privacy.errors import UserError
from jax_privacy.models.networks.custom import Custom
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from jax_privacy.release import contents
from jax_privacy.core import claims as statement
from jax_privacy.release.trained_on import TrainedOn
from jax_privacy.jobs import publishing, sameness, spending
from jax_privacy.stages import estimates, from_config, planning
from jax_privacy.stages.setup import Setup
from jax_privacy.jobs.folder.history import History
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.folder.shared import SharedFolder
from jax_privacy.jobs.loop import Cadence, Callback, Loop
from jax_privacy.runtime import devices, hosts
from jax_privacy.stored import resuming
from jax_privacy.stored.runs import Result, RunRecord
from jax_privacy.tasks.calibration import Aims, Calibration
from jax_privacy.training.evaluation import Evaluator, Scorer
from jax_privacy.tuning import memory, path_timing
from jax_privacy.measuring import classes
from jax_privacy.core.recipe import Recipe
from jax_privacy.core.trainer import Trainer
from jax_privacy.core.updater import Updater

CANDIDATE = "It is one run of a search, whose own release states what the whole search spent."


def train(
    config: ConfigDict,
    workdir: str | PathLike[str],
    data: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callback] = (),
) -> Result:
    """Trains in `workdir`, or resumes the run there, and returns what result.json holds.

    `data` takes the place of the config's source: {"train": {"images": …, "labels": …}, "test": …}.
    Each callback gets every row of metrics.jsonl, those from before a resume too.
    """
    callbacks = tuple(callbacks) if isinstance(callbacks, Iterable) else (callbacks,)
    if not all(map(callable, callbacks)):
        raise UserError("callbacks must be a list of functions, each taking one row of figures.")
    setup = Setup(planning.with_data(config, data), arrays=data)
    return train_alone(setup, Path(workdir), callbacks).result


class Finished(NamedTuple):
    result: Result
    # As the run began, which may have been under other defaults.
    setup: Setup


def default_folder(setup: Setup, stem: str) -> tuple[Path, Setup]:
    settings = identity.of(setup.asked)
    return sameness.default_folder(stem, setup, settings, lambda path: RunFolder(path).begun())


def train_alone(setup: Setup, workdir: Path, callbacks: Sequence[Callback] = ()) -> Finished:
    """Gives the run a feature cache of its own, where the runs of a sweep share one."""
    folder = RunFolder(workdir.expanduser())
    setup.features_folder = folder.features
    return complete(setup, folder, callbacks=callbacks)


def complete(
    setup: Setup,
    home: RunFolder,
    sweep: statement.OtherRuns | None = None,
    callbacks: Sequence[Callback] = (),
) -> Finished:
    """A run's whole story. It takes up from wherever the folder shows that the run had got to."""
    devices.start_for_training(setup.asked.training.memory_limit_gb)
    devices.require(setup.asked.training.devices)
    folder, setup.private_folder = SharedFolder(home), home.private
    setup.whitens_once = True
    with folder.claim():
        begun = folder.begun()
        setup = _as_begun(setup, folder, begun)
        if result := folder.result():
            hosts.say(f"The run in {folder.path} is already finished.")
            if begun:
                _finished(setup, folder, begun, sweep)
            if result["accuracy"] and {*setup.data_settings.report_by} - {*result["by"]}:
                console.warn("Its figures are not broken down by data.report_by; see `evaluate`.")
            for row, callback in itertools.product(result["learning_curve"], callbacks):
                callback(dict(row))
        else:
            plan = _resumed_plan(setup, folder, begun) if begun else _new_plan(setup)
            trained = _train(setup, folder, plan, begun, sweep, callbacks)
            result = folder.on_leader(functools.partial(publishing.publish, setup, trained, sweep))
        folder.finish(result)
    return Finished(result, setup)


def _as_begun(setup: Setup, folder: SharedFolder, begun: RunRecord | None) -> Setup:
    """Refuses a folder that holds another run, and hosts that differ."""
    settings = identity.of(setup.asked)
    if begun:
        setup = sameness.require(folder.path, begun, setup, settings)
    if not hosts.agree_on(
        [identity.without_places(settings), setup.fingerprints, setup.data.public]
    ):
        raise UserError("The hosts differ in their settings or their data. Make them the same.")
    if setup.kept and setup.kept["has_earlier_defaults"]:
        values = ", ".join(f"{name}={x}" for name, x in sorted(setup.kept["settled"].items()))
        hosts.say(
            f"This run began under earlier defaults, and keeps them: {values}. For today's, give "
            "another --workdir, which spends the budget again."
        )
    return setup


def _new_plan(setup: Setup) -> Plan:
    """Solved once for all hosts, since their accountants might round differently."""
    setup.refuse_doubts()
    return Plan.from_json(hosts.from_leader(lambda: setup.solve().as_stored()))


def _resumed_plan(setup: Setup, folder: SharedFolder, begun: RunRecord) -> Plan:
    """A resumed run keeps its plan, even if a later solver would round σ differently."""
    plan = Plan.from_json(begun["plan"])
    for doubt in setup.doubts:
        console.warn(f"A new run would be refused, but this one has begun. {doubt}")
    if begun["cached_features"] != setup.pipeline.caches_features:
        raise UserError(
            "This run trains a head, on cached features with one host and without them with "
            "several, so it cannot move between the two. Resume it as it began."
        )
    resuming.require_safe(folder.path, begun, setup.data, lambda: setup.recipe(plan))
    return plan


def _train(
    setup: Setup,
    folder: SharedFolder,
    plan: Plan,
    begun: RunRecord | None,
    sweep: statement.OtherRuns | None,
    callbacks: Sequence[Callback],
) -> publishing.Trained:
    config, training = setup.config, setup.config.training
    setup.require_sound_parent()
    recipe = setup.recipe(plan)
    record = hosts.from_leader(lambda: _record(setup, plan, begun))
    folder.on_leader(lambda home: _spending(setup, record, home).require_room())
    if not plan.hides_size:
        hosts.say(planning.describe(plan, config, setup.data.unit))
    updater = compile_updater(setup, recipe)

    # Nothing is written before this point, so a run that is refused leaves nothing behind.
    folder.on_leader(functools.partial(_begin, setup, plan, record))
    if plan.hides_size:  # Only now is the count kept, and not drawn anew after a crash.
        hosts.say(planning.describe(plan, config, setup.data.unit))
    secret = folder.secret(config.privacy.seed)
    start, history = folder.restore(
        recipe.state_shapes, lambda: recipe.initial_state(setup.initial_weights(plan, secret))
    )
    if resumed := history is not None:
        hosts.say(f"Resuming from update {int(start.step):,}.")

    setup.whiten_features(start.frozen)
    history, scorer = history or History(), Scorer(setup.evaluation_split)
    cadence = Cadence(
        training.eval_every,
        training.checkpoint_every,
        training.checkpoint_minutes,
        training.keep_every,
    )

    def keep(trainer: Trainer) -> None:
        folder.on_leader(functools.partial(publishing.keep, setup, plan, trainer.state, sweep))

    aims = setup.aims(plan, secret)
    with Trainer(updater, setup.records(aims.class_weights), secret, start) as trainer:
        del start, updater  # The trainer has its own copy, and may have to replace the updater.
        memory.release_unused()
        public = setup.data.public and not plan.hides_size  # A full batch's size is N.
        Loop(
            trainer, folder, history, cadence, scorer.figures, public, resumed, keep, callbacks
        ).run()

    task = setup.blueprint.task
    if planning.calibrates(config):
        calibration = folder.calibration(lambda: _calibration(setup, trainer, aims, secret))
        task = dataclasses.replace(task, calibration=calibration)
    return publishing.Trained(plan, trainer.state, task, history, scorer.calibrated(trainer, task))


def _begin(setup: Setup, plan: Plan, record: RunRecord, home: RunFolder) -> None:
    # Its id is stored before its entry is, so a run that is killed in between counts once.
    ledger = _spending(setup, record, home).enter(lambda: home.keep_record(record))
    resolved = identity.resolved(setup.config, plan.as_json(), setup.data.public)
    TrainedOn.of(setup.data.listed).save(home.path, record["id"])
    home.begin({**record, "ledger": ledger}, resolved)


def _finished(
    setup: Setup, folder: SharedFolder, begun: RunRecord, sweep: statement.OtherRuns | None
) -> None:
    """Writes a lost release again, and takes in a ledger or `statement` settings given since."""
    if sameness.scored_other_data(begun, setup):
        console.warn("Its figures are from other evaluation data; see `evaluate`.")
    if folder.on_leader(lambda home: home.lacks_release):
        plan = _resumed_plan(setup, folder, begun)
        folder.on_leader(functools.partial(publishing.release_again, setup, plan, sweep))
    if setup.config.privacy.ledger and not begun["ledger"]:
        folder.on_leader(functools.partial(_enter_afterwards, setup, begun))
    if any(setup.config.statement.values()):
        folder.on_leader(functools.partial(publishing.reword, setup.config))


def _enter_afterwards(setup: Setup, begun: RunRecord, home: RunFolder) -> None:
    """For a run that finished with no ledger."""
    record: RunRecord = {**begun, "id": contents.Release(home.release).run_ids[0]}
    spent = _spending(setup, record, home)
    path = spent.enter(is_spent=True)
    publishing.restate(home, spent.ledger)
    home.keep_record({**record, "ledger": path})


def _spending(setup: Setup, record: RunRecord, home: RunFolder) -> spending.Spending:
    ledger = spending.ledger_of(setup.config, record["id"], record["ledger"])
    plan = Plan.from_json(record["plan"])
    return spending.Spending(setup, plan, "run", home.path, record["id"], ledger)


def _calibration(setup: Setup, trainer: Trainer, aims: Aims, secret: Secret) -> Calibration:
    evaluator, blueprint = Evaluator.of_updater(trainer.updater), setup.blueprint
    if isinstance(blueprint.architecture, Custom):
        # A user's model might mix the images of a batch, and one record then move others' scores.
        evaluator.batch_size = 1
    calibrator, split = blueprint.task.calibrator(len(blueprint.classes), aims), setup.train_split
    evidence = evaluator.summaries(trainer.state.released, split, calibrator.evidence)
    return classes.calibration(calibrator, evidence, split, trainer.updater.recipe.plan, secret)


def _record(setup: Setup, plan: Plan, begun: RunRecord | None) -> RunRecord:
    """Written at every start, so that a resume adds the fingerprints that it lacked."""
    caveats = begun["caveats"] if begun else setup.lineage.caveats()
    if setup.config.privacy.tan_batch_size and not begun:
        caveats.append("It is a TAN trial, whose noise is not set by its config's budget.")
    if setup.plan_from_search and not begun:
        caveats.append(CANDIDATE)
    kept, settings = setup.to_keep, identity.of(setup.asked)
    return {
        # The paths are today's, since the data may have moved.
        "settings": settings | identity.without_places(begun["settings"] if begun else {}),
        "kept": {**kept, "settled": {"privacy.delta": plan.delta, **kept["settled"]}},
        "fingerprints": (begun["fingerprints"] if begun else {}) | setup.fingerprints,
        "evaluation": sameness.evaluation_fingerprint(setup),
        "plan": plan.as_stored(),
        "caveats": caveats,
        "cached_features": setup.pipeline.caches_features,
        "id": (begun and begun["id"]) or spending.new_id(),
        "ledger": begun["ledger"] if begun else None,
    }


def compile_updater(setup: Setup, recipe: Recipe) -> Updater:
    """Chooses the layout, and tells what will run where."""
    config = setup.config
    # The recipe's model may be only the head, or have an audit's spare weights as well.
    shapes = setup.model.shapes | recipe.objective.model.shapes
    weights = sum(like.size for like in shapes.values())
    name = setup.blueprint.architecture.name
    hosts.say(f"{'model':<14}{name}, {weights:,} weights ({recipe.trainable_size:,} trainable)")
    classes = setup.data.classes
    listed = ", ".join(classes[:20]) + (" …" if len(classes) > 20 else "")
    hosts.say(f"{'classes':<14}{listed} ({len(classes):,})")
    hosts.say(f"{'versions':<14}{', '.join(map(' '.join, publishing.versions().items()))}")
    if devices.gpu_is_left_idle():
        console.warn("There is a GPU, but JAX cannot use it. Try: pip install 'jax[cuda12]'")
    hosts.say(estimates.COMPILING)
    updater, needed = path_timing.choose(
        recipe, from_config.requested_layout(config), config.training.memory_limit_gb
    )
    updater.compile()
    hosts.say(f"{'devices':<14}{devices.describe(updater.layout.devices)}")
    hosts.say(f"{'layout':<14}{updater.layout}, {config.training.precision}")
    hosts.say(f"{'memory':<14}{needed}")
    return updater
