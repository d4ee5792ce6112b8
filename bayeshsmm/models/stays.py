"""The sojourn laws of a model, arranged as the engine's windows.

`values` map parameter names to arrays with a leading axis of groups (or draws), or of length 1.
"""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, Labels, Params, quietly
from bayeshsmm.data.symbols import listed
from bayeshsmm.engine.grid import check_table_size
from bayeshsmm.families import NUMPY, Count, Sojourn
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.families.sojourn.base import AXES
from bayeshsmm.models.part import Part

Sojourns = Sojourn | Mapping[Any, Sojourn]


@dataclass(frozen=True, eq=False)
class StayPart(Part[Sojourn]):
    """One family and the windows that follow it."""

    dims: tuple[str, ...]  #: the axes over its laws
    used: Array  #: which of those laws play a part
    windows: Array
    laws: Array  #: each window's flat position among the laws

    def by_window(self, values: Params) -> Params:
        """The family's parameters, [groups, windows, 1, ...]."""
        index = np.unravel_index(self.laws, self.used.shape) if self.dims else (None,)
        return {
            local: values[name][(slice(None), *index)][:, :, None]
            for local, name in self.names.items()
        }

    def axes(self, varying: Collection[str]) -> list[str]:
        """The family's names for those of its parameters that vary."""
        return [local for local, name in self.names.items() if name in varying]

    def at_nodes(
        self, xp: Namespace, values: Params, varying: Collection[str], nodes: Array
    ) -> Params:
        """`by_window`, with the links [R, W, V] of a blend for the parameters that vary."""
        own, axes = nodes[:, self.windows if self.dims else self.windows[:1]], self.axes(varying)
        return self.by_window({k: v[:1] if k in varying else v for k, v in values.items()}) | {
            local: self.family.parameters[local].inverse(xp, own[:, :, v, None])
            for v, local in enumerate(axes)
        }

    def by_law(self, array: Array) -> Array:
        """Sum [groups, windows, ...] over the windows that share a law: [groups, laws, ...]."""
        if not self.dims:
            return array.sum(1, keepdims=True)
        summed = np.zeros((len(array), self.used.size, *array.shape[2:]))
        np.add.at(summed.swapaxes(0, 1), self.laws, array.swapaxes(0, 1))
        return summed


class StayLaw(NamedTuple):
    """The stays of all windows at some values, in NumPy or as a graph."""

    #: From lengths [L] to [groups, W, L]. It may be given other links in place of `linked`.
    log_pmf: Callable[..., Array]
    windows: int
    support: Any  #: the lengths that a table must list
    bounded: bool
    memoryless: bool
    #: [groups, W, 1 or 2] the links of the parameters that vary, if they are worth blending
    linked: Array | None = None

    def whole_table(self, xp: Namespace) -> tuple[Array, engine.Grid] | None:
        """`Chain.log_stay` and its grid, unless the data decide how long the table must be."""
        if self.bounded:
            lengths = xp.arange(1, self.support + 1, dtype="float64")
            return self.log_pmf(lengths), engine.Grid(lengths, np.empty((2, self.windows, 0)), True)
        if not self.memoryless:
            return None
        grid = engine.geometric_grid(self.windows)
        # 0 * -inf would spoil the product; the floor is still a probability of zero.
        return xp.maximum(self.log_pmf(grid.lengths), -1e300) @ grid.mix, grid


class Stays:
    """The windows of a chain that may make the jumps in `allowed` [S, S].

    Without families it is a Markov chain, whose every step is a stay in a state or context.
    """

    def __init__(self, families: Sojourns | None, states: Labels, allowed: Array) -> None:
        if isinstance(families, Mapping):
            self.by_pair = any(isinstance(key, tuple) for key in families)
        else:
            self.by_pair = families is not None and families.by in ("transition", "next_state")
        absorbing = ~allowed.any(1)
        self.state: Array = np.arange(len(allowed))
        self.target: Array = np.full(len(allowed), -1)  #: -1 unless laws go by pair
        if self.by_pair:
            self.state, self.target = np.nonzero(allowed | np.diag(absorbing))
        #: The windows of absorbing states. They borrow any law, and the engine ignores it.
        self.endless = absorbing[self.state]
        if isinstance(families, Mapping):
            self.parts = self._parts_by_key(families, states)
        else:
            self.parts = [] if families is None else [self._single_part(families, len(states))]
        #: Whether a window's lengths have probabilities of their own, or may have.
        self.listed = np.full(len(self.state), engine.UNLIMITED)
        for part in self.parts:
            self.listed[part.windows] *= any(each.dims for each in part.family.parameters.values())
        self._order = np.argsort([w for part in self.parts for w in part.windows])

    def _single_part(self, family: Sojourn, size: int) -> StayPart:
        dims, laws = AXES[family.by], np.zeros(len(self.state), np.intp)
        for dim in dims:
            laws = laws * size + (self.state if dim == "state" else self.target)
        laws[self.endless] = laws[np.argmin(self.endless)]
        used = np.isin(np.arange(size ** len(dims)), laws).reshape((size,) * len(dims))
        return StayPart(family, None, dims, used, np.arange(len(laws)), laws)

    def _parts_by_key(self, families: Mapping[Any, Sojourn], states: Labels) -> list[StayPart]:
        keys = []
        for w, i in enumerate(self.state):
            pair = (states[i], states[self.target[w]]) if self.by_pair else None
            keys.append(pair if pair in families else states[i])
        needed = [key for key, endless in zip(keys, self.endless, strict=True) if not endless]
        for key in needed:
            if key not in families:
                raise ValueError(
                    f"sojourn has no law for the stays in {key!r}. Add one to the dict."
                )
        for key, family in families.items():
            if key not in needed:
                raise ValueError(
                    f"sojourn has a law for {key!r}, which is not a state that can be left or a "
                    f"jump that can be made. The states are {listed(states)}."
                )
            if family.by not in ("state", "none"):
                raise ValueError(f"The law for {key!r} is a single law. Drop its by={family.by!r}.")
        keys = [
            needed[0] if endless else key for key, endless in zip(keys, self.endless, strict=True)
        ]
        parts = []
        for key, family in families.items():
            windows = np.flatnonzero([other == key for other in keys])
            parts.append(StayPart(family, key, (), np.array(True), windows, 0 * windows))
        return parts

    def _joined(self, xp: Namespace, pieces: list[Array], groups: Any) -> Array:
        """[groups, W, lengths] from one piece per part."""
        whole = [
            xp.broadcast_to(piece, (groups, len(part.windows), piece.shape[2]))
            for part, piece in zip(self.parts, pieces, strict=True)
        ]
        return whole[0] if len(whole) == 1 else xp.concatenate(whole, axis=1)[:, self._order]

    def _groups(self, values: Params) -> int:
        return max((len(values[name]) for name in self.names()), default=1)

    def log_pmf(self, xp: Namespace, values: Params, lengths: Array, groups: Any) -> Array:
        """[groups, W, lengths]."""
        if not self.parts:
            return xp.zeros((groups, len(self.state), 1))
        pieces = [part.family.log_pmf(xp, lengths, part.by_window(values)) for part in self.parts]
        return self._joined(xp, pieces, groups)

    def _linked(
        self, xp: Namespace, values: Params, groups: Any, varying: Collection[str]
    ) -> Array | None:
        axes = [[part.family.parameters[k] for k in part.axes(varying)] for part in self.parts]
        count = max(map(len, axes))
        if count > 2 or any(k.dims or isinstance(k, Count) for each in axes for k in each):
            return None
        pieces = []
        for part in self.parts:
            params = part.by_window(values)
            links = [part.family.parameters[k].link(params[k], xp) for k in part.axes(varying)]
            links += [0.0 * links[0] if links else xp.zeros((1, 1, 1))] * (count - len(links))
            pieces.append(xp.concatenate(links, axis=2))
        return self._joined(xp, pieces, groups)

    def law(
        self,
        xp: Namespace,
        values: Params,
        groups: Any,
        varying: Collection[str],
        many: bool = False,
    ) -> StayLaw:
        """`varying` names the parameters that differ among the groups, which may be `many`. A
        geometric tail is exact only if none does."""
        own = [(part.family, part.by_window(values)) for part in self.parts]
        ends = [end + f.delay for f, params in own if (end := f.longest(params)) is not None]

        def log_pmf(lengths: Array, nodes: Array | None = None) -> Array:
            if nodes is None:
                return self.log_pmf(xp, values, lengths, groups if varying else 1)
            laws = [(part.family, part.at_nodes(xp, values, varying, nodes)) for part in self.parts]
            return self._joined(xp, [f.log_pmf(xp, lengths, at) for f, at in laws], nodes.shape[0])

        return StayLaw(
            log_pmf,
            len(self.state),
            reduce(xp.maximum, [*ends, *(f.regular_from(params) for f, params in own)] or [1]),
            bounded=len(ends) == len(own),
            memoryless=not varying and all(family.memoryless for family, _ in own),
            linked=self._linked(xp, values, groups, varying) if varying and many else None,
        )

    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names.values()]

    def support(self, values: Params) -> int:
        return int(self.law(NUMPY, values, 1, ()).support)

    def table(
        self, values: Params, limits: engine.Limits, varying: Collection[str], blend: bool = False
    ) -> tuple[Array, engine.Grid]:
        """`Chain.log_stay`, for these laws' groups or for a `blend` of them, and its grid."""
        groups = self._groups(values)
        law = self.law(NUMPY, values, groups, varying, blend and groups > engine.FEW_GROUPS)
        support = float(law.support)
        check_table_size(groups if law.linked is None else 1, law.windows, int(support))
        limits = limits._replace(at_least=max(limits.at_least, support), listed=support)
        return law.whole_table(NUMPY) or engine.choose_grid(law.log_pmf, limits, law.linked)

    def with_families(self, change: Callable[[StayPart], Sojourn]) -> "Stays":
        """The same windows under other families with the same parameters."""
        other = copy.copy(self)
        other.parts = [replace(part, family=change(part)) for part in self.parts]
        return other

    def weighted_law(self, values: Params, horizon: int) -> tuple[Array, Array]:
        """Lengths (1..`horizon` first) and [groups, W, lengths] weights that sum any smooth
        function over each law."""
        least = max(horizon, 64)
        table, grid = self.table(
            values, engine.Limits(least, 1, 1e-12, at_least=least), self.names()
        )
        law = normalised(table, grid)
        short = max(horizon - len(grid.lengths), 0)
        lengths = np.append(grid.lengths, grid.lengths[-1] + np.arange(1, short + 1))
        return lengths, np.pad(law, [(0, 0), (0, 0), (0, short)])

    @quietly
    def means(self, values: Params) -> Array:
        """[groups, W] the mean of each window's law; inf where the state is absorbing."""
        groups, pieces = self._groups(values), []
        for part in self.parts:
            if (mean := part.family.mean(**part.by_window(values))) is not None:
                pieces.append(mean + part.family.delay)
        if len(pieces) == len(self.parts):
            return np.where(self.endless, np.inf, self._joined(NUMPY, pieces, groups)[..., 0])
        means = []
        for first in range(0, groups, 128):
            batch = {k: v[first : first + 128] if len(v) > 1 else v for k, v in values.items()}
            lengths, law = self.weighted_law(batch, 1)
            means.append(law @ lengths)
        return np.where(self.endless, np.inf, np.concatenate(means))

    def score(
        self, values: Params, grid: engine.Grid, gradient: engine.Chain, names: set[str]
    ) -> Params:
        """From the gradient in the chain to those in the named parameters' links."""
        on_table = gradient.log_stay if grid.mix is None else gradient.log_stay @ grid.mix.T
        (lengths, on_table), blend, scores = grid.condensed(on_table), grid.blend, {}
        varying = [name for name in self.names() if len(values[name]) > 1] if blend else []
        for part in self.parts:
            found, params = {}, part.by_window(values) if not blend else {}
            if blend:
                params = part.at_nodes(NUMPY, values, varying, blend.nodes)
                pulls = (gradient.position * blend.per_unit)[:, part.windows]
                found = {local: pulls[:, :, v, None] for v, local in enumerate(part.axes(varying))}
            wanted = [local for local, name in part.names.items() if name in names]
            if rest := [local for local in wanted if local not in found]:
                own, delay = lengths > part.family.delay, part.family.delay
                weights = on_table[:, part.windows][..., own]
                weights = weights if part.dims else weights.sum(1, keepdims=True)
                found = part.family.score(lengths[own] - delay, weights, params, rest) | found
            for local in wanted:
                name = part.names[local]
                scores[name] = part.by_law(found[local]).reshape(values[name].shape)
        return scores


def normalised(log_pmf: Array, grid: engine.Grid) -> Array:
    """The mass that each of a grid's lengths stands for."""
    law = np.exp(log_pmf)
    law[..., grid.ages :] *= np.exp(grid.tail_weights[0])
    return law / law.sum(-1, keepdims=True)
