"""The workloads, and how a contender's process talks to compare.py. Standard library only."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Workload(NamedTuple):
    """A depth of 0 is the tanh CNN on 28×28 grey images; the rest are WRNs on 32×32 colour."""

    depth: int
    width: int
    views: int
    batch_size: int

    @property
    def image(self) -> tuple[int, int, int]:
        return (32, 32, 3) if self.depth else (28, 28, 1)


WORKLOADS = {
    "wrn-16-4-k16": Workload(16, 4, 16, 32),
    "wrn-16-4-k1": Workload(16, 4, 1, 256),
    "tanh-cnn": Workload(0, 0, 1, 2048),
    "wrn-28-10-k16": Workload(28, 10, 16, 8),
}


def assignment() -> tuple[Workload, dict[str, Any]]:
    return WORKLOADS[sys.argv[1]], json.loads(sys.argv[2])


def serve_assigned(contenders: dict[str, Callable[..., Callable[[], float]]]) -> None:
    """For a program with several contenders, each of which takes its variant and gives its work."""
    serve(contenders[sys.argv[1]](**json.loads(sys.argv[2])))


def serve(work: Callable[[], float], **facts: Any) -> None:
    """`work` trains a little and returns the views that it took. Each request times a round."""
    work()
    print(json.dumps(facts), flush=True)
    for line in sys.stdin:
        views, started = 0.0, time.perf_counter()
        while time.perf_counter() - started < float(line):
            views += work()
        rate = views / (time.perf_counter() - started)
        print(json.dumps({"rate": rate, "peak_mb": peak_megabytes()}), flush=True)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2**20 if sys.platform == "darwin" else peak / 2**10
