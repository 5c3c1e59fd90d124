"""A run from top to bottom: its folder, its plan, its payment, its updates and its release."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.core import account
from jax_privacy.core.gate import Gate
from jax_privacy.core.plan import Plan
from jax_privacy.core.trainer import Trainer
from jax_privacy.core.updater import Updater
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError
from jax_privacy.jobs import compiling, held_out_scores, lifecycle, publishing, sameness, scoring
from jax_privacy.jobs.folder.history import History
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.folder.shared import SharedFolder
from jax_privacy.jobs.loop import Cadence, Callback, Loop
from jax_privacy.jobs.publishing import InSweep, Publisher, Trained
from jax_privacy.jobs.spending import Spending, caveats_of
from jax_privacy.measuring import classes
from jax_privacy.models.networks.custom import Custom
from jax_privacy.release import contents
from jax_privacy.release.trained_on import TrainedOn
from jax_privacy.runtime import devices, hosts
from jax_privacy.settings import identity
from jax_privacy.stages import planning
from jax_privacy.stages.data import Asked
from jax_privacy.stages.network import Network
from jax_privacy.stages.planned import Planned
from jax_privacy.stored import resuming
from jax_privacy.stored.runs import Result, RunRecord
from jax_privacy.tasks.calibration import Aims, Calibration
from jax_privacy.training.evaluation import Cases, Evaluator
from jax_privacy.tuning import memory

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
    asked = Asked(planning.with_data(config, data), arrays=data)
    return lifecycle.complete(Run(asked, RunFolder(Path(workdir).expanduser()), callbacks))


def default_folder(asked: Asked, stem: str) -> Path:
    settings = identity.of(asked.config)
    return sameness.default_folder(stem, asked, settings, lambda path: RunFolder(path).begun())


@dataclasses.dataclass(frozen=True)
class Run:
    """A `lifecycle.Job`. Every host takes the same steps, and the leader alone has the disk."""

    asked: Asked
    home: RunFolder
    callbacks: Sequence[Callback] = ()
    sweep: InSweep | None = None
    # A search plans its runs itself, and hands out only the one that it picks.
    plan_from_search: Plan | None = None

    def claim(self) -> contextlib.AbstractContextManager[None]:
        devices.start_for_training(self.asked.config.training.memory_limit_gb)
        devices.require(self.asked.config.training.devices)
        return self._folder.claim()

    def compare(self) -> Result | None:
        settings, data = identity.without_places(identity.of(self.asked.config)), self.network.data
        if not hosts.agree_on([settings, self.network.fingerprints, data.is_public]):
            raise UserError("The hosts differ in their settings or their data. Make them the same.")
        if data.kept["has_earlier_defaults"]:
            values = ", ".join(f"{name}={x}" for name, x in sorted(data.kept["settled"].items()))
            hosts.say(
                f"This run began under earlier defaults, and keeps them: {values}. For today's, "
                "give another --workdir, which spends the budget again."
            )
        if result := self._folder.result():
            hosts.say(f"The run in {self.home.path} is already finished.")
            self._bring_up_to_date(result)
            self._folder.finish(result)
        return result

    def admit(self) -> tuple[Planned, list[Updater]]:
        stage = self._resumed(self._begun) if self._begun else self._new()
        data, plan, recipe = self.network.data, stage.plan, stage.recipe
        held_out_scores.require_columns(data, self._subgroups(plan))
        record = hosts.from_leader(lambda: self._record(stage))
        hosts.from_leader(lambda: self._spending(plan, record["id"]).require_room())
        described = planning.describe(plan, stage.config, data.overview)
        if not plan.hides_size:
            hosts.say(described)
        updater, layout = compiling.updater_for(self.network, recipe)
        hosts.from_leader(lambda: self._begin(plan, record))
        # A noisy count is shown only now that it is paid for and stored, and never drawn anew.
        hosts.say(f"{described}\n{layout}" if plan.hides_size else layout)
        planning.warn_about(plan, stage.config)
        # In a list, so that `work` can let go of it: running out of memory calls for another.
        return stage, [updater]

    def work(self, admitted: tuple[Planned, list[Updater]]) -> Trained:
        (stage, updaters), folder, data = admitted, self._folder, self.network.data
        recipe, training = stage.recipe, stage.config.training
        gate = stage.inputs(self._opened(stage.plan))
        start, history = folder.restore(
            recipe.state_shapes, lambda: recipe.initial_state(stage.initial_weights(gate))
        )
        if resumed := history is not None:
            hosts.say(f"Resuming from update {int(start.step):,}.")
        gate, history = stage.whitened(gate, start.frozen), history or History()
        scorer, aims = scoring.Scorer(gate.for_the_owner().evaluation), self._aims(gate)

        def keep(trainer: Trainer) -> None:
            receipt = gate.receipt(trainer.step)
            hosts.from_leader(lambda: self._publisher(stage).keep(receipt, trainer.state))

        weights = classes.weigher(aims.class_weights)
        with gate.trainer(updaters.pop(), start, weights) as trainer:
            del start
            memory.release_unused()
            Loop(
                trainer,
                folder,
                history,
                Cadence(*(training[each.name] for each in dataclasses.fields(Cadence))),
                scorer.figures,
                data.is_public and not stage.plan.hides_size,  # A full batch's size is N.
                resumed,
                keep,
                self.callbacks,
            ).run()

        task = data.task
        if planning.calibrates(stage.config):
            calibration = folder.calibration(lambda: self._calibration(gate, trainer, aims))
            task = dataclasses.replace(task, calibration=calibration)
        scores = apart = scorer.calibrated(trainer, task)
        if self._is_custom and stage.plan.scores_held_out and scorer.split:
            apart = self._evaluator(trainer).score(trainer.state.released, scorer.split, task)
        released = held_out_scores.released(data, gate, task, self._subgroups(stage.plan), apart)
        receipt = gate.receipt(trainer.step)
        return Trained(stage, receipt, trainer.state, task, history, scores, released)

    def publish(self, trained: Trained) -> Result:
        result = hosts.from_leader(lambda: self._publisher(trained.stage).publish(trained))
        self._folder.finish(result)
        return result

    @functools.cached_property
    def network(self) -> Network:
        """As the run began, which may have been under other defaults."""
        asked = self.asked.within(self.home.private)
        return sameness.require(self.home.path, self._begun, asked, identity.of(asked.config))

    @functools.cached_property
    def _folder(self) -> SharedFolder:
        return SharedFolder(self.home)

    @functools.cached_property
    def _begun(self) -> RunRecord | None:
        return self._folder.begun()

    def _new(self) -> Planned:
        """Solved once for all hosts, since their accountants might round differently."""
        data = self.network.data
        self.network.refuse_doubts()
        plan = self.plan_from_search or Plan.from_json(
            hosts.from_leader(lambda: data.solve().as_stored())
        )
        data.require_sound_parent()
        return Planned(self.network, plan, whitens_once=True)

    def _resumed(self, begun: RunRecord) -> Planned:
        """A resumed run keeps its plan, even if a later solver would round σ differently."""
        stage = Planned(self.network, Plan.from_json(begun["plan"]), whitens_once=True)
        data = self.network.data
        for doubt in self.network.doubts:
            console.warn(f"A new run would be refused, but this one has begun. {doubt}")
        if begun["cached_features"] != stage.pipeline.caches_features:
            raise UserError(
                "This run trains a head, on cached features with one host and without them with "
                "several, so it cannot move between the two. Resume it as it began."
            )
        resuming.require_safe(
            self.home.path, begun, data.gate.for_the_owner(), lambda: stage.recipe
        )
        data.require_sound_parent()
        return stage

    def _record(self, stage: Planned) -> RunRecord:
        """Written at every start, so that a resume adds the fingerprints that it lacked."""
        begun, data = self._begun, self.network.data
        caveats = caveats_of(data.lineage) + [CANDIDATE] * bool(self.plan_from_search)
        run_id = (begun and begun["id"]) or (self.sweep and self.sweep.id) or account.new_id()
        settings = identity.of(self.asked.config)
        settled = {"privacy.delta": stage.plan.delta, **data.kept["settled"]}
        return {
            # The paths are today's, since the data may have moved.
            "settings": settings | identity.without_places(begun["settings"] if begun else {}),
            "kept": {**data.kept, "settled": settled},
            "fingerprints": (begun["fingerprints"] if begun else {}) | self.network.fingerprints,
            "evaluation": data.evaluation_fingerprint,
            "plan": stage.plan.as_stored(),
            "caveats": begun["caveats"] if begun else caveats,
            "cached_features": stage.pipeline.caches_features,
            "drawn": begun["drawn"] if begun else [],
            "subgroups": self._subgroups(stage.plan),
            **self._spending(stage.plan, run_id).entered,
        }

    def _subgroups(self, plan: Plan) -> dict[str, list[str]]:
        if self._begun:
            return self._begun["subgroups"]
        is_broken_down = plan.scores_held_out and not self.plan_from_search
        return self.network.data.subgroups if is_broken_down else {}

    def _spending(self, plan: Plan, run_id: str) -> Spending:
        data = self.network.data
        return Spending(
            data.lineage,
            plan,
            data.is_public,
            data.merges_copies,
            folder=self.home.path,
            id=run_id,
            record=self._begun,
            was_entered=self.home.has_begun,
            sweeps_unit=self.sweep.unit if self.sweep else "",
        )

    def _begin(self, plan: Plan, record: RunRecord) -> None:
        # Its id and its ledgers are stored before its entry is, so a kill in between loses neither.
        home, data = self.home, self.network.data
        self._spending(plan, record["id"]).enter(lambda: home.keep_record(record))
        TrainedOn.of(data.gate.for_the_owner().listed).save(home.path, record["id"])
        home.begin(identity.resolved(data.config, plan.as_json(), data.is_public))

    def _opened(self, plan: Plan) -> Gate:
        has_updates = hosts.from_leader(self.home.checkpoints.folder.exists)
        drawn = self._begun["drawn"] if self._begun else ()
        return self.network.data.gate.opened(plan, self.home.private, has_updates, drawn)

    def _aims(self, gate: Gate) -> Aims:
        """The `task` settings, with the class weights that they call for measured."""

        def labels(split: Split) -> np.ndarray:
            cases = Cases.of(split, data.task)
            return np.asarray(cases.split.labels[cases.of_image])

        data, counts, weights = self.network.data, None, None
        if data.config.task.balance:
            counts = classes.class_counts(gate, len(data.classes), labels)
            weights = classes.class_weights(counts.at_least_their_noise, gate.plan.num_examples)
        sensitivity = data.config.task.sensitivity
        return Aims(counts, weights, sensitivity, data.positive_class, gate.plan.num_examples)

    def _calibration(self, gate: Gate, trainer: Trainer, aims: Aims) -> Calibration:
        evaluator, data = self._evaluator(trainer), self.network.data
        calibrator = data.task.calibrator(len(data.classes), aims)

        def evidence(split: Split) -> np.ndarray:
            rows = evaluator.summaries(
                trainer.state.released, split, data.task, calibrator.evidence
            )
            return np.asarray(rows[Cases.of(split, data.task).of_image])

        return classes.calibration(gate, calibrator, evidence)

    def _evaluator(self, trainer: Trainer) -> Evaluator:
        """A user's model might mix a batch's images, and one record then move others' scores."""
        evaluator = scoring.evaluator_for(trainer.updater)
        return dataclasses.replace(evaluator, batch_size=1) if self._is_custom else evaluator

    @property
    def _is_custom(self) -> bool:
        return isinstance(self.network.blueprint.architecture, Custom)

    def _publisher(self, stage: Planned) -> Publisher:
        record = self.home.begun()
        assert record
        spending = dataclasses.replace(self._spending(stage.plan, record["id"]), record=record)
        return Publisher(stage, self.home, record, spending, self.sweep)

    def _bring_up_to_date(self, result: Result) -> None:
        """Writes a lost release again, and takes in any new ledger or `statement` settings."""
        begun, data = self._begun, self.network.data
        if begun and sameness.scored_other_data(begun, data):
            console.warn("Its figures are from other evaluation data; see `evaluate`.")
        if result["accuracy"] and {*data.settings.report_by} - {*result["by"]}:
            console.warn("Its figures are not broken down by data.report_by; see `evaluate`.")
        if begun and hosts.from_leader(lambda: self.home.lacks_release):
            stage = self._resumed(begun)
            gate = self._opened(stage.plan)
            hosts.from_leader(lambda: self._publisher(stage).release_again(gate))
        if begun:
            hosts.from_leader(lambda: self._enter_afterwards(begun))
        for row, callback in itertools.product(result["learning_curve"], self.callbacks):
            callback(dict(row))

    def _enter_afterwards(self, begun: RunRecord) -> None:
        run_id = begun["id"] or contents.Release(self.home.release).run_ids[0]
        spending = self._spending(Plan.from_json(begun["plan"]), run_id)
        if publishing.refresh(self.home, spending):
            self.home.keep_record({**begun, **spending.entered})
