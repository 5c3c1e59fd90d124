"""The trade-off curve that an audit measured, under the one that the plan promises."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jax_privacy.core.plan import Plan
from jax_privacy.core.tradeoff import best_true_positive_rates
from jax_privacy.jobs.audit.bound import CONFIDENCE
from jax_privacy.tasks.resampling import roc_curve


def write(plan: Plan, scores: np.ndarray, included: np.ndarray, epsilon: float, path: Path) -> None:
    false, true = roc_curve(included, scores)
    # Further left, a rate rests on fewer than ten canaries and is mostly chance.
    lowest = min(20 / len(scores), 0.1)
    rates = np.geomspace(lowest, 1, 200)
    figure = Figure(figsize=(5.6, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.loglog(
        rates, best_true_positive_rates(plan, rates), label=f"Promised limit: {plan.guarantee}"
    )
    axes.loglog(false, true, label=f"Measured on {len(scores):,} canaries, with sampling error")
    axes.loglog(rates, rates, ":", color="grey", label="Guessing")
    axes.set(
        xlim=(lowest, 1), ylim=(lowest, 1.05), xlabel="False positives", ylabel="True positives"
    )
    axes.set_title(f"ε ≥ {math.floor(epsilon * 100) / 100:.2f} at {CONFIDENCE:.0%} confidence")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=130)
