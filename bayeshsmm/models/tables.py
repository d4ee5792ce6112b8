"""The seam: parameters become log tables, which the engine turns into all else."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params
from bayeshsmm.engine.interrupts import uninterrupted
from bayeshsmm.engine.results import Filtered
from bayeshsmm.families import NUMPY
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.models.binding import Binding
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.structure import Structure

Arguments = tuple[Array, engine.Chain, Array, engine.Layout]
#: The error in the log-likelihood that closing the table of an unbounded law may cause.
EXACT = 1e-9
_AGES_TO_FILTER = 512


def jump_tables(xp: Namespace, values: Params) -> tuple[Array, Array]:
    """A `Chain`'s log transition and log initial, from values with a leading axis."""
    rows = values["transition"].shape[1]
    log_initial = xp.log(values["initial"]) if "initial" in values else xp.zeros((1, rows))
    return xp.log(values["transition"]), log_initial


def chain_tables(
    structure: Structure, values: Params, limits: engine.Limits
) -> tuple[engine.Chain, engine.Grid]:
    """The chain as the kernels take it, from values with a leading axis of 1 or of the groups."""
    limits = with_room(limits) if structure.shifted else limits
    log_stay, grid = structure.stays.table(values, limits, structure.varying_stays, blend=True)
    return grid.chain(log_stay, *jump_tables(NUMPY, values), values.get(HAZARD)), grid


def with_room(limits: engine.Limits) -> engine.Limits:
    """Covariates can draw stays out, so a table had better begin long than have to grow."""
    return limits._replace(points=limits.points * 1e18)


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
        tail_matters: Callable[[R, Arguments, engine.Grid], bool],
        scored: bool = False,
    ) -> tuple[R, Arguments, engine.Grid]:
        """Run a pass on ever longer tables until its result does not rest on their tails.

        Under a hazard formula the tail is no upper bound. Unless the pass is `scored`, and so
        knows what the tail does to it, no stay may then come near.
        """
        log_emission = self.log_emission(params)

        def once() -> tuple[R, Arguments, engine.Grid]:
            chain, grid = self.tables(params)
            arguments = (log_emission, chain, grid.tail_weights, self.binding.layout)
            return run(*arguments), arguments, grid

        while True:
            result, arguments, grid = uninterrupted(once)
            if grid.exact:
                return result, arguments, grid
            if arguments[1].shift.size and not scored:
                matters = uninterrupted(engine.reaches_tail, *arguments)
            else:
                matters = tail_matters(result, arguments, grid)
            if not matters:
                return result, arguments, grid
            self.least_ages = min(engine.GROWTH * grid.ages, self.binding.longest)

    def _differ(self, upper: Array, lower: Array) -> bool:
        return not np.allclose(upper, lower, rtol=1e-14, atol=EXACT)

    def _sweep(self, params: Params, mode: int) -> tuple[Any, Arguments, engine.Grid]:
        def run(table: Array, chain: engine.Chain, weights: Array, layout: engine.Layout) -> Any:
            if not len(self._scratch):
                shifted = HAZARD in self.binding.matrices
                self._scratch = np.empty(engine.scratch_size(layout, shifted))
            return engine.expectations(table, chain, weights, layout, mode, self._scratch)

        return self._settled(params, run, lambda result, *_: result.score.in_tail > EXACT, True)

    def per_sequence(self, params: Params) -> Array:
        """The log-likelihood of each sequence."""
        return self._sweep(params, engine.NO_STATES)[0].loglik

    def smoothed(self, params: Params) -> Array:
        """[T, S] P(Z_t | all the data)."""
        result = self._sweep(params, engine.BY_TIME)[0]
        self.require_possible(params, result.loglik)
        return engine.normalised_columns(result.occupancy).T

    def filtered(self, params: Params, messages: bool = False) -> tuple[Filtered, Arguments]:
        """The forward pass, possible or not, and the engine's arguments for it."""

        def tail_matters(upper: Filtered, arguments: Arguments, _: engine.Grid) -> bool:
            if engine.tail_share(*arguments[1:], upper.oldest) < EXACT:
                return False
            return self._differ(upper.running, engine.filtering(*_cut(arguments)).running)

        # The filter's cost does not depend on the table, and it tells ages only to a leaf or two.
        self.least_ages = max(self.least_ages, min(_AGES_TO_FILTER, self.binding.longest))

        return self._settled(params, partial(engine.filtering, messages=messages), tail_matters)[:2]

    def drawn_paths(self, params: Params, draws: int, rng: np.random.Generator) -> Array:
        """[draws, T] exact draws of the path given the data."""
        filtered, arguments = self.filtered(params, messages=True)
        self.require_possible(params, filtered.running)
        return engine.sample_paths(*arguments, filtered, draws, rng)

    def best_path(self, params: Params) -> tuple[Array, Array]:
        """[T] a most probable path, and each sequence's log P(path, data)."""

        def tail_matters(
            result: tuple[Array, Array], arguments: Arguments, grid: engine.Grid
        ) -> bool:
            can_end = (arguments[1].log_transition[0] > -np.inf).any(1)
            longest, at_edge = engine.longest_runs(result[0], self.binding.layout.ends, can_end)
            return longest > grid.ages or engine.tail_share(*arguments[1:], at_edge) > EXACT

        path, scores = self._settled(params, engine.viterbi, tail_matters)[0]
        self.require_possible(params, scores)
        return path, scores

    def pointwise(self, params: Params) -> Array:
        """[T] log P(y_t | all other observations)."""
        # Known states stay when a point is left out, unless they are the observations.
        known = None if self.binding.observes_states else self.binding.allowed

        def run(log_emission: Array, *rest: Any) -> Array:
            kept = np.zeros_like(log_emission) if known is None else known
            return engine.leave_one_out(log_emission, kept, *rest)

        return self._settled(params, run, lambda upper, a, _: self._differ(upper, run(*_cut(a))))[0]

    def require_possible(self, params: Params, loglik: Array) -> None:
        if np.isneginf(loglik).any():
            raise self.impossible(params)


def _cut(arguments: Arguments) -> Arguments:
    """The same tables with no tail: a lower bound, as the tail is an upper one."""
    log_emission, chain, tail_weights, layout = arguments
    return log_emission, chain, np.full_like(tail_weights, -np.inf), layout
