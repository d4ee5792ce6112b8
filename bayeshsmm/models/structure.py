"""Everything about a model but its values: states, families, zeros, fixed entries and formulas."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bayeshsmm.data import Design
from bayeshsmm.families.namespace import Array, Namespace
from bayeshsmm.models.emissions import EmissionPart, Emissions
from bayeshsmm.models.parameter import Labels, Parameter, Params
from bayeshsmm.models.stays import StayPart, Stays

MOST_STATES = 1000
#: The most entries in a Markov chain's table: 1000 states, or order 8 on DNA.
MOST_TRANSITIONS = MOST_STATES**2


@dataclass(frozen=True, eq=False)
class Structure:
    """Built from a model's constructor arguments by `build_structure`, and not changed after."""

    states: Labels
    order: int
    start: int  #: how the engine treats the first stay
    drop_last: bool
    stays: Stays | None = None  #: None for a Markov chain
    emissions: Emissions | None = None  #: None for an observed chain
    #: The parameters of the laws. Under a formula they vary with the covariates.
    natural: dict[str, Parameter] = field(default_factory=dict)
    #: What is estimated: `natural`, with coefficients in place of those under a formula.
    parameters: dict[str, Parameter] = field(default_factory=dict)
    designs: dict[str, Design] = field(default_factory=dict)
    #: The names of the parameters whose shapes the data have yet to decide.
    pending: list[str] = field(default_factory=list)

    @property
    def parts(self) -> list[StayPart | EmissionPart]:
        stays, emissions = self.stays, self.emissions
        return [*(stays.parts if stays else []), *(emissions.parts if emissions else [])]

    @property
    def coords(self) -> dict[str, Labels]:
        """The labels along every axis of a parameter."""
        coords = {"state": self.states, "next_state": self.states}
        for parameter in self.parameters.values():
            coords |= parameter.coords
        return coords

    @property
    def n_free(self) -> int:
        """The number of free parameters: no structural zero, fixed entry or implied probability."""
        return sum(parameter.n_free for parameter in self.parameters.values())

    @property
    def can_end(self) -> Array:
        """False for the absorbing states of a semi-Markov chain."""
        return self.natural["transition"].active.any(1)

    @property
    def irreducible(self) -> bool:
        """Whether the structural zeros let every state lead to every other."""
        allowed = self.natural["transition"].active
        rows, size = allowed.shape
        if allowed.sum(1).min() >= max(size - (self.stays is not None), 1):
            return True
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        source, column = np.nonzero(allowed)
        graph = coo_array(
            (np.ones(len(source)), (source, source * size % rows + column)), (rows, rows)
        )
        return connected_components(graph, connection="strong")[0] == 1

    def siblings(self, name: str, values: Params) -> Params:
        """Those of `values` that belong to a parameter's family, by the family's names for them."""
        names = next(part.names for part in self.parts if name in part.names.values())
        return {local: values[each] for local, each in names.items() if each in values}

    def designs_of(self, emissions: bool) -> dict[str, Design]:
        """The formulas on the emissions, or those on the chain."""
        return {k: v for k, v in self.designs.items() if k.startswith("emission_") == emissions}

    def expand(
        self, xp: Namespace, params: Params, matrices: Params, names: Iterable[str]
    ) -> Params:
        """The named natural parameters, each with a leading axis: 1, or its design's rows."""
        return {
            name: self.parameters[f"{name}_coef"].modelled(
                xp, params[f"{name}_coef"], matrices[name]
            )
            if name in self.designs
            else params[name][None]
            for name in names
        }

    def names_of(self, emissions: bool) -> list[str]:
        """The natural parameters of the emissions, or those of the chain."""
        return [name for name in self.natural if name.startswith("emission_") == emissions]
