"""Whether correlated noise would help a plan, by the noise that is left in the running sum."""

import dataclasses

import numpy as np
import scipy.signal

from jax_privacy.core import mechanisms
from jax_privacy.core.plan import Plan
from jax_privacy.stages.solve import solve

_MOST_STEPS, _MOST_BANDS = 10**6, 256
# A smaller saving is lost in the differences between runs.
_WORTHWHILE = 0.9


def running_noise(plan: Plan) -> float:
    """The root mean square, over the updates, of the noise in the sum of all updates so far."""
    response = scipy.signal.lfilter([1.0], plan.mechanism.coefficients, np.ones(plan.steps))
    return float(plan.noise_multiplier * np.sqrt(np.cumsum(response**2).mean()))


def advice(plan: Plan) -> str:
    """For a plain private plan that has room for bands; otherwise nothing."""
    most = min(plan.num_examples // plan.batch_size, plan.steps, _MOST_BANDS)
    is_plain = (
        plan.bands == 1 and not (plan.schedule or plan.noise_schedule) and plan.noise_multiplier
    )
    if not is_plain or most < 2 or plan.steps > _MOST_STEPS or not 0 < plan.epsilon < 100:
        return ""
    best, share = 1, 1.0
    while best < most:
        bands = min(2 * best, most)
        banded = dataclasses.replace(plan, mechanism=mechanisms.of(bands=bands))
        found = running_noise(solve(banded, "noise_multiplier", plan.epsilon)) / running_noise(plan)
        if found >= share:
            break
        best, share = bands, found
    if share > _WORTHWHILE:
        return "would not help: sampling already hides as much"
    return f"privacy.bands={best} would leave {share:.0%} of the noise in the updates' running sum"
