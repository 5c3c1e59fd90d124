"""Telling a user's code from the libraries around it."""

import sysconfig
import traceback
from pathlib import Path

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent.parent),
)


def is_library(file: str) -> bool:
    """Shipped configs and examples count as the user's code, wherever they are installed."""
    return file.startswith(_LIBRARIES) and Path(file).parent.name not in ("configs", "examples")


def failure(error: Exception) -> str:
    """An error from tracing a user's function, with the line of theirs that it came from."""
    text = f"{type(error).__name__}: {error}"
    if type(error).__module__ == "jax.errors":
        # JAX goes on to name the function that it was tracing, which is one of ours.
        text = text.splitlines()[0] + " Use jax.numpy, with jnp.where in place of an if."
    frames = [x for x in traceback.extract_tb(error.__traceback__) if not is_library(x.filename)]
    return text + (f"\n  {frames[-1].filename}, line {frames[-1].lineno}" if frames else "")
