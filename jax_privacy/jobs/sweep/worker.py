"""The program that trains one run of a sweep. It reads its job from standard input."""

import json
import signal
import sys
from pathlib import Path

from jax_privacy import console
from jax_privacy.core.plan import Plan
from jax_privacy.errors import Diverged, RunError, Stopped, UserError
from jax_privacy.jobs import lifecycle
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.sweep.job import Job, divergence_mark
from jax_privacy.jobs.sweep.results import in_sweep, note_start
from jax_privacy.jobs.train import Run
from jax_privacy.runtime import devices
from jax_privacy.settings import identity, load_config, override
from jax_privacy.stages.data import Asked, Data


def train(job: Job) -> int:
    """Returns the exit status."""
    try:
        # A run that outlived a killed sweep may still be at work; it is left to finish.
        RunFolder(job.folder).wait_until_unclaimed()
        config = load_config(job.config)
        override(config, job.overrides)
        if identity.short_hash(config) != job.digest:
            raise UserError(f"{job.config} has changed since the sweep was planned. Run it again.")
        devices.start_for_training(config.training.memory_limit_gb)
        asked = Asked(config, kept=job.kept).within(Path(job.sweep, "private"))
        if not Data.of(asked).fingerprint.startswith(job.fingerprint[:32]):
            raise UserError("The data has changed since the sweep was planned. Change it back.")
        sweep, plan = in_sweep(Path(job.sweep), job.name), job.plan and Plan.from_json(job.plan)
        lifecycle.complete(Run(asked, RunFolder(job.folder), sweep=sweep, plan_from_search=plan))
    except (UserError, RunError) as error:
        console.say(str(error))
        if isinstance(error, Diverged):
            divergence_mark(job.folder).touch()
        return 128 + error.signal_number if isinstance(error, Stopped) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        note_start(Path(job.sweep), job.name)
    return 0


if __name__ == "__main__":
    sys.exit(train(Job(**json.load(sys.stdin))))
