"""The default priors: weak, proper, scaled to the data and the same for every state.

A family says what it expects of each parameter. Where the data insist on something else, as a
rare state that is far quieter than the rest does, the prior is stretched to reach it.
"""

from functools import cached_property
from typing import Any

import numpy as np

from bayeshsmm.basics import Array, Numbers, Params, quietly
from bayeshsmm.data.formula import INTERCEPT
from bayeshsmm.engine import TableTooLong
from bayeshsmm.families import NUMPY, Angle, Constraint, Count, Covariance, Real, Simplex
from bayeshsmm.families.beliefs import Belief, Relative, Scales
from bayeshsmm.families.emission.compound import COMPONENT
from bayeshsmm.mle.coordinates import mean_squares
from bayeshsmm.mle.diagnosis import runaway_coefficients
from bayeshsmm.mle.laplace import Quadratic, individuals
from bayeshsmm.mle.objective import Objective
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.parameter import STATE_DIMS, Parameter, coefficients_of
from bayeshsmm.models.penalty import Penalty
from bayeshsmm.models.predictor import Predictor
from bayeshsmm.models.stays import StayPart

_VAGUE = Belief(0.0, 2.5)
#: The data insist on a value if the prior's edge, two sd out, costs this much log-likelihood.
_INSISTENCE = 3.0
_MOST_STRETCHED = 50
#: The scales of the half-normal priors on standard deviations, in units of the link.
_EFFECTS, _SMOOTHS = 1.5, 3.0


class Evidence:
    """The likelihood around its maximum; `best` is None where there is none."""

    def __init__(self, likelihood: Likelihood, best: Params | None) -> None:
        self.likelihood, self.best = likelihood, best or {}
        self.points = max(int(likelihood.sample.observed.sum()), 2)
        self.relative: dict[str, Relative] = {}
        self._highest = self._at(self.best) if best else 0.0

    def _at(self, params: Params) -> float:
        try:
            return self.likelihood.evaluate(params).loglik
        except TableTooLong:
            return -np.inf

    @cached_property
    def on_penalised(self) -> dict[str, tuple[Array, Array]]:
        """For each penalised coefficient with the rest at the maximum, the information in it and
        the log-likelihood's slope at 0."""
        structure, likelihood = self.likelihood.structure, self.likelihood
        found = {
            k: np.zeros((2, *each.coefficients.shape)) for k, each in structure.penalties.items()
        }
        if self.best:
            quadratic = Quadratic(Objective(likelihood), self.best, individuals(likelihood))
            information, scale = quadratic.diagonal.clip(0), quadratic.coordinates.scale
            for name, both in found.items():
                where, mask = quadratic.coordinates.located(name)
                both[0, mask] = (information / scale**2)[where]
                both[1, mask] = (quadratic.slopes / scale)[where] + both[0, mask] * self.best[name][
                    mask
                ]
        return {name: (both[0], both[1]) for name, both in found.items()}

    def loss(self, name: str, value: Array) -> float:
        """The fall in log-likelihood when one parameter takes another value, and any that is
        believed to be in proportion to it follows."""
        structure = self.likelihood.structure
        moved = self.best | {name: structure.parameters[name].spread(value)}
        for other, relative in self.relative.items():
            before, after = (
                relative(NUMPY, structure.siblings(other, x)) for x in (self.best, moved)
            )
            parameter = structure.parameters[other]
            linked = (
                after[0]
                + after[1] * (parameter.constraint.link(moved[other]) - before[0]) / before[1]
            )
            value = parameter.updated(moved[other], parameter.constraint.inverse(NUMPY, linked))
            moved[other] = parameter.spread(value)
        return float(np.nan_to_num(self._highest - self._at(moved), nan=np.inf))


@quietly
def beliefs(evidence: Evidence) -> tuple[dict[str, Belief], Params]:
    """One for each parameter, and the `centring` of each formula's coefficients."""
    structure, sample = evidence.likelihood.structure, evidence.likelihood.sample
    natural = dict.fromkeys(structure.natural, _VAGUE)
    for stay in structure.stays.parts:
        natural |= _about_stays(stay, evidence)
    evidence.relative = {k: belief.relative for k, belief in natural.items() if belief.relative}
    for part in structure.emission_parts:
        natural |= _about_emissions(part, evidence)
    found: dict[str, Belief] = {}
    means = {}
    runaway = runaway_coefficients(evidence.likelihood, evidence.best) if evidence.best else {}
    for name, parameter in structure.parameters.items():
        base = parameter.base or parameter
        belief, emitted = natural[base.name], structure.components[name] == "emission"
        located = isinstance(base.constraint, Real | Angle) and emitted
        if name in structure.sds:
            continue
        if name in structure.penalties:
            found |= _about_penalised(
                structure.penalties[name], belief.spread / 2 if located else 1.0, evidence
            )
            continue
        if parameter.base is not None:
            predictor = structure.predictors[base.name]
            matrix = predictor.matrix(sample.covariates)[:, : parameter.shape[-1]]
            belief = _about_coefficients(belief, located, predictor, matrix)
            means[name] = centring(parameter, matrix.mean(0))
        if evidence.best and parameter.free.any() and name not in runaway:
            belief = _stretched(belief, parameter, evidence, means.get(name))
        found[name] = belief
    return found, means


def _about_penalised(penalty: Penalty, unit: Numbers, evidence: Evidence) -> dict[str, Belief]:
    """An effect of one sd may move its predictor by a `unit` or two. A smooth's sd must allow for
    sharp bends as well, and any sd for what the data show."""
    name, sd = penalty.coefficients.name, penalty.sd
    squares = mean_squares(evidence.likelihood)[name]
    size = np.sqrt(np.bincount(penalty.which + 1, squares, sd.shape[-1] + 1)[1:])
    unit = np.asarray(unit)[..., None]
    scale = (_EFFECTS if penalty.levels else _SMOOTHS) * unit / np.where(size > 0, size, 1.0)
    if evidence.best:
        states = tuple(k for k, dim in enumerate(sd.dims) if dim in STATE_DIMS)
        scale = np.maximum(scale, np.nan_to_num(evidence.best[sd.name]).max(states, keepdims=True))
    return {
        name: Belief(0.0, 2 * unit),
        sd.name: Belief(np.log(scale) - 1.5, 0.6, "HalfNormal", scale),
    }


def _declared(constraint: Constraint, scales: Scales) -> Belief | None:
    return constraint.prior(scales) if callable(constraint.prior) else constraint.prior


def _about_stays(part: StayPart, evidence: Evidence) -> dict[str, Belief]:
    structure = evidence.likelihood.structure
    scales = Scales.of_stays(int(evidence.likelihood.sample.sequences.lengths.max()))
    found = {
        local: _declared(part.family.parameters[local], scales)
        or (_VAGUE if name in {*structure.penalties, *structure.sds} else None)
        or _around_the_maximum(structure.natural[name], evidence, measured=False)
        for local, name in part.names.items()
    }
    if structure.predictors.keys() & part.names.values():
        # The other parameters then have no one value to which a belief could be relative.
        usual = {
            k: part.family.parameters[k].inverse(NUMPY, np.array(b.centre))
            for k, b in found.items()
        }
        for local, belief in found.items():
            if belief.relative:
                shift, factor = belief.relative(NUMPY, usual)
                found[local] = Belief(shift + factor * belief.centre, 2 * factor * belief.spread)
    return {part.names[local]: belief for local, belief in found.items()}


def _about_emissions(part: EmissionPart, evidence: Evidence) -> dict[str, Belief]:
    structure = evidence.likelihood.structure
    encoded = part.family.encode(evidence.likelihood.sample.sequences, part.column)
    encoded = part.family.on_prior_scale(encoded)
    columns = np.array([Scales.of_column(x) for x in encoded.reshape(len(encoded), -1).T]).T
    found = {}
    for local, name in part.names.items():
        constraint = part.family.parameters[local]
        scales = Scales(*(columns if constraint.dims and part.family.vector else columns.mean(1)))
        if isinstance(constraint, Covariance):
            found[name] = Belief(
                0.0, scales.spread, "InverseGamma", scales.noise * _unexplained(encoded)
            )
        elif isinstance(constraint, Angle):
            found[name] = Belief(0.0, np.pi, "Circle")
        else:
            found[name] = _declared(constraint, scales) or _around_the_maximum(
                structure.natural[name], evidence, measured=True
            )
    return found


def _around_the_maximum(parameter: Parameter, evidence: Evidence, measured: bool) -> Belief:
    """For a parameter whose family declares nothing. If it may be `measured` in any units, the
    spread is three times the error of an estimate from one observation."""
    if isinstance(parameter.constraint, Count):
        reach: Any = evidence.best.get(parameter.name, np.sqrt(evidence.likelihood.binding.longest))
        return Belief(0.0, 1.0, "Geometric", 2 * np.nanmax(reach))
    if not evidence.best or isinstance(parameter.constraint, Simplex):
        return _VAGUE
    likelihood = evidence.likelihood
    typical = likelihood.structure.typical(evidence.best, likelihood.binding.matrices)
    linked = np.asarray(parameter.constraint.link(typical[parameter.name]))[parameter.active]
    if parameter.constraint.zero or parameter.constraint.at_infinity:
        linked = linked[np.abs(linked) < 20]  # one on a boundary says nothing of the others
    if not len(linked):
        return _VAGUE
    spread = _VAGUE.spread
    if measured and isinstance(parameter.constraint, Real):
        spread = 3 * _standard_error(parameter.name, evidence) * np.sqrt(evidence.points)
    return Belief((linked.min() + linked.max()) / 2, max(spread, 2 * np.ptp(linked)))


def _standard_error(name: str, evidence: Evidence) -> float:
    """The shift of all of a parameter's entries that costs 1/2, by bisection of its log."""
    direction: Numbers = 1.0
    if name not in evidence.best:
        name, direction = (
            coefficients_of(name),
            evidence.likelihood.structure.predictors[name].level,
        )
    low, high = -60.0, 60.0
    for _ in range(10):
        middle = (low + high) / 2
        small = evidence.loss(name, evidence.best[name] + np.exp(middle) * direction) < 0.5
        low, high = (middle, high) if small else (low, middle)
    return float(np.exp(low)) if high < 60 else 1.0


def _unexplained(rows: Array) -> Array:
    """The share of each column's noise, as an sd, that the columns before it do not explain."""
    steps = np.diff(rows, axis=0)
    steps = steps[~np.isnan(steps).any(1)]
    if len(steps) <= 2 * rows.shape[1]:
        return np.ones(rows.shape[1])
    scaled = steps / (np.linalg.norm(steps, axis=0) + 1e-300)
    return np.maximum(np.abs(np.linalg.qr(scaled, mode="r").diagonal()), 1e-4)


def _about_coefficients(
    belief: Belief, identity_link: bool, predictor: Predictor, matrix: Array
) -> Belief:
    """Along the last axis. One standard deviation of a term may move a location as far as the
    data spread, and a log or a logit by about 1. Terms that set the level have its prior."""
    centre, spread = (np.asarray(x)[..., None] for x in (belief.centre, belief.spread))
    level = predictor.level.reshape(-1, matrix.shape[1])
    level = level[np.abs(level).argmax(0), np.arange(level.shape[1])]
    size = np.where(matrix.std(0) > 0, matrix.std(0), 1.0)
    slopes = (spread if identity_link else 1.0) / size
    return Belief(
        centre * level, np.where(level == 1, spread, np.maximum(spread * np.abs(level), slopes))
    )


def centring(parameter: Parameter, means: Array) -> Array:
    """The weights by which a formula's slopes add to its intercept at the terms' means.

    They are 0 where the intercept is fixed or absent, as that has no prior to centre, and where
    states share it but not the slope.
    """
    shared = parameter.pooled(np.ones(parameter.shape)) > 1
    centred = parameter.free[..., :1] & (parameter.coords[parameter.dims[-1]][0] == INTERCEPT)
    return means * (np.arange(len(means)) > 0) * (centred & (shared | ~shared[..., :1]))


def _stretched(
    belief: Belief, parameter: Parameter, evidence: Evidence, weights: Array | None
) -> Belief:
    if belief.law == "InverseGamma":
        return _lowered(belief, parameter, evidence)
    if belief.law or parameter.constraint.tied:
        return belief
    name, constraint, value = parameter.name, parameter.constraint, evidence.best[parameter.name]
    others = evidence.likelihood.structure.siblings(name, evidence.best) if belief.relative else {}
    shift, factor = belief.relative(NUMPY, others) if belief.relative else (0.0, 1.0)
    first = 0.0 if weights is None else np.arange(parameter.shape[-1]) == 0

    def value_at(u: Array) -> Array:
        u = u - first * np.sum(u * weights, -1, keepdims=True) if weights is not None else u
        return np.where(parameter.free, constraint.inverse(NUMPY, shift + factor * u), value)

    estimate = (constraint.link(value) - shift) / factor
    if weights is not None:
        estimate = estimate + first * np.sum(estimate * weights, -1, keepdims=True)
    low, high = (
        np.broadcast_to(belief.centre + k * belief.spread, parameter.shape) for k in (-2, 2)
    )
    needed = np.array(np.clip(estimate, low, high))
    outside = parameter.free & np.isfinite(estimate) & (needed != estimate)
    for entry in map(tuple, np.argwhere(outside)[:_MOST_STRETCHED]):
        moved, edge = np.array(estimate), needed[entry]
        for share in (0.0, 0.125, 0.25, 0.5, 0.75, 1.0):
            moved[entry] = needed[entry] = edge + share * (estimate[entry] - edge)
            if evidence.loss(name, value_at(moved)) < _INSISTENCE:
                break
    alike = [dim in (*STATE_DIMS, "context") for dim in parameter.dims]
    alike[1:2] = (
        [True] if COMPONENT in (parameter.base or parameter).constraint.dims else alike[1:2]
    )
    states = tuple(np.flatnonzero(alike))
    needed = np.where(parameter.free, needed, low)
    low, high = np.minimum(low, needed).min(states), np.maximum(high, needed).max(states)
    if weights is not None:  # an effect is as likely to have either sign
        return belief._replace(spread=np.maximum(high - belief.centre, belief.centre - low) / 2)
    return belief._replace(centre=(low + high) / 2, spread=(high - low) / 4)


def _lowered(belief: Belief, parameter: Parameter, evidence: Evidence) -> Belief:
    """A floor on the noise that is below the quietest state's, and a tail that still reaches the
    others. A few points that chance has put close together do not count."""
    value, floor = evidence.best[parameter.name], belief.scale
    matrices = isinstance(parameter.constraint, Covariance)
    for state in map(tuple, np.argwhere(parameter.distinct.any((-2, -1) if matrices else ()))):
        own = np.linalg.cholesky(value[state]).diagonal() if matrices else value[state]
        if (own < belief.scale).any():
            louder = np.array(value)
            louder[state] = value[state] + np.diag(belief.scale**2) if matrices else belief.scale
            if evidence.loss(parameter.name, louder) > max(_INSISTENCE, np.log(evidence.points)):
                floor = np.minimum(floor, own / 2)
    return belief._replace(scale=floor, shape=belief.shape / (1 + np.log(belief.scale / floor)))
