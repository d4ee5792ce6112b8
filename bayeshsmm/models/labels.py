"""Which relabellings of the hidden states leave a model as it is, and how to choose among them.

A relabelling is an array `order`: the new state i is the old state `order[i]`.
"""

import itertools
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bayeshsmm.basics import Array, Params, one_draw, quietly
from bayeshsmm.families import Angle, Constraint, Covariance, Real, Simplex
from bayeshsmm.families.constraints import mean_direction
from bayeshsmm.models.binding import DataSample, design_matrices
from bayeshsmm.models.derived import derive
from bayeshsmm.models.parameter import STATE_DIMS, Parameter, coefficients_of
from bayeshsmm.models.structure import Structure

_MOST_TO_ENUMERATE, _MOST_ROWS = 5, 5000
_DRAWS_FOR_CENTRE, _MOST_CENTRES = 400, 10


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


def _referred(structure: Structure, params: Params) -> Params:
    """The reference category of a multinomial logit goes by position, so a relabelling moves it."""
    modelled = {coefficients_of(name): name for name in structure.predictors}
    return {
        name: structure.predictors[modelled[name]].referred(value) if name in modelled else value
        for name, value in params.items()
    }


def relabelled(structure: Structure, params: Params, order: Array) -> Params:
    """All parameters under a relabelling; see `permuted` for a batch of them."""
    dims = {name: parameter.dims for name, parameter in structure.parameters.items()}
    return _referred(structure, {k: permuted(v, dims[k], order) for k, v in params.items()})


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
        codes = [] if sample.known is None else pd.unique(sample.known)
        self._told = sample.possible(len(identity))[codes]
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
        return (
            np.array_equal(self._told[:, order], self._told)
            and all(
                np.array_equal(permuted(mark, dims, order), mark, equal_nan=True)
                for dims, mark in self._marks
            )
            and (self._also is None or self._also(order))
        )

    @cached_property
    def _marks(self) -> list[tuple[tuple[str, ...], Array]]:
        """All that tells the entries of parameters apart, each with its axes."""
        structure, marks = self._structure, []
        for name, parameter in structure.parameters.items():
            marks.append(((parameter.base or parameter).dims, (parameter.base or parameter).active))
            if parameter.fixed.any():
                marks.append(
                    (parameter.dims, np.where(parameter.fixed, self._params[name], np.inf))
                )
        for predictor in structure.predictors.values():
            base = predictor.base
            marks.append(((*base.dims, "term"), predictor.uses))
            # Independent effects on logits mean something else under another reference.
            marks += [
                (each.dims, each.active)
                for each in map(structure.parameters.get, predictor.names[bool(predictor.terms) :])
                if each
            ]
            marks.append((base.dims, np.where(base.fixed, base.default(), np.inf)))
        return marks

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

    def aligned(self, draws: Params, reference: Params, order: Array | None = None) -> Params:
        """Draws with their states, and the components of mixtures, closest to `reference`. The
        `order` of the states is their `matching`, if it is not given."""
        order = self.matching(draws, reference) if order is None else order
        draws = relabelled(self._structure, draws, order)
        return self._with_components(draws, reference)

    def centre(self, draws: Params, start: Params, given: Params) -> Params:
        """The middle of the draws once they are aligned to it, in standard order. A mode makes a
        poor reference if its states are more alike than those of most draws."""
        every = len(draws["transition"]) // _DRAWS_FOR_CENTRE + 1
        draws, parameters = {k: v[::every] for k, v in draws.items()}, self._structure.parameters
        reference, last = start, None
        for _ in range(_MOST_CENTRES):
            if np.array_equal(order := self.matching(draws, reference), last):  # type: ignore[arg-type]
                break
            aligned, last = self.aligned(draws, reference, order), order
            reference = {k: _middle(v, parameters[k]) for k, v in aligned.items()}
        return self.in_standard_order(reference, given)

    def matched(self, params: Params, reference: Params) -> Params:
        """One set of values, relabelled to be closest to those that `reference` has."""
        order = self.matching(one_draw(params), params | reference, reference)
        found = self.aligned(one_draw(params), params | reference, order)
        return {name: value[0] for name, value in found.items()}

    @quietly
    def _with_components(self, draws: Params, reference: Params | None) -> Params:
        """Each state's components in the order of those of `reference`, or by their first
        parameter. Those that the model tells apart stay."""
        structure = self._structure
        for part in (part for part in structure.emission_parts if part.by_component):
            own = [
                p for p in structure.parameters.values() if (p.base or p).name in part.by_component
            ]
            axis = structure.natural[part.by_component[0]].dims[1]
            marks = [mark for dims, mark in self._marks if dims[1:2] == (axis,)]
            if not all((mark == mark[:, :1]).all() for mark in marks):
                continue
            both = (
                draws
                if reference is None
                else {k: np.concatenate([v, reference[k][None]]) for k, v in draws.items()}
            )
            values = structure.typical(both, self._matrices)
            described = np.concatenate(self._features(part.by_component, values, both, kept=3), -1)
            if reference is None:
                mean = part.names.get(part.family.named("mean") or "", part.by_component[0])
                size = values[mean].reshape(*described.shape[:3], -1)[..., 0]
                cost = -size[..., None, :] * np.arange(size.shape[-1])[:, None]
            else:
                found, target = described[:-1, :, None], described[-1, :, :, None]
                cost = ((found - target) ** 2 / (described.var((0, 2))[:, None, None] + 0.1)).sum(
                    -1
                )
            if any(p.leader is not None for p in own):
                cost = np.broadcast_to(cost.sum(1, keepdims=True), cost.shape)
            order = np.array([[linear_sum_assignment(x)[1] for x in each] for each in cost])
            draws = draws | {
                p.name: np.take_along_axis(
                    draws[p.name], order[(..., *[None] * (len(p.shape) - 2))], 2
                )
                for p in own
            }
            draws = _referred(structure, draws)
        return draws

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
        ordered = self._with_components(one_draw(relabelled(structure, params, order)), None)
        params = {name: value[0] for name, value in ordered.items()}
        given = {
            k: np.nan_to_num(v) if k in structure.penalties else v
            for k, v in given.items()
            if structure.parameters[k].free.any()
        }
        return self.matched(params, given) if given else params

    @cached_property
    def _matrices(self) -> Params:
        """Each formula's terms at a few thousand of the data's rows."""
        table = self._sample.covariates
        if table is not None and len(table) > _MOST_ROWS:
            table = table.sample(_MOST_ROWS, random_state=0)
        return design_matrices(self._structure.predictors, table)

    @quietly
    def _profiles(self, draws: Params, names: Collection[str]) -> Array:
        """[draws, S, features]: what the named parameters say of each state alone."""
        structure, values = self._structure, self._structure.typical(draws, self._matrices)
        named = {
            (p.base or p).name
            for k, p in structure.parameters.items()
            if k in names or not p.free.any()
        }
        own = [k for k, p in structure.natural.items() if sum(d in STATE_DIMS for d in p.dims) == 1]
        mixed = {name for part in structure.emission_parts for name in part.by_component}
        chosen = [name for name in own if name in named - {"initial"} - mixed - structure.sds]
        features = [values["transition"].sum(1)[..., None] * ("transition" in named)]
        features += self._features(chosen, values, draws, kept=2)
        for part in structure.emission_parts:  # what does not depend on the order of components
            if part.by_component and named & set(part.by_component):
                each = np.concatenate(self._features(part.by_component[:-1], values, draws, 3), -1)
                weights = values[part.by_component[-1]][..., None]
                mean = (weights * each).sum(2, keepdims=True)
                features += [mean[:, :, 0], np.sqrt((weights * (each - mean) ** 2).sum(2))]
        stays = [n for p in structure.stays.parts for n in p.names.values()] or ["transition"]
        if named >= set(stays):
            mean = derive(structure, values, ["mean_sojourn"])["mean_sojourn"]
            features.append(np.log(mean)[..., None])
        return np.nan_to_num(np.concatenate(features, axis=2), posinf=0.0, neginf=0.0)

    def _features(self, names: list[str], values: Params, draws: Params, kept: int) -> list[Array]:
        """The named parameters and their effects in units of one observation's error, each with
        its axes past the first `kept` as one."""
        structure, units, features = self._structure, {}, []
        for part in structure.emission_parts:
            own = {local: values[name] for local, name in part.names.items()}
            for local, name in part.names.items():
                if isinstance(part.family.parameters[local], Real):
                    units[name] = np.mean(part.family.unit(local, own[local], own))
        for name in names:
            unit = units.get(name, 1.0)
            features += _evened(values[name] / unit, structure.natural[name].constraint)
            if name in structure.predictors:
                columns = structure.predictors[name].dense_columns(self._matrices[name])
                features += [draws[k] * x.std(0) / unit for k, x in columns.items()]
        flat = [feature.reshape(*feature.shape[:kept], -1) for feature in features]
        return [np.nan_to_num(feature, posinf=0.0, neginf=0.0) for feature in flat]


def _middle(draws: Array, parameter: Parameter) -> Array:
    """A typical value that keeps to the parameter's constraint."""
    if parameter.circular:
        return mean_direction(draws)
    if isinstance(parameter.constraint, Simplex | Covariance):
        return np.where(parameter.fixed, draws[0], draws.mean(0))
    return np.quantile(draws, 0.5, axis=0, method="lower")


def _evened(value: Array, constraint: Constraint) -> list[Array]:
    """A parameter on scales where its error is about even, and no boundary is infinitely far."""
    if isinstance(constraint, Angle):
        return [np.cos(value), np.sin(value)]
    if constraint.at_infinity:
        return [(1 + value) ** -0.5]
    if constraint.bounds == (0.0, 1.0) or constraint.zero:
        return [np.sqrt(value)]
    return [constraint.link(value)]
