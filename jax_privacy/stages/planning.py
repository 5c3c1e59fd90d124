"""From a config to its plan."""

import bisect
import copy
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.core import held_out, mechanisms, statistics
from jax_privacy.core.accounting import MOST_STEPS, NOISE_RANGE, Event, Spend, sigma_for
from jax_privacy.core.plan import RECORD_COUNT, Plan
from jax_privacy.data import dataset, doubts
from jax_privacy.data.dataset import Overview
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import arrays as array_source
from jax_privacy.errors import UserError
from jax_privacy.measuring import feature_statistics
from jax_privacy.models.registry import NETWORKS
from jax_privacy.release.contents import Release
from jax_privacy.settings import conditions, validate
from jax_privacy.settings.rules import schedule
from jax_privacy.stages import settling
from jax_privacy.stages.forecast import Forecast
from jax_privacy.stages.lineage import Lineage
from jax_privacy.stages.solve import solve

if TYPE_CHECKING:
    from jax_privacy.core.gate import Gate

# Each statistic's share of the budget, unless privacy.statistics_noise_multiplier is set.
_SHARES = {
    statistics.MEANS: 0.07,
    statistics.COVARIANCE: 0.1,
    statistics.CLASS_COUNTS: 0.01,
    statistics.CALIBRATION: 0.07,
}
# A threshold rests on the few positive records below it, and so needs less noise.
_SHARE_FOR_A_THRESHOLD = 0.2
# The count always takes a share, whatever that setting.
_SHARE_FOR_THE_COUNT = 0.01


def with_data(config: ConfigDict, data: Mapping[str, Any] | None) -> ConfigDict:
    """Checks the config. With data that a program holds, a copy names that as the source."""
    if data is not None:
        config = copy.deepcopy(config)
        config.data.update(name="arrays", path="")
        if array_source.holds_features(data) and config.model.name == "wrn":
            config.model.name = "linear"
    validate(config)
    return config


class Outline(NamedTuple):
    plan: Plan
    # With the settings that were left to the data.
    config: ConfigDict
    overview: Overview


def plan(config: ConfigDict, data: Mapping[str, Any] | None = None) -> Plan:
    """Solves the config's budget, and refuses data that `train` would refuse.

    It spends nothing, so where N is hidden it plans for a rounded one in place of a noisy one. With
    a declared N it reads no image, and needs no data.
    """
    return outline(config, data).plan


def outline(config: ConfigDict, data: Mapping[str, Any] | None = None) -> Outline:
    given = with_data(config, data)
    settings = DataSettings.of(given, data)
    overview = dataset.overview(settings, counts=not given.data.num_examples)
    doubts.refuse(settling.doubts(given, overview))
    config = settling.with_values(given, settling.chosen(given, overview))
    lineage = Lineage(config, overview.unit.name)
    found = preview(config, overview.records or config.data.num_examples, lineage)
    if dataset.is_at_hand(settings):  # Or else training checks it.
        lineage.require_unseen(settings, dataset.load)
    return Outline(found, config, overview)


def preview(config: ConfigDict, records: int, lineage: Lineage) -> Plan:
    """Spends nothing, and so has a rounded N where that is hidden."""
    found = for_size(config, rounded_size(config, records), lineage)
    warn_about(found, config)
    return found


def rounded_size(config: ConfigDict, records: int) -> int:
    """Stands in for a noisy count where nothing may be spent. It is for the owner's eyes only."""
    return int(float(f"{records:.2g}")) if hides_size(config) else records


def hides_size(config: ConfigDict) -> bool:
    """Whether a noisy count is paid for. A declared N needs none, nor does a run without noise."""
    privacy = config.privacy
    return bool(privacy.hide_size and privacy.mode == "private" and not config.data.num_examples)


def size(config: ConfigDict, gate: "Gate") -> int:
    """The N to plan with. Show nothing that follows from a noisy one until it is paid for."""
    if hides_size(config):
        return gate.count(_count_event(config))
    return int(gate.for_the_owner().train.record_numbers.max()) + 1


def prior_events(config: ConfigDict, lineage: Lineage) -> tuple[Spend, ...]:
    return (*lineage.events, _count_event(config)) if hides_size(config) else lineage.events


def _count_event(config: ConfigDict) -> Event:
    # An unset δ follows from this very count, so the count's own noise goes by the usual one.
    whole = sigma_for(config.privacy.epsilon, config.privacy.delta or settling.USUAL_DELTA)
    return statistics.event(_noise_for_share(whole, _SHARE_FOR_THE_COUNT), 1, RECORD_COUNT)


def for_size(config: ConfigDict, records: int, lineage: Lineage) -> Plan:
    """`records` is what `size` gave. A declared N takes its place."""
    count = config.data.num_examples or records
    if abs(records - count) > 0.25 * count:
        console.warn(
            f"data.num_examples is {count:,}, but the data differs from that by over 25%. The "
            "guarantee holds, but batches will not have the size that you asked for."
        )
    return solution(config, count, prior_events(config, lineage))


def at_epsilon(config: ConfigDict, epsilon: float) -> ConfigDict:
    """A copy with another budget."""
    config = copy.deepcopy(config)
    config.privacy.epsilon = epsilon
    if config.privacy.solve_for == "epsilon":
        config.privacy.solve_for = "noise_multiplier"
    return config


def solution(config: ConfigDict, count: int, prior: tuple[Spend, ...]) -> Plan:
    privacy, training = config.privacy, config.training
    private = privacy.mode == "private"
    mechanism = mechanisms.of(
        schedule(training.batch_schedule), privacy.bands, schedule(privacy.noise_schedule)
    )
    is_capped = training.cap_batch_size or hides_size(config)
    most = max(count // max(privacy.bands, 1), 1)
    values = {
        "batch_size": min(training.batch_size, most) if is_capped else training.batch_size,
        "steps": training.steps,
        "noise_multiplier": privacy.noise_multiplier if private else 0.0,
    }
    solving = private and privacy.solve_for != "epsilon"
    if solving:
        values[privacy.solve_for] = 1
    found = Plan(
        num_examples=count,
        clip_norm=None if privacy.mode == "none" else privacy.clip_norm,
        delta=settling.delta(config, count),
        accountant=privacy.accountant,
        mechanism=mechanism,
        rounds_noise=bool(private and privacy.round_noise),
        clip_quantile=0.0 if privacy.mode == "none" else privacy.clip_quantile,
        **values,
    )
    if training.epochs:
        found = dataclasses.replace(found, steps=_steps_for(found, training.epochs))
    found = dataclasses.replace(found, others=(*prior, *_own_statistics(config, found)))
    if solving and (found.steps or privacy.solve_for == "steps"):
        found = solve(found, privacy.solve_for, privacy.epsilon)
    for step, multiple in () if is_capped or privacy.solve_for == "batch_size" else found.schedule:
        if step < found.steps and round(multiple * found.batch_size) > count:
            raise UserError(
                f"training.batch_schedule asks for {multiple:g} × {found.batch_size:,} records, "
                f"but there are {count:,}. Lower it, or set training.cap_batch_size=true."
            )
    if privacy.tan_batch_size:
        return _scaled_down(found, privacy.tan_batch_size)
    is_scored = privacy.release_scores and found.noise_multiplier and found.steps
    return dataclasses.replace(found, scores_held_out=bool(is_scored))


def _steps_for(plan: Plan, epochs: float) -> int:
    """The fewest updates whose batches add up to that many times N."""
    wanted = round(epochs * plan.num_examples, 6)
    return bisect.bisect_left(
        range(MOST_STEPS), wanted, key=lambda n: plan.mechanism.examples(plan, n)
    )


def views(plan: Plan, config: ConfigDict) -> int:
    return int(plan.examples * (config.augment.multiplicity + config.augment.mixup))


def describe(plan: Plan, config: ConfigDict, data: Overview) -> str:
    unit = data.unit
    epochs = plan.examples / plan.num_examples
    later = [
        f"{plan.batch_size_at(x):,} from update {x:,}" for x, _ in plan.schedule if x < plan.steps
    ]
    rate = learning_rate(config, plan)
    is_capped = rate < config.optimizer.learning_rate and conditions.RATE[0](config)
    bands = f", in {plan.bands} bands" if plan.bands > 1 else ""
    sigmas = "".join(
        f", then {plan.noise_multiplier_at(x):.5g} from update {x:,}"
        for x, _ in plan.noise_schedule
        if x < plan.steps
    )
    adapts = f" at first, and then the {plan.clip_quantile:g} quantile" * bool(plan.clip_quantile)
    records = f"groups by {unit.name}" if unit.name else "images"
    scores, forecast = [held_out.SCORES] * plan.scores_held_out, Forecast.of(plan, data.class_sizes)
    rows = {
        "guarantee": "none: this is a TAN trial" if config.privacy.tan_batch_size else "",
        "privacy": str(plan.guarantee),
        "records": f"{'about ' if plan.hides_size else ''}{plan.num_examples:,} {records}",
        "a record is": str(unit),
        "read with": data.reading,
        "batch size": f"{plan.batch_size:,} expected (Poisson, rate {plan.sampling_rate:.5g})",
        "then": ", ".join(later),
        "updates": f"{plan.steps:,} ({epochs:,.1f} epochs, {views(plan, config):,} views)",
        "noise": f"σ = {plan.noise_multiplier}{bands}{sigmas}",
        "learning rate": f"{rate:.4g}, where optimizer.max_noise_step caps it" if is_capped else "",
        "clip norm": f"{plan.clip_norm or 'none'}{adapts}",
        "ε also covers": ", ".join([*(x.name for x in plan.others), *scores]),
        "forecast": forecast.in_a_line() if forecast else "",
    }
    return "\n".join(f"{name:<14}{value}" for name, value in rows.items() if value)


def learning_rate(config: ConfigDict, plan: Plan) -> float:
    """The peak rate that is in effect."""
    settings = config.optimizer
    if settings.max_noise_step and plan.noise_multiplier:
        cap = settings.max_noise_step * plan.batch_size / plan.noise_multiplier
        return float(min(settings.learning_rate, cap))
    return float(settings.learning_rate)


def saving_with_pld(plan: Plan, config: ConfigDict) -> str:
    """Advice for `plan` alone, since solving for it takes seconds."""
    if plan.accountant != "rdp" or not plan.noise_multiplier or config.privacy.tan_batch_size:
        return ""
    tighter = dataclasses.replace(plan, accountant="pld")
    if tighter.guarantee.accountant != "pld" or not plan.steps:
        return ""
    sigma = solve(tighter, "noise_multiplier", plan.epsilon).noise_multiplier
    saved = 1 - sigma / plan.noise_multiplier
    return f"{tighter.guarantee}; or the same ε with σ = {sigma}, {saved:.1%} less noise"


def takes_statistics(config: ConfigDict) -> bool:
    """Whether features are measured before training. One of our releases has its own measures."""
    model = config.model
    if model.function or model.feature_statistics == "none":
        return False
    if model.weights and not conditions.has_own_weights(config):
        return Release.at(model.weights) is None
    return bool(NETWORKS[model.name].statistics_kinds)


def calibrates(config: ConfigDict) -> bool:
    return bool(config.task.balance or config.task.sensitivity)


def _own_statistics(config: ConfigDict, updates: Plan) -> tuple[Event, ...]:
    kind = config.model.feature_statistics if takes_statistics(config) else None
    counts = {
        statistics.MEANS: feature_statistics.SUMS[kind] if kind else 0,
        statistics.COVARIANCE: int(kind == "whiten"),
        statistics.CLASS_COUNTS: int(config.task.balance),
        statistics.CALIBRATION: int(calibrates(config)),
    }
    shares = _SHARES | (
        {statistics.CALIBRATION: _SHARE_FOR_A_THRESHOLD} if config.task.sensitivity else {}
    )
    return tuple(
        statistics.event(_noise_of_statistic(config, updates, shares[name] / count), count, name)
        for name, count in counts.items()
        if count
    )


def _noise_of_statistic(config: ConfigDict, updates: Plan, share: float) -> float:
    privacy = config.privacy
    if privacy.mode != "private":
        return 0.0
    if privacy.statistics_noise_multiplier:
        return float(privacy.statistics_noise_multiplier)
    # Where ε is what is solved for, the shares are of what the updates alone spend.
    epsilon = (privacy.solve_for == "epsilon" and updates.epsilon) or privacy.epsilon
    return _noise_for_share(sigma_for(epsilon, updates.delta), share)


def _noise_for_share(whole: float, share: float) -> float:
    """`whole` is the σ that would spend it all. Gaussian mechanisms compose by adding 1/σ²."""
    return float(f"{whole / share**0.5:.4g}")


def _scaled_down(reference: Plan, batch_size: int) -> Plan:
    """TAN (Sander, Stock and Sablayrolles 2023): accuracy follows σ/B and the number of updates."""
    sigma = reference.noise_multiplier * batch_size / reference.batch_size
    if batch_size > reference.batch_size or sigma < NOISE_RANGE[0]:
        raise UserError(
            f"privacy.tan_batch_size is {batch_size}. It must be at most training.batch_size, and "
            f"leave σ at {NOISE_RANGE[0]} or more, not {sigma:.3g}."
        )
    return dataclasses.replace(reference, batch_size=batch_size, noise_multiplier=sigma)


def warn_about(plan: Plan, config: ConfigDict) -> None:
    if config.privacy.mode != "private":
        return
    if plan.delta * plan.num_examples >= 1:
        console.warn(
            f"privacy.delta is {plan.delta}, not below 1/N = {1 / plan.num_examples:.2g}. Such a "
            "δ would allow a whole record to be published."
        )
    if plan.guarantee.accountant != plan.accountant:
        console.warn("The pld accountant cannot give a tighter figure here, so ε is rdp's.")
