"""Training from a config: starting or resuming a run in its folder, and finishing it."""

import contextlib
import dataclasses
from os import PathLike
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jax_privacy import console, files
from jax_privacy.config import identity, validate
from jax_privacy.errors import UserError, listing
from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.secret import Secret
from jax_privacy.release import statement
from jax_privacy.runs import format_1, publishing, sameness
from jax_privacy.runs.assembly import estimates, from_config, lineage, planning
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runs.folder.history import History
from jax_privacy.runs.folder.run_folder import RunFolder
from jax_privacy.runs.loop import Cadence, Loop
from jax_privacy.runtime import devices, hosts
from jax_privacy.training.evaluation import Scorer
from jax_privacy.training.layout import memory, path_timing
from jax_privacy.training.recipe import Recipe, State
from jax_privacy.training.trainer import Trainer
from jax_privacy.training.updater import Updater

_FEW_RECORDS = 10


def train(config: ConfigDict, workdir: str | PathLike[str]) -> dict[str, Any]:
    """Trains in `workdir`, or resumes the run there, and returns what result.json holds."""
    validate(config)
    return _train_alone(Setup(config), RunFolder(Path(workdir).expanduser()))


def train_in_default_folder(config: ConfigDict, stem: str) -> tuple[dict[str, Any], Path]:
    setup = Setup(config)
    path = sameness.default_folder(
        stem, setup, identity.of(config), lambda path: RunFolder(path).begun()
    )
    return _train_alone(setup, RunFolder(path)), path


def _train_alone(setup: Setup, folder: RunFolder) -> dict[str, Any]:
    """Outside a sweep, whose runs share their cached features."""
    setup.features_folder = folder.private / "features"
    return Run(setup, folder).complete()


def compile_updater(setup: Setup, recipe: Recipe) -> Updater:
    """Chooses the layout, and tells what will run where."""
    config = setup.config
    # The recipe's model may be only the head, or have an audit's spare weights as well.
    shapes = setup.model.shapes | recipe.objective.model.shapes
    weights = sum(like.size for like in shapes.values())
    name = setup.blueprint.architecture["name"]
    _say(f"{'model':<14}{name}, {weights:,} weights ({recipe.trainable_size:,} trainable)")
    classes = setup.data.classes
    _say(f"{'classes':<14}{', '.join(classes[:20])}{' …' * (len(classes) > 20)} ({len(classes):,})")
    _say(f"{'versions':<14}{', '.join(map(' '.join, publishing.versions().items()))}")
    if devices.gpu_is_left_idle():
        console.warn("There is a GPU, but JAX cannot use it. Try: pip install 'jax[cuda12]'")
    _say(estimates.COMPILING)
    updater, needed = path_timing.choose(
        recipe, from_config.layout_wishes(config), config.training.memory_limit_gb
    )
    updater.compile()
    _say(f"{'devices':<14}{devices.describe(updater.layout.devices)}")
    _say(f"{'layout':<14}{updater.layout}, {config.training.precision}")
    _say(f"{'memory':<14}{needed}")
    return updater


@dataclasses.dataclass
class Run:
    """Every host goes through the same motions; only the leader touches the folder."""

    setup: Setup
    folder: RunFolder
    sweep: statement.Sweep | None = None

    def complete(self) -> dict[str, Any]:
        devices.start_for_training(self.setup.config.training.memory_limit_gb)
        devices.require(self.setup.config.training.devices)
        hosts.prepare()
        with hosts.reporting_lost_contact(), contextlib.ExitStack() as held:
            hosts.from_leader(lambda: held.enter_context(self.folder.claim()))
            begun = hosts.from_leader(self.folder.begun)
            self._require_same_run(begun)
            result = hosts.from_leader(self.folder.result)
            if result is None:
                result = self._train(begun)
            else:
                _say(f"The run in {self.folder.path} is already finished.")
                if begun and sameness.scored_other_data(begun, self.setup):
                    console.warn("Its figures are from other evaluation data; see `evaluate`.")
            hosts.from_leader(lambda: self.folder.finish(result))
            return {"format_version": files.FORMAT_VERSION, **result}

    def _require_same_run(self, begun: dict[str, Any] | None) -> None:
        settings = identity.of(self.setup.config)
        if begun:
            sameness.require(self.folder.path, begun, self.setup, settings)
        mine = [identity.without_places(settings), self.setup.fingerprints, self.setup.data.public]
        if any(hosts.highest(hosts.from_leader(lambda: mine) != mine)):
            raise UserError("The hosts differ in their settings or their data. Make them the same.")

    def _resumed_plan(self, begun: dict[str, Any]) -> Plan:
        """A resumed run keeps its plan, even if a later solver would round σ differently."""
        setup, plan = self.setup, Plan.from_json(begun["plan"])
        if begun["cached_features"] != setup.caches_features:
            raise UserError(
                "This run trains a head, on cached features with one host and without them with "
                "several, so it cannot move between the two. Resume it as it began."
            )
        if begun["version"] > 1:
            if not begun["merges_copies"]:
                setup.keep_copies()
        else:
            if hosts.from_leader(lambda: format_1.was_public(self.folder)):
                setup.keep_copies()
            format_1.require_safe(self.folder, setup, plan)
        return plan

    def _train(self, begun: dict[str, Any] | None) -> dict[str, Any]:
        setup, config = self.setup, self.setup.config
        plan = (
            self._resumed_plan(begun)
            if begun
            else Plan.from_json(hosts.from_leader(self._new_plan))
        )
        setup.require_sound_parent()
        _warn_of_rare_classes(setup)
        recipe = setup.recipe(plan)
        _say(planning.describe(plan, config))
        updater = compile_updater(setup, recipe)
        hosts.from_leader(lambda: self.folder.begin(self._record(plan, begun)))
        hosts.from_leader(lambda: self._write_config(plan))
        key = hosts.from_leader(lambda: self.folder.secret(config.privacy.seed).key.hex())
        secret = Secret(bytes.fromhex(key))

        start, history = self._starting_point(recipe, secret)
        scorer = Scorer(setup.evaluation_split)
        training = config.training
        cadence = Cadence(
            training.eval_every, training.checkpoint_every, training.checkpoint_minutes
        )
        with Trainer(updater, setup.records(), secret, start) as trainer:
            del start, updater
            memory.release_unused()
            loop = Loop(
                trainer,
                self.folder,
                history or History(),
                cadence,
                scorer.figures,
                setup.data.public,
                resumed=history is not None,
            )
            loop.run()
        scores = scorer.released(trainer)
        return hosts.from_leader(
            lambda: publishing.publish(
                setup, self.folder, plan, self.sweep, trainer.state, loop.history, scores
            )
        )

    def _record(self, plan: Plan, begun: dict[str, Any] | None) -> dict[str, Any]:
        """Written at every start, so that a resume adds the fingerprints that it lacked."""
        config = self.setup.config
        caveats = begun["caveats"] if begun else lineage.inherited_caveats(config)
        if config.privacy.tan_batch_size and not begun:
            caveats.append("It is a TAN trial, with far less noise than its config's budget needs.")
        return {
            "settings": identity.of(config),
            "fingerprints": (begun["fingerprints"] if begun else {}) | self.setup.fingerprints,
            "evaluation": sameness.evaluation_fingerprint(self.setup),
            "merges_copies": self.setup.data.merges_copies,
            "plan": self._stored(plan),
            "caveats": caveats,
            "cached_features": self.setup.caches_features,
        }

    def _new_plan(self) -> dict[str, Any]:
        return self._stored(self.setup.solve())

    @staticmethod
    def _stored(plan: Plan) -> dict[str, Any]:
        return {**plan.as_json(), "accountant": plan.accountant}

    def _write_config(self, plan: Plan) -> None:
        resolved = identity.resolved(self.setup.config, plan.as_json(), self.setup.data.public)
        files.write_json(self.folder.path / "config.json", resolved)

    def _starting_point(self, recipe: Recipe, secret: Secret) -> tuple[State, History | None]:
        restored: list[State] = []

        def restore() -> dict[str, Any] | None:
            found = self.folder.checkpoints.restore(recipe.state_shapes)
            restored.extend(found[:1] if found else [])
            return found[1] if found else None

        history = hosts.from_leader(restore)
        if restored:
            state = restored.pop()
            _say(f"Resuming from update {int(state.step):,}.")
        else:
            state = jax.device_get(
                recipe.initial_state(self.setup.initial_weights(recipe.plan, secret))
            )
        return hosts.share(state), History(**history) if history else None


def _warn_of_rare_classes(setup: Setup) -> None:
    data = setup.data
    if data.public or data.classes_are_declared or setup.config.privacy.mode != "private":
        return
    if rare := data.rare_classes(_FEW_RECORDS):
        console.warn(
            f"These classes have fewer than {_FEW_RECORDS} training records. The release names "
            "them with no noise, which shows that such a record is in the data. Merge them, or "
            f"list every possible class in data.classes:{listing(rare, 10)}"
        )


def _say(message: str) -> None:
    if hosts.is_leader():
        console.say(message)
