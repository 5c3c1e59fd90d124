"""Checks an accelerator against the CPU, times each path, and trains the ε=1 config a while."""

import argparse
import dataclasses
import functools
import itertools
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import ours
import protocol
import stretch

from jax_privacy import files
from jax_privacy.models.kernels import BACKENDS, XLA
from jax_privacy.privacy.secret import Secret
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runtime import devices
from jax_privacy.training.layout import made_up, memory, path_timing
from jax_privacy.training.layout.agreement import Reference
from jax_privacy.training.layout.layout import Layout
from jax_privacy.training.trainer import Trainer, is_out_of_memory
from jax_privacy.training.updater import Updater

MAIN_WORKLOAD = "wrn-16-4-k16"
# Of the clipped sum's length. Rounding flips some ReLUs, so the error is about its square root.
TOLERANCES = {"float32": 0.02, "bfloat16": 0.25}
BASELINES = {"plain vmap(grad), no clipping": True, "not private": False}


class Check:
    def __init__(self, workload):
        with tempfile.TemporaryDirectory() as folder:
            self.setup = Setup(ours.config_for(workload, folder))
            self.recipe = self.setup.recipe(self.setup.solve())
        self.start = made_up.state(self.recipe)
        with devices.replaced_by(jax.local_devices(backend="cpu")):
            self.on_the_cpu = Reference(self.recipe, Layout(1, 1, XLA.name))
        self.failures = []

    def require(self, holds, failure):
        if not holds:
            self.failures.append(failure)

    def memory_choice(self, limit_gb):
        """Comes first, while the device's peak is still that of compiling and this update."""
        requested = path_timing.with_likeliest_path(Layout(0, 0, "auto"))
        updater, needed = path_timing.choose(self.recipe, requested, limit_gb)
        after_tuning = peak_bytes()  # Tuning kernels draws on the same pool.
        with Trainer(updater, self.setup.records(), Secret.fresh(), self.start) as trainer:
            trainer.update()
        peak = peak_bytes()
        measured = memory.gigabytes(peak) if peak else "not reported by this device"
        if peak and peak == after_tuning:
            measured = f"at most {measured}, which was reached while compiling"
        print(f"Under {limit_gb} GB: {updater.layout}\n  estimate {needed}\n  peak {measured}")
        self.require(trainer.updater is updater, "the chosen layout ran out of memory")
        self.require(peak <= max(limit_gb * memory.GB, after_tuning), "the peak was over the limit")
        return {
            "limit_gb": limit_gb,
            "layout": dataclasses.asdict(updater.layout),
            "estimate_gb": needed.total / memory.GB,
            "peak_gb": peak / memory.GB or None,
        }

    def path(self, conv, precision, size):
        objective = dataclasses.replace(self.recipe.objective, precision=precision)
        recipe = dataclasses.replace(self.recipe, objective=objective)
        updater = Updater(recipe, Layout(jax.local_device_count(), size, conv))
        error, wrong = self.on_the_cpu.difference(updater)
        if precision == "float32" and not devices.on_cpu():
            # Accelerators round float32 products to ten bits or fewer, which could hide a fault.
            with jax.default_matmul_precision("highest"):
                error = self.on_the_cpu.difference(Updater(recipe, Layout(1, 3, conv))).relative
        agrees = error < TOLERANCES[precision] and not wrong
        self.require(agrees, f"{conv}, {precision} differs from the CPU")
        return {
            "views_per_second": path_timing.views_per_second(updater),
            "difference": f"{error:.1e}",
        }

    def baseline(self, per_record, size):
        """Plain JAX on XLA's convolution, with no clipping."""
        loss = functools.partial(self.recipe.objective.loss, layout=Layout(1, size, "xla"))

        def step(weights, batch):
            if not per_record:
                return jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, batch).sum())(weights)
            gradients = jax.vmap(jax.grad(loss), (None, 0))(weights, batch)
            return jax.tree.map(lambda x: jnp.sum(x * x, axis=0), gradients)

        cards = devices.Devices(jax.local_device_count())
        inputs = self.start.weights, made_up.records(self.recipe, size)
        compiled, inputs = cards.compile(step, *inputs, backend=XLA), cards.replicate(inputs)
        jax.block_until_ready(compiled(*inputs))
        started = time.perf_counter()
        jax.block_until_ready([compiled(*inputs) for _ in range(3)])
        views = 3 * cards.count * size * self.recipe.views_per_record
        return {"views_per_second": views / (time.perf_counter() - started)}


def peak_bytes():
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


def timings(check, paths, deadline):
    size = 3 if devices.on_cpu() else max(512 // check.recipe.views_per_record, 3)
    measures = {
        f"{conv}, {precision}": functools.partial(check.path, conv, precision, size)
        for conv, precision in itertools.product(paths, TOLERANCES)
    }
    if XLA.name in paths:
        measures |= {n: functools.partial(check.baseline, x, size) for n, x in BASELINES.items()}
    print(f"\n| Step of {size} records | Views/s | Difference from the CPU |\n|---|---|---|")
    rows = {}
    for name, measure in measures.items():
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("out of time")
            row = rows[name] = {"records": size, **measure()}
            print(f"| {name} | {row['views_per_second']:,.0f} | {row.get('difference', '')} |")
        except Exception as error:
            is_excused = is_out_of_memory(error) or isinstance(error, TimeoutError)
            check.require(is_excused, f"{name} raised {error!r:.300}")
            print(f"| {name} | not measured: {str(error)[:40]} | |")
    check.require(rows.keys() - BASELINES.keys(), "no path was measured")
    return rows


def training_stretch(options):
    with tempfile.TemporaryDirectory() as folder:
        if options.workload == MAIN_WORKLOAD:
            config = stretch.eps1_config(folder)
        else:
            config = ours.config_for(protocol.WORKLOADS[options.workload], folder)
        config.training.precision = options.precision
        with ours.trainer_for(config) as trainer:
            rate = stretch.views_per_second(trainer, options.seconds)
    recipe, layout = trainer.updater.recipe, trainer.updater.layout
    found = {"precision": options.precision, "layout": dataclasses.asdict(layout)}
    print(f"\nTraining in {options.precision}, with {layout}: {rate:,.0f} views/s.")
    if options.workload == MAIN_WORKLOAD:
        views = recipe.plan.steps * recipe.plan.batch_size * recipe.views_per_record
        found["projected_minutes"] = views / rate / 60
        print(f"At that rate, the ε=1 run takes {found['projected_minutes']:,.1f} minutes.")
    return {**found, "views_per_second": rate}


def parse():
    parser = argparse.ArgumentParser("scripts/gpu_check", description=__doc__)
    add = parser.add_argument
    add("--workload", choices=protocol.WORKLOADS, default=MAIN_WORKLOAD)
    add("--paths", nargs="+", choices=BACKENDS, default=list(reversed(BACKENDS)))
    add("--limit_gb", type=float, default=4, help="the memory limit to train one update under")
    add("--minutes", type=float, default=8, help="no path's timing starts after this")
    add("--seconds", type=float, default=30, help="how long to train for at the end")
    add("--precision", choices=TOLERANCES, default="float32", help="of that training")
    add("--json", type=Path, default=Path("runs/gpu_check.json"), help="where the figures go")
    return parser.parse_args()


def main():
    options = parse()
    deadline = time.monotonic() + 60 * options.minutes
    options.json.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    devices.start_for_training(0)
    hardware = devices.describe(jax.local_device_count())
    print(f"{hardware}, JAX {jax.__version__}, {options.workload}")
    if devices.on_cpu():
        print("No accelerator was found, so these are the CPU's figures.")
    check = Check(protocol.WORKLOADS[options.workload])
    check.require(not devices.gpu_is_left_idle(), "there is a GPU, but JAX does not use it")
    figures = {"devices": hardware, "jax": jax.__version__, "workload": options.workload}
    stages = {
        "memory": lambda: check.memory_choice(options.limit_gb),
        "paths": lambda: timings(check, options.paths, deadline),
        "training": lambda: training_stretch(options),
    }
    for name, stage in stages.items():
        figures[name] = stage()
        # Written each time, so that a job that is cut off keeps what it measured.
        passed = "training" in figures and not check.failures
        files.write_json(
            options.json, {**figures, "failures": check.failures, "passed": passed}, version=1
        )
    print("\nFAILED: " + "; ".join(check.failures) if check.failures else "\nAll checks passed.")
    print(f"The figures are in {options.json}.")
    return bool(check.failures)


if __name__ == "__main__":
    sys.exit(main())
