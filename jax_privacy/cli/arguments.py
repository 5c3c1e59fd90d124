"""The commands' flags. Overrides are written as ml_collections has them: --config.a.b=value."""

import argparse
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from absl import flags
from ml_collections import ConfigDict, config_flags

import jax_privacy
from jax_privacy.errors import UserError, first_line
from jax_privacy.settings import other_names
from jax_privacy.settings.flat import nest
from jax_privacy.settings.loading import shipped
from jax_privacy.settings.schema import OPTIONS, SETTINGS
from jax_privacy.settings.suggestions import suggestion

_OVERRIDES = (
    "Any setting can be overridden, as in --config.privacy.epsilon=2. "
    "'jax-privacy plan --config=C --settings' lists them."
)
_FOR_PREDICT = ("data.window", "data.stretch", "data.path_column", "data.group_column")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    rest, overrides = _take_overrides(argv)
    parsed, unknown = _parser().parse_known_args(rest or ["--help"])
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = _setting_meant_by(flag) if hasattr(parsed, "config") else ""
        if not flag.startswith("-"):
            hint = " If it is part of a value with spaces, put the value in quotes."
        raise UserError(
            f"{parsed.command} does not take {flag}.{hint} "
            f"See 'jax-privacy {parsed.command} --help'."
        )
    if hasattr(parsed, "path"):
        _take_path(parsed, overrides)
    if not (getattr(parsed, "config", None) or getattr(parsed, "experiment", None)):
        for name in overrides:
            if parsed.command != "predict" or name not in _FOR_PREDICT:
                raise UserError(f"--config.{name} needs a --config to change.")
    parsed.overrides = overrides
    return parsed


def _take_path(parsed: argparse.Namespace, overrides: dict[str, str]) -> None:
    if parsed.path is None and parsed.config is None:
        raise UserError(
            f"Give the data's PATH, or --config. See 'jax-privacy {parsed.command} --help'."
        )
    if parsed.path is None:
        return
    if "data.path" in overrides:
        raise UserError(
            f"The data is given as both {parsed.path} and --config.data.path. If that is one "
            "value with spaces, put it in quotes."
        )
    if parsed.config is None:
        parsed.config = "own_images"
        overrides.setdefault("data.name", "auto")
    overrides["data.path"] = parsed.path


def _setting_meant_by(flag: str) -> str:
    ending = "." + flag.lstrip("-").replace("-", "_")
    meant = [f"--config.{name}" for name in SETTINGS if f".{name}".endswith(ending)]
    if ours := other_names.ours_for(flag.lstrip("-")):
        meant = [f"--config.{ours}"]
    return f" Did you mean {' or '.join(meant)}?" if meant else other_names.about_flag(flag)


def _take_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Expands any --flagfile, and lets config_flags take the overrides out.

    It is given a config of text, since a value's type is known only once its config is loaded.
    """
    if "--flagfile=" in argv:  # absl would go on without it, at the default ε.
        raise UserError("--flagfile names no file.")
    values = flags.FlagValues()
    try:
        lines = values.read_flags_from_files(list(argv))
        given = [x for line in lines for x in ([line] if line in argv else _flags_in(line))]
        words = ["jax-privacy", *_with_values(given)]
        own = [word for word in words if word.startswith("--config.")]
        texts = ConfigDict(nest({_setting_in(word): "" for word in own}))
        config_flags.DEFINE_config_dict("config", texts, flag_values=values, sys_argv=own)
        values([words[0], *own])
    except UserError:
        raise
    except (flags.Error, TypeError, LookupError, ValueError, SyntaxError, AttributeError) as error:
        raise UserError(f"The flags cannot be read: {first_line(error)}") from None
    rest = [word for word in words[1:] if word not in own]
    return rest, dict(config_flags.get_override_values(values["config"]))


def _flags_in(line: str) -> list[str]:
    """A flag file's line is one flag as it stands, unless it is plainly written for a shell."""
    return shlex.split(line) if re.search(r"^--[\w.]+=['\"]| --config\.", line) else [line]


def _with_values(words: list[str]) -> Iterator[str]:
    """Each override as --config.name=value, since any setting may be given as a switch."""
    while words:
        word = words.pop(0)
        if word.startswith("--noconfig.") and "=" not in word:
            word = f"--{word.removeprefix('--no')}=false"
        elif word.startswith("--config.") and "=" not in word:
            word += f"={words.pop(0) if words and not words[0].startswith('--') else 'true'}"
        yield word


def _setting_in(word: str) -> str:
    name = word.removeprefix("--config.").partition("=")[0]
    if name not in SETTINGS and not name.startswith(OPTIONS):
        raise UserError(f"There is no setting {name}.{suggestion(name, SETTINGS)}")
    return name


def _add_axes(add: Any) -> None:
    add("--x", metavar="SETTING", help="across the paper's table and the plot (default: ε)")
    add("--metric", metavar="M", help="what they show (default: accuracy)")


def _add_slurm(add: Any) -> None:
    help_text = "submit a job array, as in --slurm='partition=gpu gpus_per_node=1 time=10:00:00'"
    add("--slurm", nargs="?", const="", metavar="OPTIONS", help=help_text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("jax-privacy", description=jax_privacy.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=jax_privacy.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    configs = ", ".join(shipped("configs"))

    def command(name: str, job: str, config: bool | None = None) -> Any:
        """`config` is whether it needs --config or a PATH, or None if it is not taken."""
        epilog = None if config is None else _OVERRIDES
        if config:
            epilog = f"{epilog} The shipped configs are: {configs}."
        each = commands.add_parser(
            name, help=job, description=job, epilog=epilog, allow_abbrev=False
        )
        if config is not None:
            help_text = "a config file, or the name of a shipped one, such as quickstart"
            each.add_argument("--config", metavar="C", help=help_text)
        if config:
            help_text = "the data: a table, a folder or an npz file. The config is then own_images"
            each.add_argument("path", nargs="?", metavar="PATH", help=help_text)
        return each.add_argument

    add = command("train", "Train a model, or resume its run.", config=True)
    add("--workdir", metavar="DIR", help="the run's folder (default: runs/<config>-<hash>)")
    add("--coordinator", metavar="HOST:PORT", help="with several hosts: process 0's address")
    add("--num_processes", type=int, metavar="N", help="with several hosts: how many")
    add("--process_id", type=int, metavar="I", help="with several hosts: this one, from 0")

    add = command("plan", "Solve the privacy budget and print it, without training.", config=True)
    add("--json", action="store_true", help="print JSON, with the key names of result.json")
    add("--memory", action="store_true", help="also read the data, compile, and estimate memory")
    add("--card", metavar="NAME", help="estimate for this GPU: h100, a100, rtx4090 or t4")
    add("--hlo", metavar="FILE", help="with --card: write the compiled step to this file")
    add("--settings", action="store_true", help="print every setting and its value instead")

    add = command("check", "Read the data and describe it, without spending anything.", config=True)
    add("--sheet", metavar="FILE", help="the contact sheet (default: under runs/check-<config>)")

    add = command("sweep", "Run a grid of configs, resume it, and write its table.", config=False)
    add("--experiment", metavar="E", help="an experiment file, or the name of a shipped one")
    add("--epsilons", metavar="1,2,4", help="with --config: the budgets; inf is without noise")
    add("--seeds", type=int, metavar="N", help="how many runs for each row")
    add("--workdir", metavar="DIR", help="the sweep's folder (default: runs/sweep-<name>)")
    add(
        "--select",
        metavar="METRIC",
        help="release only the best row, by accuracy, balanced_accuracy, auc or loss",
    )
    add("--total_epsilon", type=float, metavar="X", help="with --select: what all runs may spend")
    _add_axes(add)
    add("--dry_run", action="store_true", help="print each row's plan and cost, and stop")
    _add_slurm(add)

    add = command("table", "Write the table and plot of a sweep, finished or not.")
    add("folder", metavar="DIR", help="the sweep's folder")
    _add_axes(add)

    add = command("budget", "Show what the runs in a ledger have spent, and what is left.")
    add("ledger", metavar="LEDGER", help="the file that privacy.ledger names")
    add("--total_epsilon", type=float, metavar="X", help="start the ledger, or change its limit")
    add("--delta", type=float, metavar="D", help="the limit's δ (default: its own, or else 1e-5)")
    add("--json", action="store_true", help="print JSON")

    add = command("audit", "Train with canaries, to measure a lower bound on ε.", config=True)
    add("--workdir", metavar="DIR", help="where audit.json goes (default: runs/audit-<config>-…)")
    add(
        "--canaries",
        choices=("gradient", "mislabelled"),
        default="gradient",
        help="gradient (the default) tests the mechanism, and mislabelled the final model",
    )
    add(
        "--count",
        type=int,
        metavar="N",
        help="how many canaries (20,000 gradient; 1,000 mislabelled)",
    )

    add = command("attack", "Test which records a finished model gives away.", config=True)
    add("--model", required=True, metavar="DIR", help="the release/ of a run with this config")
    add("--shadows", type=int, default=0, metavar="N", help="train this many models, for LiRA")
    add("--workdir", metavar="DIR", help="where attack.json goes (default: runs/attack-<config>-…)")
    add("--json", action="store_true", help="print JSON")
    _add_slurm(add)

    add = command("evaluate", "Score a released model on a config's evaluation split.", config=True)
    add("--model", required=True, metavar="DIR", help="a run's release/ folder")
    add("--json", action="store_true", help="print JSON, as it does anyway when piped")

    add = command("predict", "Classify images; prints CSV: path,label,confidence.")
    add("--config", metavar="C", help="only for a model of your own: the config that defines it")
    add("--model", required=True, metavar="DIR", help="a run's release/ folder")
    add("--probabilities", action="store_true", help="add a column for each class")
    add("paths", nargs="+", metavar="PATH", help="image files or folders; by patient, a table too")

    add = command("export", "Write a release as one ONNX file, and check it against predict.")
    add("--config", metavar="C", help="only for a model of your own: the config that defines it")
    add("--model", required=True, metavar="DIR", help="a run's release/ folder")
    add("--onnx", required=True, metavar="FILE", help="where to write it")

    add = command("verify", "Recompute a release's ε, and check every file and claim.")
    add("folder", metavar="DIR", help="a run's release/ folder")
    return parser
