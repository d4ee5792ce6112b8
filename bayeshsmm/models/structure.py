"""Everything about a model but its values: states, families, zeros, fixed entries and formulas."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayeshsmm.basics import Array, Labels, Params
from bayeshsmm.data.expressions import Lag
from bayeshsmm.families.namespace import NUMPY, Namespace
from bayeshsmm.models.emissions import EmissionPart, Emissions
from bayeshsmm.models.matrices import classes
from bayeshsmm.models.parameter import Parameter, coefficients_of
from bayeshsmm.models.penalty import Penalty
from bayeshsmm.models.predictor import HAZARD, Input, Predictor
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
    stays: Stays
    emissions: Emissions | None = None  #: None for an observed chain
    #: The parameters of the laws. Under a formula they vary with the covariates.
    natural: dict[str, Parameter] = field(default_factory=dict)
    #: What is estimated: `natural`, with coefficients in place of those under a formula.
    parameters: dict[str, Parameter] = field(default_factory=dict)
    predictors: dict[str, Predictor] = field(default_factory=dict)
    #: By the name of their coefficients.
    penalties: dict[str, Penalty] = field(default_factory=dict)
    #: The names of the parameters whose shapes the data have yet to decide.
    pending: list[str] = field(default_factory=list)

    @property
    def markov(self) -> bool:
        """Whether the stays have no laws of their own, so that the diagonal sets them."""
        return not self.stays.parts

    @property
    def emission_parts(self) -> list[EmissionPart]:
        return self.emissions.parts if self.emissions else []

    @property
    def memory(self) -> int:
        """The number of earlier observations on which one depends."""
        orders = [part.family.memory for part in self.emission_parts]
        return max([0, *orders, *(lag.steps for lag in self.lags)])

    @cached_property
    def lags(self) -> tuple[Lag, ...]:
        return tuple(dict.fromkeys(lag for each in self.predictors.values() for lag in each.lags))

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """The arguments of families that covariates give."""
        return {k: Input(v) for part in self.emission_parts for k, v in part.covariates.items()}

    @property
    def designs(self) -> dict[str, Any]:
        """All that is made from covariates."""
        return self.predictors | self.inputs

    @property
    def variables(self) -> list[str]:
        """The covariates that are needed."""
        return list(dict.fromkeys(v for each in self.designs.values() for v in each.variables))

    @property
    def shifted(self) -> bool:
        """Whether covariates act on the hazard during a stay."""
        return HAZARD in self.predictors

    @property
    def parts(self) -> list[StayPart | EmissionPart]:
        return [*self.stays.parts, *self.emission_parts]

    @cached_property
    def components(self) -> dict[str, str]:
        """The argument of the model that each parameter, or its coefficients, belongs to."""
        found = {"initial": "initial", "transition": "transition", HAZARD: "sojourn"}
        found |= dict.fromkeys(self.inputs, "emission")
        found |= {name: p.family.component for p in self.parts for name in p.names.values()}
        return found | {own: found[name] for own, name in self.of_formulas.items()}

    def of(self, *components: str) -> set[str]:
        """The names in these components; by default in all."""
        return {k for k, each in self.components.items() if each in components or not components}

    @property
    def varying_stays(self) -> list[str]:
        """The parameters of the stays that have formulas."""
        return [name for name in self.stays.names() if name in self.predictors]

    @property
    def of_formulas(self) -> dict[str, str]:
        """The names that formulas bring, each with that of the parameter which it models."""
        return {own: name for name, each in self.predictors.items() for own in each.names}

    def coefficients(self, name: str) -> Parameter:
        """Those of a parameter that has a formula."""
        return self.parameters[coefficients_of(name)]

    @property
    def coords(self) -> dict[str, Labels]:
        """The labels along every axis of a parameter."""
        coords = {"state": self.states, "next_state": self.states}
        for parameter in self.parameters.values():
            coords |= parameter.coords
        return coords

    @property
    def n_free(self) -> int:
        """The number of free parameters: no structural zero, fixed entry, implied probability or
        penalised coefficient."""
        shrunk = [
            each.coefficients.distinct & (each.which >= 0) for each in self.penalties.values()
        ]
        return sum(each.n_free for each in self.parameters.values()) - int(sum(map(np.sum, shrunk)))

    @cached_property
    def sds(self) -> set[str]:
        """The names of the standard deviations of penalised coefficients."""
        return {penalty.sd.name for penalty in self.penalties.values()}

    @property
    def can_end(self) -> Array:
        """False for the absorbing states of a semi-Markov chain."""
        return self.natural["transition"].active.any(1)

    @property
    def irreducible(self) -> bool:
        """Whether the structural zeros let every state lead to every other."""
        return not classes(self.natural["transition"].active * 1.0)[0].any()

    def siblings(self, name: str, values: Params) -> Params:
        """Those of `values` that belong to a parameter's family, by the family's names for them."""
        names = next(part.names for part in self.parts if name in part.names.values())
        return {local: values[each] for local, each in names.items() if each in values}

    def designs_of(self, emissions: bool) -> dict[str, Any]:
        """The `designs` of the emissions, or those of the chain."""
        return {k: v for k, v in self.designs.items() if self._emitted(k) == emissions}

    def expand(
        self, xp: Namespace, params: Params, matrices: Params, names: Iterable[str]
    ) -> Params:
        """The named natural parameters, each with a leading axis: 1, or its design's rows."""
        return {
            name: self.predictors[name].values(xp, params, matrices[name])
            if name in self.predictors
            else matrices[name] * np.ones(len(self.states))
            if name in self.inputs
            else params[name][None]
            for name in names
        }

    def typical(self, params: Params, matrices: Params) -> Params:
        """The natural parameters, with any leading axes, where the terms have their means."""
        return {
            name: self.predictors[name].typical(params, matrices[name])
            if name in self.predictors
            else params[name]
            for name in self.natural
        }

    def emission_values(self, params: Params, matrices: Params) -> Params:
        return self.expand(NUMPY, params, matrices, [*self.names_of(emissions=True), *self.inputs])

    def chain_values(self, params: Params, matrices: Params) -> Params:
        return self.expand(NUMPY, params, matrices, self.names_of(emissions=False))

    def names_of(self, emissions: bool) -> list[str]:
        """The natural parameters of the emissions, or those of the chain."""
        return [name for name in self.natural if self._emitted(name) == emissions]

    def named_by(self, text: str) -> str | None:
        """The parameter that a user's text, such as ``"transition[dry, wet]"``, is about."""
        return named_by(self.components, text)

    def _emitted(self, name: str) -> bool:
        return self.components[name] == "emission"


def named_by(names: Iterable[str], text: str) -> str | None:
    return max((n for n in names if text == n or text.startswith(f"{n}[")), key=len, default=None)
