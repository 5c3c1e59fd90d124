"""An attack from start to end. Its shadow models are a sweep, inside its private/ folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jax_privacy import console, files
from jax_privacy.core.claims import FALSE_POSITIVE_RATES
from jax_privacy.core.plan import Plan
from jax_privacy.core.tradeoff import best_true_positive_rates
from jax_privacy.data.dataset import Dataset
from jax_privacy.errors import RunError, UserError
from jax_privacy.jobs import lifecycle, roc_plot
from jax_privacy.jobs.attack import lira
from jax_privacy.jobs.ledgers import OFF
from jax_privacy.jobs.sweep import definition, execution, results, running, survey
from jax_privacy.release.classifier import Classifier
from jax_privacy.release.contents import Release
from jax_privacy.release.trained_on import TrainedOn
from jax_privacy.stages.data import Asked, Data
from jax_privacy.tasks.resampling import roc_curve

RESULT, VERSION = "attack.json", 1
_MOST_SHADOWS = 1024
# No shadow leaves private/, so none is scored, kept in mid-run or entered in a ledger.
_OF_A_SHADOW = {
    "privacy.ledger": OFF,
    "privacy.total_epsilon": None,
    "privacy.release_scores": False,
    "data.report_by": (),
    "data.report_values": (),
    "training.cap_batch_size": True,
    "training.keep_every": 0,
}


def shadows(source: str, overrides: Mapping[str, Any], count: int) -> definition.Experiment | None:
    if not count:
        return None
    if not 2 <= count <= _MOST_SHADOWS:
        raise UserError(f"--shadows is {count}. It must be from 2 to {_MOST_SHADOWS:,}.")
    stated = {"title": "Shadows", "config": source, "grid": {"data.shadow": range(1, count + 1)}}
    return definition.build(stated, {**overrides, **_OF_A_SHADOW}, seeds=1)


def run(
    release: Release,
    config: ConfigDict,
    folder: Path,
    sweep: definition.Experiment | None,
    slurm: execution.Slurm,
) -> dict[str, Any]:
    """Writes attack.json and attack.png. The same call again resumes the shadows, or adds more."""
    if sweep:
        survey.leave_the_gpus()
    with lifecycle.claim(folder, RESULT):
        data = Data.of(Asked(config)).gate.for_the_owner()
        records = _Records(data, config)
        target, is_member = records.confidences(release), records.trained_by(release)
        if is_member.all() or not is_member.any():
            raise UserError(
                f"The model was trained on {'all' if is_member.any() else 'none'} of these "
                "records. Give the config and the flags that it was trained with."
            )
        stated = release.statement()
        plan, marker = Plan.from_json(stated), {"weights_sha256": stated["weights_sha256"]}
        files.write_json(folder / "private" / RESULT, marker, VERSION)
        by_method = {"loss threshold": target}
        if sweep:
            trained = _trained(sweep, folder / "private" / "shadows", slurm)
            was_in = np.stack([records.trained_by(each) for each in trained])
            seen = np.stack([records.confidences(each) for each in trained])
            in_play = was_in.any(axis=0) & ~was_in.all(axis=0)
            target, is_member = target[in_play], is_member[in_play]
            ratios = lira.scores(target, seen[:, in_play], was_in[:, in_play])
            by_method = {"LiRA": ratios, "loss threshold": target}
        found = _figures(plan, by_method, is_member)
        found |= {"shadows": len(sweep.rows) if sweep else 0, "data_is_public": data.public}
        mode = files.ANYONE if data.public else files.OWNER_ONLY
        picture = roc_plot.draw(plan, by_method, is_member, "Membership inference")
        files.write_atomically(folder / "attack.png", picture, mode)
        files.write_json(folder / RESULT, found, VERSION, mode)
    return found


class _Records:
    """Those of both splits. A person has the mean of their images' confidences."""

    def __init__(self, data: Dataset, config: ConfigDict) -> None:
        if data.evaluation is None:
            raise UserError(
                "An attack needs records that were not trained on. Set data.eval_split."
            )
        self._splits, self._classes, self._config = (
            (data.train, data.evaluation),
            data.classes,
            config,
        )
        ids = np.concatenate([each.record_ids for each in self._splits])
        self._owners = np.unique(ids, return_inverse=True)[1]

    def confidences(self, release: Release) -> np.ndarray:
        model = Classifier(release, self._config)
        losses = np.concatenate([model.losses_on(x, self._classes) for x in self._splits])
        return self._means(lira.confidences(losses))

    def trained_by(self, release: Release) -> np.ndarray:
        if trained_on := TrainedOn.beside(release):
            return self._means(np.concatenate([trained_on.has(x) for x in self._splits])) > 0
        console.say("The model's run folder is not at hand, so the config says what it trained on.")
        return self._means(np.arange(len(self._owners)) < len(self._splits[0])) > 0

    def _means(self, of_images: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(self._owners, of_images) / np.bincount(self._owners))


def _trained(sweep: definition.Experiment, folder: Path, slurm: execution.Slurm) -> list[Release]:
    if unfinished := running.run(sweep, folder, slurm):
        raise RunError(f"{unfinished} shadow model(s) did not finish. Run the same command again.")
    names = [name for row in results.read(folder).rows for name in row.results]
    return [Release.open(folder / "runs" / name) for name in names]


def _figures(plan: Plan, by_method: dict[str, np.ndarray], is_member: np.ndarray) -> dict[str, Any]:
    """The first method's are the headline."""
    rates, methods = np.array(FALSE_POSITIVE_RATES), {}

    def by_rate(found: np.ndarray) -> dict[str, float]:
        return dict(zip(map(str, FALSE_POSITIVE_RATES), found.tolist(), strict=True))

    for name, scores in by_method.items():
        false, true = roc_curve(is_member, scores)
        reached = true[np.searchsorted(false, rates + 1e-12) - 1]
        methods[name] = {
            "auc": float(np.trapezoid(true, false)),
            "true_positive_rates": by_rate(reached),
        }
    return {
        "method": (first := next(iter(methods))),
        **methods[first],
        "by_method": methods,
        "promised_rates": by_rate(best_true_positive_rates(plan, rates)),
        **plan.guarantee.as_json(),
        "members": int(is_member.sum()),
        "others": int((~is_member).sum()),
    }
