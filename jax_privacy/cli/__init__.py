"""The jax-privacy command."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from jax_privacy import console
from jax_privacy.cli import arguments, commands
from jax_privacy.errors import LostContact, RunError, Stopped, UserError


def main(argv: Sequence[str] | None = None) -> int:
    """0 for success, 2 for a mistake of the user's, 128 + n after signal n, and otherwise 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has an ε.
    # The usual threshold has the collector walk through JAX's modules again and again as they load.
    gc.set_threshold(50_000)
    try:
        parsed = arguments.parse(sys.argv[1:] if argv is None else argv)
        return int(getattr(commands, parsed.command)(parsed) or 0)
    except UserError as error:
        console.say(f"Error: {error}")
        return 2
    except Stopped as stop:
        console.say(str(stop))
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        console.say("Stopped.")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As under `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except LostContact as error:
        console.say(f"Error: {error}")
        os._exit(1)  # On a normal exit, JAX waits for minutes to take leave of the lost host.
    except (RunError, OSError) as error:
        console.say(f"Error: {error}")
        return 1
