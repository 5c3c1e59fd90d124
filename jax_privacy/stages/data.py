"""The first two stages: what was asked for, and its data behind a gate."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jax_privacy import tasks
from jax_privacy.core.gate import Gate
from jax_privacy.core.plan import Plan
from jax_privacy.data import dataset
from jax_privacy.data.dataset import Loader, Overview
from jax_privacy.data.settings import DataSettings, Rules
from jax_privacy.models.pretrained import Pretrained
from jax_privacy.stages import from_config, planning, settling, starting_weights
from jax_privacy.stages.lineage import Lineage
from jax_privacy.stored.identities import Kept


def loading_once() -> Loader:
    """Spares a job from reading the same data again for each folder or row that it looks at."""
    return functools.lru_cache(maxsize=2)(dataset.load)


@dataclasses.dataclass(frozen=True)
class Asked:
    """A config as the user gave it, and where its job may keep things."""

    config: ConfigDict
    # With it, a network whose body is fixed trains its head on cached features.
    features_folder: Path | None = None
    # For scaled copies of large images.
    private_folder: Path | None = None
    # The data itself, where a program gave that.
    arrays: Mapping[str, Any] | None = None
    # Set for a job that has begun, and that therefore is not questioned again.
    kept: Kept | None = None
    is_an_audit: bool = False
    # About its flags. Like those about the data, they stop only a new run.
    doubts: tuple[str, ...] = ()
    load: Loader = dataclasses.field(default_factory=loading_once)

    def keeping(self, kept: Kept | None) -> "Asked":
        return dataclasses.replace(self, kept=kept)

    def within(self, private: Path) -> "Asked":
        """With a folder for what it keeps, unless it has one: the runs of a sweep share theirs."""
        return dataclasses.replace(
            self,
            features_folder=self.features_folder or private / "features",
            private_folder=self.private_folder or private,
        )


@dataclasses.dataclass(frozen=True)
class Data:
    """What is known of the data without a look through its gate."""

    asked: Asked
    # With the settings that were left to the data, which are in `kept` too.
    config: ConfigDict
    kept: Kept
    settings: DataSettings
    pretrained: Pretrained | None
    gate: Gate
    # Its `records` is the exact count, and so is for the owner alone.
    overview: Overview
    classes: tuple[str, ...]
    classes_are_declared: bool
    image_shape: tuple[int, ...]
    slices: int
    task: tasks.Task
    positive_class: int | None
    merges_copies: bool
    # The reasons to refuse a new run on it.
    doubts: tuple[str, ...]

    @classmethod
    def of(cls, asked: Asked) -> "Data":
        earlier = asked.kept
        given = settling.with_values(asked.config, earlier["settled"] if earlier else {})
        pretrained = starting_weights.load(given)
        settings = DataSettings.of(given, asked.arrays)
        settings = dataclasses.replace(
            settings,
            rules=Rules(**earlier["rules"]) if earlier else Rules(),
            private_folder=asked.private_folder,
            channels=settings.channels or (pretrained.channels if pretrained else 0),
        )
        found, rules = asked.load(settings), dataclasses.asdict(settings.rules)
        kept = earlier or Kept(settled={}, rules=rules, has_earlier_defaults=False)
        kept = {**kept, "settled": settling.chosen(given, found.overview) | kept["settled"]}
        config = settling.with_values(asked.config, kept["settled"])
        doubts = (
            *asked.doubts,
            *settling.doubts(given, found.overview),
            *from_config.doubts_about_the_task(config, found),
            *from_config.doubts_about_the_inputs(given, pretrained),
        )
        return cls(
            asked=asked,
            config=config,
            kept=kept,
            settings=settings,
            pretrained=pretrained,
            gate=Gate.around(
                found, given.data.images_per_group, given.privacy.seed, asked.is_an_audit
            ),
            overview=found.overview,
            classes=found.classes,
            classes_are_declared=found.classes_are_declared,
            image_shape=found.image_shape,
            slices=found.slices,
            task=from_config.task(config, found),
            positive_class=from_config.positive_class(given, found),
            merges_copies=found.merges_copies,
            doubts=doubts,
        )

    @property
    def is_public(self) -> bool:
        return self.overview.public

    @property
    def group_name(self) -> str:
        return self.overview.unit.name

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.config, self.group_name)

    @property
    def subgroups(self) -> dict[str, list[str]]:
        """The names that released scores are broken down by, where a new run has no doubts."""
        found = from_config.subgroup_names(self.config, self.gate.for_the_owner())
        return {column: names.common for column, names in found.items()}

    @property
    def fingerprint(self) -> str:
        return self.gate.for_the_owner().listed.fingerprint[:32]

    @property
    def evaluation_fingerprint(self) -> str | None:
        split = self.gate.for_the_owner().evaluation
        return None if split is None else split.fingerprint[:32]

    def preview(self) -> Plan:
        """The plan with a rounded N in place of a noisy one, which spends nothing."""
        assert self.overview.records
        size = planning.rounded_size(self.config, self.overview.records)
        return planning.for_size(self.config, size, self.lineage)

    def solve(self) -> Plan:
        return planning.for_size(self.config, planning.size(self.config, self.gate), self.lineage)

    def require_sound_parent(self) -> None:
        found = self.gate.for_the_owner()
        self.lineage.require_same_records(found)
        self.lineage.require_unseen(self.settings, lambda _: found)
