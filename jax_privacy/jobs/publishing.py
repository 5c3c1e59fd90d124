"""Finishing a run: its release, its report and its result."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

import jax_privacy
from jax_privacy import console, files
from jax_privacy.core import claims
from jax_privacy.core.gate import Gate
from jax_privacy.core.plan import Plan
from jax_privacy.core.recipe import State
from jax_privacy.errors import RunError
from jax_privacy.jobs import held_out_scores
from jax_privacy.jobs.folder.history import History
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.spending import Spending
from jax_privacy.release import card, contents, plain_words, readme
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.runtime import devices
from jax_privacy.stages import planning
from jax_privacy.stages.data import Data
from jax_privacy.stages.planned import Planned
from jax_privacy.stored.runs import RESULT_VERSION, Result, RunRecord
from jax_privacy.tasks import Metrics, Scores, Task, quality
from jax_privacy.tasks.calibration import Calibration
from jax_privacy.training.evaluation import Cases

_REPORTED_PACKAGES = ("jax", "jaxlib", "dm-haiku", "optax", "randomgen", "numpy", "scipy")


class Trained(NamedTuple):
    """A run after its last update: all that its release, report and result are made from."""

    stage: Planned
    receipt: claims.Receipt
    state: State
    # With its calibration, if the config asked for one.
    task: Task
    history: History
    # Of the released weights, if there is an evaluation split.
    scores: Scores | None
    # scores.json, if the plan has one.
    released: dict[str, Any] | None


class InSweep(NamedTuple):
    """A run's id and unit in its sweep's account, and the runs that it is counted with."""

    id: str
    unit: str
    counted: claims.Counted


@dataclasses.dataclass(frozen=True)
class Publisher:
    """Writes the releases of one run, on the leading host."""

    stage: Planned
    folder: RunFolder
    record: RunRecord
    spending: Spending
    sweep: InSweep | None

    def publish(self, trained: Trained) -> Result:
        stage, receipt, state, task, history, scores, released = trained
        if receipt.plan != stage.plan:
            raise RunError("What was drawn is not what was planned, so nothing is released.")
        blueprint = dataclasses.replace(stage.network.blueprint, task=task)
        stated = self._release(receipt, _on_host(state), blueprint, self.folder.release, released)
        found = report(stage.network.data, blueprint, stated, history.rows, scores, self.folder)
        figure = history.rows[-1].get
        metrics = (
            scores.metrics if scores else Metrics(accuracy=None, accuracy_top5=None, loss=None)
        )
        return {
            "format_version": RESULT_VERSION,
            **metrics,
            "accuracy_last": figure("accuracy_last"),
            "accuracy_top5_last": figure("accuracy_top5_last"),
            "loss_last": figure("loss_last"),
            **found,
            "evaluation_examples": scores.count if scores else 0,
            **stage.plan.as_json(),
            "learning_curve": history.rows,
            "seconds": history.seconds,
            "examples_per_second": stage.plan.examples / (history.seconds or np.inf),
            "releasable": stated["releasable"],
            "not_releasable_because": stated["not_releasable_because"],
        }

    def keep(self, receipt: claims.Receipt, state: State) -> None:
        """Releases the model as it is now, with the ε spent so far. It is not yet calibrated."""
        place = self.folder.kept(receipt.plan.steps)
        if not contents.Release.is_whole(place):
            self._release(receipt, _on_host(state), self.stage.network.blueprint, place)

    def release_again(self, gate: Gate) -> None:
        """For a finished run whose release was deleted. Nothing is drawn, so nothing is spent."""
        folder, plan, blueprint = self.folder, self.stage.plan, self.stage.network.blueprint
        found = folder.checkpoints.restore(self.stage.recipe.state_shapes)
        calibration, receipt = folder.calibration(), gate.receipt(plan.steps)
        if not (
            self.record["id"]
            and found
            and (int(found[0].step), receipt.plan) == (plan.steps, plan)
            and (calibration or not planning.calibrates(self.stage.config))
        ):
            raise RunError(
                f"{folder.release} is missing, or a file of it is, and private/ lacks what it was "
                "made from. Restore it from a backup: a new run would spend the budget again."
            )
        task = dataclasses.replace(
            blueprint.task, calibration=Calibration.from_json(calibration) if calibration else None
        )
        data, blueprint = self.stage.network.data, dataclasses.replace(blueprint, task=task)
        released = held_out_scores.released(data, gate, task, self.record["subgroups"], None)
        self._release(receipt, found[0], blueprint, folder.release, released)
        _restate_report(folder)
        console.say(f"{folder.release} was missing, and is written again from the last checkpoint.")

    def _release(
        self,
        receipt: claims.Receipt,
        state: State,
        blueprint: Blueprint,
        place: Path,
        scores: dict[str, Any] | None = None,
    ) -> claims.Statement:
        if int(state.step) != receipt.plan.steps:
            raise RunError(
                "The updates taken are not those of the receipt, so nothing is released."
            )
        data, weights = self.stage.network.data, self.stage.pipeline.for_release(state.released)
        return contents.write(
            place,
            weights,
            blueprint.as_json() | blueprint.probe(weights),
            texts(blueprint, scores),
            claims.claims(receipt, self._details(receipt.plan)),
            data.lineage.public_images(
                receipt.plan, data.settings, lambda _: data.gate.for_the_owner()
            ),
        )

    def _details(self, plan: Plan) -> claims.RunDetails:
        data, config, origin = self.stage.network.data, self.stage.config, None
        if data.pretrained:
            digest = self.record["fingerprints"]["pretrained weights"]
            origin = claims.Origin(source=data.pretrained.source, sha256=digest)
        is_reshaped = config.privacy.clip_function or config.training.record_gradient
        details = claims.RunDetails(
            data.group_name,
            config.data.images_per_group,
            data=config.data.name,
            data_is_public=data.is_public,
            pretrained=origin,
            caveats=tuple(self.record["caveats"]),
            versions=versions(),
            size_is_hidden=plan.hides_size or config.data.num_examples is not None,
            classes_are_declared=data.classes_are_declared,
            merges_copies=data.merges_copies,
            has_unknown_ancestor=False,
            clipping="custom" if is_reshaped else config.privacy.clipping,
            particulars=owner_notes(data, self.spending.id),
            runs=(),
        )
        details = with_runs(details, self.spending, plan)
        details = details.counting("sweep", self.sweep and self.sweep.counted)
        return data.lineage.with_parents_limits(plan, details)


def texts(blueprint: Blueprint, scores: dict[str, Any] | None) -> dict[str, str]:
    return {contents.README: readme.text(blueprint, scores), **card.files_of(scores)}


def with_runs(details: claims.RunDetails, spending: Spending, plan: Plan) -> claims.RunDetails:
    """Counting this plan, its ancestors and its ledger. No path of the owner's is stated."""
    runs = tuple(dataclasses.replace(each, folder="") for each in spending.entries(plan))
    details = dataclasses.replace(details, runs=runs)
    return details.counting("ledger", spending.ledgers.counted(spending.id))


def _on_host(state: State) -> State:
    on_host: State = devices.first_copy(state._replace(optimizer=()))
    return on_host


def refresh(folder: RunFolder, spending: Spending) -> bool:
    """For a finished run or search: enters it in any ledger that lacks it, and returns if it did.

    Its statement, which someone may have signed, changes only for a ledger that is newly named or
    for `statement` settings that are new.
    """
    ledgers, before = spending.ledgers, spending.record and spending.record["ledger"]
    if is_new := ledgers.lack(spending.id) or spending.entered["ledger"] != before:
        spending.enter(is_spent=True)
    notes = new_notes(folder, spending.lineage.config)
    if notes or (is_new and ledgers.named):
        restate(folder, ledgers.counted(spending.id), notes=notes)
    if notes:
        console.say(f"The statement in {folder.release} now has these statement settings.")
    return is_new


def new_notes(folder: RunFolder, config: ConfigDict) -> dict[str, str]:
    """The `statement` settings that are not blank, and not in the release yet."""
    given = {name: text for name, text in config.statement.items() if text.strip()}
    stated: Any = given and contents.Release(folder.release).statement()["particulars"]
    return {name: text for name, text in given.items() if text != stated[name]}


def restate(
    folder: RunFolder,
    ledger: claims.Counted | None,
    sweep: claims.Counted | None = None,
    notes: Any = None,
) -> None:
    """Brings what is given up to date, in the release and in every kept model."""

    def change(details: claims.RunDetails) -> claims.RunDetails:
        details = details.counting("ledger", ledger).counting("sweep", sweep)
        reworded: Any = {**details.particulars, **(notes or {})}
        return dataclasses.replace(details, particulars=reworded)

    for release in folder.releases():
        contents.restate(release, change)
    _restate_report(folder)


def _restate_report(folder: RunFolder) -> None:
    """The report shows the hash that a reviewer signs, so it must follow the statement."""
    html, release = folder.report(), contents.Release(folder.release)
    stated = release.statement()
    if html and release.stated.has_todays_wording and stated["statement_sha256"] not in html:
        with _if_installed("report.html still has the earlier statement"):
            from jax_privacy.report import page

            folder.write_report(page.restated(html, stated))


def report(
    data: Data,
    blueprint: Blueprint,
    stated: claims.Statement,
    rows: list[dict[str, Any]],
    scores: Scores | None,
    folder: RunFolder,
) -> quality.Quality:
    """Assesses the scores on the evaluation split, and writes report.html and the owner's list."""
    task = blueprint.task
    found = quality.UNMEASURED
    if scores and (split := data.gate.for_the_owner().evaluation):
        positive = task.calibration.positive if task.calibration else data.positive_class
        cases = Cases.of(split, task).split
        found = quality.assess(
            scores, blueprint.classes, cases.record_numbers, cases.attributes, positive
        )
    if not data.is_public:
        held_out_scores.list_records(data, task, scores, folder.private)
    with _if_installed("report.html was not written"):
        from jax_privacy.report import page

        released = contents.Release(folder.release).scores()
        folder.write_report(page.render(rows, scores, found, blueprint, stated, released))
    return found


@contextlib.contextmanager
def _if_installed(otherwise: str) -> Iterator[None]:
    """A GPU node with no network may have only the essentials, and must still finish its run."""
    try:
        yield
    except ModuleNotFoundError as error:
        console.warn(f"{otherwise}, since {error.name} is not installed.")


def owner_notes(data: Data, run_id: str) -> claims.OwnerNotes:
    given = data.config.statement
    return {
        "owner": given.owner,
        "dataset": given.dataset,
        "purpose": given.purpose,
        "person": given.person.strip() or plain_words.person_of(data.group_name),
        "date": files.today(),
        "run_ids": [run_id, *data.lineage.run_ids],
    }


def versions() -> dict[str, str]:
    own = {"jax-privacy-images": jax_privacy.__version__, "python": platform.python_version()}
    return own | {name: importlib.metadata.version(name) for name in _REPORTED_PACKAGES}
