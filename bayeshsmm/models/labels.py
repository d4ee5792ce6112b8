"""Which relabellings of the hidden states leave a model as it is, and how to choose among them.

A relabelling is an array `order`: the new state i is the old state `order[i]`.
"""

import itertools
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayeshsmm.basics import Array, Params, one_draw, quietly
from bayeshsmm.families import Angle, Constraint, Real, Simplex
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.derived import derive
from bayeshsmm.models.parameter import STATE_DIMS, Parameter, coefficients_of
from bayeshsmm.models.structure import Structure

_MOST_TO_ENUMERATE, _MOST_ROWS = 5, 5000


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
        sample: DataSample,
        also: Callable[[Array], bool] | None = None,
    ) -> None:
        self._structure, self._params, self._sample, self._also = structure, params, sample, also
        self._identity = identity = np.arange(len(structure.states))
        self._pinned = np.full(len(identity), structure.emissions is None)
        self._pinned |= any(part.key is not None for part in structure.stays.parts)
        if (known := sample.known) is not None:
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

    def matching(
        self, draws: Params, reference: Params, names: Collection[str] | None = None
    ) -> Array:
        """[draws, S] the relabellings that bring each draw closest to `reference`.

        Each feature of a state is measured against how much it varies within a matched state.
        Only the named parameters count, by default all. In a tie the labels stay.
        """
        if self._pinned.all():
            return np.tile(self._identity, (len(draws["transition"]), 1))
        both = {name: np.concatenate([v, reference[name][None]]) for name, v in draws.items()}
        described = self._profiles(both, both if names is None else names)
        found, target = described[:-1], described[-1]
        between = described.var((0, 1))
        spread = between + 0.1  # features come in units of one observation's error
        for _ in range(3 if len(found) > 20 else 1):
            cost = np.stack([((found - state) ** 2 / spread).sum(-1) for state in target], axis=1)
            order = self.cheapest(cost - 1e-9 * np.eye(len(target)))
            matched = np.take_along_axis(found, order[..., None], axis=1)
            spread = ((matched - target) ** 2).mean((0, 1)) + 1e-3 * between + 1e-12
        return order

    def matched(self, params: Params, reference: Params) -> Params:
        """One set of values, relabelled to be closest to those that `reference` has."""
        order = self.matching(one_draw(params), params | reference, reference)[0]
        return relabelled(self._structure, params, order)

    @quietly
    def in_standard_order(self, params: Params, given: Params) -> Params:
        """Values with the labels of those `given`. As far as these leave the choice, the mean of
        the first emission rises with the state; directions have no order, so their spread falls."""
        structure = self._structure
        if structure.emissions is None:
            return params
        values, means, spreads = structure.typical(one_draw(params), self._matrices), [], []
        for part in structure.emissions.parts:
            family, own = part.family, part.by_state(values)
            means += [] if family.circular else [family.mean(**own)[:, 0]]
            if (spread := family.spread(own)) is not None:
                spreads.append(spread.reshape(len(spread), -1)[:, 0] * (1 - 2 * family.circular))
        rank = np.argsort(np.lexsort([*means, *spreads, self._identity][::-1]))
        order = self.cheapest((self._identity[:, None] - rank)[None] ** 2.0)[0]
        params = relabelled(structure, params, order)
        given = {k: v for k, v in given.items() if structure.parameters[k].free.any()}
        return self.matched(params, given) if given else params

    @cached_property
    def _matrices(self) -> Params:
        """Each formula's terms at a few thousand of the data's rows."""
        table = self._sample.covariates
        if table is not None and len(table) > _MOST_ROWS:
            table = table.sample(_MOST_ROWS, random_state=0)
        return {name: design.matrix(table) for name, design in self._structure.designs.items()}

    @quietly
    def _profiles(self, draws: Params, names: Collection[str]) -> Array:
        """[draws, S, features]: what the named parameters say of each state alone."""
        structure, values = self._structure, self._structure.typical(draws, self._matrices)
        named = {
            (p.base or p).name
            for k, p in structure.parameters.items()
            if k in names or not p.free.any()
        }
        units, features = {}, [values["transition"].sum(1) * ("transition" in named)]
        for part in structure.emission_parts:
            own = {local: values[name] for local, name in part.names.items()}
            for local, name in part.names.items():
                if isinstance(part.family.parameters[local], Real):
                    units[name] = np.mean(part.family.unit(local, own[local], own))
        for name, parameter in structure.natural.items():
            if sum(dim in STATE_DIMS for dim in parameter.dims) != 1 or name not in named - {
                "initial"
            }:
                continue
            features += _evened(values[name] / units.get(name, 1.0), parameter.constraint)
            if name in structure.designs:
                effects = draws[coefficients_of(name)] * self._matrices[name].std(0)
                features.append(effects / units.get(name, 1.0))
        stays = [n for p in structure.stays.parts for n in p.names.values()] or ["transition"]
        if named >= set(stays):
            features.append(np.log(derive(structure, values, ["mean_sojourn"])["mean_sojourn"]))
        flat = [feature.reshape(*feature.shape[:2], -1) for feature in features]
        return np.nan_to_num(np.concatenate(flat, axis=2), posinf=0.0, neginf=0.0)


def _evened(value: Array, constraint: Constraint) -> list[Array]:
    """A parameter on scales where its error is about even, and no boundary is infinitely far."""
    if isinstance(constraint, Angle):
        return [np.cos(value), np.sin(value)]
    if constraint.at_infinity:
        return [(1 + value) ** -0.5]
    if constraint.bounds == (0.0, 1.0) or constraint.zero:
        return [np.sqrt(value)]
    return [constraint.link(value)]
