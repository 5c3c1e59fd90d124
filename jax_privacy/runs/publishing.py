"""Finishing a run: its release, its report and its result."""

import dataclasses
import importlib.metadata
import platform
from typing import NamedTuple

import numpy as np

import jax_privacy
from jax_privacy import console
from jax_privacy.errors import RunError
from jax_privacy.privacy.plan import Plan
from jax_privacy.release import contents, readme, statement
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runs.folder.formats import RESULT_VERSION, Result
from jax_privacy.runs.folder.history import History
from jax_privacy.runs.folder.run_folder import RunFolder
from jax_privacy.runtime import devices
from jax_privacy.tasks import Metrics, Scores, Task, quality
from jax_privacy.training.recipe import State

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
    setup: Setup, trained: Trained, sweep: statement.Sweep | None, folder: RunFolder
) -> Result:
    plan, state, task, history, scores = trained
    blueprint = dataclasses.replace(setup.blueprint, task=task)
    if int(devices.first_copy(state.step)) != plan.steps:
        raise RunError("The updates taken are not those of the plan, so nothing is released.")
    stated = contents.write(
        folder.release,
        setup.pipeline.fixed_weights | devices.first_copy(state.released),
        blueprint.as_json(),
        readme.text(blueprint),
        statement.facts(plan, _circumstances(setup, folder, plan, sweep)),
        setup.lineage.public_images(plan, setup.data_settings, lambda _: setup.data),
    )
    found = quality.UNMEASURED
    if scores and (split := setup.data.evaluation):
        positive = task.calibration.positive if task.calibration else setup.positive_class
        found = quality.assess(
            scores, blueprint.classes, split.record_numbers, split.attributes, positive
        )
    try:
        from jax_privacy.runs.report import page
    except ModuleNotFoundError as error:  # A GPU node with no network may have only the essentials.
        console.warn(f"report.html was not written, since {error.name} is not installed.")
    else:
        folder.write_report(page.render(history.rows, scores, found, blueprint, stated))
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
        "seconds": history.seconds,
        "examples_per_second": plan.batch_size * plan.steps / (history.seconds or np.inf),
        "releasable": stated["releasable"],
        "not_releasable_because": stated["not_releasable_because"],
    }


def versions() -> dict[str, str]:
    own = {"jax-privacy-images": jax_privacy.__version__, "python": platform.python_version()}
    return own | {name: importlib.metadata.version(name) for name in _REPORTED_PACKAGES}


def _circumstances(
    setup: Setup, folder: RunFolder, plan: Plan, sweep: statement.Sweep | None
) -> statement.Circumstances:
    config = setup.config
    begun = folder.begun()
    assert begun is not None
    origin = None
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
        size_is_declared=config.data.num_examples is not None,
        classes_are_declared=setup.data.classes_are_declared,
        merges_copies=setup.data.merges_copies,
        has_unknown_ancestor=False,
        sweep=sweep,
    )
    return setup.lineage.with_parents_limits(plan, circumstances)
