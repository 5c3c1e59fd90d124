"""What the readers need to know."""

import dataclasses
from pathlib import Path

from jax_privacy.errors import UserError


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
    holdout: float = 0.1

    def existing_path(self, expected: str) -> Path:
        if not self.path:
            raise UserError(f"data.name is {self.name!r}, so set data.path to {expected}.")
        path = Path(self.path).expanduser()
        if not path.exists():
            raise UserError(
                f"data.path is {self.path!r}, which does not exist. Set it to {expected}."
            )
        return path
