"""A parameter under formulas: its terms, its coefficients, and its values at rows of covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Labels, Params, quietly
from bayeshsmm.data import Design
from bayeshsmm.data.expressions import Lag
from bayeshsmm.data.formula import INTERCEPT
from bayeshsmm.families import Real, Simplex
from bayeshsmm.families.namespace import NUMPY, Namespace
from bayeshsmm.models.parameter import STATE_DIMS, Parameter, coefficients_of

#: The shift of the logit of each state's hazard. It has no value of its own, only a formula.
HAZARD = "hazard"


@dataclass(frozen=True)
class Input:
    """A covariate that a family takes as it is."""

    column: str
    lags: tuple[Lag, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.column,)

    def matrix(self, table: pd.DataFrame, built: Any = None) -> Array:
        return pd.to_numeric(table[self.column]).to_numpy(float)[:, None].copy()


@dataclass(frozen=True, eq=False)
class Predictor:
    name: str
    #: By the text that names their entries: the parameter, or some as ``"transition[dry, wet]"``.
    formulas: Mapping[str, Design]
    #: The parameter, once the data have given its shape.
    base: Any = None

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(v for design in self.formulas.values() for v in design.variables)
        )

    @property
    def lags(self) -> tuple[Lag, ...]:
        return tuple(dict.fromkeys(lag for design in self.formulas.values() for lag in design.lags))

    @property
    def ready(self) -> bool:
        return self.base is not None and all(
            each.terms is not None for each in self.formulas.values()
        )

    @cached_property
    def _indices(self) -> list[tuple[int, ...]]:
        return [self.base.index_of(text) for text in self.formulas]

    @cached_property
    def owner(self) -> Array:
        """Each entry's formula, the narrowest that names it; -1 for an intercept alone."""
        owner = np.full(self.base.shape, -1)
        for number, index in sorted(enumerate(self._indices), key=lambda pair: len(pair[1])):
            if not self.base.free[index].any():
                raise ValueError(
                    f"{self.base.label(index)} cannot depend on covariates in this model, where it "
                    "is fixed or follows from the zeros. Drop its formula."
                )
            owner[index] = number
        return owner

    @cached_property
    def reference(self) -> Array:
        """The entry of each row of probabilities whose logit is 0: staying put if that is free,
        else the first; but never one that has a formula of its own."""
        base = self.base
        if not isinstance(base.constraint, Simplex):
            return np.zeros(base.shape, bool)
        candidates = np.array(base.free)
        for index in self._indices:
            candidates[index] &= len(index) < len(base.shape)
        for row in map(tuple, np.argwhere(base.free.any(-1) & ~candidates.any(-1))):
            raise ValueError(
                f"Every entry of {base.label(row)} has a formula, but they sum to 1, so one "
                "follows from the others. Drop one of the formulas."
            )
        staying = np.eye(len(candidates)) if base.dims == STATE_DIMS else 0
        first = (candidates * (1 + staying)).argmax(-1)[..., None]
        return np.arange(base.shape[-1]) == first

    def check_entries(self) -> None:
        """Refuse a formula on entries that cannot have one, before any data are seen."""
        _ = self.owner, self.reference

    @cached_property
    def terms(self) -> Labels:
        found = [term for design in self.formulas.values() for term in design.terms or ()]
        bare = (self.base.free & ~self.reference & (self.owner < 0)).any()
        first = [INTERCEPT] * bool((bare or INTERCEPT in found) and self.name != HAZARD)
        return tuple(dict.fromkeys([*first, *(term for term in found if term != INTERCEPT)]))

    def _by_entry(self, by_formula: list[Array]) -> Array:
        """[*shape, terms] from a value for each term of each formula; 1 for a lone intercept."""
        designs = self.formulas.values()
        named = [
            dict(zip(d.terms or (), x, strict=True))
            for d, x in zip(designs, by_formula, strict=True)
        ]
        rows = [[each.get(term, 0.0) for term in self.terms] for each in [*named, {INTERCEPT: 1.0}]]
        return np.array(rows)[self.owner] * self.base.free[..., None]

    @cached_property
    def uses(self) -> Array:
        """[*shape, terms] whether an entry's formula has a term."""
        return self._by_entry([np.ones(len(d.terms or ())) for d in self.formulas.values()]) > 0

    @cached_property
    def level(self) -> Array:
        """[*shape, terms] the coefficients that give a predictor of 1, or come nearest."""
        constant = self._by_entry([design.constant for design in self.formulas.values()])
        return constant * (self.name != HAZARD)

    def coefficients(self, dim: str) -> Parameter:
        """The parameter that replaces this one."""
        if not self.terms:
            raise ValueError(
                "The law of the stays sets the level of the hazard, so its formula needs a "
                "covariate. Add one, or drop the formula."
            )
        for design in self.formulas.values() if self.name == HAZARD else ():
            if (
                INTERCEPT not in (design.terms or ())
                and design.constant @ design.coding["means"] > 1 - 1e-9
            ):
                raise ValueError(
                    f"The terms of {design.formula!r} add up to a constant, but the law of the "
                    "stays sets the level of the hazard. Remove the '0' or '- 1'."
                )
        coords, active = (
            {**self.base.coords, dim: self.terms},
            self.uses & ~self.reference[..., None],
        )
        return replace(
            Parameter.new(coefficients_of(self.name), Real(), coords, active), base=self.base
        )

    def matrix(self, table: pd.DataFrame, built: dict[Design, Array] | None = None) -> Array:
        """The terms at each row of a table. `built` keeps each formula's matrix for others."""
        built = {} if built is None else built
        for design in self.formulas.values():
            built[design] = built[design] if design in built else design.matrix(table)
        return self.joined([built[design] for design in self.formulas.values()])

    def joined(self, matrices: list[Array]) -> Array:
        """`matrix`, from those of its formulas."""
        designs = list(self.formulas.values())
        if designs[0].terms == self.terms and self.name != HAZARD:
            return matrices[0]
        columns = {INTERCEPT: np.ones(len(matrices[0]))}
        for design, matrix in zip(designs, matrices, strict=True):
            matrix = matrix - design.coding["means"] if self.name == HAZARD else matrix
            columns |= dict(zip(design.terms or (), matrix.T, strict=True))
        return np.column_stack([columns[term] for term in self.terms])

    @quietly
    def intercepts(self, value: Array) -> Array:
        """The coefficients that give the parameter this value whatever the covariates."""
        linked = np.nan_to_num(self.base.constraint.link(value), posinf=30.0, neginf=-30.0)
        return self.referred(linked[..., None] * self.level)

    def referred(self, coefficients: Array) -> Array:
        """The coefficients of the same probabilities in which the reference's are 0."""
        if not self.reference.any():
            return coefficients
        origin = (coefficients * self.reference[..., None]).sum(-2, keepdims=True)
        return (coefficients - origin) * self.uses

    def values(self, xp: Namespace, params: Params, matrix: Array) -> Array:
        """The parameter, [rows, ...], at each row of its `matrix`."""
        coefficients = params[coefficients_of(self.name)]
        linked = coefficients.reshape((-1, len(self.terms))) @ matrix.T
        return self.from_link(xp, linked.T.reshape((matrix.shape[0], *self.base.shape)))

    def values_by_row(self, params: Params, matrix: Array) -> Array:
        """`values`, where each row has coefficients of its own, along a leading axis."""
        linked = np.einsum("n...t,nt->n...", params[coefficients_of(self.name)], matrix)
        return self.from_link(NUMPY, linked)

    def typical(self, params: Params, matrix: Array) -> Array:
        """The parameter, with any leading axes, where the terms have their means."""
        return self.from_link(NUMPY, params[coefficients_of(self.name)] @ matrix.mean(0))

    def score(self, on_link: Array, values: Array, matrix: Array) -> Params:
        """From the gradient at each row, as `Likelihood.score` defines it, to the coefficients."""
        if isinstance(self.base.constraint, Simplex):
            if self.base.fixed.any():
                on_link, values = on_link * self.base.free, values * self.base.free
                values = np.nan_to_num(values / values.sum(-1, keepdims=True))
            on_link = on_link - values * on_link.sum(-1, keepdims=True)
        return {
            coefficients_of(self.name): (on_link.reshape(len(matrix), -1).T @ matrix).reshape(
                self.uses.shape
            )
        }

    def from_link(self, xp: Namespace, linked: Array) -> Array:
        """Values from the link scale, with structural zeros and fixed entries in place."""
        constraint, free = self.base.constraint, self.base.free
        if free.all():
            return constraint.inverse(xp, linked)
        if not isinstance(constraint, Simplex):
            return xp.where(free, constraint.inverse(xp, linked), self._constants)
        closed, room = (
            ~free & free.any(-1, keepdims=True),
            1 - self._constants.sum(-1, keepdims=True),
        )
        return constraint.inverse(xp, linked + closed * -1e4) * (free * room) + self._constants

    @cached_property
    def _constants(self) -> Array:
        """The entries that no formula moves; any valid value in a law that plays no part."""
        base, simplex = self.base, isinstance(self.base.constraint, Simplex)
        rest = 0.0 if simplex else base.constraint.default(base.shape)
        return np.where(base.active & ~base.free, base.default(), rest)
