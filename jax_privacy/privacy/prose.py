"""The privacy statement in words that a reviewer can follow."""

import math
from typing import Any

from jax_privacy.privacy.accounting import ACCOUNTANTS, Guarantee
from jax_privacy.privacy.statement import guarantee_in
from jax_privacy.privacy.tradeoff import as_percent

# A heading, its paragraphs, and its list of named or plain items.
Section = tuple[str, list[str], list[tuple[str, str]]]


def sections(facts: dict[str, Any]) -> list[Section]:
    guarantee = guarantee_in(facts)
    found: list[Section] = []
    if not facts["releasable"]:
        reasons = [("", reason) for reason in facts["not_releasable_because"]]
        found.append(("Do not release this model", [], reasons))
    if math.isfinite(guarantee.epsilon):
        found += [_promise(facts, guarantee), _membership(facts)]
    return [
        *found,
        ("How it was trained", [_method(facts)], _settings(facts)),
        ("What is not covered", [], [("", item) for item in facts["not_covered"]]),
        (
            "Checking this statement",
            ["Run jax-privacy verify on this folder to recompute ε and check the weights' hash."],
            [("SHA-256 of model.safetensors", facts["weights_sha256"]), *facts["versions"].items()],
        ),
    ]


def as_markdown(facts: dict[str, Any]) -> str:
    claim = str(guarantee_in(facts))
    blocks = ["# Privacy statement"]
    for heading, paragraphs, items in sections(facts):
        lines = [f"- {name}: {value}" if name else f"- {value}" for name, value in items]
        blocks += [f"## {heading}", *(each.replace(claim, f"**{claim}**") for each in paragraphs)]
        blocks += ["\n".join(lines)] if lines else []
    return "\n\n".join(blocks).replace("<", "&lt;") + "\n"


def _promise(facts: dict[str, Any], guarantee: Guarantee) -> Section:
    unit = (
        f"A record is one group: all the images that share a {facts['group_column']}, with their "
        "labels."
        if facts["unit"] == "group"
        else "A record is one image with its label. A person with several images in the data is "
        "protected less than this ε suggests."
    )
    meaning = (
        "Two data sets are neighbours if one is the other with one record added or removed. For "
        "any neighbours, the chance of any outcome of training with one is at most e^ε times its "
        "chance with the other, plus δ."
    )
    by_accountant = [
        (f"By the {name.upper()} accountant", str(Guarantee(epsilon, facts["delta"], name)))
        for name in ACCOUNTANTS
        if (epsilon := facts[f"epsilon_{name}"]) is not None
    ]
    opening = f"These weights are differentially private, with {guarantee}. {unit}"
    return "The guarantee", [opening, meaning], by_accountant


def _membership(facts: dict[str, Any]) -> Section:
    text = (
        "Suppose that someone knows every other record, and tests whether one more was in the "
        "training data. However they do it, their rate of true positives is bounded."
    )
    rows = [
        (f"At {float(rate):.1%} false positives", f"at most {as_percent(best)} true positives")
        for rate, best in facts["best_true_positive_rates"].items()
    ]
    return "What a membership test can achieve", [text], rows


def _method(facts: dict[str, Any]) -> str:
    text = "At each update, each record joined the batch independently with probability B/N "
    text += "(Poisson sampling). Its gradient was averaged over its augmented views"
    if facts["unit"] == "group":
        text += f" and over up to {facts['images_per_group']} of its images, drawn afresh"
    if facts["clip_norm"] is not None:
        text += ", and divided by the larger of C and its norm"
    noise = (
        ", Gaussian noise of standard deviation σ was added once,"
        if facts["noise_multiplier"]
        else ""
    )
    return f"{text}. These were summed{noise} and the result was divided by B."


def _settings(facts: dict[str, Any]) -> list[tuple[str, str]]:
    key = "a 256-bit secret from the operating system, deleted when the run finished"
    if facts["randomness"] == "privacy.seed":
        key = "privacy.seed"
    start = facts["pretrained"]
    return [
        ("Records, N", f"{facts['num_examples']:,}"),
        ("Expected batch size, B", f"{facts['batch_size']:,}"),
        ("Noise multiplier, σ", str(facts["noise_multiplier"])),
        ("Clip norm, C", str(facts["clip_norm"] or "no clipping")),
        ("Updates taken", f"{facts['steps']:,}"),
        ("Randomness", f"ChaCha20, keyed by {key}"),
        (
            "Initial weights",
            f"{start['source']} (SHA-256 {start['sha256']})" if start else "random",
        ),
        *(
            (
                f"Also covered by ε, {other['name']}",
                f"{other['steps']:,} noisy sum(s) at sampling rate {other['sampling_rate']:g} "
                f"and σ = {other['noise_multiplier']}",
            )
            for other in facts["other_mechanisms"]
        ),
    ]
