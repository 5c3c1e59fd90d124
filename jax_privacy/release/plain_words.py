"""The first screen of a privacy statement, for a reader who does not know differential privacy."""

import math
import re

from jax_privacy.core.accounting import Guarantee
from jax_privacy.core.claims import Statement
from jax_privacy.core.tradeoff import as_percent

Items = list[tuple[str, str]]
# A heading, its paragraphs, and its list of named or plain items.
Section = tuple[str, list[str], Items]

# How the source of a user's own starting weights ends.
DECLARED_PUBLIC = ", which is public on the owner's word alone"
_PEOPLE = "patient|person|participant|subject|donor|user|customer|student|employee|child"
# Only an id of theirs: a column such as patient_visit has several values for one person.
_ID_OF_A_PERSON = re.compile(rf"({_PEOPLE})s?[\W_]*(id|uid|no|nr|num|number|code|key)?\W*")


def person_of(group_column: str) -> str:
    """Whom a column's groups stand for, if its name says so: "patient" for PatientID."""
    match = _ID_OF_A_PERSON.fullmatch(group_column.strip().casefold())
    return match[1] if match else ""


def sections(facts: Statement) -> list[Section]:
    given = facts["particulars"]
    particulars = [
        ("Owner", given["owner"]),
        ("Data set", given["dataset"]),
        ("Purpose", given["purpose"]),
        ("Date", given["date"]),
        ("To approve this very statement, sign a note of its hash", facts["statement_sha256"]),
    ]
    about: Section = "What this is about", [], [item for item in particulars if item[1].strip()]
    if facts["epsilon"] is None:
        return [about]
    paragraphs = [_protection(facts), *_figure(facts), *_large_delta(facts), "It does not cover:"]
    return [about, ("In plain words", paragraphs, [("", each) for each in _gaps(facts)])]


def _record(facts: Statement) -> str:
    if facts["unit"] == "image":
        return "image"
    return facts["particulars"]["person"] or f"value of {facts['group_column']}"


def _protection(facts: Statement) -> str:
    opening = "This model" if facts["releasable"] else "But for the reasons above, this model"
    text = (
        f"{opening} was trained with differential privacy, which limits what it can reveal about "
        f"any one {_record(facts)} in its training data."
    )
    if facts.get("scores_held_out"):
        text += " Those who were set aside to score it have the same protection."
    if facts["unit"] == "image":
        return f"{text} A person with several images in that data is protected less."
    return (
        f"{text} All the images that share a {facts['group_column']} are protected together, with "
        "their labels."
    )


def _figure(facts: Statement) -> list[str]:
    guarantee, record = Guarantee.from_json(facts["total"]), _record(facts)
    if math.isinf(guarantee.epsilon):
        return [
            "There is no ε to quote for the data: another run on it, in this one's sweep or "
            "ledger, was trained without noise. The figure further down is for this model alone."
        ]
    ledger = facts["ledger"]
    others = {
        "all that its parent model's statement counts": len(facts["particulars"]["run_ids"]) > 1,
        "the search that picked it": facts["search"],
        "the other runs of its sweep": facts["sweep"],
        f"all else in its ledger up to {ledger and ledger['date']}": ledger,
    }
    covered = "".join(f", and {name}" for name, found in others.items() if found) or " alone"
    if exceptions(facts):
        covered += ", with the exceptions that are named below"
    question = (
        f"whether one {record} was in the training data"
        if facts["num_examples_source"] != "counted"
        else f"whether the place of one {record} in the training data was filled or left blank"
    )
    return [
        f"The figure to quote is {guarantee} per {record}. It covers this model{covered}. The "
        "smaller ε is, the stronger the protection.",
        "What that means for a person in the data: suppose that someone has this model and all the "
        f"rest of the data, and tries to tell {question}. Any test that raises a false alarm 1% of "
        f"the time can succeed at most {as_percent(facts['total_true_positive_rate'])} of the "
        "time. Blind guessing succeeds 1% of the time.",
    ]


def total_if_larger(stated: Statement) -> Guarantee | None:
    """The figure to quote, where other runs on the data raise it above the run's own."""
    quoted = Guarantee.from_json(stated["total"])
    return quoted if quoted.epsilon > Guarantee.from_json(stated).epsilon else None


def exceptions(facts: Statement) -> list[str]:
    """The runs that are known, but for which the total does not hold."""
    own = facts["particulars"]["run_ids"]
    others = [each for each in facts["runs_counted"] if each["id"] not in own]
    found = [
        f"{listing['left_out']:,} more run(s) of its {name} are listed apart and not counted: they "
        "are not releasable, or mean something else by a record."
        for name, listing in (("sweep", facts["sweep"]), ("ledger", facts["ledger"]))
        if listing and listing["left_out"]
    ]
    if any(each["caveats"] for each in others):
        found.append(
            "The total does not hold for runs that have privacy.seed set or are TAN trials, and "
            "it counts some."
        )
    if facts["copies"] == "merged" and not all(each["merges_copies"] for each in others):
        found.append("Some of the runs take each copy of an image for a record of its own.")
    return found


def _large_delta(facts: Statement) -> list[str]:
    if facts["data_is_public"] or facts["delta"] * facts["num_examples"] < 1:
        return []
    return [
        f"This guarantee is weaker than usual. Its δ of {facts['delta']:g} is not below 1/N, for "
        f"N = {facts['num_examples']:,} records. By itself, it would allow a whole record to be "
        "published."
    ]


def _gaps(facts: Statement) -> list[str]:
    gaps = [
        "The exact scores that the owner has, which are not in this release.",
        "The data itself, the owner's working files, and any other use of the same data.",
        "What the model learns of people in general, which applies to anyone, in the data or not.",
    ]
    if facts["pretrained"] and facts["pretrained"]["source"].endswith(DECLARED_PUBLIC):
        gaps.append(
            "Whatever its starting weights were trained on. The owner says that this was public, "
            "and nothing has checked that."
        )
    if facts["num_examples_source"] == "counted":
        gaps.append("The size of the training data, which is given exactly.")
    if facts["classes_source"] == "counted":
        gaps.append("The list of classes, which shows that someone in the data has each of them.")
    return gaps
