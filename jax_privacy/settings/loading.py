"""Config files, and the overrides that are applied to them."""

import ast
import contextvars
import re
import runpy
import sys
import traceback
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.errors import UserError
from jax_privacy.settings import other_names
from jax_privacy.settings.flat import flatten
from jax_privacy.settings.published import Published
from jax_privacy.settings.schema import SETTINGS, SOLVED_FIELDS
from jax_privacy.settings.suggestions import suggestion

_PACKAGE = Path(__file__).resolve().parent.parent
_FILE_BEING_RUN: contextvars.ContextVar[Path | None] = contextvars.ContextVar("file", default=None)
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def shipped(kind: str) -> dict[str, Path]:
    """The shipped 'configs' or 'experiments': in an installed package, or beside a checkout's."""
    folder = _PACKAGE / kind if (_PACKAGE / kind).is_dir() else _PACKAGE.parent / kind
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def call_file(
    name_or_path: str | PathLike[str], kind: str, function: str
) -> tuple[Any, dict[str, Any]]:
    """What `function` returns, and all the names of its file: one's own, or a shipped one."""
    path, known, caller = Path(name_or_path), shipped(kind), _FILE_BEING_RUN.get()
    if (
        caller
        and not path.is_file()
        and (caller.parent / path).is_file()
        and path.name != caller.name
    ):
        path = caller.parent / path
    if path.is_file():
        # So that it can import its neighbours. Last, since one might be called random.py.
        if (folder := str(path.resolve().parent)) not in sys.path:
            sys.path.append(folder)
    else:
        if str(path.parent) not in (".", kind) or path.stem not in known:
            raise UserError(
                f"{name_or_path} is neither a file nor one of the shipped {kind}."
                + (suggestion(path.stem, known) or f" They are: {', '.join(known)}.")
            )
        path = known[path.stem]
    outer = _FILE_BEING_RUN.set(path)
    try:
        namespace = runpy.run_path(str(path))
        if not callable(namespace.get(function)):
            raise UserError(f"{path} must define {function}().")
        return namespace[function](), namespace
    except UserError:
        raise
    except Exception as error:  # The user's own code can raise anything.
        raise UserError(_failure(path, error)) from None
    finally:
        _FILE_BEING_RUN.reset(outer)


def _failure(path: Path, error: Exception) -> str:
    if other_names.is_their_config(path.read_text(errors="replace")):
        same = path.stem in shipped("configs")
        ours = f"Ours for that run is --config={path.stem}" if same else "Start from one of ours"
        return (
            f"{path} is a config for DeepMind's jax_privacy, which this package cannot read. "
            f"{ours}; {other_names.GUIDE} translates the settings."
        )
    frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == str(path)]
    place = f"{path}, line {frames[-1].lineno}" if frames else path
    # A section does not know its own name, but the line that failed shows it.
    if unknown := re.search(r"There is no setting (\w+)\.", str(error)):
        section = re.search(rf"\.(\w+\.){unknown[1]}\b", frames[-1].line or "") if frames else None
        name = (section[1] if section else "") + unknown[1]
        return f"{place}: There is no setting {name}.{suggestion(name, SETTINGS)}"
    return f"{place}: {type(error).__name__}: {' '.join(str(error).split())}"


def load_config(name_or_path: str | PathLike[str]) -> ConfigDict:
    """The config of a file that defines `get_config()`, or a shipped one such as 'quickstart'."""
    return load_with_published(name_or_path)[0]


def load_with_published(name_or_path: str | PathLike[str]) -> tuple[ConfigDict, Published | None]:
    """Also the file's PUBLISHED figure, which a config that builds on it does not inherit."""
    config, names = call_file(name_or_path, "configs", "get_config")
    if not isinstance(config, ConfigDict) or SETTINGS.keys() - flatten(config).keys():
        raise UserError(
            f"get_config() in {name_or_path} must return the config that it builds, starting "
            "from jax_privacy.base_config()."
        )
    config.lock()
    return config, Published.of(names.get("PUBLISHED"))


def override(config: ConfigDict, changes: Mapping[str, Any]) -> None:
    """Sets fields by dotted name. Text is read as the field's type, as a flag's value is."""
    known = flatten(config)
    for name, value in changes.items():
        if name not in known:
            raise UserError(f"There is no setting {name}.{suggestion(name, known)}")
        section, _, key = name.rpartition(".")
        owner = config[section] if section else config
        kind = owner.get_type(key)
        if name == "data.label_column" and isinstance(value, str):
            kind = tuple if value.startswith(("(", "[")) else str
        try:
            owner[key] = _parse(value, kind) if isinstance(value, str) else value
        except (TypeError, ValueError):
            wanted = {int: "a whole number", float: "a number", bool: "true or false"}
            fix = wanted.get(kind, "set in a config file" if kind is object else kind.__name__)
            raise UserError(f"{name} is {value!r}, but it must be {fix}.") from None
    if config.training.epochs and "training.steps" in changes:
        raise UserError("training.steps follows from training.epochs. To set it, set that to 0.")
    solve_for = config.privacy.solve_for
    if config.privacy.mode == "private" and SOLVED_FIELDS.get(solve_for) in changes:
        raise UserError(
            f"{SOLVED_FIELDS[solve_for]} is computed, because privacy.solve_for is {solve_for!r}. "
            f"To set it, choose another of {', '.join(SOLVED_FIELDS)} for privacy.solve_for."
        )


def _parse(text: str, kind: type) -> Any:
    if kind is str:
        return text
    if text == "None":
        return None
    if kind is bool and text.casefold() in _TRUTH:
        return _TRUTH[text.casefold()]
    if kind in (int, float):
        return kind(text)
    if kind in (tuple, list):
        return _parse_sequence(text)
    raise TypeError


def _parse_sequence(text: str) -> tuple[Any, ...]:
    """A Python literal, or items between commas, which stay text so that 007 stays 007."""
    if text.startswith(("(", "[")) and text.endswith((")", "]")):
        try:
            value = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            text = text[1:-1]
        else:
            return tuple(value) if isinstance(value, tuple | list) else (value,)
    return tuple(item.strip() for item in text.split(",") if item.strip())
