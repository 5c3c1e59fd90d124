"""A sweep's index, and a search's record."""

from pathlib import Path
from typing import Any

from jax_privacy import files
from jax_privacy.stored import identities

INDEX, INDEX_VERSION = "sweep.json", 3
SEARCH, SEARCH_VERSION = "private/search.json", 3
# Of the plan that marks a run as begun.
MARK_VERSION = 1


def index(folder: Path) -> Any:
    """A row's `begun_as`, if it has one, is the `Identity` that its runs are to begin with."""
    version, found = files.read_versioned(folder / INDEX, INDEX_VERSION)
    if version == INDEX_VERSION:
        return found
    # A run that has begun has its id in its own record.
    for name, facts in found["runs"].items():
        facts |= {"id": files.json_sha256({str(folder.resolve()): name})[:32], "ancestors": []}
    if version == 2:
        return found
    rows = []
    for row in found["rows"]:
        begun_as = identities.up_to_0_2({**row, "fingerprints": {}}) if "settings" in row else None
        unstated = {
            "name": row["label"],
            "cell": [],
            "settings": {},
            "split": "",
            "not_compared": "",
        }
        own = begun_as and {key: begun_as[key] for key in ("settings", "kept", "fingerprints")}
        rows.append({**unstated, **row, "begun_as": own})
    unstated = {"counts_records": True, "merges_copies": False, "public": False}
    runs = {name: unstated | facts for name, facts in found["runs"].items()}
    unstated = {"x": "privacy.epsilon", "metric": "accuracy", "overrides": ""}
    return {**unstated, **found, "rows": rows, "runs": runs}


def search(folder: Path) -> Any:
    version, found = files.read_versioned(folder / SEARCH, SEARCH_VERSION)
    upgrade = identities.current if version >= 2 else identities.up_to_0_2
    unstated: Any = {"automatic_ledger": None, "is_entered": True, "subgroups": {}}
    return {**unstated, **found, "rows": list(map(upgrade, found["rows"]))}
