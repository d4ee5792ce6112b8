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
from bayeshsmm.data.parsing import parsed
from bayeshsmm.data.penalised import Block
from bayeshsmm.families import Positive, Real, Simplex
from bayeshsmm.families.family import check_entries
from bayeshsmm.families.namespace import NUMPY, Namespace
from bayeshsmm.models.parameter import STATE_DIMS, Parameter, coefficients_of
from bayeshsmm.models.penalty import Penalty

#: The shift of the logit of each state's hazard. It has no value of its own, only a formula.
HAZARD = "hazard"
SMOOTH, RANDOM = "smooth", "effect"


def whole_matrix(design: Design, table: pd.DataFrame) -> Array:
    matrix = design.matrix(table)
    return np.hstack([matrix, design.penalised_matrix(table)]) if design.blocks else matrix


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

    @cached_property
    def kinds(self) -> dict[str, tuple[str, str]]:
        """The names of the coefficients and of their sd, for the kinds of penalised term it has."""
        parts, found = [parsed(design.formula) for design in self.formulas.values()], {}
        if any(each.smooths for each in parts):
            found[SMOOTH] = f"{self.name}_smooth", f"{self.name}_smooth_sd"
        if any(each.randoms for each in parts):
            found[RANDOM] = f"{self.name}_random", f"{self.name}_sd"
        return found

    @cached_property
    def names(self) -> list[str]:
        """Those of the parameters that replace this one. A hazard may have no plain term."""
        factors = any(parsed(design.formula).factors for design in self.formulas.values())
        plain = [coefficients_of(self.name)] * (self.name != HAZARD or factors or not self.kinds)
        return [*plain, *(name for pair in self.kinds.values() for name in pair)]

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

    @cached_property
    def blocks(self) -> dict[str, list[Block]]:
        """The penalised terms of all the formulas, by kind."""
        merged: dict[str, Block] = {}
        for block in (block for design in self.formulas.values() for block in design.blocks):
            if merged.setdefault(block.label, block) != block:
                raise ValueError(
                    f"The formulas of {self.name} differ in {block.label}. Write it alike in all."
                )
        return {
            kind: [block for block in merged.values() if (block.factor is None) == (kind == SMOOTH)]
            for kind in (SMOOTH, RANDOM)
        }

    def uses_blocks(self, labels: Labels) -> Array:
        """[*shape, labels] whether an entry's formula has a penalised term."""
        own = [[block.label for block in design.blocks] for design in self.formulas.values()]
        rows = np.array([[label in each for label in labels] for each in [*own, []]], bool)
        return rows[self.owner] & (self.base.free & ~self.reference)[..., None]

    def names_along(self, kind: str) -> Labels:
        """Those of the penalised coefficients. A lone random effect has its levels as they are."""
        blocks = self.blocks[kind]
        if kind == SMOOTH or len(blocks) == 1:
            return tuple(name for block in blocks for name in block.names)
        return tuple(f"{block.label}[{level}]" for block in blocks for level in block.names)

    def penalty(self, kind: str, dim: str, sd_dim: str, labels: Labels) -> Penalty:
        """Along `sd_dim` lie the `labels` of the model's terms of this kind."""
        blocks = self.blocks[kind]
        (name, sd_name) = self.kinds[kind]
        used = self.uses_blocks(labels)
        place = np.repeat(
            [labels.index(each.label) for each in blocks], [len(each.names) for each in blocks]
        )
        free = np.concatenate([np.arange(len(each.names)) < each.free for each in blocks])
        coords = self.base.coords
        check_entries(name, self.base.active.size * len(place))
        coefficients = Parameter.new(
            name, Real(), {**coords, dim: self.names_along(kind)}, used[..., place]
        )
        sd = Parameter.new(sd_name, Positive(zero=True), {**coords, sd_dim: labels}, used)
        levels = tuple(
            (each.factor, level) for each in blocks if each.factor for level in each.names
        )
        return Penalty(
            replace(coefficients, base=self.base),
            replace(sd, base=self.base),
            np.where(free, -1, place),
            levels,
        )

    @cached_property
    def _smooth_columns(self) -> slice:
        return slice(
            len(self.terms), len(self.terms) + sum(each.width for each in self.blocks[SMOOTH])
        )

    def effects_at(self, matrix: Array) -> list[tuple[Array, Array]]:
        """For each random effect, every row's position among the coefficients, and its factor."""
        first = self._smooth_columns.stop
        columns = range(first, first + 2 * len(self.blocks[RANDOM]), 2)
        return [(matrix[:, c].astype("int64"), matrix[:, c + 1]) for c in columns]

    def dense_columns(self, matrix: Array) -> Params:
        """Those of a `matrix` that multiply the plain coefficients and the smooths', by name."""
        found = {coefficients_of(self.name): matrix[:, : len(self.terms)]} if self.terms else {}
        if SMOOTH in self.kinds:
            found[self.kinds[SMOOTH][0]] = matrix[:, self._smooth_columns]
        return found

    def mean_squares(self, matrix: Array) -> Params:
        """For each coefficient, the mean over the rows of the square of what it multiplies."""
        found = {name: (columns**2).mean(0) for name, columns in self.dense_columns(matrix).items()}
        if RANDOM in self.kinds:
            size = len(self.names_along(RANDOM))
            sums = [np.bincount(at, x**2, size) for at, x in self.effects_at(matrix)]
            found[self.kinds[RANDOM][0]] = np.sum(sums, axis=0) / len(matrix)
        return found

    def coefficients(self, dim: str) -> Parameter:
        """Those of the terms that have no penalty."""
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
        coords = {**self.base.coords, dim: self.terms}
        active = self.uses & ~self.reference[..., None]
        return replace(
            Parameter.new(coefficients_of(self.name), Real(), coords, active), base=self.base
        )

    def matrix(self, table: pd.DataFrame, built: dict[Design, Array] | None = None) -> Array:
        """The terms at each row of a table. `built` keeps each formula's matrix for others."""
        built = {} if built is None else built
        for design in self.formulas.values():
            built[design] = built[design] if design in built else whole_matrix(design, table)
        return self.joined([built[design] for design in self.formulas.values()])

    def joined(self, matrices: list[Array]) -> Array:
        """`matrix`, from those of its formulas: the terms, the smooths and then the effects."""
        designs = list(self.formulas.values())
        if designs[0].terms == self.terms and self.name != HAZARD and not self.kinds:
            return matrices[0]
        columns = {INTERCEPT: np.ones(len(matrices[0]))}
        for design, matrix in zip(designs, matrices, strict=True):
            ends = np.cumsum([len(design.terms or ()), *(block.width for block in design.blocks)])
            plain, *penalised = np.split(matrix, ends[:-1], axis=1)
            plain = plain - design.coding["means"] if self.name == HAZARD else plain
            columns |= dict(zip(design.terms or (), plain.T, strict=True))
            columns |= {block.label: x for block, x in zip(design.blocks, penalised, strict=True)}
        first = 0
        for block in self.blocks[RANDOM]:
            columns[block.label] = columns[block.label] + [first, 0]
            first = first + len(block.names)
        labels = [block.label for kind in (SMOOTH, RANDOM) for block in self.blocks[kind]]
        return np.column_stack([columns[label] for label in (*self.terms, *labels)])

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
        entries = self.base.active.size
        terms = [
            params[k].reshape((entries, -1)) @ x.T for k, x in self.dense_columns(matrix).items()
        ]
        for at, x in self.effects_at(matrix):
            terms.append(params[self.kinds[RANDOM][0]].reshape((entries, -1))[:, at] * x)
        linked = sum(terms[1:], terms[0])
        return self.from_link(xp, linked.T.reshape((matrix.shape[0], *self.base.shape)))

    def values_by_row(self, params: Params, draws: Array, matrix: Array) -> Array:
        """`values`, where each row has its own one of the `draws` along the leading axis."""
        dense = self.dense_columns(matrix).items()
        terms = [np.einsum("n...t,nt->n...", params[k][draws], x) for k, x in dense]
        terms += [
            (params[self.kinds[RANDOM][0]][draws, ..., at].T * x).T
            for at, x in self.effects_at(matrix)
        ]
        return self.from_link(NUMPY, sum(terms[1:], terms[0]))

    def typical(self, params: Params, matrix: Array) -> Array:
        """The parameter, with any leading axes, where the terms have their means and the random
        effects are 0."""
        terms = [params[k] @ x.mean(0) for k, x in self.dense_columns(matrix).items()]
        return self.from_link(NUMPY, sum(terms, np.zeros(params[self.names[0]].shape[:-1])))

    def score(self, on_link: Array, values: Array, matrix: Array) -> Params:
        """From the gradient at each row, as `Likelihood.score` defines it, to the coefficients."""
        if isinstance(self.base.constraint, Simplex):
            if self.base.fixed.any():
                on_link, values = on_link * self.base.free, values * self.base.free
                values = np.nan_to_num(values / values.sum(-1, keepdims=True))
            on_link = on_link - values * on_link.sum(-1, keepdims=True)
        by_entry = on_link.reshape(len(matrix), -1).T
        found = {name: by_entry @ columns for name, columns in self.dense_columns(matrix).items()}
        if effects := self.effects_at(matrix):
            size = sum(len(block.names) for block in self.blocks[RANDOM])
            sums = [[np.bincount(at, x * each, size) for each in by_entry] for at, x in effects]
            found[self.kinds[RANDOM][0]] = np.sum(sums, axis=0)
        return {name: score.reshape(*self.base.shape, -1) for name, score in found.items()}

    def from_link(self, xp: Namespace, linked: Array) -> Array:
        """Values from the link scale, with structural zeros and fixed entries in place."""
        constraint, free = self.base.constraint, self.base.free
        if free.all():
            return constraint.inverse(xp, linked)
        if not isinstance(constraint, Simplex):
            return xp.where(free, constraint.inverse(xp, linked), self._constants)
        closed = ~free & free.any(-1, keepdims=True)
        room = 1 - self._constants.sum(-1, keepdims=True)
        return constraint.inverse(xp, linked + closed * -1e4) * (free * room) + self._constants

    @cached_property
    def _constants(self) -> Array:
        """The entries that no formula moves; any valid value in a law that plays no part."""
        base, simplex = self.base, isinstance(self.base.constraint, Simplex)
        rest = 0.0 if simplex else base.constraint.default(base.shape)
        return np.where(base.active & ~base.free, base.default(), rest)
