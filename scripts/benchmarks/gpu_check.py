"""Times the ε=1 config on an accelerator, and checks each part of training there."""

import argparse
import multiprocessing
import sys
import tempfile
import time
import traceback
from pathlib import Path

import gpu_rows
import protocol

from jax_privacy import files
from jax_privacy.errors import first_line

_VERSION = 2
# A row may take this share of the time that is left, so that one that hangs cannot starve the rest.
_SHARE_OF_A_ROW = 0.6
# However little is left, a row may use this much of it.
_LEAST_SECONDS = 60


def parse():
    parser = argparse.ArgumentParser("scripts/gpu_check", description=__doc__)
    add = parser.add_argument
    add("--workload", choices=protocol.WORKLOADS, default=gpu_rows.MAIN_WORKLOAD)
    add("--rows", nargs="+", choices=gpu_rows.ROWS, default=list(gpu_rows.ROWS))
    add("--minutes", type=float, default=9, help="the whole check ends within this")
    add("--seconds", type=float, default=10, help="how long each row of training is timed for")
    add("--limit_gb", type=float, default=4, help="the memory limit of the row named memory")
    add("--json", type=Path, default=Path("runs/gpu_check.json"), help="where the figures go")
    return parser.parse_args()


def measured(row, job, seconds):
    """Yields the row's lines as they come, each a name and its figures.

    The row has a process of its own, since a compilation cannot be interrupted and a fault in CUDA
    spoils all that follows it. This process never starts JAX, so it can be forked.
    """
    deadline = time.monotonic() + seconds
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work():
        try:
            for line in gpu_rows.run(row, job):
                sender.send(line)
        except Exception as error:
            traceback.print_exc()
            sender.send((row, {"failure": first_line(error)}))
        sender.send(None)

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    sender.close()
    try:
        while receiver.poll(max(deadline - time.monotonic(), 0)):
            if (line := receiver.recv()) is None:
                return
            yield line
        yield row, {"unfinished": f"stopped after {seconds:.0f} s"}
    except EOFError:
        process.join()
        yield row, {"failure": f"its process ended with the status {process.exitcode}"}
    finally:
        process.kill()
        process.join()


def in_words(figures):
    shown = {
        name.replace("_", " "): f"{x:,.{0 if x >= 100 else 3}f}" if isinstance(x, float) else x
        for name, x in figures.items()
        if x is not None
    }
    return "; ".join(f"{name}: {value}" for name, value in shown.items())


def main():
    options = parse()
    deadline = time.monotonic() + 60 * options.minutes
    options.json.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    lines = {}

    def having(key):
        return [f"{name}: {each[key]}" for name, each in lines.items() if key in each]

    def save(is_complete=False):
        found = {"failures": having("failure"), "unfinished": having("unfinished")}
        passed = is_complete and not any(found.values())
        figures = {"workload": options.workload, "rows": lines, **found, "passed": passed}
        files.write_json(options.json, figures, _VERSION)

    with tempfile.TemporaryDirectory() as folder:
        job = gpu_rows.Job.prepared(options.workload, folder, options.seconds, options.limit_gb)
        for row in options.rows:
            left = deadline - time.monotonic()
            share = 1 if row == options.rows[-1] else _SHARE_OF_A_ROW
            seconds = min(left, max(share * left, _LEAST_SECONDS))
            no_time = [(row, {"unfinished": "no time was left"})]
            for name, figures in measured(row, job, seconds) if left > 0 else no_time:
                print(*([] if name in lines else [name]), f"    {in_words(figures)}", sep="\n")
                lines[name] = lines.get(name, {}) | figures
                save()
    save(is_complete=True)
    for verdict, key in (("FAILED", "failure"), ("NOT FINISHED", "unfinished")):
        print(*(f"\n{verdict} {each}" for each in having(key)), sep="", end="")
    is_clean = not having("failure") and not having("unfinished")
    print(f"\n{'All checks passed. ' if is_clean else ''}The figures are in {options.json}.")
    return int(not is_clean)


if __name__ == "__main__":
    sys.exit(main())
