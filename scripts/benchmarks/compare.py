"""Views per second, peak memory and time to the first update: ours and the peers', interleaved."""

import argparse
import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from protocol import WORKLOADS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BEST_VARIANTS = ROOT / ".venv-torch" / "best_variants.json"
PROGRAMS = {
    "ours": (sys.executable, "ours.py"),
    "PyTorch, not private": (ROOT / ".venv-torch/bin/python", "torch_peers.py"),
    "Opacus": (ROOT / ".venv-torch/bin/python", "torch_peers.py"),
    "jax-privacy": (ROOT / ".venv-deepmind/bin/python", "deepmind_peer.py"),
}
OTHER_PROGRAMS = {
    "other paths": (sys.executable, "other_paths.py"),
    "backbones": (ROOT / ".venv-torch/bin/python", "torch_backbones.py"),
}
# The least that our views per second should be, as a multiple of each peer's.
TARGETS = {
    "wrn-16-4-k16": {"PyTorch, not private": 1.4, "Opacus": 3, "jax-privacy": 2},
    "wrn-16-4-k1": {"PyTorch, not private": 1.25, "Opacus": 2, "jax-privacy": 1.5},
    "tanh-cnn": {"Opacus": 2.5},
}


class Duel(NamedTuple):
    """One of our other paths against one peer, at the best of that peer's `choices`."""

    ours: str
    job: dict
    peer: str
    program: str
    theirs: str
    choices: dict
    target: float


def unclipped_duel(network, sizes, **ours):
    job, choices = {"network": network, **ours}, {"batch_size": sizes}
    return Duel("unclipped", job, "plain JAX", "other paths", "plain_jax", choices, 0.8)


def features_duel(model, size):
    job = {"model": model, "size": size}
    choices = {"images": [8, 32], "channels_last": [True, False], "compiled": [False, True]}
    return Duel("features", job, "PyTorch", "backbones", "features", choices, 1)


def tuning_duel(rank):
    job = {"model": "facebook/dinov2-small", "size": 224, "rank": rank}
    choices = {"images": [4, 8], "ghost": [False, True]}
    return Duel("tuning", job, "Opacus", "backbones", "tuning", choices, 1.5)


DUELS = {
    "unclipped-wrn": unclipped_duel("wrn", [64, 256]),
    "unclipped-perceptron": unclipped_duel("perceptron", [512]),
    "unclipped-perceptron-4096": unclipped_duel("perceptron", [4096, 512], batch_size=4096),
    "head": Duel("head", {}, "two products in NumPy", "other paths", "two_products", {}, 0.5),
    "resnet-50-features": features_duel("microsoft/resnet-50", 224),
    "dinov2-features": features_duel("facebook/dinov2-small", 224),
    "dinov2-all-layers": tuning_duel(0),
    "dinov2-lora": tuning_duel(8),
}
TARGETS |= {name: {duel.peer: duel.target} for name, duel in DUELS.items()}


def choices(peer, name):
    """What the search tries for a peer, one setting at a time, starting from each list's first."""
    views = {"tanh-cnn": [256, 64, 1024], "wrn-28-10-k16": [16]}.get(name, [16, 32, 64])
    if peer == "jax-privacy":
        return {
            "views": {"wrn-16-4-k1": [1, 8], "tanh-cnn": [64, 256]}.get(name, views[:2]),
            "device_per_core": [True, False],
            "fusion": ["individual_dot,reduce", "individual_dot"],
        }
    if peer == "Opacus":
        views = [16, 8, 32] if name == "wrn-16-4-k1" else views[:2] if name != "tanh-cnn" else views
        return {"views": views, "channels_last": [False, True], "grad_sample_mode": ["hooks", "ew"]}
    return {"views": views, "channels_last": [True, False]}


class Contender:
    """A process that has made its first update, and waits to be timed."""

    def __init__(self, program, workload, variant, cache):
        python, script = (PROGRAMS | OTHER_PROGRAMS)[program]
        started = time.perf_counter()
        self._process = subprocess.Popen(
            [python, HERE / script, workload, json.dumps(variant)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                "JAX_PRIVACY_CACHE": cache,
                "JAX_PLATFORMS": "cpu",
                "PYTHONWARNINGS": "ignore",
            },
        )
        self.facts = self._answer()
        self.first_update = time.perf_counter() - started
        self.rates, self.peak_mb = [], 0

    def time(self, seconds):
        print(seconds, file=self._process.stdin, flush=True)
        answer = self._answer()
        self.rates.append(answer["rate"])
        self.peak_mb = answer["peak_mb"]
        return answer["rate"]

    def close(self):
        self._process.communicate()

    def _answer(self):
        line = self._process.stdout.readline()
        if not line:
            raise ChildProcessError(f"{self._process.args} ended with {self._process.wait()}")
        return json.loads(line)


def best_variant(peer, workload, cache, options=None):
    """Searched once on each machine, and kept beside the peers' environments."""
    known = json.loads(BEST_VARIANTS.read_text()) if BEST_VARIANTS.exists() else {}
    key = f"{peer} on {workload}" + (f" from {options}" if options else "")
    if key in known:
        return known[key]

    def rate(variant):
        try:
            with contextlib.closing(Contender(peer, workload, variant, cache)) as contender:
                found = max(contender.time(1) for _ in range(3))
        except ChildProcessError:
            found = 0
        print(f"{key}, {variant}: {found:,.1f} views/s", file=sys.stderr)
        return found

    options = choices(peer, workload) if options is None else options
    best = {setting: values[0] for setting, values in options.items()}
    if workload == "wrn-28-10-k16":  # Each try would take minutes.
        return {**best_variant(peer, "wrn-16-4-k16", cache), "views": best["views"]}
    best_rate = rate(best)
    for setting, values in options.items():
        for value in values[1:]:
            if (found := rate({**best, setting: value})) > best_rate:
                best, best_rate = {**best, setting: value}, found
    BEST_VARIANTS.write_text(json.dumps({**known, key: best}, indent=2))
    return best


def race(entries, workload, options, cache):
    """`entries` has each contender's program and variant, and maybe a workload of its own."""
    with contextlib.ExitStack() as stack:
        field = {
            label: stack.enter_context(
                contextlib.closing(Contender(program, next(iter(own), workload), variant, cache))
            )
            for label, (program, variant, *own) in entries.items()
        }
        for _ in range(options.rounds):
            for contender in field.values():
                contender.time(options.seconds)
    return field


def report(workload, entries, field):
    print(f"\n### {workload}\n")
    print("| | Views/s (range) | Ours ÷ it | Target | Peak MB | First update, s | Settings |")
    print("|---|---|---|---|---|---|---|")
    ours = next(iter(field.values()))
    for label, each in field.items():
        ratio = statistics.median(a / b for a, b in zip(ours.rates, each.rates, strict=True))
        target = TARGETS.get(workload, {}).get(label)
        verdict = f"{target}, {'met' if ratio >= target else 'MISSED'}" if target else ""
        spread = f"{min(each.rates):,.1f} to {max(each.rates):,.1f}"
        rates = f"{statistics.median(each.rates):,.1f} ({spread})"
        settings = ", ".join(f"{key}={value}" for key, value in entries[label][1].items())
        cells = [
            label,
            rates,
            f"{ratio:.2f}",
            verdict,
            f"{each.peak_mb:,.0f}",
            f"{each.first_update:.0f}",
            settings,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def matrix_product_rate():
    matrix, times = np.ones((3072, 3072), np.float32), []
    for _ in range(6):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / min(times)


def compare(workload, options, cache):
    entries = {"ours": ("ours", {})}
    entries |= {peer: (peer, best_variant(peer, workload, cache)) for peer in list(PROGRAMS)[1:]}
    eager = entries["PyTorch, not private"]
    entries["PyTorch, compiled"] = eager[0], {**eager[1], "compiled": True}
    if has_bfloat16():
        entries["PyTorch, compiled, bfloat16"] = (
            eager[0],
            {**eager[1], "compiled": True, "bfloat16": True},
        )
    field = race(entries, workload, options, cache)
    report(workload, entries, field)
    work = field["PyTorch, not private"].facts["flops_per_view"] * statistics.median(
        field["ours"].rates
    )
    machine = matrix_product_rate()
    print(
        f"\nCounted as direct convolutions, ours does {work / 1e9:,.0f} GFLOP/s: "
        f"{work / machine:.0%} of this machine's {machine / 1e9:,.0f} in a large matrix product."
    )


def has_bfloat16():
    return "_bf16" in Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else False


def duel(name, options, cache):
    each = DUELS[name]
    fixed = {setting: [value] for setting, value in each.job.items()}
    best = best_variant(each.program, each.theirs, cache, fixed | each.choices)
    entries = {
        "ours": ("other paths", each.job, each.ours),
        each.peer: (each.program, best, each.theirs),
    }
    report(name, entries, race(entries, name, options, cache))


def feature_sizes(options, cache):
    entries = {
        f"{size} pixels": ("other paths", {"model": "microsoft/resnet-50", "size": size})
        for size in (112, 96, 64, 32)
    }
    report("ResNet-50's features, by size", entries, race(entries, "features", options, cache))


def scaling(options, cache):
    entries = {
        "ours": ("ours", {"training.batch_size": 128}),
        "ten times the batch": ("ours", {"training.batch_size": 1280}),
        "ten times the data": ("ours", {"training.batch_size": 128, "records": 25_000}),
    }
    report("scaling, on wrn-16-4-k1", entries, race(entries, "wrn-16-4-k1", options, cache))


def start_up():
    print("\n### Seconds from launch to the end of a first update of 4, on wrn-16-4-k16\n")
    with tempfile.TemporaryDirectory() as cache:
        for label, target in (("cold", 45), ("warm cache", 15)):
            contender = Contender("ours", "wrn-16-4-k16", {"training.batch_size": 4}, cache)
            contender.close()
            print(f"- {label}: {contender.first_update:.1f} (target: under {target})", flush=True)


def main():
    parts = [*WORKLOADS, *DUELS, "feature-sizes", "scaling", "start-up"]
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="the least length of a round")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as cache:
        for part in options.only:
            if part == "scaling":
                scaling(options, cache)
            elif part in DUELS:
                duel(part, options, cache)
            elif part == "feature-sizes":
                feature_sizes(options, cache)
            elif part == "start-up":
                start_up()
            else:
                compare(part, options, cache)


if __name__ == "__main__":
    main()
