"""A parameter and its prior as variables of the PyMC model on the context stack.

A parameter that is free throughout is itself a random variable. Any other is a deterministic
function of random variables whose names begin with its own.
"""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.util import UNSET
from scipy import special

from bayeshsmm.basics import Array, Numbers, Params, brief
from bayeshsmm.bayes.graph.tensors import TENSORS, Tensor, Wrap, floats
from bayeshsmm.families import NUMPY, Angle, Constraint, Count, Positive, Probability
from bayeshsmm.families.beliefs import Belief
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.penalty import Penalty

#: The logits of a nonparametric law's hazards scatter around a level that the data choose.
_LEVEL, _LEVEL_SD, _HAZARD_SD = -2.0, 1.5, 1.25
#: Past this logit, a probability has too few digits left to tell it from 1.
_LARGEST_LOGIT = 30.0


#: The arguments of a PyMC distribution.
Settings = Mapping[str, Numbers]


class Prior(NamedTuple):
    value: Tensor  #: the parameter, in its full shape
    text: str
    #: From a value of the parameter to those of its random variables, away from any boundary.
    start: Callable[..., Params]
    #: If `start` also takes others of the values, a function that picks them from all.
    others: Callable[[Params], Any] | None = None


def scattered(values: Tensor, where: Array, rest: Tensor) -> Tensor:
    """`rest` with `values` at the entries `where`."""
    return pt.where(where, values[_latest(where)], rest)


def _latest(where: Array) -> Array:
    """For each entry, the number of the last one up to it that is marked."""
    return np.maximum(np.cumsum(where).reshape(where.shape) - 1, 0)


def named(parameter: Parameter, value: Tensor) -> Tensor:
    value = pt.specify_shape(parameter.spread(value), parameter.shape)
    return pm.Deterministic(parameter.name, value, dims=parameter.dims)


def _shown(law: Any, settings: Settings) -> str:
    def short(value: Numbers) -> str:
        value = np.asarray(value, float)
        return brief(np.asarray(value.flat[0]) if np.ptp(value) == 0 else value)

    return f"{law.__name__}({', '.join(f'{k}={short(v)}' for k, v in settings.items())})"


def _entries(settings: Settings, free: Array, wrap: Wrap) -> Params:
    """A law's settings as tensors, for all of a parameter's entries or else for its free ones."""
    picked: Any = ... if free.all() else free
    return {
        key: wrap(np.broadcast_to(value, free.shape)[picked].astype(float), True)
        if np.ndim(value)
        else wrap(np.float64(value))
        for key, value in settings.items()
    }


def _law(constraint: Constraint, belief: Belief) -> tuple[Any, Settings, Any]:
    """A belief as a PyMC distribution, its settings, and the transform that PyMC does not give."""
    transforms, normal = pm.distributions.transforms, {"mu": belief.centre, "sigma": belief.spread}
    match belief.law:
        case "Circle":
            return pm.Uniform, {"lower": -np.pi, "upper": np.pi}, transforms.circular
        case "Beta":
            return pm.Beta, {"alpha": 1.0, "beta": 1.0}, UNSET
        case "Exponential":
            return pm.Exponential, {"scale": belief.scale}, UNSET
        case "InverseGamma":
            return pm.InverseGamma, {"alpha": belief.shape, "beta": belief.scale}, UNSET
        case "HalfNormal":
            return pm.HalfNormal, {"sigma": belief.scale}, UNSET
        case "Geometric":
            return pm.Geometric, {"p": 1 / belief.scale}, UNSET
    if isinstance(constraint, Probability):
        return pm.LogitNormal, normal, transforms.logodds
    return pm.LogNormal if isinstance(constraint, Positive) else pm.Normal, normal, UNSET


def entrywise(parameter: Parameter, held: Array, belief: Belief, wrap: Wrap) -> Prior:
    """The default prior of a parameter whose entries are not tied. `held` has the fixed ones."""
    constraint, free = parameter.constraint, parameter.free
    law, settings, transform = _law(constraint, belief)
    options = _entries(settings, free, wrap) | {"default_transform": transform}
    if free.all():
        name = parameter.name
        value = floats(law(name, **options, shape=free.shape, dims=parameter.dims))
    else:
        name = f"{parameter.name}_free"
        variable = law(name, **options, shape=int(free.sum()))
        value = named(parameter, scattered(variable, free, held))

    def start(value: Array) -> Params:
        if isinstance(constraint, Positive | Probability) and belief.law != "InverseGamma":
            reach = (2 if constraint.at_infinity else 5) * belief.spread
            lowest = (
                -np.inf
                if belief.law == "Exponential" and np.all(value > 0)
                else belief.centre - reach
            )
            value = constraint.inverse(
                NUMPY, np.clip(constraint.link(value), lowest, belief.centre + reach)
            )
        elif belief.law == "InverseGamma":
            value = np.maximum(value, belief.scale / 10)
        value = np.asarray(wrapped(value) if isinstance(constraint, Angle) else value)
        value = value if free.all() else value[free]
        return {name: value.astype(np.int64) if isinstance(constraint, Count) else value}

    return Prior(value, _shown(law, settings), start)


def _normal(name: str, parameter: Parameter, belief: Belief, wrap: Wrap) -> tuple[Tensor, str]:
    """A normal variable for the free entries, along one axis."""
    settings = {"mu": belief.centre, "sigma": belief.spread}
    tensors = {
        key: x.ravel() if x.ndim else x
        for key, x in _entries(settings, parameter.free, wrap).items()
    }
    return pm.Normal(name, **tensors, shape=int(parameter.free.sum())), _shown(pm.Normal, settings)


def relative(
    parameter: Parameter,
    held: Array,
    belief: Belief,
    siblings: Callable[[Params], Params],
    tensors: Params,
    wrap: Wrap,
) -> Prior:
    """The default prior of a parameter that is expected in proportion to others of its family."""
    others = siblings(tensors)
    constraint = parameter.constraint
    free = parameter.free
    name = f"{parameter.name}_relative"
    link = belief.relative
    assert link is not None
    variable, text = _normal(name, parameter, belief, wrap)
    at = np.flatnonzero(free)
    shift, factor = link(TENSORS, {k: value.ravel()[at] for k, value in others.items()})
    linked = shift + factor * variable
    if isinstance(constraint, Probability):
        linked = _LARGEST_LOGIT - pt.softplus(_LARGEST_LOGIT - linked)

    def start(value: Array, others: Params) -> Params:
        shift, factor = link(NUMPY, others)
        found = np.asarray((constraint.link(value) - shift) / factor)
        return {
            name: np.clip(
                found, belief.centre - 5 * belief.spread, belief.centre + 5 * belief.spread
            )[free]
        }

    value = named(parameter, scattered(constraint.inverse(TENSORS, linked), free, held))
    return Prior(
        value, f"{text} on the link scale, relative to the law's other parameter", start, siblings
    )


def coefficients(
    parameter: Parameter, held: Array, belief: Belief, centring: Array, wrap: Wrap
) -> Prior:
    """The default prior of a formula's coefficients, whatever the terms' origins."""
    free = parameter.free
    name = f"{parameter.name}_centred"
    first = np.arange(parameter.shape[-1]) == 0
    variable, text = _normal(name, parameter, belief, wrap)
    centred = parameter.spread(scattered(variable, free, held))
    value = centred - first * (centred * wrap(centring, True)).sum(-1, keepdims=True)

    def start(value: Array) -> Params:
        return {name: (value + first * (value * centring).sum(-1, keepdims=True))[free]}

    return Prior(named(parameter, value), f"{text}, with the intercept at the terms' means", start)


def penalised(
    parameter: Parameter,
    held: Array,
    penalty: Penalty,
    sd: Tensor,
    belief: Belief,
    evidence: tuple[Array, Array],
    wrap: Wrap,
) -> Prior:
    """Coefficients that are normal around 0 with an `sd`, or else the `belief`'s.

    Each is sampled in units of its posterior's normal approximation at that sd, so that no sd makes
    a funnel. The `evidence` is its information, and the slope at 0.
    """
    free, name = parameter.free, f"{parameter.name}_standard"
    place = np.arange(penalty.sd.active.size).reshape(penalty.sd.shape)[..., penalty.which][free]
    unshrunk, spread = (
        np.broadcast_to(x, free.shape)[free] for x in (penalty.which < 0, belief.spread)
    )

    def shift_and_widening(
        xp: Any, sd: Array, information: Array, slope: Array
    ) -> tuple[Array, ...]:
        own = xp.where(unshrunk, spread, sd.ravel()[place]) if unshrunk.any() else sd.ravel()[place]
        widening = xp.sqrt(1 + own**2 * information)
        return own / widening, slope * own / widening, widening

    unit, shift, widening = shift_and_widening(
        TENSORS, sd, *(wrap(x[free], True) for x in evidence)
    )
    variable = pm.Normal(name, -shift, widening, shape=int(free.sum()))

    def start(value: Array, sd: Array) -> Params:
        unit, shift, _ = shift_and_widening(NUMPY, sd, *(x[free] for x in evidence))
        return {name: np.nan_to_num(value[free] / unit - shift)}

    value = named(parameter, scattered(unit * (variable + shift), free, held))
    return Prior(
        value, f"Normal(mu=0, sigma={penalty.sd.name})", start, itemgetter(penalty.sd.name)
    )


class _Sticks:
    """Rows of probabilities by the share that each free entry takes of what is left for it and
    the later ones. For a law of stays, these shares are its hazards."""

    def __init__(self, parameter: Parameter, held: Array) -> None:
        self.parameter, self.held, free = parameter, held, parameter.free
        #: The last free entry of a row takes all that is left.
        self.breaks = free & (self.later(free * 1.0) > 0)

    def later(self, weights: Array) -> Array:
        """The sum of each row's free entries after this one."""
        sums = np.where(self.parameter.free, weights, 0.0)[..., ::-1].cumsum(-1)[..., ::-1]
        return np.concatenate([sums[..., 1:], np.zeros_like(sums[..., :1])], axis=-1)

    def value(self, shares: Tensor) -> Tensor:
        free, full = self.parameter.free, shares[_latest(self.breaks)]
        room = 1 - np.where(free, 0.0, np.nan_to_num(self.held)).sum(-1, keepdims=True)
        if self.breaks.sum(-1).max() == 1:  # a much smaller graph for the commonest case
            probabilities = pt.where(self.breaks, full, 1 - full)
        else:
            taken, left = (pt.where(self.breaks, x, 0.0) for x in (pt.log(full), pt.log1p(-full)))
            probabilities = pt.exp(taken + left.cumsum(-1) - left)
        return named(self.parameter, pt.where(free, room * probabilities, self.held))

    def shares(self, value: Array) -> Array:
        value = value + 1e-3 / value.shape[-1]
        return (value / (value + self.later(value)))[self.breaks]


def dirichlet(parameter: Parameter, held: Array, weights: Array, wrap: Wrap) -> Prior:
    """A Dirichlet prior on the free entries of each row, however many there are."""
    sticks, name = _Sticks(parameter, held), f"{parameter.name}_shares"
    weights = np.broadcast_to(weights, parameter.shape).astype(float)
    alpha, beta = (wrap(x[sticks.breaks], True) for x in (weights, sticks.later(weights)))
    value = sticks.value(pm.Beta(name, alpha, beta, shape=int(sticks.breaks.sum())))
    shown = weights if np.ptp(weights[parameter.free]) else weights[parameter.free]
    return Prior(value, _shown(pm.Dirichlet, {"a": shown}), lambda p: {name: sticks.shares(p)})


def flat_weights(parameter: Parameter) -> Array:
    """Weights of 1, or less in a long row, where so many would outweigh a state's data."""
    return np.clip(4 / np.maximum(parameter.free.sum(-1, keepdims=True), 1), 0.25, 1.0)


def hazards(parameter: Parameter, held: Array) -> Prior:
    """The default prior of a nonparametric law of stays.

    A flat Dirichlet would add an imaginary stay at every length, and so depend on `max_duration`.
    """
    sticks = _Sticks(parameter, held)
    counts = sticks.breaks.sum(-1).ravel()
    law = np.repeat(np.arange(np.count_nonzero(counts)), counts[counts > 0])
    names = f"{parameter.name}_level", f"{parameter.name}_hazard_logit"
    level = pm.Normal(names[0], _LEVEL, _LEVEL_SD, shape=int(law[-1]) + 1)
    logits = pm.Normal(names[1], level[law], _HAZARD_SD, shape=len(law))

    def start(value: Array) -> Params:
        found = np.clip(special.logit(sticks.shares(value)), -7, 3)
        return {names[0]: np.bincount(law, found) / np.bincount(law), names[1]: found}

    text = f"logit hazards ~ Normal(level, {_HAZARD_SD}), level ~ Normal({_LEVEL:g}, {_LEVEL_SD})"
    return Prior(sticks.value(pt.sigmoid(logits)), text, start)


def covariance(parameter: Parameter, held: Array, belief: Belief, wrap: Wrap) -> Prior:
    """The default prior of covariance matrices, on their Cholesky factors."""
    free, size = parameter.free, parameter.shape[-1]
    diagonal, below = free & np.eye(size, dtype=bool), np.tril(free, -1)
    names = f"{parameter.name}_factor_diagonal", f"{parameter.name}_factor_below"
    noise, spread = belief.scale, belief.spread

    def by_row(values: Numbers, where: Array) -> Tensor:
        return wrap(np.broadcast_to(np.reshape(values, (-1, 1)), free.shape)[where], True)

    scales = pm.InverseGamma(
        names[0],
        by_row(belief.shape * np.ones(size), diagonal),
        by_row(noise, diagonal),
        shape=int(diagonal.sum()),
    )
    factor = scattered(scales, diagonal, 0.0)
    if size > 1:
        rest = pm.Normal(names[1], 0, by_row(spread, below), shape=int(below.sum()))
        factor = scattered(rest, below, factor)
    product = (factor[..., :, None, :] * factor[..., None, :, :]).sum(-1)

    def start(value: Array) -> Params:
        found = np.linalg.cholesky(value + np.diag((noise / 100) ** 2))
        return {names[0]: found[diagonal], names[1]: found[below]}

    text = (
        f"Cholesky diagonal ~ {_shown(pm.InverseGamma, {'alpha': belief.shape, 'beta': noise})}, "
        f"below it ~ {_shown(pm.Normal, {'mu': 0, 'sigma': spread})}"
    )
    return Prior(named(parameter, pt.where(free, product, held)), text, start)
