"""The sojourn laws of a model, arranged as the engine's windows.

`values` map parameter names to arrays with a leading axis of groups (or draws), or of length 1.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.data.symbols import listed
from bayeshsmm.engine.grid import check_table_size
from bayeshsmm.families import NUMPY, Sojourn, sojourn
from bayeshsmm.families.namespace import Array, Namespace
from bayeshsmm.families.sojourn import AXES
from bayeshsmm.models.parameter import Labels, Params

Sojourns = Sojourn | Mapping[Any, Sojourn]


@dataclass(frozen=True, eq=False)
class StayPart:
    """One family and the windows that follow it."""

    family: Sojourn
    key: Any  #: its key in a dict of families, or None
    prefix: str
    dims: tuple[str, ...]  #: the axes over its laws
    used: Array  #: which of those laws play a part
    windows: Array
    laws: Array  #: each window's flat position among the laws

    @property
    def names(self) -> dict[str, str]:
        """The model's name for each of the family's parameters."""
        return {local: self.prefix + local for local in self.family.parameters}

    def by_window(self, values: Params) -> Params:
        """The family's parameters, [groups, windows, 1, ...]."""
        index = np.unravel_index(self.laws, self.used.shape) if self.dims else (None,)
        return {
            local: values[name][(slice(None), *index)][:, :, None]
            for local, name in self.names.items()
        }

    def by_law(self, array: Array) -> Array:
        """Sum [groups, windows, ...] over the windows that share a law: [groups, laws, ...]."""
        if not self.dims:
            return array.sum(1, keepdims=True)
        summed = np.zeros((len(array), self.used.size, *array.shape[2:]))
        np.add.at(summed.swapaxes(0, 1), self.laws, array.swapaxes(0, 1))
        return summed


class Stays:
    """The windows of a semi-Markov chain that may make the jumps in `allowed` [S, S]."""

    def __init__(self, families: Sojourns, states: Labels, allowed: Array) -> None:
        if isinstance(families, Mapping):
            self.by_pair = any(isinstance(key, tuple) for key in families)
        else:
            self.by_pair = families.by in ("transition", "next_state")
        absorbing = ~allowed.any(1)
        self.state: Array = np.arange(len(states))
        self.target: Array = None
        if self.by_pair:
            self.state, self.target = np.nonzero(allowed | np.diag(absorbing))
        #: The windows of absorbing states. They borrow any law, and the engine ignores it.
        self.endless = absorbing[self.state]
        if isinstance(families, Mapping):
            self.parts = self._parts_by_key(families, states)
        else:
            self.parts = [self._single_part(families, len(states))]
        self._order = np.argsort(np.concatenate([part.windows for part in self.parts]))

    def _single_part(self, family: Sojourn, size: int) -> StayPart:
        dims, laws = AXES[family.by], np.zeros(len(self.state), np.intp)
        for dim in dims:
            laws = laws * size + (self.state if dim == "state" else self.target)
        laws[self.endless] = laws[np.argmin(self.endless)]
        used = np.isin(np.arange(size ** len(dims)), laws).reshape((size,) * len(dims))
        return StayPart(family, None, "sojourn_", dims, used, np.arange(len(laws)), laws)

    def _parts_by_key(self, families: Mapping[Any, Sojourn], states: Labels) -> list[StayPart]:
        keys = []
        for w, i in enumerate(self.state):
            pair = None if self.target is None else (states[i], states[self.target[w]])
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
            name = "_".join(map(str, key)) if isinstance(key, tuple) else key
            parts.append(
                StayPart(family, key, f"sojourn_{name}_", (), np.array(True), windows, 0 * windows)
            )
        return parts

    def _joined(self, xp: Namespace, pieces: list[Array], groups: Any) -> Array:
        """[groups, W, lengths] from one piece per part."""
        whole = [
            xp.broadcast_to(piece, (groups, len(part.windows), piece.shape[2]))
            for part, piece in zip(self.parts, pieces, strict=True)
        ]
        return whole[0] if len(whole) == 1 else xp.concatenate(whole, axis=1)[:, self._order]

    def _groups(self, values: Params) -> int:
        return max(len(values[name]) for part in self.parts for name in part.names.values())

    def log_pmf(self, xp: Namespace, values: Params, lengths: Array, groups: Any) -> Array:
        """[groups, W, lengths]."""
        pieces = [part.family.log_pmf(xp, lengths, part.by_window(values)) for part in self.parts]
        return self._joined(xp, pieces, groups)

    def log_table(self, xp: Namespace, values: Params, grid: engine.Grid, groups: Any) -> Array:
        """`Chain.log_stay`."""
        table = self.log_pmf(xp, values, grid.lengths, groups)
        # 0 * -inf would spoil the product; the floor is still a probability of zero.
        return table if grid.mix is None else xp.maximum(table, -1e300) @ grid.mix

    @property
    def geometric(self) -> bool:
        """Whether every law is geometric, and so has an exact tail from the first step on."""
        return all(type(p.family) is sojourn.Geometric and not p.family.delay for p in self.parts)

    def ends(self, values: Params) -> list[Array]:
        """Where each bounded law ends."""
        ends = [(p.family.longest(p.by_window(values)), p.family.delay) for p in self.parts]
        return [end + delay for end, delay in ends if end is not None]

    def support(self, values: Params) -> tuple[int, bool]:
        """The lengths that a table must list, and whether all laws are bounded and end there."""
        ends = self.ends(values)
        rough = [part.family.regular_from(part.by_window(values)) for part in self.parts]
        return int(max(ends + rough)), len(ends) == len(self.parts)

    def with_families(self, change: Callable[[StayPart], Sojourn]) -> "Stays":
        """The same windows under other families with the same parameters."""
        other = copy.copy(self)
        other.parts = [replace(part, family=change(part)) for part in self.parts]
        return other

    def grid(
        self,
        values: Params,
        *,
        longest: int,
        points: int,
        tolerance: float,
        at_least: int = 1,
        at_most: float = np.inf,
    ) -> engine.Grid:
        """A grid of `at_most` lengths that suits all groups' laws; see `engine.choose_grid`."""
        (support, bounded), groups = self.support(values), self._groups(values)
        if bounded:
            check_table_size(groups, len(self.state), support)
            return engine.bounded_grid(len(self.state), support)

        def log_pmf(lengths: Array) -> Array:
            if len(lengths) > at_most:
                raise engine.TableTooLong("These stays are far longer than the data.")
            return self.log_pmf(NUMPY, values, lengths, groups)

        return engine.choose_grid(
            log_pmf,
            longest=longest,
            points=points,
            tolerance=tolerance,
            at_least=max(at_least, support),
        )

    def weighted_law(self, values: Params, horizon: int) -> tuple[Array, Array]:
        """Lengths (1..`horizon` first) and [groups, W, lengths] weights that sum any smooth
        function over each law."""
        least = max(horizon, 64)
        grid = self.grid(values, longest=least, points=1, tolerance=1e-12, at_least=least)
        law = normalised(self.log_pmf(NUMPY, values, grid.lengths, self._groups(values)), grid)
        short = max(horizon - len(grid.lengths), 0)
        lengths = np.append(grid.lengths, grid.lengths[-1] + np.arange(1, short + 1))
        return lengths, np.pad(law, [(0, 0), (0, 0), (0, short)])

    def means(self, values: Params) -> Array:
        """[groups, W] the mean of each window's law; inf where the state is absorbing."""
        groups, pieces = self._groups(values), []
        for part in self.parts:
            mean = part.family.mean(**part.by_window(values))
            pieces.append(None if mean is None else mean + part.family.delay)
        if not any(piece is None for piece in pieces):
            return np.where(self.endless, np.inf, self._joined(NUMPY, pieces, groups)[..., 0])
        means = []
        for first in range(0, groups, 128):
            batch = {k: v[first : first + 128] if len(v) > 1 else v for k, v in values.items()}
            lengths, law = self.weighted_law(batch, 1)
            means.append(law @ lengths)
        return np.where(self.endless, np.inf, np.concatenate(means))

    def score(self, values: Params, grid: engine.Grid, gradient: Array, names: set[str]) -> Params:
        """From the gradient in `Chain.log_stay` to those in the named parameters' links."""
        gradient = gradient if grid.mix is None else gradient @ grid.mix.T
        gradient = gradient if self._groups(values) > 1 else gradient.sum(0, keepdims=True)
        scores = {}
        for part in self.parts:
            wanted = [local for local, name in part.names.items() if name in names]
            if not wanted:
                continue
            delay, weights = part.family.delay, gradient[:, part.windows]
            weights = weights if part.dims else weights.sum(1, keepdims=True)
            found = part.family.score(
                grid.lengths[delay:] - delay, weights[..., delay:], part.by_window(values), wanted
            )
            for local in wanted:
                name = part.names[local]
                scores[name] = part.by_law(found[local]).reshape(values[name].shape)
        return scores


def normalised(log_pmf: Array, grid: engine.Grid) -> Array:
    """The mass that each of a grid's lengths stands for."""
    law = np.exp(log_pmf)
    law[..., grid.ages :] *= np.exp(grid.tail_weights[0])
    return law / law.sum(-1, keepdims=True)
