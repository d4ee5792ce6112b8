"""A parameter and its prior as variables of the PyMC model on the context stack.

A parameter that is free throughout is itself a random variable. Any other is a deterministic
function of random variables whose names begin with its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayeshsmm.bayes.defaults import SCALE_SHAPE, Belief
from bayeshsmm.bayes.tensors import Wrap
from bayeshsmm.families import Angle, Positive, Probability
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.families.family import brief
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.parameter import Parameter, Params

#: The logits of a nonparametric law's hazards scatter around a level that the data choose.
_LEVEL, _LEVEL_SD, _HAZARD_SD = -2.0, 1.5, 1.25


class Prior(NamedTuple):
    value: Array  #: the parameter, in its full shape
    text: str
    #: From a value of the parameter to those of its random variables, away from any boundary.
    start: Callable[[Array], Params]


def scattered(values: Array, where: Array, rest: Array) -> Array:
    """`rest` with `values` at the entries `where`."""
    return pt.where(where, values[_latest(where)], rest)


def _latest(where: Array) -> Array:
    """For each entry, the number of the last one up to it that is marked."""
    return np.maximum(np.cumsum(where).reshape(where.shape) - 1, 0)


def named(parameter: Parameter, value: Array) -> Array:
    value = pt.specify_shape(value, parameter.shape)
    return pm.Deterministic(parameter.name, value, dims=parameter.dims)


def _shown(law: Any, settings: dict[str, Array]) -> str:
    def short(value: Array) -> str:
        value = np.asarray(value, float)
        return brief(np.asarray(value.flat[0]) if np.ptp(value) == 0 else value)

    return f"{law.__name__}({', '.join(f'{k}={short(v)}' for k, v in settings.items())})"


def entrywise(parameter: Parameter, held: Array, belief: Belief, wrap: Wrap) -> Prior:
    """The default prior of a parameter whose entries are not tied. `held` has the fixed ones."""
    constraint, free, options = parameter.constraint, parameter.free, {}
    law, settings = belief.law, belief.settings
    if isinstance(constraint, Angle):
        law, settings = pm.Uniform, {"lower": -np.pi, "upper": np.pi}
        options = {"default_transform": pm.distributions.transforms.circular}
    elif law is None:
        law = {Positive: pm.LogNormal, Probability: pm.LogitNormal}.get(type(constraint), pm.Normal)
        settings = {"mu": belief.centre, "sigma": belief.spread}
    picked: Any = ... if free.all() else free
    tensors = {
        key: wrap(np.broadcast_to(value, free.shape)[picked].astype(float), True)
        if np.ndim(value)
        else wrap(np.float64(value))
        for key, value in settings.items()
    }
    if free.all():
        name = parameter.name
        value = law(name, **tensors, **options, shape=free.shape, dims=parameter.dims)
    else:
        name = f"{parameter.name}_free"
        variable = law(name, **tensors, **options, shape=int(free.sum()))
        value = named(parameter, scattered(variable, free, held))

    def start(value: Array) -> Params:
        if isinstance(constraint, Positive | Probability):
            reach = (2 if getattr(constraint, "at_infinity", None) else 5) * belief.spread
            linked = np.clip(constraint.link(value), belief.centre - reach, belief.centre + reach)
            value = np.exp(linked) if isinstance(constraint, Positive) else special.expit(linked)
        return {
            name: np.asarray(wrapped(value) if isinstance(constraint, Angle) else value)[picked]
        }

    return Prior(value, _shown(law, settings), start)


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

    def value(self, shares: Array) -> Array:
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
    noise, spread = belief.settings["noise"], belief.spread

    def by_row(values: Array, where: Array) -> Array:
        return wrap(np.broadcast_to(values[:, None], free.shape)[where], True)

    scales = pm.InverseGamma(
        names[0], SCALE_SHAPE, by_row(noise, diagonal), shape=int(diagonal.sum())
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
        f"Cholesky diagonal ~ {_shown(pm.InverseGamma, {'alpha': SCALE_SHAPE, 'beta': noise})}, "
        f"below it ~ {_shown(pm.Normal, {'mu': 0, 'sigma': spread})}"
    )
    return Prior(named(parameter, pt.where(free, product, held)), text, start)
