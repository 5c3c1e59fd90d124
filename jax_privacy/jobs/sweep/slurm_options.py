"""From the text of --slurm to the arguments of submitit's SlurmExecutor."""

import math
import re
import shlex
from typing import Any

from jax_privacy.errors import UserError
from jax_privacy.settings.suggestions import suggestion

_DEFAULTS = {"job_name": "jax-privacy", "time": 24 * 60}
_SHORT_NAMES = {"p": "partition", "t": "time", "A": "account", "c": "cpus_per_task"}
# Each may be given several times.
_LISTS = ("setup", "teardown", "srun_args")
_SWITCHES = ("use_srun", "stderr_to_stdout", "exclusive")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SBATCH = "additional_parameters"
_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")


def parse(text: str) -> dict[str, Any]:
    """Words such as `partition=gpu`, quoted as for a shell. Slurm's `--mem-per-cpu=4G` does too."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"--slurm is {text!r}: {error}.") from None
    options: dict[str, Any] = dict(_DEFAULTS)
    for word in words:
        written, equals, value = word.lstrip("-").partition("=")
        name = _SHORT_NAMES.get(written, written.replace("-", "_"))
        if not value and (equals or name not in _SWITCHES):
            raise UserError(
                f"--slurm has {word!r}, which lacks a value. Write it like "
                "'partition=gpu time=10:00:00 setup=\"module load cuda\"'."
            )
        _add(options, name, value or "true")
    return options


def _add(options: dict[str, Any], name: str, value: str) -> None:
    from submitit import SlurmExecutor

    # submitit has no public list of its options.
    known = SlurmExecutor._valid_parameters()
    if name not in known:
        raise UserError(
            f"--slurm has {name}, which submitit does not know.{suggestion(name, known)} Any other "
            f"option of sbatch is given as {_SBATCH}={name.replace('_', '-')}={shlex.quote(value)}"
        )
    if name == "time":
        options[name] = minutes(value)
    elif name in _LISTS:
        options.setdefault(name, []).extend(shlex.split(value) if name == "srun_args" else [value])
    elif name == _SBATCH:
        key, _, own = value.lstrip("-").partition("=")
        if key == "time":
            return _add(options, key, own)
        options.setdefault(name, {})[key] = own or True
    elif name in _SWITCHES and value.casefold() in _TRUTH:
        # submitit would write a False as --exclusive=False.
        options[name] = _TRUTH[value.casefold()] or (None if name == "exclusive" else False)
    elif name in _SWITCHES and name != "exclusive":
        raise UserError(f"--slurm has {name}={value}, but it must be true or false.")
    elif value.isdecimal() and value.isascii() and name not in ("account", "partition", "job_name"):
        options[name] = int(value)
    elif name in ("nodes", "array_parallelism", "signal_delay_s", "ntasks_per_node"):
        raise UserError(f"--slurm has {name}={value}, but it must be a whole number.")
    else:
        options[name] = value


def minutes(time: str) -> int:
    """Any of Slurm's formats, rounded up as Slurm does. 0 is no limit.

    submitit needs a number, or it fails at pre-emption before it can queue the job again.
    """
    if time.casefold() in ("unlimited", "infinite"):
        return 0
    if not (match := _TIME.fullmatch(time)):
        raise UserError(
            f"--slurm has time={time}. Write minutes, or as Slurm does: MM:SS, HH:MM:SS, D-HH, "
            "D-HH:MM or D-HH:MM:SS."
        )
    fields = list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = sum(count * unit for count, unit in zip(fields, units, strict=False))
    return int(match[1] or 0) * 24 * 60 + math.ceil(seconds / 60)
