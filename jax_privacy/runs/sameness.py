"""Whether a folder holds this very run, by its settings and by the content of its data and code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax_privacy import console
from jax_privacy.config import identity
from jax_privacy.errors import UserError, listing
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runs.folder.formats import Identity, RunRecord


def holds(begun: Identity, setup: Setup, settings: dict[str, Any]) -> bool:
    return not (_changed_settings(begun, settings) or _changed_content(begun, setup))


def require(folder: Path, begun: Identity, setup: Setup, settings: dict[str, Any]) -> None:
    """Refuses any change: the same noise on another gradient would give the difference away."""
    if changes := _changed_settings(begun, settings) or _changed_content(begun, setup):
        if begun.get("format_version") == 1 and setup.config.data.name == "npz":
            changes.append(
                "(Version 0.1.0 read no groups and no valid arrays: remove any to resume.)"
            )
        raise UserError(
            f"{folder} holds a run with other settings or data. Change them back to resume it, or "
            f"give another --workdir.{listing(changes)}"
        )
    # Most runs have no pretrained weights, and then there is nothing to compare.
    taken = [name for name, value in setup.fingerprints.items() if value is not None]
    if unknown := [name for name in taken if name not in begun["fingerprints"]]:
        console.warn(
            f"{folder} was begun by other versions, so a change in these would go unnoticed:"
            + listing(unknown)
        )


def evaluation_fingerprint(setup: Setup) -> str | None:
    split = setup.data.evaluation
    return None if split is None else split.fingerprint[:32]


def scored_other_data(begun: RunRecord, setup: Setup) -> bool:
    """Whether the evaluation split has changed. That does not make it another run."""
    return "evaluation" in begun and begun["evaluation"] != evaluation_fingerprint(setup)


def default_folder(
    stem: str, setup: Setup, settings: dict[str, Any], read: Callable[[Path], Identity | None]
) -> Path:
    """Where this run began, however its paths were spelled then; or else a new name under runs/.

    The name cannot come from the data's content, since that is private.
    """
    named = Path("runs", f"{stem}-{identity.short_hash(setup.config)}")
    others = sorted(path for path in Path("runs").glob("*") if path.name[:-9] == stem)
    for folder in (named, *others):
        try:
            begun = read(folder)
        except (UserError, OSError):  # Training reports this later, if it uses the folder.
            continue
        if begun and holds(begun, setup, settings):
            return folder
    return named


def _changed_settings(begun: Identity, settings: dict[str, Any]) -> list[str]:
    before, now = identity.with_defaults(begun["settings"]), settings
    if begun["fingerprints"]:  # An audit of format 1 has none, and is known by its paths alone.
        before, now = identity.without_places(before), identity.without_places(now)
    return [
        f"{name}: changed" if name == "privacy.seed" else f"{name}: was {old!r}, is {new!r}"
        for name in sorted(before.keys() | now.keys())
        if (old := before.get(name)) != (new := now.get(name))
    ]


def _changed_content(begun: Identity, setup: Setup) -> list[str]:
    """Compares only the fingerprints that both have, since other versions take other ones."""
    before, now = begun["fingerprints"], setup.fingerprints
    return [f"{name}: changed" for name in now if before.get(name, now[name]) != now[name]]
