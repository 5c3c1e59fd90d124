"""What `plan --memory` adds to the plan: figures for JSON, and rows for a reader."""

import math
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jax_privacy import files
from jax_privacy.core.plan import Plan
from jax_privacy.errors import UserError
from jax_privacy.runtime import cards, traffic
from jax_privacy.stages import estimates
from jax_privacy.tuning import memory

Report = tuple[dict[str, Any], dict[str, str]]


def make(config: ConfigDict, plan: Plan, card_name: str | None, hlo_file: str | None) -> Report:
    if card_name is None:
        return _layout_and_memory(estimates.here(config, plan))
    card = cards.named(card_name)
    target = None if hlo_file is None else Path(hlo_file).expanduser()
    if target and (target.is_dir() or not target.parent.is_dir()):
        raise UserError(f"--hlo is {hlo_file!r}. It must name a file in a folder that exists.")
    found = estimates.on_card(config, plan, card)
    if target:
        files.write_atomically(target, found.hlo)
    figures, rows = _layout_and_memory(found.needed)
    count, megabytes = found.needed.layout.devices, found.bytes_per_view / 1e6
    gigaflops = found.operations_per_view / 1e9
    scratch = memory.gigabytes(traffic.uncounted_scratch(found.hlo))
    figures |= {
        "card": card.title,
        "devices": count,
        "usable_memory_gb": found.room / memory.GB,
        "megabytes_per_view": megabytes,
        "gigaflops_per_view": gigaflops,
        "floor_seconds": found.floor_seconds,
    }
    return figures, {
        "card": f"{count} × {card.title}, with {memory.gigabytes(found.room)} usable on each",
        **rows,
        "": f"of which {scratch} is an estimate of cuDNN's scratch memory",
        "time floor": f"{_rounded_down(found.floor_seconds)}: a floor, not a forecast. It is the "
        f"time for {megabytes:.3g} MB and {gigaflops:.3g} GFLOP a view, at the card's peak rates",
    }


def _layout_and_memory(needed: memory.Estimate) -> Report:
    layout = needed.layout
    figures = {
        "memory_gb": needed.total / memory.GB,
        "per_device_batch_size": layout.per_device_batch_size,
        "conv": layout.conv,
        "remat": layout.remat,
        "views_per_chunk": layout.views_per_chunk,
    }
    return figures, {"layout": str(layout), "memory": str(needed)}


def _rounded_down(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    unit, size = next((each for each in units.items() if seconds >= 2 * each[1]), ("seconds", 1))
    return f"{math.floor(10 * seconds / size) / 10:.1f} {unit}"
