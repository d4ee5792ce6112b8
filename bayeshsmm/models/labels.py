"""Which relabellings of the hidden states leave a model as it is, and how to choose among them.

A relabelling is an array `order`: the new state i is the old state `order[i]`.
"""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayeshsmm.families import NUMPY, Angle, Real, Simplex
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.derived import derive
from bayeshsmm.models.likelihood import quietly
from bayeshsmm.models.parameter import STATE_DIMS, Parameter, Params
from bayeshsmm.models.structure import Structure

_MOST_TO_ENUMERATE = 5


def permuted(value: Array, dims: tuple[str, ...], order: Array) -> Array:
    """An array relabelled along its axes of states, which are among its last `dims`.

    `order` is [S], or [draws, S] for an array with a leading axis of draws.
    """
    for axis, dim in enumerate(dims, value.ndim - len(dims)):
        if dim in STATE_DIMS:
            shape = [1] * value.ndim
            shape[0], shape[axis] = order.size // order.shape[-1], order.shape[-1]
            value = np.take_along_axis(value, order.reshape(shape), axis)
    return value


def _relabelled(parameter: Parameter, value: Array, order: Array) -> Array:
    value, base = permuted(value, parameter.dims, order), parameter.base
    if base is None or not isinstance(base.constraint, Simplex):
        return value
    # The reference category of a multinomial logit goes by position, so it has changed.
    reference = np.arange(base.shape[-1]) == base.reference[..., None]
    return parameter.blanked(value - (value * reference[..., None]).sum(-2, keepdims=True))


def relabelled(structure: Structure, params: Params, order: Array) -> Params:
    """All parameters under a relabelling; see `permuted` for a batch of them."""
    return {name: _relabelled(structure.parameters[name], v, order) for name, v in params.items()}


class Symmetry:
    """The relabellings that keep structural zeros, fixed values, families and known states.

    `also` is a further test of a relabelling, such as that it keeps the priors.
    """

    def __init__(
        self,
        structure: Structure,
        params: Params,
        known: Array | None = None,
        also: Callable[[Array], bool] | None = None,
    ) -> None:
        self._structure, self._params, self._also = structure, params, also
        self._identity = identity = np.arange(len(structure.states))
        stays = structure.stays
        self._pinned = np.full(len(identity), structure.emissions is None)
        self._pinned |= stays is not None and stays.parts[0].key is not None
        if known is not None:
            self._pinned[known[known >= 0]] = True
        #: States with the same number can be swapped.
        self.classes = identity.copy()
        for i, j in itertools.combinations(identity, 2):
            if self.classes[i] == i and self.classes[j] == j:
                swap = identity.copy()
                swap[[i, j]] = j, i
                self.classes[j] = i if self._keeps(swap) else j
        # Swaps do not reach every symmetry, such as the rotations of a cycle.
        self._orders = None
        if self.classes.any() and len(identity) <= _MOST_TO_ENUMERATE:
            orders = map(np.array, itertools.permutations(identity))
            self._orders = np.array([identity, *filter(self._keeps, orders)])

    def _keeps(self, order: Array) -> bool:
        if (self._pinned & (order != self._identity)).any():
            return False
        for name, parameter in self._structure.parameters.items():
            base = parameter.base or parameter
            if not np.array_equal(permuted(base.active, base.dims, order), base.active):
                return False
            if parameter.fixed.any():
                held = np.where(parameter.fixed, self._params[name], np.inf)
                if not np.array_equal(permuted(held, parameter.dims, order), held, equal_nan=True):
                    return False
        return self._also is None or self._also(order)

    def cheapest(self, cost: Array) -> Array:
        """[draws, S] the best relabellings, where `cost[draw, i, j]` is that of j becoming i."""
        if self._orders is not None:
            return self._orders[cost[:, self._identity, self._orders].sum(-1).argmin(-1)]
        barred = np.where(self.classes[:, None] == self.classes, 0.0, np.inf)
        return np.array([linear_sum_assignment(each + barred)[1] for each in cost])

    def matching(self, draws: Params, reference: Params) -> Array:
        """[draws, S] the relabellings that bring each draw closest to `reference`.

        Each feature of a state is measured against how much it varies within a matched state.
        """
        both = {name: np.concatenate([v, reference[name][None]]) for name, v in draws.items()}
        described = profiles(self._structure, both)
        found, target = described[:-1], described[-1]
        between = described.var((0, 1))
        spread = between + 0.1  # features come in units of one observation's error
        for _ in range(3 if len(found) > 20 else 1):
            cost = np.stack([((found - state) ** 2 / spread).sum(-1) for state in target], axis=1)
            order = self.cheapest(cost)
            matched = np.take_along_axis(found, order[..., None], axis=1)
            spread = ((matched - target) ** 2).mean((0, 1)) + 1e-3 * between + 1e-12
        return order

    def matched(self, params: Params, reference: Params) -> Params:
        """One set of values, relabelled to be closest to `reference`."""
        order = self.matching({k: v[None] for k, v in params.items()}, reference)[0]
        return relabelled(self._structure, params, order)

    @quietly
    def in_standard_order(self, params: Params) -> Params:
        """Values relabelled so that the mean of the (first) emission rises with the state."""
        structure = self._structure
        if structure.emissions is None:
            return params
        part = structure.emissions.parts[0]
        values = _baseline(structure, {k: v[None] for k, v in params.items()})
        rank = np.argsort(np.argsort(part.family.mean(**part.by_state(values))[:, 0]))
        order = self.cheapest((self._identity[:, None] - rank)[None] ** 2.0)[0]
        return relabelled(structure, params, order)


def _baseline(structure: Structure, draws: Params) -> Params:
    """The natural parameters of each draw where all terms but the intercept are 0."""
    values = dict(draws)
    for name in structure.designs:
        values[name] = structure.natural[name].from_link(NUMPY, values.pop(f"{name}_coef")[..., 0])
    return values


@quietly
def profiles(structure: Structure, draws: Params) -> Array:
    """[draws, S, features]: all that describes each state without naming another."""
    values, features = _baseline(structure, draws), []
    units = {}
    for part in structure.emissions.parts if structure.emissions else []:
        own = {local: values[name] for local, name in part.names.items()}
        for local, name in part.names.items():
            if isinstance(part.family.parameters[local], Real):
                units[name] = np.mean(part.family.unit(local, own[local], own))
    for name, parameter in structure.natural.items():
        by_state = [dim in STATE_DIMS for dim in parameter.dims]
        if sum(by_state) != 1 or name == "initial":
            continue
        value, constraint = values[name] / units.get(name, 1.0), parameter.constraint
        if isinstance(constraint, Angle):
            features += [np.cos(value), np.sin(value)]
        elif constraint.bounds == (0.0, 1.0):
            features.append(np.sqrt(value))
        elif getattr(constraint, "at_infinity", None):
            features.append((1 + value) ** -0.5)
        else:
            features.append(
                np.sqrt(value) if getattr(constraint, "zero", False) else constraint.link(value)
            )
        if name in structure.designs:
            features.append(draws[f"{name}_coef"][..., 1:] / units.get(name, 1.0))
    features.append(np.log(derive(structure, values, ["mean_sojourn"])["mean_sojourn"]))
    features.append(values["transition"].sum(1))
    flat = [feature.reshape(*feature.shape[:2], -1) for feature in features]
    return np.nan_to_num(np.concatenate(flat, axis=2), posinf=0.0, neginf=0.0)
