"""The emission families of a model, and the distinct observations at which they are evaluated.

`values` map parameter names to arrays with a leading axis of length 1, or one entry per point.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params
from bayeshsmm.data import Sequences
from bayeshsmm.families import Emission
from bayeshsmm.families.emission.compound import COMPONENT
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

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The model's name for each of the family's inputs."""
        return {local: f"{self.prefix}_{local}" for local in self.family.inputs}

    @property
    def covariates(self) -> dict[str, str]:
        """The covariate that gives each, by that name."""
        return {name: self.family.inputs[local] for local, name in self.inputs.items()}

    def by_state(self, values: Params) -> Params:
        """The family's parameters, [S, 1 or U, ...], and any of its inputs."""
        names = self.names | {local: name for local, name in self.inputs.items() if name in values}
        return {local: values[name].swapaxes(0, 1) for local, name in names.items()}

    @cached_property
    def by_component(self) -> list[str]:
        """The parameters that have an axis of a mixture's components, its weights last."""
        return [v for k, v in self.names.items() if COMPONENT in self.family.parameters[k].dims]

    def component_shares(self, params: Params) -> Params:
        """[S, components] the share of a state's points that bear on each of these parameters."""
        weights = params.get(self.by_component[-1]) if self.by_component else None
        return {} if weights is None else dict.fromkeys(self.by_component[:-1], weights)

    def at_points(self, matrices: Params, rows: Any = slice(None)) -> "EmissionPart":
        """The part whose family knows its inputs at these points."""
        if not self.inputs:
            return self
        inputs = {local: matrices[name][rows].T for local, name in self.inputs.items()}
        return replace(self, family=self.family.given_by_point(inputs))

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

    def codes(self, sequences: Sequences) -> Array:
        """[T, C] the observations as numbers, each without those that it depends on."""
        return np.column_stack([part.family.codes(sequences, part.column) for part in self.parts])

    def part_of(self, column: int) -> EmissionPart:
        return self.parts[0 if self.parts[0].family.vector else column]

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
