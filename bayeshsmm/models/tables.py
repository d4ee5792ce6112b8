"""The seam: parameters become log tables, which the engine turns into all else."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params
from bayeshsmm.engine.grid import check_table_size
from bayeshsmm.engine.passes import Filtered
from bayeshsmm.families import NUMPY
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.models.binding import Binding
from bayeshsmm.models.structure import Structure

#: The error in the log-likelihood that closing the table of an unbounded law may cause.
EXACT = 1e-9


def jump_tables(xp: Namespace, values: Params, groups: Any) -> tuple[Array, Array]:
    """A `Chain`'s log transition and log initial, from values with a leading axis."""
    rows, size = values["transition"].shape[1], values["transition"].shape[2]
    log_initial = xp.log(values["initial"]) if "initial" in values else xp.zeros((1, rows))
    return (
        xp.broadcast_to(xp.log(values["transition"]), (groups, rows, size)),
        xp.broadcast_to(log_initial, (groups, rows)),
    )


def chain_tables(
    structure: Structure, values: Params, groups: int, limits: engine.Limits
) -> tuple[engine.Chain, engine.Grid]:
    """The chain as the kernels take it, from values with a leading axis of 1 or `groups`."""
    log_stay, grid = structure.stays.table(values, limits, structure.stays_vary)
    check_table_size(groups, log_stay.shape[1], grid.ages)
    tables = (
        np.broadcast_to(log_stay, (groups, *log_stay.shape[1:])),
        *jump_tables(NUMPY, values, groups),
    )
    return engine.Chain(*(np.array(table, order="C") for table in tables)), grid


class TableSource(ABC):
    """Data, and a way from parameters to their tables: a model's, or a user's PyMC graph.

    It runs each of the engine's passes on tables that are long enough.
    """

    binding: Binding
    #: Raised whenever the data put weight on the tail of a table.
    least_ages = 1
    _scratch: Array = np.empty(0)

    @abstractmethod
    def log_emission(self, params: Params) -> Array:
        """[S, U], with known states applied. The next call may overwrite it."""

    @abstractmethod
    def tables(self, params: Params) -> tuple[engine.Chain, engine.Grid]:
        """The chain on a grid of `least_ages` or more."""

    @abstractmethod
    def impossible(self, params: Params) -> ValueError:
        """The error for data of probability zero."""

    def _settled[R](
        self,
        params: Params,
        run: Callable[[Array, engine.Chain, Array, engine.Layout], R],
        tail_matters: Callable[[R, tuple[Any, ...], engine.Grid], bool],
    ) -> tuple[R, tuple[Any, ...], engine.Grid]:
        """Run a pass on ever longer tables until its result does not rest on their tails."""
        log_emission = self.log_emission(params)
        while True:
            chain, grid = self.tables(params)
            arguments = (log_emission, chain, grid.tail_weights, self.binding.layout)
            result = run(*arguments)
            if grid.exact or not tail_matters(result, arguments, grid):
                return result, arguments, grid
            self.least_ages = min(engine.GROWTH * grid.ages, self.binding.longest)

    def _differ(self, upper: Array, lower: Array) -> bool:
        return not np.allclose(upper, lower, rtol=1e-14, atol=EXACT)

    def _sweep(self, params: Params, mode: int) -> tuple[Any, tuple[Any, ...], engine.Grid]:
        def run(log_emission: Array, *rest: Any) -> Any:
            if not len(self._scratch):
                self._scratch = np.empty(engine.scratch_size(*log_emission.shape, rest[-1]))
            return engine.expectations(log_emission, *rest, mode, self._scratch)

        return self._settled(params, run, lambda result, *_: result.score.in_tail > EXACT)

    def per_sequence(self, params: Params) -> Array:
        """The log-likelihood of each sequence."""
        run = engine.log_likelihood
        return self._settled(params, run, lambda upper, a, _: self._differ(upper, run(*_cut(a))))[0]

    def smoothed(self, params: Params) -> Array:
        """[T, S] P(Z_t | all the data)."""
        result = self._sweep(params, engine.BY_TIME)[0]
        self.require_possible(params, result.loglik)
        return engine.normalised_columns(result.occupancy).T

    def filtered(self, params: Params, messages: bool = False) -> tuple[Filtered, tuple[Any, ...]]:
        """The forward pass, possible or not, and the engine's arguments for it."""

        def tail_matters(upper: Filtered, arguments: tuple[Any, ...], _: engine.Grid) -> bool:
            return self._differ(upper.running, engine.filtering(*_cut(arguments)).running)

        return self._settled(
            params, lambda *a: engine.filtering(*a, messages=messages), tail_matters
        )[:2]

    def drawn_paths(self, params: Params, draws: int, rng: np.random.Generator) -> Array:
        """[draws, T] exact draws of the path given the data."""
        filtered, arguments = self.filtered(params, messages=True)
        self.require_possible(params, filtered.running)
        return engine.sample_paths(*arguments, filtered, draws, rng)

    def best_path(self, params: Params) -> tuple[Array, Array]:
        """[T] a most probable path, and each sequence's log P(path, data)."""

        def tail_matters(result: tuple[Array, Array], arguments: Any, grid: engine.Grid) -> bool:
            can_end = (arguments[1].log_transition[0] > -np.inf).any(1)
            return engine.longest_run(result[0], self.binding.layout.ends, can_end) > grid.ages

        path, scores = self._settled(params, engine.viterbi, tail_matters)[0]
        self.require_possible(params, scores)
        return path, scores

    def pointwise(self, params: Params) -> Array:
        """[T] log P(y_t | all other observations)."""
        allowed = self.binding.allowed

        def run(log_emission: Array, *rest: Any) -> Array:
            # Known states stay when a point is left out, unless they are the observations.
            if allowed is None or allowed is log_emission:
                return engine.leave_one_out(log_emission, np.zeros_like(log_emission), *rest)
            return engine.leave_one_out(log_emission, allowed, *rest)

        return self._settled(params, run, lambda upper, a, _: self._differ(upper, run(*_cut(a))))[0]

    def require_possible(self, params: Params, loglik: Array) -> None:
        if np.isneginf(loglik).any():
            raise self.impossible(params)


def _cut(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same tables with no tail: a lower bound, as the tail is an upper one."""
    log_emission, chain, tail_weights, layout = arguments
    return log_emission, chain, np.full_like(tail_weights, -np.inf), layout
