"""The curves that membership tests measured, on log axes, under the one that the plan allows."""

import io
import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from jax_privacy.core.plan import Plan
from jax_privacy.core.tradeoff import best_true_positive_rates
from jax_privacy.tasks.resampling import roc_curve


def draw(plan: Plan, tests: Mapping[str, np.ndarray], is_member: np.ndarray, title: str) -> bytes:
    """A PNG. Each test has a score for each record, which is high if it seems to be a member."""
    # Further left, a rate rests on fewer than ten records and is mostly chance.
    lowest = min(10 / max((~is_member).sum(), 1), 0.1)
    rates = np.geomspace(lowest, 1, 200)
    figure = Figure(figsize=(5.6, 4.6), layout="constrained")
    axes = figure.subplots()
    if math.isfinite(plan.epsilon):
        most = best_true_positive_rates(plan, rates)
        axes.loglog(rates, most, color="black", label=f"Promised limit: {plan.guarantee}")
    for name, scores in tests.items():
        axes.loglog(*roc_curve(is_member, scores), label=f"{name}, with sampling error")
    axes.loglog(rates, rates, ":", color="grey", label="Guessing")
    axes.set(xlim=(lowest, 1), ylim=(lowest, 1.05), title=title)
    axes.set(xlabel="False positives", ylabel="True positives")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(png := io.BytesIO(), format="png", dpi=130)
    return png.getvalue()
