"""Every way in which a release can differ from what its statement says.

Nothing is signed. So this finds damage, and any edit short of forging a whole release.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import safetensors

from jax_privacy.errors import UserError
from jax_privacy.models.loading import require_same_weights
from jax_privacy.models.networks.custom import Custom
from jax_privacy.privacy.accounting import Guarantee, for_the_grid, gaussian_sigma
from jax_privacy.privacy.plan import Plan
from jax_privacy.release import prose, statement
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.contents import (
    MODEL,
    PROSE,
    STATEMENT,
    WEIGHTS,
    Release,
    statement_sha256,
    version_of,
)

# Versions of dp-accounting differ this much in an ε.
_TOLERANCE = 1e-3
# What a file manager leaves in a folder that it has shown.
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|.*:Zone\.Identifier")
# Keys that a format 1 statement lacks or, for not_covered, words differently.
_SINCE_FORMAT_2 = (
    "not_covered",
    "copies",
    "num_examples_source",
    "classes_source",
    "has_unknown_ancestor",
    "sweep",
)


def faults(release: Release) -> list[str]:
    found = statement_faults(release) or _model_faults(release)
    if release.version > 1:
        found += [f"{name} is not a file of the release" for name in _other_files(release)]
    return found


def unchecked(release: Release) -> list[str]:
    """What a format 1 release gives no means to check."""
    if release.version > 1:
        return []
    stated = release.statement()
    unsound = _unsound_figures(stated, Plan.from_json(stated), release.version)
    too_low = "its PLD figures, which can be too low at this δ: quote the ε above"
    return [
        *([too_low] if unsound else []),
        f"the names and order of the classes, and the preprocessing, in {MODEL}",
        f"the wording of {PROSE}, apart from its figures and its unit",
        "the data's name, and whether it is public",
        "whether N and the classes were counted: if so, they can answer its membership test",
        "whether copies of an image were several records, or the run was one of a sweep",
        *(f"{name}, which is not a file of the release" for name in _other_files(release)),
    ]


def statement_faults(release: Release) -> list[str]:
    """The first kind of fault found: in the files' hashes, the claims, or the wording."""
    stated, words, version = release.statement(), release.prose(), release.version
    with _reading(release):
        plan = Plan.from_json(stated)
    if found := _wrong_hashes(release):
        return found
    with _reading(release):
        return _wrong_claims(stated, plan, version) or _wrong_words(stated, words, version)


def guarantee(release: Release) -> Guarantee:
    """The stated guarantee, or a recomputed one where format 1's figure can be too low."""
    stated = release.statement()
    plan = Plan.from_json(stated)
    is_unsound = "epsilon" in _unsound_figures(stated, plan, release.version)
    return plan.guarantee if is_unsound else Guarantee.from_json(stated)


@contextlib.contextmanager
def _reading(release: Release) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise UserError(f"{release.folder / STATEMENT} is incomplete or damaged: {error}") from None


def _wrong_hashes(release: Release) -> list[str]:
    stated, version = release.statement(), release.version
    changed = [name for name in release.hashes() if not release.matches(name)]
    found = [f"{name} does not match the stated hash" for name in changed]
    if version > 1 and stated.get("statement_sha256") != statement_sha256(stated):
        found.append(f"{STATEMENT} does not match its own hash")
    if version > 1 and version_of(stated) != version:
        found.append(f"{STATEMENT} does not have the fields of format {version}")
    if WEIGHTS not in changed and _version_of_weights(release) != str(version):
        found.append(f"{STATEMENT} is not of the format that {WEIGHTS} was written with")
    return found


def _wrong_claims(stated: statement.Statement, plan: Plan, version: int) -> list[str]:
    expected = statement.facts(plan, statement.Circumstances.stated_in(stated))
    skipped = [*_SINCE_FORMAT_2, *_unsound_figures(stated, plan, version)] if version == 1 else []
    claims = dict(stated)
    unchecked = {name for name in claims if name not in expected and not name.endswith("_sha256")}
    return [f"{name} is stated, but is no claim of format {version}" for name in unchecked] + [
        f"{name} is stated as {claims[name]!r}, but works out as {value!r}"
        for name, value in expected.items()
        if name not in skipped and not _agree(claims[name], value)
    ]


def _unsound_figures(stated: statement.Statement, plan: Plan, version: int) -> list[str]:
    """Format 1 used the PLD's grid at a δ too small for it. A closed form can still check an ε."""
    if version > 1 or for_the_grid(plan.events, plan.delta) or not stated["epsilon_pld"]:
        return []
    has_closed_form = gaussian_sigma(plan.events) is not None
    figures = ["epsilon_pld", "best_true_positive_rates"]
    if stated["accountant"] == "pld" and not has_closed_form:
        figures += ["epsilon", "accountant"]
    return figures


def _agree(stated: Any, expected: Any) -> bool:
    if isinstance(expected, dict) and isinstance(stated, dict):
        return stated.keys() == expected.keys() and all(
            _agree(stated[key], value) for key, value in expected.items()
        )
    if isinstance(expected, float) and isinstance(stated, float):
        return math.isclose(stated, expected, rel_tol=_TOLERANCE)
    return bool(stated == expected)


def _wrong_words(stated: statement.Statement, words: str, version: int) -> list[str]:
    if version > 1:
        is_right = words == prose.as_markdown(stated)
        return [] if is_right else [f"{PROSE} does not say what {STATEMENT} does"]
    missing = [each.strip() for each in prose.passages_of_format_1(stated) if each not in words]
    return [f"{PROSE} lacks what {STATEMENT} says: {passage}" for passage in missing]


def _version_of_weights(release: Release) -> str | None:
    try:
        with safetensors.safe_open(release.folder / WEIGHTS, "numpy") as weights:
            version: str | None = (weights.metadata() or {}).get("format_version")
    except safetensors.SafetensorError:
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


def _other_files(release: Release) -> list[str]:
    own = {*release.hashes(), MODEL, STATEMENT, PROSE}
    names = sorted(path.name for path in release.folder.iterdir())
    return [name for name in names if name not in own and not _LITTER.fullmatch(name)]
