"""The privacy statement in words: its technical part, and the whole as Markdown."""

import math
from typing import Any

from jax_privacy.core import statistics
from jax_privacy.core.accounting import Guarantee, round_up
from jax_privacy.core.claims import ListedTotal, Search, Statement
from jax_privacy.core.plan import RECORD_COUNT, VOTE
from jax_privacy.core.tradeoff import MU_DELTA, as_percent
from jax_privacy.files import markdown_text
from jax_privacy.release import plain_words
from jax_privacy.release.plain_words import Items, Section

_MOST_RUNS_LISTED = 50


def sections(facts: Statement) -> list[Section]:
    guarantee = Guarantee.from_json(facts)
    found: list[Section] = []
    if not facts["releasable"]:
        found.append(("Do not release this model", [], _plain(facts["not_releasable_because"])))
    found += plain_words.sections(facts)
    if math.isfinite(guarantee.epsilon):
        found += [_promise(facts, guarantee), _membership(facts)]
    if search := facts["search"]:
        found.append(_search(search, facts))
    if sweep := facts["sweep"]:
        found.append(_sweep(sweep))
    if ledger := facts["ledger"]:
        found.append(_ledger(ledger))
    if len(facts["runs_counted"]) > 1 or plain_words.exceptions(facts):
        found.append(_all_runs(facts))
    checking = (
        "Run jax-privacy verify on this folder to recompute every figure here, and to check each "
        "file against its hash. Nothing is signed, so compare the statement's hash with one that "
        "you had from the model's owner."
    )
    hashes = [("SHA-256 of the statement", facts["statement_sha256"]), *_provenance(facts)]
    return [
        *found,
        ("How it was trained", [_method(facts)], _settings(facts)),
        ("What is not covered", [], _plain(facts["not_covered"])),
        ("Checking this statement", [checking], hashes),
    ]


def as_markdown(facts: Statement) -> str:
    claim = str(Guarantee.from_json(facts["total"]))
    blocks = ["# Privacy statement"]
    for heading, paragraphs, items in sections(facts):
        blocks.append(f"## {heading}")
        blocks += [markdown_text(each).replace(claim, f"**{claim}**") for each in paragraphs]
        blocks += ["\n".join(map(markdown_text, _lines(items)))] if items else []
    return "\n\n".join(blocks) + "\n"


def _lines(items: Items) -> list[str]:
    return [f"- {name}: {value}" if name else f"- {value}" for name, value in items]


def _plain(texts: list[str]) -> Items:
    return [("", text) for text in texts]


def _promise(facts: Statement, guarantee: Guarantee) -> Section:
    subject = "These weights" if facts["releasable"] else "But for the reasons above, these weights"
    opening = f"{subject} are differentially private, with {guarantee}. {_unit(facts)}"
    meaning = (
        "Two data sets are neighbours if one is the other with one record added or removed, while "
        "the settings, N and the list of classes stay as they are. For any neighbours, the chance "
        "of any outcome of training with one is at most e^ε times its chance with the other, "
        "plus δ."
    )
    if facts["num_examples_source"] == "noised":
        meaning = meaning.replace("settings, N and", "settings and")
        meaning += " N, below, is a noisy count, which the same guarantee covers."
    paragraphs = [opening, meaning]
    if any(other["name"] == statistics.CALIBRATION for other in facts["other_mechanisms"]):
        paragraphs.append("The same guarantee covers the calibration and thresholds in model.json.")
    if facts.get("scores_held_out"):
        paragraphs.append(
            "It covers the held-out records too, and scores.json. A record is either trained on or "
            "held out, by a rule that depends on that record alone. The held-out ones entered only "
            "one set of noisy counts, under the same sampling and noise as the training records. "
            "The names of any groups in scores.json stay as they are too. Unless they were "
            "declared, they were read with no noise, and each shows that ten records have it."
        )
        if len(facts["particulars"]["run_ids"]) > 1:
            paragraphs.append(
                "If a parent model was chosen by exact scores, as its own statement would say, "
                "then the records that gave those scores are not covered."
            )
    if facts["num_examples_source"] == "counted":
        includes_others = facts["pretrained"] or facts["sweep"] or facts["ledger"]
        where = ", here or by a run that is included," if includes_others else ""
        paragraphs.append(
            f"N was counted from the data{where} and is given exactly. The guarantee does not "
            "cover it. To someone who can count all the others, N shows that one more record is "
            "there; and where copies of an image are merged, whether their labels agree."
        )
    if facts["classes_source"] == "counted":
        paragraphs.append(
            "The list of classes was read from the labels, so the guarantee does not hide that "
            "some training or evaluation record has each of them."
        )
    return (
        "The guarantee, in technical terms",
        paragraphs,
        _by_accountant(facts) + _gaussian_dp(facts),
    )


def _gaussian_dp(facts: Statement) -> Items:
    mu, gap = facts["mu"], facts["mu_gap"]
    if mu is None:
        return []
    stated = f"μ = {round_up(mu)}"
    if gap:
        stated += (
            f", down to δ = {MU_DELTA}; its trade-off curve is within {round_up(gap)} of the "
            "accountant's"
        )
    return [("As Gaussian differential privacy (μ-GDP)", stated)]


def _unit(facts: Statement) -> str:
    if facts["unit"] == "group":
        return (
            f"A record is one group: all the images that share a {facts['group_column']}, with "
            "their labels. A person in several groups is protected less than this ε suggests."
        )
    copies = (
        "Exact copies of an image are one record, but an edited or rescanned copy is another."
        if facts["copies"] == "merged"
        else "Each copy of an image counts as a record of its own."
    )
    return (
        f"A record is one image with its label. {copies} A person with several images in the data "
        "is protected less than this ε suggests."
    )


def _by_accountant(facts: Statement) -> Items:
    return [
        (f"By the {name.upper()} accountant", str(Guarantee(epsilon, facts["delta"], name)))
        for name, epsilon in (("pld", facts["epsilon_pld"]), ("rdp", facts["epsilon_rdp"]))
        if epsilon is not None
    ]


def _membership(facts: Statement) -> Section:
    question = (
        "Suppose that someone knows every other record, and tests whether one more was in the "
        "training data."
        if facts["num_examples_source"] != "counted"
        else "Suppose that someone knows all but one of the N records, and tests whether the last "
        "is a given record or an empty one, which adds nothing to training."
    )
    if facts["classes_source"] == "counted":
        question += " Suppose too that the list of classes would be the same either way."
    text = f"{question} However they use this release, their rate of true positives is bounded."
    return "What a membership test can achieve", [text], _true_positive_rates(facts)


def _true_positive_rates(facts: Statement) -> Items:
    return [
        (f"At {float(rate):.1%} false positives", f"at most {as_percent(best)} true positives")
        for rate, best in sorted(facts["best_true_positive_rates"].items())
    ]


def _sweep(sweep: ListedTotal) -> Section:
    text = (
        f"This run is one of {sweep['runs']:,} that a sweep had planned or begun on "
        f"{sweep['date']}. Together they spend at most {Guarantee.from_json(sweep)}, which holds "
        "even if this model was picked by comparing their releases. It does not cover the exact "
        "scores in the sweep's tables, or a choice by those, for a record that any run held out, "
        "as in cross-validation."
    )
    return "The sweep that it came from", [text], []


def _ledger(ledger: ListedTotal) -> Section:
    whose = "the automatic ledger for its data's path" if ledger["is_automatic"] else "its ledger"
    paragraphs = [
        f"On {ledger['date']}, {whose} counted {ledger['runs']:,} run(s), searches and audits. "
        f"Together they spend at most {Guarantee.from_json(ledger)}. Later entries add to that."
    ]
    if limit := ledger["limit"]:
        text = f"The ledger has a limit of ε = {limit['epsilon']:g} at δ = {limit['delta']}."
        if limit["was_changed"]:
            text += " That limit was changed after it was first set."
        if limit["is_proven"]:
            text += (
                f" Each run was admitted by a {limit['rule'].upper()} filter, so the limit holds "
                "even if runs were chosen by the results of earlier ones."
            )
        paragraphs.append(text)
    return "Its ledger", paragraphs, []


def _all_runs(facts: Statement) -> Section:
    total, runs = facts["total"], facts["runs_counted"]
    text = (
        f"The figure to quote, {Guarantee.from_json(total)}, counts each of these "
        f"{total['runs']:,} run(s) once. It is at the smallest δ of any, and takes them as if they "
        "had been planned together."
    )
    listed = [
        ("", " ".join(filter(None, (each["kind"], each["id"][:8], each["date"]))))
        for each in runs[:_MOST_RUNS_LISTED]
    ]
    if len(runs) > _MOST_RUNS_LISTED:
        listed.append(("", "and the others in privacy.json"))
    return "The runs that are counted", [text, *plain_words.exceptions(facts)], listed


def _search(search: Search, facts: Statement) -> Section:
    chosen = (
        f"This model was picked from {search['candidates']:,} setting(s), by its "
        f"{search['metric']} on validation data. "
    )
    chosen += (
        "Those scores had noise, so the guarantee covers that data and the choice."
        if facts.get("scores_held_out")
        else "That data has no guarantee, and the choice depends on it."
    )
    method = (
        "Every run of the search is composed into the ε above, so each one's release may be shown."
    )
    if "selection" in facts:
        method = (
            "The search used random stopping (Papernot and Steinke 2022): a Poisson number of "
            f"runs, {facts['selection']['mean_runs']:g} on average, each with a setting drawn at "
            "random. The ε above covers the whole search, as long as the other runs, and how many "
            "there were, stay secret."
        )
    return "How it was chosen", [chosen, method], []


def _provenance(facts: Statement) -> Items:
    versions = sorted(facts["versions"].items())
    return [("SHA-256 of model.safetensors", facts["weights_sha256"]), *versions]


def _method(facts: Statement) -> str:
    text = "At each update, each record joined the batch independently with probability B/N "
    text += "(Poisson sampling). "
    if bands := facts.get("bands"):
        text = (
            f"Each record was put in one of {bands} cohorts, independently and at random, and the "
            "cohorts took turns. At its cohort's update, a record joined the batch independently "
            f"with probability {bands} B/N (Choquette-Choo et al. 2023). "
        )
    text += "Its gradient was averaged over its augmented views"
    if facts["unit"] == "group":
        text += f" and over up to {facts['images_per_group']} of its images, drawn afresh"
    if facts["clip_norm"] is not None:
        if (rule := facts["clipping"]) != "flat":
            text += f", reshaped by a clipping rule ({rule})"
        text += ", and divided by the larger of C and its norm"
    if any(other["name"] == statistics.CLASS_COUNTS for other in facts["other_mechanisms"]):
        text += ". It was then multiplied by a weight of at most 1, from the class counts"
    noise = (
        ", Gaussian noise of standard deviation σ was added once,"
        if facts["noise_multiplier"]
        else ""
    )
    if bands and noise:
        noise = (
            ", Gaussian noise was added once, made from independent draws of standard deviation σ "
            f"by the inverse of the {bands}-banded square root of the running sum,"
        )
    text += ". A gradient that was not finite counted as zero"
    text += f". These were summed{noise} and the result was divided by B."
    if quantile := facts.get("clip_quantile"):
        text += (
            f" Each record also added {VOTE:g} to one more entry of that sum, with the same noise, "
            f"if its norm was within C, and −{VOTE:g} if not. By that entry C followed the "
            f"{quantile:g} quantile of the norms (Andrew et al. 2021), and ε covers it."
        )
    return text


def _settings(facts: Statement) -> Items:
    key = "a 256-bit secret from the operating system, which a run deletes as it finishes"
    if facts["randomness"] == "privacy.seed":
        key = "privacy.seed"
    start = facts["pretrained"]
    is_noised = any(other["name"] == RECORD_COUNT for other in facts["other_mechanisms"])
    return [
        ("Records, N", f"{facts['num_examples']:,}{', with noise' if is_noised else ''}"),
        ("Expected batch size, B", f"{facts['batch_size']:,}"),
        *(
            (f"B from update {step:,}", f"{multiple:g} times that, rounded, and at most N")
            for step, multiple in facts.get("batch_schedule", ())
        ),
        ("Noise multiplier, σ", str(facts["noise_multiplier"])),
        *(
            (f"σ from update {step:,}", f"{multiple:g} times that")
            for step, multiple in facts.get("noise_schedule", ())
        ),
        (
            "Clip norm, C",
            f"{facts['clip_norm'] or 'no clipping'}{' at first' * ('clip_quantile' in facts)}",
        ),
        ("Updates taken", f"{facts['steps']:,}"),
        ("Randomness", f"ChaCha20, keyed by {key}"),
        (
            "Initial weights",
            f"{start['source']} (SHA-256 {start['sha256']})" if start else "random",
        ),
        *((f"Also covered by ε, {x['name']}", _spend(x)) for x in facts["other_mechanisms"]),
    ]


def _spend(other: dict[str, Any]) -> str:
    if "candidates" in other:
        return f"the best of a random number of runs, {other['mean_runs']:g} on average"
    return (
        f"{other['steps']:,} noisy sum(s) at sampling rate {other['sampling_rate']:g} "
        f"and σ = {other['noise_multiplier']}"
    )
