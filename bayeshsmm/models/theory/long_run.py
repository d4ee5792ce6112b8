"""Limits, mean passage times and the central limit theorems."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.data.labelled import read_labelled
from bayeshsmm.data.symbols import listed, near_miss, plain, shown
from bayeshsmm.families import sojourn
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.likelihood import quietly
from bayeshsmm.models.model import Model
from bayeshsmm.models.theory import matrices
from bayeshsmm.models.theory.arrays import check_work, named
from bayeshsmm.models.theory.laws import Laws

if TYPE_CHECKING:
    import xarray as xr


class LongRun(Laws):
    """`start` is a state, probabilities (a vector, or by name) or ``"stationary"``.

    By default it is the model's own. Any other begins a stay at time 0, unless it is stationary.
    In a chain of order r it is a context, or a law of the first r states.
    """

    def _position(self, label: Any, labels: tuple[Any, ...], argument: str) -> int:
        label = plain(label)
        if label not in labels:
            raise ValueError(
                f"{argument} names {shown(label)}, which is not among {listed(labels)}."
                f"{near_miss(label, labels)}"
            )
        return labels.index(label)

    def _start(self, start: Any) -> Array | None:
        """The law of the first row of the transition table; None for a stationary start."""
        ((dim, labels),) = self._rows.items()
        if start is None:
            stationary = self.structure.start == engine.STATIONARY
            return None if stationary else self._chain_values("initial")["initial"][0]
        if isinstance(start, str) and start == "stationary" and start not in labels:
            return None
        law = np.zeros(len(labels))
        if not isinstance(start, Mapping) and np.ndim(start) == 0:
            law[self._position(np.asarray(start)[()], labels, "start")] = 1.0
        elif by_name := read_labelled("start", start, absent=0.0):
            start = by_name.arranged("start", {dim: labels}).values
        if np.shape(start) == law.shape and np.asarray(start).dtype.kind in "biuf":
            law[:] = start
        if not (law.min() >= 0 and abs(law.sum() - 1) < 1e-6):
            raise ValueError(
                f"start must be one {dim} of {listed(labels)}, or {len(labels)} probabilities "
                f'that sum to 1, or "stationary", but is {start!r}.'
            )
        return law / law.sum()

    def _stationary_visits(self, table: Array, what: str) -> Array:
        """The one stationary law of a table, which must not end in an endless stay."""
        visits = matrices.visits_by_class(table)
        endless = self.structure.stays is not None and visits.max() == 1
        if len(visits) > 1 or endless:
            raise ValueError(
                f"{what} needs a chain that keeps moving within one closed class, but this one "
                f"{'has an absorbing state' if endless else f'has {len(visits)} closed classes'}. "
                "See communicating_classes(); a start can be a state or a vector."
            )
        return visits[0]

    def _settled_law(self, table: Array, start: Any, timed: bool) -> Array:
        """The long-run share of each row's visits, or of its time if `timed`."""
        laws = matrices.visits_by_class(table)
        if timed and (laws.max(1) < 1).any():
            laws = laws * np.nan_to_num(self._means(), posinf=1.0)
            laws /= laws.sum(1, keepdims=True)
        if len(laws) == 1:
            if start is not None:
                self._start(start)
            return laws[0]
        first = self._start(start)
        if first is None:
            first = self._stationary_visits(table, "A stationary start")
        ending, matrix = (laws > 0).T * 1.0, matrices.dense(table)
        transient = ~matrices.classes(table)[1]
        ending[transient] = matrices.until_exit(matrix, transient, matrix[transient] @ ending)
        return first @ ending @ laws

    def embedded_stationary(self, start: Any = None) -> "xr.DataArray":
        """ν_i, the long-run share of stays that are in i. See `limit_distribution` for `start`."""
        law = self._settled_law(self._jumps(), start, timed=False)
        return self._by_states(law, "embedded_stationary")

    def limit_distribution(self, start: Any = None) -> "xr.DataArray":
        """π_i = m_i / μ_ii, the long-run share of time in i.

        It is the stationary law, and the limit of P(Z_k = i) unless the chain is periodic.
        `start` matters only if the chain can end in more than one closed class.
        """
        law = self._settled_law(self._steps(), start, timed=self.structure.stays is not None)
        by_state = law.reshape(-1, len(self.structure.states)).sum(0)
        return self._by_states(by_state, "limit_distribution")

    @quietly
    def _recurrence(self, embedded: bool = False) -> Array:
        jumps = self._jumps()
        visits = matrices.visits_by_class(jumps)
        cycle = visits @ (np.ones(len(jumps)) if embedded else np.nan_to_num(self._means()))
        return np.where(jumps.diagonal() > 0, np.inf, 1 / (visits / cycle[:, None]).sum(0))

    def mean_recurrence(self, *, embedded: bool = False) -> "xr.DataArray":
        """μ_ii, the mean time from one entry into i to the next; inf if there may be none.

        With `embedded` it is μ*_ii, counted in jumps. In a Markov chain, too, remaining in i is
        not an entry; the mean return time that counts it is 1 / `limit_distribution`.
        """
        return self._by_states(self._recurrence(embedded), "mean_recurrence")

    def mean_first_passage(self, *, embedded: bool = False) -> "xr.DataArray":
        """μ_ij, the mean time from entering i to next entering j; inf if that may never happen.

        With `embedded` it is μ*_ij, counted in jumps. The diagonal is `mean_recurrence`.
        """
        jumps = self._jumps()
        size = len(jumps)
        check_work(size**4, f"Passage times among {size:,} states", "Use mttf for one target.")
        cost = np.ones(size) if embedded else self._means()
        times = np.column_stack(
            [matrices.mean_time_to(jumps, cost, target) for target in np.eye(size, dtype=bool)]
        )
        np.fill_diagonal(times, self._recurrence(embedded))
        return self._by_states(times, "mean_first_passage", pairs=True)

    def jump_rates(self) -> "xr.DataArray":
        """p_ij / μ_ii, the limit of the number of jumps from i to j per time step."""
        jumps = self._jumps()
        self._stationary_visits(jumps, "The rate of jumps")
        return self._by_states(jumps / self._recurrence()[:, None], "jump_rates", pairs=True)

    @quietly
    def kernel_asymptotic_variance(self, horizon: int) -> "xr.DataArray":
        """μ_ii q (1 - q), the limit variance of √M times the error of the counted kernel.

        This is Theorem 1.5.2 of the thesis, for a chain that is observed for M steps. It is inf
        for the stays of a transient state, of which only finitely many are ever seen.
        """
        kernel = self.kernel(horizon).to_numpy()
        spread = kernel * (1 - kernel)
        variance = np.where(spread > 0, self._recurrence()[:, None, None] * spread, 0.0)
        return self._by_states(variance, "kernel_asymptotic_variance", pairs=True)

    def additive_functional(self, function: Callable[[Any, Any, Array], Any]) -> "xr.DataArray":
        """The central limit theorem for W(M), a sum over the stays completed by time M.

        Parameters
        ----------
        function : callable
            ``function(state, next_state, lengths)`` is what a stay adds to the sum. It is given
            two names of states and an array of lengths.

        Returns
        -------
        DataArray
            Along "moment": the "mean" m_f to which W(M) / M tends, and the "variance" of the
            normal limit of √M (W(M) / M - m_f).
        """
        chain: Any = self if self.structure.stays else self.to_semi_markov()  # type: ignore[attr-defined]
        jumps, states = chain._jumps(), self.structure.states
        visits = chain._stationary_visits(jumps, "The central limit theorem")
        means = chain._means()
        # Every likely length is listed, since the function need not be smooth.
        lengths, law = chain._whole_laws(int(np.clip(40 * means.max(), 256, 100_000)))
        kernel, gain = jumps[..., None] * law, np.zeros(law.shape)
        for i, j in np.argwhere(jumps * visits[:, None]):
            possible = law[i, j] > 0
            gain[i, j, possible] = function(states[i], states[j], lengths[possible].astype(int))
        cycle = visits @ means
        rate = visits @ (kernel * gain).sum((1, 2)) / cycle
        # Centred by the time it takes, a stay's gain is a martingale step once each state is
        # credited with the excess that is still to come from it.
        gain -= rate * lengths
        credit = np.linalg.solve(np.eye(len(jumps)) - jumps + visits, (kernel * gain).sum((1, 2)))
        steps = gain + credit[:, None] - credit[:, None, None]
        moments = np.array([rate, visits @ (kernel * steps**2).sum((1, 2)) / cycle])
        return named(moments, "additive_functional", moment=("mean", "variance"))


def geometric_arguments(model: Model) -> dict[str, Any]:
    """The arguments of the semi-Markov chain that a Markov chain of order 1 is."""
    laws = model.renewal(0)
    if not laws.embedded.any():
        raise ValueError("No state of this chain is ever left, so it has no semi-Markov form.")
    return {
        "states": model.states,
        "sojourn": sojourn.Geometric(1 / np.maximum(laws.mean.max(1), 1.0)),
        "transition": laws.embedded,
        "initial": None if model.chooses_start else model.initial,
    }
