"""Several processes on one run. With one process, all of this does nothing."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jax_privacy import console
from jax_privacy.errors import LostContact, RunError, UserError

Value = TypeVar("Value")


def connect(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Joins the other hosts, as given, or as Slurm launched them with srun."""
    given = [each is not None for each in (coordinator, count, index)]
    if not any(given) and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) == 1:
        return
    # JAX would take SIGTERM for itself, and the run would not save.
    jax.config.update("jax_enable_preemption_service", False)
    if not any(given):
        console.say("Waiting for the job's other tasks.")
        jax.distributed.initialize(local_device_ids=_gpus_of_this_task())
        return
    if coordinator is None or count is None or index is None or not 0 <= index < count:
        raise UserError(
            "Give --coordinator=HOST:PORT, --num_processes=N and --process_id (0 to N-1) together."
        )
    if not coordinator.rpartition(":")[2].isdigit():
        raise UserError(f"--coordinator is {coordinator!r}. Write it as HOST:PORT.")
    console.say(f"Process {index} of {count} is waiting for the others at {coordinator}.")
    is_loopback = coordinator.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if is_loopback else None,
    )


def _gpus_of_this_task() -> range | None:
    """Which of the visible GPUs to use. Left to itself, JAX takes only one for each task."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if not visible:
        return None
    count = len(visible.split(","))
    tasks = _tasks_on_this_node()
    # With --gpus-per-task, Slurm shows each task its own GPUs only. It may name their type too.
    own = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    if count == 1 or own == str(count):
        return range(count)
    each, idle = divmod(count, tasks)
    if not each:
        raise UserError(
            f"{tasks} tasks on this node share {count} GPUs. Give srun --ntasks-per-node=1, or "
            "--gpus-per-task."
        )
    if idle:
        console.warn(f"{tasks} tasks on this node share {count} GPUs, so {idle} will be idle.")
    first = each * int(os.environ["SLURM_LOCALID"])
    return range(first, first + each)


def _tasks_on_this_node() -> int:
    """From Slurm's list, where '2(x3),1' is two tasks on each of three nodes, then one."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return by_node[int(os.environ["SLURM_NODEID"])]


def prepare() -> None:
    """Checks that several hosts are joined. Call it before the first compilation."""
    if jax.process_count() == 1:
        return
    if not jax.distributed.is_initialized():
        raise UserError(
            f"These devices span {jax.process_count()} hosts, which must be joined to save a run. "
            "Give each --coordinator=HOST:PORT, --num_processes and --process_id."
        )
    # When one host hits its cache and another does not, they can wait for each other for ever:
    # GPUs as they tune kernels together, and CPUs in their first sum.
    jax.config.update("jax_enable_compilation_cache", False)


@contextlib.contextmanager
def reporting_lost_contact() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        signs = ("Gloo", "NCCL", "UNAVAILABLE", "DEADLINE_EXCEEDED")
        if jax.process_count() == 1 or not any(sign in str(error) for sign in signs):
            raise
        raise LostContact(
            "Lost contact with another host. Run the same command again on all of them, to go on "
            "from the last checkpoint."
        ) from None


def is_leader() -> bool:
    """The one host that reads and writes the run's folder."""
    return jax.process_index() == 0


def say(message: str) -> None:
    """Prints the message once, however many hosts there are."""
    if is_leader():
        console.say(message)


def agree_on(value: Any) -> bool:
    """Whether every host has the same JSON value."""
    return not any(highest(from_leader(lambda: value) != value))


def gather(values: np.ndarray) -> np.ndarray:
    """Every host's 32-bit values, along a new first axis."""
    if jax.process_count() == 1:
        return values[None]
    return np.asarray(multihost_utils.process_allgather(values))


def highest(*values: int) -> list[int]:
    """For each value, the largest on any host: how they agree to stop, save or try again."""
    return list(gather(np.array(values, np.int32)).max(axis=0).tolist())


def from_leader(action: Callable[[], Value]) -> Value:
    """Runs `action` on the leader. All hosts get its JSON result, or raise its error."""
    if jax.process_count() == 1:
        return action()
    outcome: dict[str, Any] = {}
    if is_leader():
        try:
            outcome = {"value": action()}
        except (UserError, RunError, OSError) as error:
            outcome = {"error": str(error), "is_mistake": isinstance(error, UserError)}
    sent = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    size = int(share(np.int32(sent.size)))
    outcome = json.loads(share(np.resize(sent, size)).tobytes())
    if "error" in outcome:
        raise (UserError if outcome["is_mistake"] else RunError)(outcome["error"])
    value: Value = outcome["value"]
    return value


def share(tree: Any) -> Any:
    """The leader's arrays on every host. The others pass any arrays of the same shapes."""
    if jax.process_count() == 1:
        return tree

    def one(array: np.ndarray) -> np.ndarray:
        return np.asarray(multihost_utils.broadcast_one_to_all(array), array.dtype)

    return jax.tree.map(one, tree)
