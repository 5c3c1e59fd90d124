"""What the readers need to know."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.data.images.picture import Geometry, Window
from jax_privacy.errors import UserError

# data.group_column has this where the user says that each image is of a different person.
NO_COLUMN = "none"
AUTO = "auto"


@dataclasses.dataclass(frozen=True)
class Rules:
    """How records are made, where no setting says. A run keeps the rules that it began with."""

    merges_copies: bool = True
    merges_twin_ids: bool = True
    halves_by_position: bool = False
    follows_conventions: bool = True


@dataclasses.dataclass(frozen=True)
class DataSettings:
    name: str
    path: str = ""
    train_split: str = "train"
    eval_split: str = "auto"
    size: tuple[int, int] | None = None
    channels: int = 0
    classes: tuple[str, ...] = ()
    public: bool | None = None
    group_column: str = ""
    group_pattern: str = ""
    shared_images: str = ""
    holdout: float = 0.1
    path_column: str = "path"
    label_columns: tuple[str, ...] = ("label",)
    label_separator: str = ""
    split_column: str = "split"
    image_folder: str = ""
    encoding: str = ""
    window: Window | None = None
    stretch: bool = False
    fit: str = "crop"
    report_by: tuple[str, ...] = ()
    eval_half: int = 0
    shadow: int = 0
    ignore_arrays: tuple[str, ...] = ()
    slices: int | None = None
    exclusive: bool | None = None
    rules: Rules = Rules()
    # The `data` that a program gave in place of a path.
    arrays: Mapping[str, Any] | None = dataclasses.field(default=None, compare=False)
    # Where scaled copies of large images may be kept.
    private_folder: Path | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, config: ConfigDict, arrays: Mapping[str, Any] | None = None) -> "DataSettings":
        data = config.data
        names = data.label_column
        side = data.loaded_size or data.image_size
        return cls(
            name=_source(data.name, data.path),
            path=data.path,
            train_split=data.train_split,
            eval_split=data.eval_split,
            size=(side, side) if side else None,
            channels=data.channels,
            classes=tuple(map(str, data.classes)),
            public=data.public,
            group_column=data.group_column,
            group_pattern=data.group_pattern,
            shared_images=data.shared_images,
            holdout=data.holdout,
            path_column=data.path_column,
            label_columns=tuple(
                map(str.strip, names.split(",") if isinstance(names, str) else names)
            ),
            label_separator=data.label_separator,
            split_column=data.split_column,
            image_folder=data.image_folder,
            encoding=data.encoding,
            window=(float(data.window[0]), float(data.window[1])) if data.window else None,
            stretch=data.stretch,
            fit=data.fit,
            report_by=tuple(map(str, data.report_by or ())),
            eval_half=data.eval_half,
            shadow=data.shadow,
            ignore_arrays=tuple(map(str, data.ignore_arrays)),
            slices=data.slices,
            exclusive=data.exclusive,
            arrays=arrays,
        )

    @property
    def named_column(self) -> str:
        """The column of groups that the user has named, if any."""
        return "" if self.group_column.casefold() == NO_COLUMN else self.group_column

    def changed(self, settings: Mapping[str, str]) -> "DataSettings":
        """With these settings of text, by their names in a config."""
        fields: dict[str, Any] = {name.removeprefix("data."): x for name, x in settings.items()}
        if "label_column" in fields:
            fields["label_columns"] = tuple(fields.pop("label_column").split(","))
        return dataclasses.replace(self, **fields)

    def geometry(self, own_channels: int) -> Geometry:
        return Geometry(
            self.size, self.channels or own_channels, self.fit, self.window, self.slices or 0
        )

    def existing_path(self, expected: str) -> Path:
        if not self.path:
            raise UserError(f"data.name is {self.name!r}, so set data.path to {expected}.")
        path = Path(self.path).expanduser()
        if not path.exists():
            raise UserError(
                f"data.path is {self.path!r}, which does not exist. Set it to {expected}."
            )
        return path


def _source(name: str, path: str) -> str:
    """As far as the path alone tells. A folder's kind is known only once it has been read."""
    if name in (AUTO, "folder") and path and Path(path).expanduser().is_file():
        return "npz" if path.casefold().endswith(".npz") else "csv"
    return "sample" if name == AUTO and not path else name
