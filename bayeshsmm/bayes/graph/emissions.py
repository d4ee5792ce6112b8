"""The emissions of a user's variable: families of the library, PyMC distributions, or both."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.util import check_dist_not_registered
from pytensor.graph import Variable

from bayeshsmm.basics import Array
from bayeshsmm.bayes.graph.axes import Steps, family_values, varies
from bayeshsmm.bayes.graph.chain import Drawn
from bayeshsmm.bayes.graph.tensors import TENSORS, Tensor, at_hand, floats, in_doubles, size_along
from bayeshsmm.data import read_sequences
from bayeshsmm.families import Covariance, Emission
from bayeshsmm.families.namespace import is_symbolic


def is_distribution(value: Any) -> bool:
    node = getattr(value, "owner", None)
    return node is not None and isinstance(node.op, MeasurableOp)


def _filled(y: Tensor, gap: Tensor, typical: float) -> Tensor:
    """`y` with an observed value in each gap, where any other might spoil the gradient."""
    first = y[pt.argmin(gap)]
    return pt.where(
        pt.shape_padright(gap, y.ndim - 1), pt.where(pt.isnan(first), typical, first), y
    )


class _FamilyPart:
    def __init__(self, family: Emission) -> None:
        for local, column in family.inputs.items():
            raise ValueError(
                f"{local}={column!r} names a covariate, which a model of your own does not have. "
                f"Use a PyMC distribution, as in pm.Binomial.dist({column}[:, None], p)."
            )
        first = next(iter(family.given.values()), None)
        if is_symbolic(first) and None in family.coords().values():
            family = family.numbered(size_along(floats(first), -1))
        self._given, self.vector = family, family.vector
        self.family = family.replace(**dict.fromkeys(family.parameters))

    def read(self, sequences: Any, column: int, coded: bool) -> Tensor:
        family = self.family.adapted(sequences, column)
        family = family.numbered(len(family.alphabet)) if coded and family.alphabet else family
        return family.codes(sequences, column)

    def inputs(self, states: int, steps: Steps) -> list[Tensor]:
        """The parameters as [S, 1 or T, ...]. No tensor is kept after this."""
        values = family_values(self.__dict__.pop("_given"), "emission", (states,))
        for local, value in values.items():
            if varies(value) and isinstance(self.family.parameters[local], Covariance):
                raise ValueError(f"{local} cannot have a leading axis. Use pm.MvNormal.dist.")
            if varies(value):
                values[local] = value[steps.positions(f"The emission's {local}", value)]
        return [value.swapaxes(0, 1) for value in values.values()]

    def log_table(self, y: Tensor, ends: Tensor, inputs: list[Tensor]) -> Tensor:
        family = self.family
        if family.memory:
            y = _words(y, ends, len(family.alphabet or ()), family.memory)
        if family.sums_out_channels:
            gap, x = pt.isnan(y).all(1), pt.stack([pt.where(pt.isnan(y), 0.0, y), ~pt.isnan(y)], 1)
        else:
            gap = pt.isnan(y).any(1) if self.vector else pt.isnan(y)
            x = _filled(y, gap, family.typical())
        params = dict(zip(family.parameters, inputs, strict=True))
        return pt.where(gap, 0.0, family.log_density(TENSORS, x, **params))

    def draw(self, seed: Tensor, path: Tensor, ends: Tensor, inputs: list[Tensor]) -> Tensor:
        result = pt.TensorType("float64", (None,) * (1 + self.vector))
        return Drawn(partial(_draw_family, self.family), result)(seed, path, ends, *inputs)


def _draw_family(
    family: Emission, rng: np.random.Generator, path: Array, ends: Array, *values: Array
) -> Array:
    params = dict(zip(family.parameters, values, strict=True))
    return family.draw_along(rng, params, np.array(path), np.arange(len(path)), np.array(ends))


def _words(codes: Tensor, ends: Tensor, base: int, order: int) -> Tensor:
    """`emission.symbols.words` for tensors."""
    step = pt.arange(codes.shape[0])
    starts = pt.concatenate([[0], ends])[pt.searchsorted(ends, step, side="right")]
    word = sum(codes[pt.maximum(step - lag, 0)] * float(base) ** lag for lag in range(order + 1))
    return pt.where(step - starts < order, np.nan, word)


class _DistributionPart:
    def __init__(self, dist: Tensor) -> None:
        check_dist_not_registered(dist)
        self._given, self.vector = dist, dist.owner.op.ndim_supp > 0
        if dist.owner.op.ndim_supp > 1:
            raise ValueError("An observation must be a number or a vector, not a matrix.")

    def read(self, sequences: Any, column: int, coded: bool) -> Tensor:
        if not self.vector:
            return sequences.numbers(column)
        rows = np.column_stack([sequences.numbers(c) for c in range(sequences.values.shape[1])])
        for t in np.flatnonzero(np.isnan(rows).any(1) & ~np.isnan(rows).all(1)):
            raise ValueError(
                f"The row at {sequences.locate(int(t))} is partly missing, which a PyMC "
                "distribution cannot sum out. Use bh.emission.MvNormal, or a dict by column."
            )
        return rows

    def inputs(self, states: int, steps: Steps) -> list[Tensor]:
        dist, self._states = self.__dict__.pop("_given"), states
        batch = tuple(size_along(dist, axis) for axis in range(dist.ndim - self.vector))
        size = at_hand(steps.size)
        if (
            len(batch) > 2
            or batch[-1:] not in [(), (1,), (states,)]
            or batch[:-1] not in [(), (1,), (size,)]
        ):
            raise ValueError(
                f"The emission has batch shape {batch}, but must have ({states},) for the states, "
                f"or ({size}, {states}) to vary in time. Write a covariate as x[:, None]."
            )
        return [change_dist_size(dist, (steps.size, states))]

    def log_table(self, y: Tensor, ends: Tensor, inputs: list[Tensor]) -> Tensor:
        gap = pt.isnan(y).all(1) if self.vector else pt.isnan(y)
        value = pt.cast(_filled(y, gap, 1.0)[:, None], inputs[0].dtype)
        density = in_doubles(pm.logp(inputs[0], value), inputs[0])
        return pt.broadcast_to(pt.where(gap[:, None], 0.0, density), (y.shape[0], self._states)).T

    def draw(self, seed: Tensor, path: Tensor, ends: Tensor, inputs: list[Tensor]) -> Tensor:
        return floats(inputs[0][pt.arange(path.shape[0]), path])


class TensorEmissions:
    """One part for the whole observation, or one for each column."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, Emission) and None not in given.by_column():
            given = given.by_column()
        self.columns = tuple(given) if isinstance(given, Mapping) else None
        self.parts: list[Any] = []
        for each in given.values() if self.columns else [given]:
            if not (isinstance(each, Emission) or is_distribution(each)):
                raise TypeError(
                    "emission must be a family from bh.emission, an unnamed PyMC distribution such "
                    f"as pm.Normal.dist(...), or a dict of them; not {each!r:.60}."
                )
            self.parts.append(
                (_FamilyPart if isinstance(each, Emission) else _DistributionPart)(each)
            )
        if self.columns and any(part.vector for part in self.parts):
            raise ValueError("Each column of a dict of emissions needs a law for single values.")
        self.vector = bool(self.columns) or self.parts[0].vector
        self._counts: list[int] = []

    @property
    def memory(self) -> int:
        return max(
            part.family.memory if isinstance(part, _FamilyPart) else 0 for part in self.parts
        )

    def read(self, observed: Any) -> tuple[Tensor, Tensor | None]:
        """Data as a tensor that keeps its NaN, and their lengths if they are many sequences."""
        if self.columns and isinstance(observed, Mapping) and set(observed) == set(self.columns):
            columns = [observed[name] for name in self.columns]
            symbolic = is_symbolic(columns)
            observed = floats(columns).T if symbolic else pd.DataFrame(observed)
        if not isinstance(observed, Variable):
            values, lengths = self._checked(observed, coded=False)
            return floats(values), lengths
        if (now := at_hand(observed)) is not None:
            self._checked(now, coded=True)
        return observed, None

    def _checked(self, data: Any, coded: bool) -> tuple[Array, Array | None]:
        """In `coded` data, symbols are already their positions."""
        sequences = read_sequences(data, vector=self.vector, columns=self.columns)
        columns = [part.read(sequences, c, coded) for c, part in enumerate(self.parts)]
        values = np.column_stack(columns) if self.columns else columns[0]
        return values, None if sequences.keys is None else sequences.lengths

    def inputs(self, states: int, steps: Steps) -> list[Tensor]:
        each = [part.inputs(states, steps) for part in self.parts]
        self._counts = list(map(len, each))
        return [x for inputs in each for x in inputs]

    def _split(self, inputs: list[Tensor]) -> list[tuple[Any, list[Tensor]]]:
        ends = np.cumsum(self._counts)
        return [
            (p, inputs[e - n : e]) for p, e, n in zip(self.parts, ends, self._counts, strict=True)
        ]

    def log_table(self, y: Tensor, ends: Tensor, inputs: list[Tensor]) -> Tensor:
        """[S, T] log densities; 0 where nothing is observed."""
        tables = [
            part.log_table(y[:, c] if self.columns else y, ends, own)
            for c, (part, own) in enumerate(self._split(inputs))
        ]
        return sum(tables[1:], tables[0])

    def draw(self, seed: Tensor, path: Tensor, ends: Tensor, inputs: list[Tensor]) -> Tensor:
        draws = [
            part.draw(seed + c + 1, path, ends, own)
            for c, (part, own) in enumerate(self._split(inputs))
        ]
        return pt.stack(draws, axis=1) if self.columns else draws[0]
