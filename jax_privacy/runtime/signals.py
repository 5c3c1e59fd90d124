"""The signals at which a run saves and stops."""

import signal

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def to_catch() -> list[signal.Signals]:
    """Under nohup a hang-up is ignored, and must stay so."""
    ignores_hang_up = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [each for each in STOPPING if not (each == signal.SIGHUP and ignores_hang_up)]
