"""The emission families of a model, and the distinct observations at which they are evaluated.

`values` map parameter names to arrays with a leading axis of length 1, or one entry per point.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params
from bayeshsmm.data import Sequences
from bayeshsmm.families import Emission
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.models.part import Part


class Points(NamedTuple):
    """One family's observations, along a first axis of length U."""

    x: Array  #: with a harmless value where nothing is observed
    seen: Array | None  #: None if everything is

    def at(self, rows: Any) -> "Points":
        return Points(self.x[rows], None if self.seen is None else self.seen[rows])

    def weighted(self, occupancy: Array) -> Array:
        """[S, U] the weight of each point in each state."""
        return np.ascontiguousarray(occupancy if self.seen is None else occupancy * self.seen)


@dataclass(frozen=True, eq=False)
class EmissionPart(Part[Emission]):
    column: int

    def by_state(self, values: Params) -> Params:
        """The family's parameters, [S, 1 or U, ...]."""
        return {local: values[name].swapaxes(0, 1) for local, name in self.names.items()}

    def points(self, encoded: Array) -> Points:
        missing = np.isnan(encoded) if encoded.ndim == 1 else np.isnan(encoded).all(1)
        seen = ~missing if missing.any() else None
        return Points(np.ascontiguousarray(self.family.without_gaps(encoded, seen)), seen)


class Emissions:
    def __init__(self, family: Emission) -> None:
        self.family = family
        columns = enumerate(family.by_column().items())
        self.parts = [EmissionPart(each, key, c) for c, (key, each) in columns]

    @property
    def discrete(self) -> bool:
        return all(part.family.discrete for part in self.parts)

    def encode(self, sequences: Sequences) -> list[Array]:
        """Each part's checked observations by time, NaN where missing."""
        return [part.family.encode(sequences, part.column) for part in self.parts]

    def log_table(self, xp: Namespace, values: Params, points: list[Points]) -> Array:
        """[S, U] log densities; 0 where nothing is observed."""
        tables = []
        for part, (x, seen) in zip(self.parts, points, strict=True):
            density = part.family.log_density(xp, x, **part.by_state(values))
            tables.append(density if seen is None else xp.where(seen, density, 0.0))
        return sum(tables[1:], tables[0])

    def score(
        self, values: Params, points: list[Points], occupancy: Array, names: set[str]
    ) -> Params:
        """The gradients in the named parameters' links, shaped like their values."""
        scores: Params = {}
        for part, at in zip(self.parts, points, strict=True):
            wanted = [local for local, name in part.names.items() if name in names]
            if wanted:
                found = part.family.score(
                    at.x, at.weighted(occupancy), part.by_state(values), wanted
                )
                scores |= {part.names[local]: found[local].swapaxes(0, 1) for local in wanted}
        return scores

    def draw(
        self, rng: np.random.Generator, values: Params, states: Array, rows: Array, ends: Array
    ) -> list[Array]:
        """Each part's draws along a path of states, in the form that `encode` gives."""
        return [
            part.family.draw_along(rng, part.by_state(values), states, rows, ends)
            for part in self.parts
        ]

    def decode(self, draws: list[Array]) -> Any:
        """Draws as users hold data: an array, or a DataFrame if the columns have names."""
        decoded = [part.family.decode(x) for part, x in zip(self.parts, draws, strict=True)]
        columns = self.family.columns
        if self.parts[0].key is not None:
            return pd.DataFrame({part.key: x for part, x in zip(self.parts, decoded, strict=True)})
        return decoded[0] if columns is None else pd.DataFrame(decoded[0], columns=list(columns))
