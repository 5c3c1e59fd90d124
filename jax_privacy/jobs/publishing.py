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
from jax_privacy.errors import RunError
from jax_privacy.core import accounting, statistics
from jax_privacy.stored.ledger import Ledger
from jax_privacy.core.plan import Plan
from jax_privacy.release import contents, plain_words, readme
from jax_privacy.core import claims as statement
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.jobs import spending
from jax_privacy.stages import planning
from jax_privacy.stages.setup import Setup
from jax_privacy.jobs.folder.history import History
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.runtime import devices
from jax_privacy.stored.runs import RESULT_VERSION, Result
from jax_privacy.tasks import Metrics, Scores, Task, quality
from jax_privacy.tasks.calibration import Calibration
from jax_privacy.core.recipe import State

_REPORTED_PACKAGES = ("jax", "jaxlib", "dm-haiku", "optax", "dp-accounting", "randomgen", "numpy")


class Trained(NamedTuple):
    plan: Plan
    state: State
    # With its calibration, if the config asked for one.
    task: Task
    history: History
    # Of the released weights, if there is an evaluation split.
    scores: Scores | None


def publish(
    setup: Setup, trained: Trained, sweep: statement.OtherRuns | None, folder: RunFolder
) -> Result:
    plan, state, task, history, scores = trained
    blueprint = dataclasses.replace(setup.blueprint, task=task)
    circumstances = _circumstances(setup, folder, plan, sweep)
    stated = _release(setup, plan, _on_host(state), blueprint, circumstances, folder.release)
    found = report(setup, blueprint, stated, history.rows, scores, folder)
    figure = history.rows[-1].get
    metrics = scores.metrics if scores else Metrics(accuracy=None, accuracy_top5=None, loss=None)
    return {
        "format_version": RESULT_VERSION,
        **metrics,
        "accuracy_last": figure("accuracy_last"),
        "accuracy_top5_last": figure("accuracy_top5_last"),
        "loss_last": figure("loss_last"),
        **found,
        "evaluation_examples": scores.count if scores else 0,
        **plan.as_json(),
        "learning_curve": history.rows,
        "seconds": history.seconds,
        "examples_per_second": plan.examples / (history.seconds or np.inf),
        "releasable": stated["releasable"],
        "not_releasable_because": stated["not_releasable_because"],
    }


def keep(
    setup: Setup, plan: Plan, state: State, sweep: statement.OtherRuns | None, folder: RunFolder
) -> None:
    """Releases the model as it is now, with the ε spent so far. It is not yet calibrated."""
    step = int(devices.first_copy(state.step))
    if contents.Release.is_whole(folder.kept(step)):
        return
    spent = tuple(each for each in plan.others if each.name != statistics.CALIBRATION)
    so_far = dataclasses.replace(plan, steps=step, others=spent)
    circumstances = _circumstances(setup, folder, so_far, _with_the_rest(sweep, plan, so_far))
    _release(setup, so_far, _on_host(state), setup.blueprint, circumstances, folder.kept(step))


def release_again(
    setup: Setup, plan: Plan, sweep: statement.OtherRuns | None, folder: RunFolder
) -> None:
    """For a finished run whose release was deleted. Nothing is drawn, so nothing is spent."""
    found = folder.checkpoints.restore(setup.recipe(plan).state_shapes)
    begun, calibration = folder.begun(), folder.calibration()
    if (
        not (begun and begun["id"])
        or not (found and found[0].step == plan.steps)
        or (planning.calibrates(setup.config) and not calibration)
    ):
        raise RunError(
            f"{folder.release} is missing, or a file of it is, and private/ lacks what it was made "
            "from. Restore it from a backup: a new run would spend the budget again."
        )
    task = dataclasses.replace(
        setup.blueprint.task,
        calibration=Calibration.from_json(calibration) if calibration else None,
    )
    blueprint = dataclasses.replace(setup.blueprint, task=task)
    circumstances = _circumstances(setup, folder, plan, sweep)
    _release(setup, plan, found[0], blueprint, circumstances, folder.release)
    _restate_report(folder)
    console.say(f"{folder.release} was missing, and is written again from the last checkpoint.")


def _on_host(state: State) -> State:
    on_host: State = devices.first_copy(state._replace(optimizer=()))
    return on_host


def restate(
    folder: RunFolder, ledger: Ledger | None, sweep: statement.OtherRuns | None = None
) -> None:
    """Brings the totals that are given up to date, in the release and in every kept model."""
    whole = Plan.from_json(contents.Release(folder.release).statement())
    for place in (folder.release, *filter(contents.Release.is_whole, folder.all_kept())):
        release, changes = contents.Release(place), dict[str, Any]()
        plan = Plan.from_json(release.statement())
        if sweep:
            changes["sweep"] = _with_the_rest(sweep, whole, plan)
        if ledger:
            changes["ledger"] = spending.around(ledger, release.run_ids, plan)
        contents.restate(release, **changes)
    _restate_report(folder)


def reword(config: ConfigDict, folder: RunFolder) -> None:
    """Gives a finished run's statements those of the `statement` settings that are not blank."""
    given = {name: text for name, text in config.statement.items() if text.strip()}
    for place in (folder.release, *filter(contents.Release.is_whole, folder.all_kept())):
        before = (release := contents.Release(place)).statement()
        contents.restate(release, particulars={**before["particulars"], **given})
        if release.statement() != before:
            console.say(f"The statement in {place} now has these statement settings.")
    _restate_report(folder)


def _restate_report(folder: RunFolder) -> None:
    """The report shows the hash that a reviewer signs, so it must follow the statement."""
    html, release = folder.report(), contents.Release(folder.release)
    stated = release.statement()
    if html and release.stated.has_todays_wording and stated["statement_sha256"] not in html:
        with _if_installed("report.html still has the earlier statement"):
            from jax_privacy.report import page

            folder.write_report(page.restated(html, stated))


def _with_the_rest(
    sweep: statement.OtherRuns | None, whole: Plan, part: Plan
) -> statement.OtherRuns | None:
    """A sweep's total counts a run in full, even in the statement of a model from its middle."""
    rest = accounting.remainder(whole.events, part.events, "the rest of this run")
    return sweep and dataclasses.replace(sweep, others=(*sweep.others, *rest))


def _release(
    setup: Setup,
    plan: Plan,
    state: State,
    blueprint: Blueprint,
    circumstances: statement.Circumstances,
    place: Path,
) -> statement.Statement:
    if int(state.step) != plan.steps:
        raise RunError("The updates taken are not those of the plan, so nothing is released.")
    weights = setup.pipeline.for_release(state.released)
    return contents.write(
        place,
        weights,
        blueprint.as_json() | blueprint.probe(weights),
        readme.text(blueprint),
        statement.facts(plan, circumstances),
        setup.lineage.public_images(plan, setup.data_settings, lambda _: setup.data),
    )


def report(
    setup: Setup,
    blueprint: Blueprint,
    stated: statement.Statement,
    rows: list[dict[str, Any]],
    scores: Scores | None,
    folder: RunFolder,
) -> quality.Quality:
    """Assesses the scores on the setup's evaluation split, and writes report.html."""
    task = blueprint.task
    found = quality.UNMEASURED
    if scores and (split := setup.data.evaluation):
        positive = task.calibration.positive if task.calibration else setup.positive_class
        with _if_installed("The AUC and the other scores were left out"):
            found = quality.assess(
                scores, blueprint.classes, split.record_numbers, split.attributes, positive
            )
    with _if_installed("report.html was not written"):
        importlib.import_module("sklearn")  # Without it, `found` has nothing to show.
        from jax_privacy.report import page

        folder.write_report(page.render(rows, scores, found, blueprint, stated))
    return found


@contextlib.contextmanager
def _if_installed(otherwise: str) -> Iterator[None]:
    """A GPU node with no network may have only the essentials, and must still finish its run."""
    try:
        yield
    except ModuleNotFoundError as error:
        console.warn(f"{otherwise}, since {error.name} is not installed.")


def particulars(setup: Setup, run_id: str) -> statement.Particulars:
    given = setup.config.statement
    return {
        "owner": given.owner,
        "dataset": given.dataset,
        "purpose": given.purpose,
        "person": given.person.strip() or plain_words.person_of(setup.group_name),
        "date": files.today(),
        "run_ids": [run_id, *setup.lineage.run_ids],
    }


def versions() -> dict[str, str]:
    own = {"jax-privacy-images": jax_privacy.__version__, "python": platform.python_version()}
    return own | {name: importlib.metadata.version(name) for name in _REPORTED_PACKAGES}


def _circumstances(
    setup: Setup, folder: RunFolder, plan: Plan, sweep: statement.OtherRuns | None
) -> statement.Circumstances:
    config = setup.config
    begun = folder.begun()
    assert begun is not None
    origin, given = None, particulars(setup, begun["id"])
    if setup.pretrained:
        digest = begun["fingerprints"]["pretrained weights"]
        origin = statement.Origin(source=setup.pretrained.source, sha256=digest)
    circumstances = statement.Circumstances(
        setup.group_name,
        config.data.images_per_group,
        seeded=config.privacy.seed is not None,
        data=config.data.name,
        data_is_public=setup.data.public,
        pretrained=origin,
        caveats=tuple(begun["caveats"]),
        versions=versions(),
        size_is_hidden=plan.hides_size or config.data.num_examples is not None,
        classes_are_declared=setup.data.classes_are_declared,
        merges_copies=setup.data.merges_copies,
        has_unknown_ancestor=False,
        sweep=sweep,
        ledger=spending.around(
            spending.ledger_of(config, begun["id"], begun["ledger"]), given["run_ids"], plan
        ),
        clipping=config.privacy.clipping if config.privacy.clip_function is None else "custom",
        particulars=given,
    )
    return setup.lineage.with_parents_limits(plan, circumstances)
