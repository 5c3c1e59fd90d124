"""One update of DP-SGD. Its six steps are the three functions at the top."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jax_privacy.core.accounting import MOST_STEPS
from jax_privacy.core.clipping import clipped_outer_sum, clipped_sum, made_by, reshaped
from jax_privacy.core.mechanisms import Schedule
from jax_privacy.core.plan import CLIP_NORM_RANGE, VOTE, Plan
from jax_privacy.core.recipe import Recipe, State
from jax_privacy.core.secret import Secret
from jax_privacy.data.batch import Batch
from jax_privacy.models.model import Mode, Weights
from jax_privacy.runtime.devices import AXIS, Devices, first_copy
from jax_privacy.training import unclipped
from jax_privacy.training.layout import Layout


class Total(NamedTuple):
    """What one device has summed so far. Nothing here may be published without noise."""

    gradient: Weights
    tallies: Any  # A float32 sum over the records for each of TALLIES.


TALLIES = ("records", "loss", "gradient_norm", "clipped", "non_finite")
# How fast the log of C moves towards its quantile, as in Andrew et al. 2021.
_CLIP_NORM_RATE = 0.2


def draw(plan: Plan, secret: Secret, step: int, records: int) -> tuple[np.ndarray, np.ndarray]:
    # 1. Each record joins the batch independently, with probability B/N.
    indices = plan.sample(secret, step, records)
    return indices, secret.record_keys(step, indices)


def accumulate(recipe: Recipe, layout: Layout, total: Total, state: State, batch: Batch) -> Total:
    recipe = recipe.at(state)
    # 2. A record's gradient is that of its loss, averaged over its views.
    losses, gradients = jax.vmap(functools.partial(_gradient, recipe, layout, state))(batch)
    # 3. The clipping rule may reshape it. Whatever that gives is divided by max(C, its norm).
    if (clip_norm := recipe.clip_norm(state)) is not None:
        gradients = jax.vmap(lambda each: reshaped(each, recipe.clipping_rule, clip_norm))(
            gradients
        )
    present = batch.shares[:, 0] > 0
    weights = present if batch.weights is None else present * batch.weights
    clipped, norms = clipped_sum(gradients, weights, clip_norm)
    # 4. These are summed in float32, over as many steps as it takes.
    return jax.tree.map(jnp.add, total, Total(clipped, _tally(clip_norm, present, losses, norms)))


def apply(recipe: Recipe, state: State, total: Total, noise: jax.Array) -> State:
    # 5. The devices' sums are added, and then the noise, once. The divisor is always B.
    summed, noises = jax.lax.psum(total.gradient, AXIS), _cut_up(noise, state.weights)
    noisy = {
        name: _rounded(recipe.plan, state.step, summed[name] + noises[name]) for name in summed
    }
    gradient = {name: each / _batch_size(recipe.plan, state.step) for name, each in noisy.items()}
    # 6. Optax applies the result, and the average moves once.
    moving = functools.partial(_of_those_that_move, recipe, state.step)
    change, optimizer = recipe.optimizer.update(moving(gradient), state.optimizer, state.weights)
    weights: Any = optax.apply_updates(state.weights, moving(change))
    # Early on the average follows faster, so that it soon forgets the starting weights.
    done = state.step.astype(jnp.float32)
    pull = jnp.maximum(1 - recipe.ema_decay, 9 / (10 + done))
    average = {name: old + pull * (weights[name] - old) for name, old in state.average.items()}
    clip_norm = _adapted(recipe.plan, state, total, noise) if recipe.plan.clip_quantile else None
    return State(state.step + 1, weights, average, optimizer, state.frozen, clip_norm)


class Updater:
    """`accumulate` and `apply`, compiled once for a layout. Arrays have a leading device axis."""

    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        self.recipe, self.layout = recipe, layout
        self.devices = Devices(layout.devices)
        self._total_shapes = total_shapes(recipe)

    def total(
        self, state: State, batches: Iterable[Batch], progress: Callable[[], None] = lambda: None
    ) -> Total:
        """Each device's sum over `batches`. The state is not touched, so this can be redone."""
        total = self._zeros(state.weights)
        queued = []
        for batch in batches:
            total, marker = self.step(total, state, batch)
            queued.append(marker)
            # The device always has its next step waiting, but never a whole batch of inputs.
            if len(queued) > (1 if self.layout.steps_per_call > 1 else 2):
                queued.pop(0).block_until_ready()
                progress()
        finished: Total = jax.block_until_ready(total)
        return finished

    def apply(self, state: State, total: Total, noise: jax.Array) -> tuple[State, dict[str, float]]:
        """Uses up `state`. Also returns the tallies, and whether the new weights are finite."""
        state, *outcome = self._apply(state, total, noise)
        tallies, finite = first_copy(outcome)
        found = dict(zip(TALLIES, tallies.tolist(), strict=True))
        return state, {**found, "weights_are_finite": bool(finite)}

    def met_non_finite(self, total: Total) -> bool:
        """Whether any record's gradient on this host was not finite."""
        return bool(self.devices.fetch(total.tallies)[:, TALLIES.index("non_finite")].any())

    @functools.cached_property
    def one_at_a_time(self) -> "Updater":
        return Updater(self.recipe, dataclasses.replace(self.layout, per_device_batch_size=1))

    def compile(self) -> None:
        _ = self.step, self._zeros, self._apply

    @functools.cached_property
    def step(self) -> Any:
        recipe, layout = self.recipe, self.layout

        way = way_to_accumulate(recipe, layout)
        add = functools.partial(way, recipe, layout)

        def call(total: Total, state: State, batches: Batch) -> tuple[Total, jax.Array]:
            def one_step(index: Any, total: Total) -> Total:
                batch = jax.tree.map(lambda x: x[index], batches)
                return add(total, state, batch)

            # Padding comes last, so a step that starts with it can be left out.
            filled = jnp.sum(batches.shares[:, 0, 0] > 0)
            if layout.steps_per_call == 1:
                total = one_step(0, total)
            else:
                total = jax.lax.fori_loop(0, filled, one_step, total)
            if way is _in_one_pass:
                total = _tally_for_one_pass(recipe, layout, total, state, batches)
            return total, filled

        rows = (layout.steps_per_call, layout.per_device_batch_size)
        batches = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(rows + x.shape, x.dtype), recipe.record
        )
        shapes = self._total_shapes, recipe.state_shapes, batches
        return self.devices.compile(call, *shapes, backend=layout.backend, donate=(0,))

    @functools.cached_property
    def _zeros(self) -> Any:
        def zeros(_: Weights) -> Any:
            return jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), self._total_shapes)

        return self.devices.compile(zeros, self._total_shapes.gradient)

    @functools.cached_property
    def _apply(self) -> Any:
        def call(state: State, total: Total, noise: jax.Array) -> tuple[State, Any, jax.Array]:
            state = apply(self.recipe, state, total, noise)
            finite = jnp.stack([jnp.isfinite(jnp.sum(x)) for x in state.weights.values()]).all()
            return state, jax.lax.psum(total.tallies, AXIS), finite

        noise = jax.ShapeDtypeStruct((self.recipe.noise_size,), jnp.float32)
        shapes = self.recipe.state_shapes, self._total_shapes, noise
        return self.devices.compile(call, *shapes, donate=(0,))


def total_shapes(recipe: Recipe) -> Total:
    return Total(recipe.state_shapes.weights, jax.ShapeDtypeStruct((len(TALLIES),), np.float32))


def way_to_accumulate(recipe: Recipe, layout: Layout) -> Callable[..., Total]:
    if recipe.has_outer_product_gradients:
        return _by_outer_products
    if recipe.head_steps:
        return _head_first
    # One record to a step is how the trainer redoes an update that met a NaN.
    if recipe.is_unclipped and layout.per_device_batch_size > 1:
        return _in_one_pass
    return accumulate


def _gradient(recipe: Recipe, layout: Layout, state: State, record: Batch) -> Any:
    """One record's loss and gradient."""

    def loss(weights: Weights) -> jax.Array:
        return recipe.objective.loss({**state.frozen, **weights}, record, layout)

    if recipe.record_gradient:
        return loss(state.weights), made_by(recipe.record_gradient, loss)
    return jax.value_and_grad(loss)(state.weights)


def _adapted(plan: Plan, state: State, total: Total, noise: jax.Array) -> jax.Array:
    """The next C, by the share of the records within this one. The noise's last value hides it."""
    records, _, _, clipped, non_finite = jax.lax.psum(total.tallies, AXIS)
    votes = _rounded(plan, state.step, VOTE * (records - non_finite - 2 * clipped) + noise[-1])
    within = 0.5 + votes / (2 * VOTE * _batch_size(plan, state.step))
    factor = jnp.exp(-_CLIP_NORM_RATE * (within - plan.clip_quantile))
    return jnp.clip(state.clip_norm * factor, *CLIP_NORM_RANGE)


def _in_one_pass(recipe: Recipe, layout: Layout, total: Total, state: State, batch: Batch) -> Any:
    """`accumulate` with no clipping, as ordinary training does it: one gradient of the sum."""
    given = recipe.at(state).objective, layout, state.weights, state.frozen
    gradient, losses = unclipped.gradient_of_the_sum(*given, batch)
    tallies = _tally(None, batch.shares[:, 0] > 0, losses, jnp.zeros_like(losses))
    return jax.tree.map(jnp.add, total, Total(gradient, tallies))


def _tally_for_one_pass(
    recipe: Recipe, layout: Layout, total: Total, state: State, batches: Batch
) -> Total:
    """What `_in_one_pass` cannot tally."""
    given = recipe.at(state).objective, layout, state.weights, state.frozen
    is_spoilt = ~jnp.isfinite(optax.tree.norm(total.gradient))
    found = {"gradient_norm": unclipped.sum_of_norms(*given, batches), "non_finite": is_spoilt}
    return total._replace(tallies=total.tallies + jnp.array([found.get(x, 0) for x in TALLIES]))


def _by_outer_products(
    recipe: Recipe, layout: Layout, total: Total, state: State, batch: Batch
) -> Any:
    """`accumulate` for a linear head, in two matrix products: no record's gradient is made."""
    recipe, clip_norm = recipe.at(state), recipe.clip_norm(state)

    def input_of(record: Batch) -> jax.Array:
        assert recipe.before_dense
        views, _ = recipe.objective.views_of(record)
        return recipe.before_dense.apply(state.frozen, views[0], Mode()).ravel()

    def reoriented(matrix: jax.Array) -> jax.Array:
        return matrix.T if recipe.dense_is_transposed else matrix

    bias, matrix = sorted(recipe.head, key=lambda name: state.weights[name].ndim)
    inputs = jax.vmap(input_of)(batch)
    logits = inputs @ reoriented(state.weights[matrix]) + state.weights[bias][None]
    losses, errors = jax.vmap(jax.value_and_grad(recipe.objective.of_logits))(
        logits[:, None], batch
    )
    present = batch.shares[:, 0] > 0
    weights = present if batch.weights is None else present * batch.weights
    sums, norms = clipped_outer_sum(inputs, errors[:, 0], weights, clip_norm)
    clipped = {matrix: reoriented(sums[0]), bias: sums[1]}
    return jax.tree.map(jnp.add, total, Total(clipped, _tally(clip_norm, present, losses, norms)))


def _head_first(recipe: Recipe, layout: Layout, total: Total, state: State, batch: Batch) -> Any:
    """`accumulate`, for which all but the head is frozen in the first `head_steps` updates."""

    def head_alone(total: Total) -> Total:
        part = Total({name: total.gradient[name] for name in recipe.head}, total.tallies)
        head = {name: state.weights[name] for name in recipe.head}
        part = accumulate(
            recipe, layout, part, state._replace(weights=head, frozen=state.last), batch
        )
        return Total(total.gradient | part.gradient, part.tallies)

    def everything(total: Total) -> Total:
        return accumulate(recipe, layout, total, state, batch)

    return jax.lax.cond(state.step < recipe.head_steps, head_alone, everything, total)


def _of_those_that_move(recipe: Recipe, step: jax.Array, values: Any) -> Any:
    """While only the head is trained, neither noise nor weight decay reaches the rest."""
    if not recipe.head_steps:
        return values
    waits = step < recipe.head_steps
    return {k: x if k in recipe.head else jnp.where(waits, 0, x) for k, x in values.items()}


def _rounded(plan: Plan, step: jax.Array, noisy: jax.Array) -> jax.Array:
    grid = _scheduled(plan.noise_schedule, lambda at: plan.grid(plan.noise_multiplier_at(at)), step)
    return jnp.round(noisy / grid) * grid if plan.grid(plan.noise_multiplier) else noisy


def _batch_size(plan: Plan, step: jax.Array) -> Any:
    return _scheduled(plan.schedule, plan.batch_size_at, step)


def _scheduled(schedule: Schedule, value_at: Callable[[int], float], step: jax.Array) -> Any:
    value: Any = value_at(0)
    for start, _ in schedule:
        value = jnp.where(step >= min(start, MOST_STEPS), float(value_at(start)), value)
    return value


def _cut_up(flat: jax.Array, like: Weights) -> Weights:
    """Consecutive pieces for the weights in name order, so that no value is used twice."""
    names = sorted(like)
    *pieces, _ = jnp.split(flat, np.cumsum([like[name].size for name in names]))
    return {
        name: piece.reshape(like[name].shape) for name, piece in zip(names, pieces, strict=True)
    }


def _tally(clip_norm: Any, present: jax.Array, losses: jax.Array, norms: jax.Array) -> jax.Array:
    counted = present & jnp.isfinite(norms)
    columns = [
        present,
        jnp.where(counted & jnp.isfinite(losses), losses, 0),
        jnp.where(counted, norms, 0),
        counted & (norms > (np.inf if clip_norm is None else clip_norm)),
        present & ~counted,
    ]
    return jnp.stack([column.astype(jnp.float32).sum() for column in columns])
