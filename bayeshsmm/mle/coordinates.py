"""Free coordinates around a point, in which the likelihood is nearly a round bowl.

A unit is roughly the standard error that an entry would have if the states were seen. An entry
that can reach a boundary (a probability of 0, a negative binomial that is Poisson) is the square
of its coordinate, which makes the boundary an ordinary point that Newton's method converges to.
"""

from dataclasses import dataclass

import numpy as np

from bayeshsmm.basics import Array, Numbers, Params, quietly
from bayeshsmm.families import NUMPY, Count, Covariance, Positive, Probability, Simplex
from bayeshsmm.families.constraints import INFINITE, wrapped
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.parameter import Parameter

#: Added to each square, so that no step makes the data impossible or a parameter infinite.
_SMALLEST, _SMALLEST_INVERSE = 1e-14, 1 / INFINITE
#: A square root this many units from 0 is worth 1e-4 observations or less.
_AT_BOUNDARY = 0.02


@dataclass
class _Block:
    parameter: Parameter
    value: Array
    mask: Array  #: the entries that have a coordinate
    linked: Array  #: all entries on the link scale
    #: For each coordinate: 0 if the link is linear in it, or ±1 if it is ±log(square).
    sign: Array
    unit: Array
    where: slice


def link_units(likelihood: Likelihood, params: Params) -> dict[str, Numbers]:
    """Each family's `unit`, shaped like its parameter."""
    structure = likelihood.structure
    units: dict[str, Numbers] = {}
    values = structure.typical(params, likelihood.binding.matrices)
    points = [np.empty(0)] * len(structure.stays.parts) + [
        x[:1000] for x, _ in likelihood.binding.points
    ]
    for part, x in zip(structure.parts, points, strict=True):
        own = {local: values[name] for local, name in part.names.items()}
        units |= {name: part.family.unit(local, x, own) for local, name in part.names.items()}
    return units


def mean_squares(likelihood: Likelihood) -> Params:
    """For each penalised coefficient, that of what it multiplies in a predictor."""
    structure = likelihood.structure
    found = {
        name: 1 / np.bincount(each.which + 1)[each.which + 1]
        for name, each in structure.penalties.items()
    }
    for name, predictor in structure.predictors.items():
        found |= (
            predictor.mean_squares(likelihood.binding.matrices[name]) if predictor.kinds else {}
        )
    return found


class Coordinates:
    @quietly
    def __init__(
        self, likelihood: Likelihood, params: Params, exposure: Params, penalised: bool = True
    ) -> None:
        """If the likelihood is `penalised`, a coefficient whose sd is 0 has no coordinate."""
        self._params, self.size, structure = params, 0, likelihood.structure
        self._blocks: list[_Block] = []
        units, errors, whitening = link_units(likelihood, params), [], []
        squares = mean_squares(likelihood) if structure.penalties else {}
        for name, parameter in structure.parameters.items():
            if (
                not parameter.free.any()
                or isinstance(parameter.constraint, Count)
                or name in structure.sds
            ):
                continue
            base, within = parameter.base or parameter, np.array(True)
            unit, count = units.get(base.name, 1.0), np.maximum(exposure[base.name], 1.0)
            if parameter.base is not None:
                unit = np.asarray(3.0 if base.constraint.bounds[1] == 1 else unit)[..., None]
                count = count[..., None]
            if name in structure.penalties:
                sds = structure.penalties[name].sds(params) if penalised else np.array(np.inf)
                size = np.sqrt(squares[name]) + 1e-6 * np.sqrt(squares[name].max())
                unit, within = (size**2 / np.square(unit) + sds**-2.0 / count) ** -0.5, sds > 0
            block = self._block(parameter, np.asarray(params[name]), unit, within)
            count = np.broadcast_to(count, parameter.shape)
            errors.append(parameter.pooled(count)[block.mask] ** -0.5)
            if parameter.base is not None and name not in structure.penalties:
                matrix = likelihood.binding.matrices[base.name][:, : parameter.shape[-1]]
                whitening.append((block, matrix, np.nan_to_num(count / np.square(unit))))
            self._blocks.append(block)
            self.size = block.where.stop

        def joined(pieces: list[Array]) -> Array:
            return np.concatenate([np.empty(0), *pieces])

        linked = joined([block.linked[block.mask] for block in self._blocks])
        self._sign = joined([block.sign for block in self._blocks])
        self._floor = joined([np.full(len(b.sign), _floor(b.parameter)) for b in self._blocks])
        self._rooted = self._sign != 0
        root = np.sqrt(np.maximum(np.exp(self._sign * linked) - self._floor, 0.0))
        self._origin = np.where(self._rooted, root, linked)
        unit = np.where(
            self._rooted, (1 + root) / 2, joined([block.unit for block in self._blocks])
        )
        self.scale = unit * joined(errors)
        #: How far one round of the optimiser may go.
        self.reach = 3 / joined(errors)
        self._mixing = [(block.where, self._whitened(block, *rest)) for block, *rest in whitening]

    def _block(self, parameter: Parameter, value: Array, unit: Numbers, within: Array) -> _Block:
        constraint = parameter.constraint
        mask = parameter.distinct & within
        sign = np.zeros(parameter.shape)
        linked = np.array(constraint.link(value))
        if isinstance(constraint, Simplex):
            reference = np.where(parameter.free, value, -1.0).argmax(-1)[..., None]
            linked = linked - np.take_along_axis(linked, reference, -1)
            mask = mask & (np.arange(mask.shape[-1]) != reference) & ~np.isnan(linked)
            linked, sign = np.where(parameter.free & ~np.isnan(linked), linked, -np.inf), sign + 1
        elif isinstance(constraint, Probability):
            sign = np.where(value < 0.5, 1.0 * constraint.zero, -1.0 * constraint.one)
        elif isinstance(constraint, Positive):
            sign = sign + (-1 if constraint.at_infinity else constraint.zero * (value < 1))
        elif isinstance(constraint, Covariance):
            mask = np.tril(mask)
        where = slice(self.size, self.size + int(mask.sum()))
        unit = np.broadcast_to(unit, parameter.shape)[mask]
        return _Block(parameter, value, mask, linked, np.asarray(sign)[mask], unit, where)

    def _whitened(self, block: _Block, matrix: Array, weights: Array) -> Array:
        """The matrix that makes a formula's terms uncorrelated and of unit size. `weights` are the
        information in each entry's predictor."""
        parameter, terms = block.parameter, matrix.shape[1]
        place = parameter.spread(block.mask.cumsum().reshape(parameter.shape) - 1)
        products, square = matrix.T @ matrix / len(matrix), np.zeros((block.mask.sum(),) * 2)
        for at, free, weight in zip(
            *(x.reshape(-1, terms) for x in (place, parameter.free, weights)), strict=True
        ):
            square[np.ix_(at[free], at[free])] += weight[0] * products[np.ix_(free, free)]
        size = np.sqrt(square.diagonal()) + 1e-300
        factor = np.linalg.cholesky(square / size / size[:, None] + 1e-13 * np.eye(len(size)))
        return np.linalg.inv(factor).T / (size * self.scale[block.where])[:, None]

    def _position(self, steps: Array) -> Array:
        mixed = np.array(steps, float)
        for where, mixing in self._mixing:
            mixed[where] = mixing @ steps[where]
        return self._origin + self.scale * mixed

    @quietly
    def params(self, steps: Array, exact_zeros: bool = False) -> Params:
        position = self._position(steps)
        square = position**2 + self._floor
        if exact_zeros:
            square[(np.abs(position) < 1e-12) & (self._floor == _SMALLEST)] = 0.0
        entries = np.where(self._rooted, self._sign * np.log(square), position)
        params = dict(self._params)
        for block in self._blocks:
            parameter, linked = block.parameter, block.linked.copy()
            linked[block.mask] = entries[block.where]
            linked = parameter.spread(linked)
            if isinstance(parameter.constraint, Simplex):
                params[parameter.name] = parameter.updated(block.value, np.exp(linked))
                continue
            value = parameter.constraint.inverse(NUMPY, linked)
            value = wrapped(value) if parameter.circular else value
            params[parameter.name] = np.where(parameter.free, value, block.value)
        return params

    @quietly
    def gradient(self, steps: Array, params: Params, score: Params) -> Array:
        """The gradient in the coordinates, from the score at the `params` that they give."""
        slopes = np.empty(self.size)
        for block in self._blocks:
            parameter = block.parameter
            slope = parameter.pooled(np.asarray(score[parameter.name]))
            if isinstance(parameter.constraint, Simplex):
                slope, value = (
                    np.where(parameter.free, x, 0.0) for x in (slope, params[parameter.name])
                )
                slope = slope - value * (
                    slope.sum(-1, keepdims=True) / value.sum(-1, keepdims=True)
                )
            slopes[block.where] = slope[block.mask]
        position = self._position(steps)
        slopes *= np.where(
            self._rooted, 2 * self._sign * position / (position**2 + self._floor), 1.0
        )
        slopes *= self.scale
        for where, mixing in self._mixing:
            slopes[where] = slopes[where] @ mixing
        return slopes

    def located(self, name: str) -> tuple[slice, Array]:
        """A parameter's coordinates, and the entries that have them."""
        found = (each for each in self._blocks if each.parameter.name == name)
        return next(((each.where, each.mask) for each in found), (slice(0, 0), np.array(False)))

    def other_effects(self, size: float, rng: np.random.Generator) -> Params:
        """The values with each formula's predictor moved by about `size` units of its link."""
        steps = np.zeros(self.size)
        for block in self._blocks:
            if any(block.where == where for where, _ in self._mixing):
                step = size * self.reach[block.where] / 3 / np.sqrt(block.parameter.shape[-1])
                steps[block.where] = rng.normal(0, step)
        return self.params(steps)

    @property
    def on_boundary(self) -> Array:
        """The coordinates whose entries are as good as on their boundary."""
        return self._rooted & (self._origin < _AT_BOUNDARY * self.scale)

    def off_boundary(self, units: Array) -> Array:
        """The coordinates at which the entries on a boundary are this far from it."""
        return np.where(self.on_boundary, units - self._origin / self.scale, 0.0)


def _floor(parameter: Parameter) -> float:
    return _SMALLEST_INVERSE if parameter.constraint.at_infinity else _SMALLEST
