"""Finishing a run: its release, its report and its result."""

import importlib.metadata
import platform
from typing import Any

import numpy as np

import jax_privacy
from jax_privacy import files
from jax_privacy.errors import RunError
from jax_privacy.privacy.plan import Plan
from jax_privacy.release import contents, statement
from jax_privacy.runs.assembly import lineage
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runs.folder.history import History
from jax_privacy.runs.folder.run_folder import RunFolder
from jax_privacy.runs.report import page
from jax_privacy.runtime import devices
from jax_privacy.training.evaluation import Scores
from jax_privacy.training.recipe import State

_REPORTED_PACKAGES = ("jax", "jaxlib", "dm-haiku", "optax", "dp-accounting", "randomgen", "numpy")


def publish(
    setup: Setup,
    folder: RunFolder,
    plan: Plan,
    sweep: statement.Sweep | None,
    state: State,
    history: History,
    scores: Scores | None,
) -> dict[str, Any]:
    """Returns what result.json holds."""
    if int(devices.first_copy(state.step)) != plan.steps:
        raise RunError("The updates taken are not those of the plan, so nothing is released.")
    facts = contents.write(
        folder.release,
        setup.fixed_body() | devices.first_copy(state.released),
        setup.blueprint.as_json(),
        statement.facts(plan, _circumstances(setup, folder, plan, sweep)),
        lineage.public_images(setup.config, plan, setup.data_settings, lambda _: setup.data),
    )
    html = page.render(history.rows, scores, setup.data.classes, facts)
    files.write_atomically(folder.path / "report.html", html)
    figures = ("accuracy", "accuracy_top5", "loss")
    return {
        **{
            name + end: history.rows[-1].get(name + end)
            for end in ("", "_last")
            for name in figures
        },
        "evaluation_examples": scores.count if scores else 0,
        **plan.as_json(),
        "seconds": history.seconds,
        "examples_per_second": plan.batch_size * plan.steps / (history.seconds or np.inf),
        "releasable": facts["releasable"],
        "not_releasable_because": facts["not_releasable_because"],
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
        origin = {"source": setup.pretrained.source, "sha256": digest}
    circumstances = statement.Circumstances(
        config.data.group_column,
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
    return lineage.with_parents_limits(config, plan, circumstances)
