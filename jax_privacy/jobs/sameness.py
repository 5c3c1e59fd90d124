"""Whether a folder holds this very run, by its settings and by the content of its data and code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax_privacy import console
from jax_privacy.settings import identity
from jax_privacy.errors import UserError, listing
from jax_privacy.stages.setup import Setup
from jax_privacy.stored import runs as stored_runs
from jax_privacy.stored.identities import Identity
from jax_privacy.stored.runs import RunRecord


def of(setup: Setup, settings: dict[str, Any]) -> Identity:
    return {"settings": settings, "kept": setup.to_keep, "fingerprints": setup.fingerprints}


def matching(begun: Identity, setup: Setup, settings: dict[str, Any]) -> Setup | None:
    """The setup as that run began, if it is this run."""
    if changed_settings(begun, settings):
        return None
    setup = setup.keeping(begun["kept"])
    return None if changed_content(begun, setup) else setup


def require(folder: Path, begun: Identity, setup: Setup, settings: dict[str, Any]) -> Setup:
    """The setup as the run began. Any change is refused.

    The same noise on another gradient would give the difference away.
    """
    setup = setup.keeping(begun["kept"])
    if changes := changed_settings(begun, settings) or changed_content(begun, setup):
        raise UserError(
            f"{folder} holds a run with other settings or data. Change them back to resume it, or "
            f"give another --workdir.{listing([*changes, *stored_runs.hint(begun)])}"
        )
    # Most runs have no pretrained weights, and then there is nothing to compare.
    taken = [name for name, value in setup.fingerprints.items() if value is not None]
    if unknown := [name for name in taken if name not in begun["fingerprints"]]:
        console.warn(
            f"{folder} was begun by other versions, so a change in these would go unnoticed:"
            + listing(unknown)
        )
    return setup


def evaluation_fingerprint(setup: Setup) -> str | None:
    split = setup.data.evaluation
    return None if split is None else split.fingerprint[:32]


def scored_other_data(begun: RunRecord, setup: Setup) -> bool:
    """Whether the evaluation split has changed. That does not make it another run."""
    return begun["evaluation"] not in ("", evaluation_fingerprint(setup))


def default_folder(
    stem: str, setup: Setup, settings: dict[str, Any], read: Callable[[Path], Identity | None]
) -> tuple[Path, Setup]:
    """Where this run began, and its setup then; or else a new name under runs/.

    It is found however its paths were spelled, and whatever the defaults were. The name cannot
    come from the data's content, since that is private.
    """
    named = Path("runs", f"{stem}-{identity.short_hash(setup.asked)}")
    others = sorted(path for path in Path("runs").glob("*") if path.name[:-9] == stem)
    begun = {}
    for folder in dict.fromkeys((named, *others)):
        try:
            begun[folder] = read(folder)
        except (UserError, OSError):  # Training reports this later, if it uses the folder.
            continue
    found = [(folder, each) for folder, each in begun.items() if each]
    for folder, each in sorted(found, key=lambda pair: _overridden(pair[1], settings)):
        if same := matching(each, setup, settings):
            return folder, same
    return named, setup


def _overridden(begun: Identity, settings: dict[str, Any]) -> int:
    """How many of the values that these settings give, that run would replace by its own."""
    settled = begun["kept"]["settled"].items()
    return sum(settings.get(name) not in (value, None, "") for name, value in settled)


def changed_settings(begun: Identity, settings: dict[str, Any]) -> list[str]:
    """A setting may also be given the value that the run settled on."""
    before, now, settled = begun["settings"], settings, begun["kept"]["settled"]
    if begun["fingerprints"]:  # Without them, only its paths tell which data it had.
        before, now = identity.without_places(before), identity.without_places(now)
    return [
        f"{name}: changed" if name == "privacy.seed" else f"{name}: was {old!r}, is {new!r}"
        for name in sorted(before.keys() | now.keys())
        if (new := now.get(name))
        not in (before.get(name), old := settled.get(name, before.get(name)))
    ]


def changed_content(begun: Identity, setup: Setup) -> list[str]:
    """Compares only the fingerprints that both have, since other versions take other ones."""
    before, now = begun["fingerprints"], setup.fingerprints
    return [f"{name}: changed" for name in now if before.get(name, now[name]) != now[name]]
