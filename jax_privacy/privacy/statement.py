"""The privacy statement: its facts, the same in words, and a check that they agree."""

import dataclasses
import math
from typing import Any

import numpy as np

from jax_privacy.privacy import accounting, tradeoff
from jax_privacy.privacy.accounting import Guarantee
from jax_privacy.privacy.plan import Plan

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.1)
NOT_COVERED = (
    "The number of records N and the list of classes, which are taken to be public.",
    "How the training split was selected: the guarantee is for the records that are in it.",
    "Evaluation data, and every figure measured on it.",
    "Tuning: other runs on the same data spend budget of their own, and choosing among them leaks.",
    "The run's private/ folder: checkpoints, cached features, diagnostics and the secret.",
    "Running time and memory use, which depend on the batches that were drawn.",
    "Floating-point attacks: the proof is for real numbers, and the noise is rounded to float32.",
    "Whatever pretrained weights reveal of the data that they were trained on.",
)
# Versions of dp-accounting differ this much in an ε.
_TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Circumstances:
    """What a reviewer needs to know of a run, beyond its plan."""

    group_column: str
    images_per_group: int
    seeded: bool
    data: str
    data_is_public: bool
    pretrained: dict[str, str] | None
    caveats: tuple[str, ...]
    versions: dict[str, str]


def facts(plan: Plan, circumstances: Circumstances) -> dict[str, Any]:
    reasons = list(circumstances.caveats)
    if not math.isfinite(plan.epsilon):
        reasons.insert(0, "It was trained without noise, so it has no privacy guarantee.")
    if circumstances.seeded:
        reasons.append("privacy.seed was set: the guarantee fails against anyone who knows it.")
    grouped = bool(circumstances.group_column)
    return {
        **plan.as_json(),
        **_derived(plan),
        "releasable": not reasons,
        "not_releasable_because": reasons,
        "unit": "group" if grouped else "image",
        "group_column": circumstances.group_column or None,
        "images_per_group": circumstances.images_per_group if grouped else None,
        "neighbours": "add or remove one record",
        "sampling": "poisson",
        "randomness": "privacy.seed" if circumstances.seeded else "operating system",
        "data": circumstances.data,
        "data_is_public": circumstances.data_is_public,
        "pretrained": circumstances.pretrained,
        "not_covered": list(NOT_COVERED),
        "versions": circumstances.versions,
    }


def guarantee_in(record: dict[str, Any]) -> Guarantee:
    epsilon = math.inf if record["epsilon"] is None else record["epsilon"]
    return Guarantee(epsilon, record["delta"], record["accountant"])


def discrepancies(stated: dict[str, Any]) -> list[str]:
    """Where a statement's figures are not those that its own plan gives."""
    plan = Plan.from_json(stated)
    expected = {**plan.as_json(), **_derived(plan)}
    found = [
        f"{name} is stated as {stated[name]}, but works out as {value}"
        for name, value in expected.items()
        if not _agree(stated[name], value)
    ]
    is_void = not math.isfinite(plan.epsilon) or stated["randomness"] != "operating system"
    if stated["releasable"] and (is_void or stated["not_releasable_because"]):
        found.append("it is marked releasable, though it has no noise, a seed or a stated reason")
    return found


def _derived(plan: Plan) -> dict[str, Any]:
    rates = tradeoff.best_true_positive_rates(plan, np.array(FALSE_POSITIVE_RATES))
    by_name = {
        name: accounting.account(plan.mechanisms, plan.delta, name)
        for name in accounting.ACCOUNTANTS
    }
    return {
        # Null where an accountant has no figure of its own.
        **{
            f"epsilon_{name}": found.as_json()["epsilon"] if found.accountant == name else None
            for name, found in by_name.items()
        },
        "best_true_positive_rates": dict(
            zip(map(str, FALSE_POSITIVE_RATES), rates.tolist(), strict=True)
        ),
    }


def _agree(stated: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        return all(_agree(stated[key], value) for key, value in expected.items())
    if isinstance(expected, float) and isinstance(stated, int | float):
        return math.isclose(stated, expected, rel_tol=_TOLERANCE)
    return bool(stated == expected)
