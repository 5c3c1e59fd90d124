"""Picking a search's winner, scoring it on the test split, and releasing it."""

import collections
import dataclasses
import math
import statistics
from typing import Any, NamedTuple, cast

from jax_privacy.core import claims, held_out
from jax_privacy.core.plan import Plan
from jax_privacy.errors import RunError, UserError
from jax_privacy.jobs import held_out_scores, publishing, spending
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.search.methods import COMPOSITION, Design
from jax_privacy.jobs.search.request import METRICS, Request
from jax_privacy.jobs.sweep import tables
from jax_privacy.jobs.sweep.job import Job
from jax_privacy.jobs.sweep.results import RowResult, SweepResult
from jax_privacy.jobs.train import CANDIDATE
from jax_privacy.measuring.noisy_scores import NoisyScores
from jax_privacy.models.networks.custom import Custom
from jax_privacy.release import contents, verification
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.trained_on import TrainedOn
from jax_privacy.stages.data import Data
from jax_privacy.stored.runs import Result
from jax_privacy.tasks.task import finite_or_none
from jax_privacy.training.evaluation import Evaluator


class Finished(NamedTuple):
    row: int
    home: RunFolder
    result: Result
    # Higher is better, whatever the metric.
    merit: float


def describe(request: Request, design: Design) -> str:
    rows, total = len(design.plans), design.plan_of_winner().guarantee
    each = max((plan.guarantee for plan in design.plans), key=lambda x: x.epsilon)
    runs = f"The search uses plain composition: {rows * design.seeds} run(s)"
    if design.method != COMPOSITION:
        runs = (
            "The search uses random stopping, which leaves more for the model than plain "
            f"composition: a secret number of runs, {design.mean_runs:g} on average, each drawn "
            f"from the {rows} rows,"
        )
    validation = request.splits[0]
    where = f"the split {validation['data.eval_split']}, and scored on the split test"
    if validation["data.eval_half"]:
        where = "one half of the evaluation split, and scored on the other"
    return (
        f"{runs} at up to {each}. In all it spends {total}. The winner is chosen by its "
        f"{request.metric} on {where}."
    )


def publish(
    request: Request,
    design: Design,
    runs: list[tuple[int, Job]],
    spent: spending.Spending,
    subgroups: dict[str, list[str]],
) -> Result:
    finished = [each for row, job in runs if (each := _finished(request.metric, row, job))]
    if not finished:
        raise RunError(
            "No run of the search gave a model, and its budget is spent. If they diverged, try "
            "lower learning rates."
        )
    best, folder = _best(finished, design.method), RunFolder(spent.folder)
    data, plan = request.test_data(best.row), design.plan_of_winner(best.row)
    own, records = contents.Release(best.home.release), data.gate.for_the_owner()
    if faults := verification.statement_faults(own):
        raise UserError(f"{own.folder} fails to verify: {faults[0]}. Restore it.")
    blueprint = Blueprint.of_release(own, data.config)
    evaluator = Evaluator.of_images(blueprint.model(), blueprint.preprocessing)
    if isinstance(blueprint.architecture, Custom):  # It might mix a batch's images.
        evaluator.batch_size = 1
    assert records.evaluation is not None
    weights = evaluator.devices.replicate(own.weights())
    scores = evaluator.score(weights, records.evaluation, blueprint.task)
    gate = data.gate.opened(plan, folder.private)
    released = held_out_scores.released(data, gate, blueprint.task, subgroups, scores)
    search = claims.Search(metric=request.metric, candidates=len(design.plans))
    stated = _release(own, data, plan, search, spent, publishing.texts(blueprint, released))
    TrainedOn.of(records.listed).save(folder.path, spent.id)
    selected = {
        "method": design.method,
        "metric": request.metric,
        "label": request.experiment.rows[best.row].label,
        "validation_score": finite_or_none(METRICS[request.metric] * best.merit),
        "epsilon_of_one_run": best.result["epsilon"],
    }
    result = {
        **best.result,
        **scores.metrics,
        **dict.fromkeys(("accuracy_last", "accuracy_top5_last", "loss_last")),
        **publishing.report(data, blueprint, stated, best.result["learning_curve"], scores, folder),
        "evaluation_examples": scores.count,
        **plan.as_json(),
        "releasable": stated["releasable"],
        "not_releasable_because": stated["not_releasable_because"],
        "selected": selected,
    }
    shown = finished if design.method == COMPOSITION else [best]
    tables.write_found(_table(request, design, shown, str(selected["label"])), folder.path)
    folder.finish(cast(Result, result))
    return cast(Result, result)


def _finished(metric: str, row: int, job: Job) -> Finished | None:
    home = RunFolder(job.folder)
    if (result := home.result()) is None:
        return None
    score: Any = result.get(metric)
    if (plan := Plan.from_json(result)).scores_held_out:
        release = contents.Release(home.release)
        noise = held_out.noise_of(plan.own_events)
        score = NoisyScores.from_json(release.scores() or {}, noise).estimate(metric)
    return Finished(row, home, result, -math.inf if score is None else METRICS[metric] * score)


def _best(finished: list[Finished], method: str) -> Finished:
    """Random stopping allows only the single best run. Composition can afford a row's median."""
    if method == COMPOSITION:
        merits = collections.defaultdict(list)
        for each in finished:
            merits[each.row].append(each.merit)
        row = max(merits, key=lambda at: statistics.median(merits[at]))
        finished = [each for each in finished if each.row == row]
    return max(finished, key=lambda each: each.merit)


def _release(
    own: contents.Release,
    data: Data,
    plan: Plan,
    search: claims.Search,
    spent: spending.Spending,
    texts: dict[str, str],
) -> claims.Statement:
    """The winner's files, with a statement of the whole search."""
    before = claims.RunDetails.stated_in(own.statement())
    details = dataclasses.replace(
        before,
        caveats=tuple(each for each in before.caveats if each != CANDIDATE),
        search=search,
        particulars=publishing.owner_notes(data, spent.id),
    )
    receipt = dataclasses.replace(claims.receipt_in(own.statement()), plan=plan)
    facts = claims.claims(receipt, publishing.with_runs(details, spent, plan))
    return contents.write(
        RunFolder(spent.folder).release,
        own.weights(),
        own.model(),
        texts,
        facts,
        own.public_images(),
    )


def _table(request: Request, design: Design, shown: list[Finished], winner: str) -> SweepResult:
    is_whole = design.method == COMPOSITION
    split = f"validation data: {request.data().gate.for_the_owner().evaluation_name}"
    planned, rows = design.seeds if is_whole else 1, []
    for at in range(len(design.plans)) if is_whole else [shown[0].row]:
        found = {
            each.home.path.name if is_whole else "winner": each.result
            for each in shown
            if each.row == at
        }
        rows.append(
            RowResult(
                guarantee=design.plans[at].guarantee,
                results=found,
                planned=planned,
                failed=planned - len(found),
                split=split,
                **request.experiment.rows[at]
                .uncompared("a search scores validation data")
                .as_json(),
            )
        )
    notes = [
        f"The winner is {winner}.",
        describe(request, design),
    ]
    stated = request.experiment
    return SweepResult(
        stated.title, stated.note, rows, notes, stated.x, stated.metric, stated.overrides
    )
