"""Every way in which a release can differ from what its statement says.

Nothing is signed. So this finds damage, and any edit short of forging a whole release.
"""

import math
import re
from pathlib import Path
from typing import Any

import safetensors

from jax_privacy.core import claims, held_out
from jax_privacy.core.plan import Plan
from jax_privacy.errors import UserError
from jax_privacy.measuring.noisy_scores import NoisyScores
from jax_privacy.models.loading import require_same_weights
from jax_privacy.models.networks.custom import Custom
from jax_privacy.release import card, prose
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.contents import (
    CURVE,
    MODEL,
    PROSE,
    README,
    SCORES,
    STATEMENT,
    WEIGHTS,
    Release,
    statement_sha256,
)
from jax_privacy.stored.releases import Stated

# Versions of the accountant differ this much in an ε.
_TOLERANCE = 1e-3
# What a file manager leaves in a folder that it has shown.
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|.*:Zone\.Identifier")


def faults(release: Release) -> list[str]:
    found = statement_faults(release) or _model_faults(release) or _score_faults(release)
    if release.stated.is_sealed:
        found += [f"{name} is not a file of the release" for name in _other_files(release)]
    return found


def unchecked(release: Release) -> list[str]:
    """What a release of an earlier format gives no means to check."""
    strays = [] if release.stated.is_sealed else _other_files(release)
    return release.stated.unchecked() + [f"{x}, which is not a file of the release" for x in strays]


def statement_faults(release: Release) -> list[str]:
    """The first kind of fault found: in the files' hashes, the claims, or the wording."""
    stated, words = release.stated, release.prose()
    try:
        with release.reading():
            plan = Plan.from_json(stated.facts)
    except UserError as error:  # The plan's own checks speak of settings, and not of the file.
        raise UserError(f"{release.folder / STATEMENT} cannot be right: {error}") from None
    if found := _wrong_hashes(release):
        return found
    with release.reading():
        return _wrong_claims(stated, plan) or _wrong_words(stated, words)


def _wrong_hashes(release: Release) -> list[str]:
    stated = release.stated
    changed = [name for name in release.hashes() if not release.matches(name)]
    found = [f"{name} does not match the stated hash" for name in changed]
    if stated.is_sealed and stated.written.get("statement_sha256") != statement_sha256(
        stated.written
    ):
        found.append(f"{STATEMENT} does not match its own hash")
    if WEIGHTS not in changed and not stated.suits_weights(
        version_of_weights(release.folder / WEIGHTS)
    ):
        found.append(f"{STATEMENT} is not of the format that {WEIGHTS} was written with")
    return found


def _wrong_claims(stated: Stated, plan: Plan) -> list[str]:
    written, skipped, facts = stated.written, stated.unstated_claims(plan), stated.facts
    todays = claims.claims(claims.receipt_in(facts), claims.RunDetails.stated_in(facts))
    expected = stated.in_its_own_terms(todays, plan)
    unknown = {name for name in written if name not in expected and not name.endswith("_sha256")}
    return [
        f"{name} is stated, but is no claim of its format"
        for name in sorted(unknown | stated.foreign_claims())
    ] + [
        f"{name} is stated as {written[name]!r}, but works out as {value!r}"
        for name, value in expected.items()
        if name not in skipped and not _agree(written[name], value)
    ]


def _agree(stated: Any, expected: Any, margin: float = 0) -> bool:
    if isinstance(expected, dict) and isinstance(stated, dict):
        return stated.keys() == expected.keys() and all(
            _agree(stated[key], value, margin) for key, value in expected.items()
        )
    if margin and isinstance(expected, list) and isinstance(stated, list):
        pairs = zip(stated, expected, strict=False)
        return len(stated) == len(expected) and all(_agree(*pair, margin) for pair in pairs)
    if isinstance(expected, float) and isinstance(stated, float):
        return math.isclose(stated, expected, rel_tol=_TOLERANCE, abs_tol=margin)
    return bool(stated == expected)


def _wrong_words(stated: Stated, words: str) -> list[str]:
    if stated.has_todays_wording:
        is_right = words == prose.as_markdown(stated.facts)
        return [] if is_right else [f"{PROSE} does not say what {STATEMENT} does"]
    missing = [each.strip() for each in stated.passages() if _plain(each) not in _plain(words)]
    return [f"{PROSE} lacks what {STATEMENT} says: {passage}" for passage in missing]


def _plain(markdown: str) -> str:
    """Without the marks for emphasis and for escaping."""
    return re.sub(r"[*\\]", "", markdown).replace("&lt;", "<")


def version_of_weights(path: Path) -> str | None:
    """None, unless the file is that of a release."""
    try:
        with safetensors.safe_open(path, "numpy") as weights:
            version: str | None = (weights.metadata() or {}).get("format_version")
    except (safetensors.SafetensorError, OSError):
        return None
    return version


def _model_faults(release: Release) -> list[str]:
    """Whether the weights are those of the network described. A user's own is not at hand."""
    blueprint = Blueprint.stored_in(release)
    if isinstance(blueprint.architecture, Custom):
        return []
    try:
        require_same_weights(blueprint.model().shapes, release.weights(), WEIGHTS)
    except Exception as error:  # Wrong values in a model.json can fail anywhere in a network.
        return [f"{MODEL} does not describe the weights: {error}"]
    return []


def _score_faults(release: Release) -> list[str]:
    """Whether every score follows from the noisy counts, with the noise of the plan."""
    plan, scores = Plan.from_json(release.statement()), release.scores()
    if plan.scores_held_out != bool(scores):
        return [f"{SCORES} must be there exactly when the plan pays for it"]
    if not scores:
        return []
    try:
        expected = NoisyScores.from_json(scores, held_out.noise_of(plan.own_events)).as_json()
    except (LookupError, TypeError, AttributeError, ValueError):
        return [f"{SCORES} is incomplete or damaged"]
    if not _agree(scores, expected, _TOLERANCE):
        return [f"{SCORES} has figures that do not follow from its noisy counts and the plan"]
    is_drawn = not scores["roc"] or release.prose(CURVE) == card.curve(scores)
    if not (is_drawn and card.results(scores) in release.prose(README)):
        return [f"{README} or {CURVE} does not say what {SCORES} does"]
    return []


def _other_files(release: Release) -> list[str]:
    own = {*release.hashes(), MODEL, STATEMENT, PROSE}
    names = sorted(path.name for path in release.folder.iterdir())
    return [name for name in names if name not in own and not _LITTER.fullmatch(name)]
