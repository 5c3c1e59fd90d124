"""Whether a folder holds this very run, by its settings and by the content of its data and code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax_privacy import console
from jax_privacy.errors import UserError, listing
from jax_privacy.settings import identity
from jax_privacy.stages.data import Asked, Data
from jax_privacy.stages.network import Network
from jax_privacy.stored import runs as stored_runs
from jax_privacy.stored.identities import Identity
from jax_privacy.stored.runs import RunRecord


def of(network: Network, settings: dict[str, Any]) -> Identity:
    return {"settings": settings, "kept": network.data.kept, "fingerprints": network.fingerprints}


def matches(begun: Identity, asked: Asked, settings: dict[str, Any]) -> bool:
    if changed_settings(begun, settings):
        return False
    try:
        return not changed_content(begun, Network.of(asked.keeping(begun["kept"])))
    except UserError:  # What that run settled on, such as its column of people, does not fit.
        return False


def require(
    folder: Path, begun: Identity | None, asked: Asked, settings: dict[str, Any]
) -> Network:
    """The network as the run began, if it has. Any change is refused.

    The same noise on another gradient would give the difference away.
    """
    if begun is None:
        return Network.of(asked)
    if not (changes := changed_settings(begun, settings)):
        network = Network.of(asked.keeping(begun["kept"]))
        changes = changed_content(begun, network)
    if changes:
        raise UserError(
            f"{folder} holds a run with other settings or data. Change them back to resume it, or "
            f"give another --workdir.{listing([*changes, *stored_runs.hint(begun)])}"
        )
    # Most runs have no pretrained weights, and then there is nothing to compare.
    taken = [name for name, value in network.fingerprints.items() if value is not None]
    if unknown := [name for name in taken if name not in begun["fingerprints"]]:
        console.warn(
            f"{folder} was begun by other versions, so a change in these would go unnoticed:"
            + listing(unknown)
        )
    return network


def scored_other_data(begun: RunRecord, data: Data) -> bool:
    """Whether the evaluation split has changed. That does not make it another run."""
    return begun["evaluation"] not in ("", data.evaluation_fingerprint)


def default_folder(
    stem: str, asked: Asked, settings: dict[str, Any], read: Callable[[Path], Identity | None]
) -> Path:
    """Where this run began; or else a new name under runs/.

    It is found however its paths were spelled, and whatever the defaults were. The name cannot
    come from the data's content, since that is private.
    """
    named = Path("runs", f"{stem}-{identity.short_hash(asked.config)}")
    others = sorted(path for path in Path("runs").glob("*") if path.name[:-9] == stem)
    begun = {}
    for folder in dict.fromkeys((named, *others)):
        try:
            begun[folder] = read(folder)
        except (UserError, OSError):  # Training reports this later, if it uses the folder.
            continue
    found = [(folder, each) for folder, each in begun.items() if each]
    for folder, each in sorted(found, key=lambda pair: _overridden(pair[1], settings)):
        if matches(each, asked.within(folder / "private"), settings):
            return folder
    return named


def _overridden(begun: Identity, settings: dict[str, Any]) -> int:
    """How many of the values that these settings give, that run would replace by its own."""
    settled = begun["kept"]["settled"].items()
    return sum(settings.get(name) not in (value, None, "") for name, value in settled)


def changed_settings(begun: Identity, settings: dict[str, Any]) -> list[str]:
    """A setting may also be given the value that the run settled on."""
    before, now, settled = begun["settings"], settings, begun["kept"]["settled"]
    if begun["fingerprints"]:  # Without them, only its paths tell which data it had.
        before, now = identity.without_places(before), identity.without_places(now)
        if now.get("data.name") == "auto" and before["data.name"] in ("folder", "csv", "npz"):
            now["data.name"] = before["data.name"]
    return [
        f"{name}: changed" if name == "privacy.seed" else f"{name}: was {old!r}, is {new!r}"
        for name in sorted(before.keys() | now.keys())
        if (new := now.get(name))
        not in (before.get(name), old := settled.get(name, before.get(name)))
    ]


def changed_content(begun: Identity, network: Network) -> list[str]:
    """Compares only the fingerprints that both have, since other versions take other ones."""
    before, now = begun["fingerprints"], network.fingerprints
    return [f"{name}: changed" for name in now if before.get(name, now[name]) != now[name]]
