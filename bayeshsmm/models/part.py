"""A family's place in a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayeshsmm.families import Family


@dataclass(frozen=True, eq=False)
class Part[F: Family]:
    family: F
    key: Any  #: the column, state or pair that it is for; None if it is the only one

    @property
    def label(self) -> str:
        return "_".join(map(str, self.key)) if isinstance(self.key, tuple) else str(self.key)

    @cached_property
    def names(self) -> dict[str, str]:
        """The model's name for each of the family's parameters."""
        return {local: f"{self.prefix}_{local}" for local in self.family.parameters}

    @property
    def prefix(self) -> str:
        return self.family.component + ("" if self.key is None else f"_{self.label}")
