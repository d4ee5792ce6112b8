"""A chain along covariates, with nothing observed."""

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.models.binding import (
    Binding,
    chain_layout,
    context_steps,
    covariate_rows,
    longest_stay,
)
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.tables import EXACT, TableSource, chain_tables


class Unobserved(TableSource):
    def __init__(self, structure: Structure, ends: Array, table: pd.DataFrame | None) -> None:
        self.structure, self.ends = structure, ends
        group, matrices = covariate_rows(structure.designs_of(emissions=False), table)
        #: `steps` are the points at which the chain's contexts end.
        counts, self.steps = context_steps(ends, structure.order)
        rows, group = np.zeros(counts.sum(), np.int32), None if group is None else group[self.steps]
        layout = chain_layout(structure, np.cumsum(counts), rows, group)
        if structure.start == engine.CENSORED:
            layout = layout._replace(start=engine.FRESH)
        self.binding = Binding(
            layout, matrices, longest_stay(structure, np.diff(ends, prepend=0).max()), []
        )

    def log_emission(self, params: Params) -> Array:
        return np.zeros((len(self.structure.states) ** self.structure.order, 1))

    @quietly
    def tables(self, params: Params) -> tuple[engine.Chain, engine.Grid]:
        values = self.structure.chain_values(params, self.binding.matrices)
        limits = engine.Limits(self.binding.longest, self.ends[-1], EXACT, self.least_ages)
        return chain_tables(self.structure, values, limits)

    def settled_tables(self, params: Params) -> tuple[engine.Chain, Array]:
        """The chain and its tail weights, on a table that its stays do not outlast."""
        return self._settled(params, lambda *_: None, lambda *_: False)[1][1:3]

    def impossible(self, params: Params) -> ValueError:
        return ValueError("The chain's parameters are not valid at some of these covariates.")
