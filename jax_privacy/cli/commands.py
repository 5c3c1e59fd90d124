"""One function for each command. Results go to standard output, and all else to standard error.

Each imports what it needs when it runs, so that a mistake is reported without waiting for JAX.
"""

import dataclasses
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

import jax_privacy
from jax_privacy import console, files
from jax_privacy.errors import UserError, listing
from jax_privacy.settings import base_config, effects, load_config, override, published, validate
from jax_privacy.settings.flat import storable
from jax_privacy.settings.loading import load_with_published

if TYPE_CHECKING:
    from jax_privacy.jobs.sweep.definition import Experiment

# Of what `plan --json` prints.
_PLAN_VERSION = 1


def train(arguments: Namespace) -> None:
    config, paper = load_with_published(arguments.config)
    before = storable(config)
    idle = _apply_flags(config, arguments)

    from jax_privacy.cli import summary
    from jax_privacy.jobs import lifecycle
    from jax_privacy.jobs.folder.run_folder import RunFolder
    from jax_privacy.jobs.train import Run, default_folder
    from jax_privacy.runtime import devices, hosts
    from jax_privacy.stages.data import Asked

    devices.start_for_training(config.training.memory_limit_gb)
    hosts.connect(arguments.coordinator, arguments.num_processes, arguments.process_id)
    asked = Asked(config, doubts=idle)
    workdir = Path(arguments.workdir or default_folder(asked, Path(arguments.config).stem))
    run = Run(asked, RunFolder(workdir.expanduser()))
    result = lifecycle.complete(run)
    if hosts.is_leader():
        data, changed = run.network.data, published.overrides(before, config)
        beside = summary.beside(paper, result, changed, data.gate.for_the_owner()) if paper else []
        print(summary.of(result, data.group_name or "image", workdir, beside))


def plan(arguments: Namespace) -> None:
    config, idle = _with_doubts(arguments)
    if arguments.settings:
        shown = storable(config) | ({} if config.privacy.seed is None else {"privacy.seed": "set"})
        print("\n".join(f"{name} = {value!r}" for name, value in shown.items()))
        return

    if arguments.hlo is not None and arguments.card is None:
        raise UserError("--hlo needs a card to compile for, such as --card=h100.")

    from jax_privacy.data import doubts
    from jax_privacy.stages import planning

    doubts.refuse(idle)
    solved, config, data = planning.outline(config)
    figures: dict[str, Any] = {}
    rows: dict[str, str] = {}
    if arguments.memory or arguments.card is not None:
        from jax_privacy.cli import memory_report

        figures, rows = memory_report.make(config, solved, arguments.card, arguments.hlo)
    if arguments.json:
        print(files.to_json({**solved.as_json(), **figures}, _PLAN_VERSION).rstrip())
    else:
        from jax_privacy.jobs.spending import Spending
        from jax_privacy.stages import bands
        from jax_privacy.stages.lineage import Lineage

        rows = {
            "starts from": config.model.weights,
            "with pld": planning.saving_with_pld(solved, config),
            "bands": "" if config.privacy.tan_batch_size else bands.advice(solved),
            **rows,
        }
        # Only the data could tell whether copies are merged, and the total does not depend on it.
        spending = Spending(
            Lineage(config, data.unit.name), solved, data.public, merges_copies=False
        )
        rows["ledger"] = spending.outlook()
        lines = [f"{name:<14}{value}" for name, value in rows.items() if value]
        print(planning.describe(solved, config, data), *lines, sep="\n")


def check(arguments: Namespace) -> None:
    config, idle = _with_doubts(arguments)

    from jax_privacy.cli import data_check

    default = Path("runs", f"check-{Path(arguments.config).stem}", "private", "sheet.png")
    data_check.run(config, Path(arguments.sheet).expanduser() if arguments.sheet else default, idle)


def sweep(arguments: Namespace) -> int:
    from jax_privacy.jobs.sweep import definition, slurm_options

    source, overrides = arguments.experiment or arguments.config, arguments.overrides
    if bool(arguments.experiment) == bool(arguments.config) or (
        arguments.experiment and arguments.epsilons
    ):
        raise UserError("Give either --experiment=E, or --config=C with --epsilons=1,2,4.")
    if arguments.total_epsilon is not None and arguments.select is None:
        raise UserError("--total_epsilon needs a metric to choose by, such as --select=accuracy.")
    if arguments.experiment:
        experiment = definition.from_file(source, overrides, arguments.seeds)
    else:
        grid = {"privacy.epsilon": arguments.epsilons.split(",")} if arguments.epsilons else {}
        stated = {"title": Path(source).stem, "config": source, "grid": grid}
        experiment = definition.build(stated, overrides, arguments.seeds)

    axes = {key: value for key in ("x", "metric") if (value := getattr(arguments, key))}
    experiment = dataclasses.replace(experiment, **axes)
    folder = Path(arguments.workdir or Path("runs", f"sweep-{Path(source).stem}"))
    slurm = None if arguments.slurm is None else slurm_options.parse(arguments.slurm)
    if arguments.select is not None:
        return _search(arguments, experiment, folder, slurm)

    from jax_privacy.jobs.sweep import running

    if arguments.dry_run:
        print(running.dry_run(experiment))
        return 0
    unfinished = running.run(experiment, folder, slurm)
    print((folder.expanduser() / "table.md").read_text(encoding="utf-8"), end="")
    console.say(f"The table and the plot are in {folder}.")
    return 1 if unfinished else 0


def _search(
    arguments: Namespace, experiment: "Experiment", folder: Path, slurm: dict[str, Any] | None
) -> int:
    from jax_privacy.cli import summary
    from jax_privacy.jobs.search import running
    from jax_privacy.jobs.search.request import Request

    request = Request(experiment, arguments.select, arguments.total_epsilon)
    if arguments.dry_run:
        print(running.dry_run(request))
        return 0
    result = running.run(request, folder, slurm)
    print((folder.expanduser() / "table.md").read_text(encoding="utf-8"))
    print("On the test split:")
    print(summary.of(result, request.data().group_name or "image", folder))
    return 0


def table(arguments: Namespace) -> None:
    from jax_privacy.jobs.search.running import is_search
    from jax_privacy.jobs.sweep import tables

    folder = Path(arguments.folder).expanduser()
    if not is_search(folder):
        rows = tables.write(folder, arguments.x, arguments.metric)
        is_paper = arguments.x or arguments.metric
        print((folder / "paper.md").read_text(encoding="utf-8") if is_paper else rows, end="")
    elif (folder / "table.md").exists():
        print((folder / "table.md").read_text(encoding="utf-8"), end="")
    else:
        raise UserError(f"{folder} holds a search, which has a table only once it is finished.")


def budget(arguments: Namespace) -> None:
    from jax_privacy.cli import budget_report

    if arguments.total_epsilon is not None:
        budget_report.set_limit(arguments.ledger, arguments.total_epsilon, arguments.delta)
    elif arguments.delta is not None:
        raise UserError("--delta is that of the limit, so give --total_epsilon too.")
    print(budget_report.of(arguments.ledger, arguments.json))


def audit(arguments: Namespace) -> int:
    config, idle = _with_doubts(arguments)

    from jax_privacy.core.accounting import Guarantee
    from jax_privacy.jobs.audit import audit
    from jax_privacy.stages.data import Asked

    asked = Asked(config, doubts=idle)
    workdir = Path(arguments.workdir).expanduser() if arguments.workdir else None
    stem = f"audit-{Path(arguments.config).stem}-{arguments.canaries}"
    found, folder = audit.audit(asked, workdir, stem, arguments.canaries, arguments.count)
    bound = f"ε ≥ {found['epsilon_lower_bound']} at {found['confidence']:.0%} confidence"
    verdict = "THE CLAIM IS REFUTED" if found["exceeds_claim"] else "consistent with the claim"
    print(f"claimed   {Guarantee.from_json(found)}")
    print(f"measured  {bound}")
    if found["epsilon_empirical"] is not None:
        print(f"by f-DP   ε ≥ {found['epsilon_empirical']}, for curves of this plan's shape")
    print(f"verdict   {verdict}")
    print(f"files     {folder}")
    return int(found["exceeds_claim"])


def attack(arguments: Namespace) -> None:
    config = _config(arguments)

    from jax_privacy.cli import summary
    from jax_privacy.jobs.attack import attack
    from jax_privacy.jobs.sweep import slurm_options
    from jax_privacy.release.contents import Release

    release = Release.open(arguments.model)
    slurm = None if arguments.slurm is None else slurm_options.parse(arguments.slurm)
    if slurm is not None and not arguments.shadows:
        raise UserError("--slurm trains the shadow models, so give --shadows too.")
    name = f"attack-{Path(arguments.config).stem}-{release.statement()['weights_sha256'][:8]}"
    folder = Path(arguments.workdir or Path("runs", name)).expanduser()
    shadows = attack.shadows(arguments.config, arguments.overrides, arguments.shadows)
    found = attack.run(release, config, folder, shadows, slurm)
    if arguments.json:
        print(files.to_json(found, attack.VERSION).rstrip())
    else:
        print(summary.of_attack(found, folder))


def evaluate(arguments: Namespace) -> None:
    config = _config(arguments)

    from jax_privacy.cli import summary

    model = jax_privacy.load_model(arguments.model, config)
    found = model.evaluate(config)
    if arguments.json or not sys.stdout.isatty():
        print(json.dumps(found, indent=2))
    else:
        print(summary.of_evaluation(found, "groups" if model.task.pooling else "images"))


def predict(arguments: Namespace) -> None:
    config = _config(arguments)

    from jax_privacy.cli import predicting
    from jax_privacy.data.settings import DataSettings

    model = jax_privacy.load_model(arguments.model, config)
    predicting.run(model, arguments.paths, DataSettings.of(config), arguments.probabilities)


def export(arguments: Namespace) -> None:
    config = _config(arguments)

    from jax_privacy.release import export
    from jax_privacy.release.contents import Release

    difference = export.export(
        Release.open(arguments.model), config, Path(arguments.onnx).expanduser()
    )
    print(f"Wrote {arguments.onnx}. On made-up images, it is within {difference:.1g} of predict.")


def verify(arguments: Namespace) -> int:
    from jax_privacy.core.accounting import Guarantee
    from jax_privacy.release import plain_words, verification
    from jax_privacy.release.contents import Release

    release = Release.open(arguments.folder)
    if faults := verification.faults(release):
        console.say(f"{release.folder} is not what its statement says:{listing(faults)}")
        return 1
    facts = release.statement()
    claim = f"{release.stated.guarantee()} per {facts['group_column'] or 'image'}"
    if release.stated.is_sealed:
        print(f"Verified: {claim}, and every file matches its hash.")
        print(f"The statement's SHA-256 is {facts['statement_sha256']}.")
    else:
        print(f"Verified: {claim}, and the weights match their hash.")
    if facts.get("scores_held_out"):
        print("Its scores follow from noisy counts, which that ε covers.")
    if facts["search"]:
        print("That ε is the total of the search that picked it.")
    for name, total in (("sweep", facts["sweep"]), ("ledger", facts["ledger"])):
        if total:
            print(f"The {total['runs']:,} run(s) of its {name} spend {Guarantee.from_json(total)}.")
    if quoted := plain_words.total_if_larger(facts):
        print(f"The figure to quote is {quoted}.")
    if unchecked := verification.unchecked(release):
        print(f"It has an earlier format, so these could not be checked:{listing(unchecked)}")
    if not facts["releasable"]:
        print(f"It is not releasable:{listing(facts['not_releasable_because'])}")
    return 0


def _config(arguments: Namespace) -> ConfigDict:
    return _with_doubts(arguments)[0]


def _with_doubts(arguments: Namespace) -> tuple[ConfigDict, tuple[str, ...]]:
    config = base_config() if arguments.config is None else load_config(arguments.config)
    return config, _apply_flags(config, arguments)


def _apply_flags(config: ConfigDict, arguments: Namespace) -> tuple[str, ...]:
    """Changes the config, and returns a message for each flag that would have no effect."""
    before = storable(config)
    override(config, arguments.overrides)
    validate(config)
    return effects.doubts(before, config)
