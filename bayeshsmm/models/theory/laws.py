"""The laws of one stay: the kernel, and what is summed from it."""

from typing import TYPE_CHECKING

import numpy as np

from bayeshsmm.families import NUMPY
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.derived import Renewal, by_pair, derive
from bayeshsmm.models.likelihood import quietly
from bayeshsmm.models.model import Model
from bayeshsmm.models.parameter import Labels, Params
from bayeshsmm.models.theory.arrays import checked_horizon, named

if TYPE_CHECKING:
    import xarray as xr


class Laws(Model):
    """Results have the axes state, next_state and duration, which runs from 1 to the horizon.

    The stays of a Markov chain are geometric. An absorbing state's stay never ends.
    """

    def _chain_values(self, *prefixes: str) -> Params:
        """The values with these prefixes, each with a leading axis of 1."""
        if self.structure.designs_of(emissions=False):
            raise ValueError(
                "This chain varies with covariates. Choose their values first: model.at(...)."
            )
        return {k: v[None] for k, v in self.values(prefixes).items() if k.startswith(prefixes)}

    def _steps(self) -> Array:
        """The transition table, in which an absorbing state leads to itself."""
        table = self._chain_values("transition")["transition"][0]
        return table if self.structure.stays is None else table + np.diag(~table.any(1))

    def _require_stays(self) -> None:
        if self.structure.order > 1:
            raise ValueError(
                "Stays have no law of their own in a chain of order 2 or more. Use "
                "transition_function, state_distribution or limit_distribution."
            )

    def _jumps(self) -> Array:
        """The embedded matrix, in which an absorbing state leads to itself."""
        self._require_stays()
        jumps = self._steps() * (1 - np.eye(len(self.structure.states)))
        jumps += np.diag(~jumps.any(1))
        return jumps / jumps.sum(1, keepdims=True)

    @property
    def _rows(self) -> dict[str, Labels]:
        """The axis of the transition table's rows: the states, or the contexts."""
        parameter = self.structure.natural["transition"]
        return {parameter.dims[0]: parameter.coords[parameter.dims[0]]}

    def _by_state_alone(self, pairs_apart: bool = False) -> "Laws":
        """This model, with any transition matrix in place of one that is unset and not needed."""
        stays = self.structure.stays
        needed = stays is None or (stays.by_pair and not pairs_apart)
        return self if needed else self._with_any("transition")

    def _with_any(self, name: str) -> "Laws":
        if name not in self.unset:
            return self
        return self.holding(self._params | {name: self.structure.natural[name].default()})

    def _laws(self, horizon: int) -> Renewal:
        horizon = checked_horizon(horizon, len(self.structure.states) ** 2)
        return self.renewal(horizon)

    def _whole_laws(self, horizon: int) -> tuple[Array, Array]:
        """Lengths, and [S, S, lengths] weights that sum a function over a semi-Markov law."""
        assert self.structure.stays is not None
        lengths, law = self.structure.stays.weighted_law(self._chain_values("sojourn_"), horizon)
        return lengths, by_pair(self.structure, law)[0]

    def _possible_lengths(self) -> Array:
        """[S, S, K] whether a stay can last 1..K steps, far enough to tell a law's period."""
        stays, values = self.structure.stays, self._chain_values("sojourn_")
        assert stays is not None
        longest = stays.support(values)[0] + max(part.family.delay for part in stays.parts)
        with np.errstate(all="ignore"):
            log_pmf = stays.log_pmf(NUMPY, values, np.arange(1.0, longest + 3), 1)
        return by_pair(self.structure, (log_pmf > -np.inf) * 1.0)[0] > 0

    def _means(self) -> Array:
        self._require_stays()
        values = self._chain_values("transition", "sojourn_")
        return derive(self.structure, values, ["mean_sojourn"])["mean_sojourn"][0].copy()

    def _by_states(self, values: Array, name: str, pairs: bool = False) -> "xr.DataArray":
        """Label an array by state, by next state if `pairs`, and by duration if it has more."""
        states = self.structure.states
        axes = {"state": states, "next_state": states} if pairs else {"state": states}
        if values.ndim == len(axes):
            return named(values, name, **axes)
        return named(values, name, **axes, duration=range(1, values.shape[-1] + 1))

    def embedded_transition(self) -> "xr.DataArray":
        """p_ij, the law of the state that follows a stay. An absorbing state's row is 0."""
        jumps = self._jumps()
        np.fill_diagonal(jumps, 0.0)
        return self._by_states(jumps, "embedded_transition", pairs=True)

    def kernel(self, horizon: int) -> "xr.DataArray":
        """q_ij(k), the probability that a stay in i lasts k steps and leads to j."""
        laws = self._laws(horizon)
        return self._by_states(laws.embedded[..., None] * laws.pmf, "kernel", pairs=True)

    def cumulative_kernel(self, horizon: int) -> "xr.DataArray":
        """Q_ij(k), the probability that a stay in i lasts at most k steps and leads to j."""
        return _cumulated(self.kernel(horizon), "cumulative_kernel")

    def conditional_sojourn_pmf(self, horizon: int) -> "xr.DataArray":
        """f_ij(k), the law of a stay in i that leads to j; 0 where there is no such jump."""
        pmf = self._by_state_alone(pairs_apart=True)._laws(horizon).pmf
        return self._by_states(pmf, "conditional_sojourn_pmf", pairs=True)

    def conditional_sojourn_cdf(self, horizon: int) -> "xr.DataArray":
        """F_ij(k), the probability that a stay in i that leads to j lasts at most k steps."""
        return _cumulated(self.conditional_sojourn_pmf(horizon), "conditional_sojourn_cdf")

    def sojourn_pmf(self, horizon: int) -> "xr.DataArray":
        """h_i(k), the law of a stay in i, wherever it leads."""
        return self._by_states(pmf_of(self._by_state_alone()._laws(horizon)), "sojourn_pmf")

    def sojourn_cdf(self, horizon: int) -> "xr.DataArray":
        """H_i(k), the probability that a stay in i lasts at most k steps."""
        return _cumulated(self.sojourn_pmf(horizon), "sojourn_cdf")

    def sojourn_survival(self, horizon: int) -> "xr.DataArray":
        """The probability that a stay in i lasts more than k steps."""
        survival = survival_of(self._by_state_alone()._laws(horizon))
        return self._by_states(survival[:, 1:], "sojourn_survival")

    @quietly
    def sojourn_hazard(self, horizon: int) -> "xr.DataArray":
        """The probability that a stay ends at its k-th step, if it gets there; else NaN."""
        laws = self._by_state_alone()._laws(horizon)
        hazard = np.minimum(pmf_of(laws) / survival_of(laws)[:, :-1], 1.0)
        return self._by_states(hazard, "sojourn_hazard")

    def mean_sojourn(self) -> "xr.DataArray":
        """m_i, the mean length of a stay; inf for an absorbing state."""
        return self._by_states(self._by_state_alone()._means(), "mean_sojourn")


def pmf_of(laws: Renewal) -> Array:
    """[S, H] h_i(k) at index k - 1."""
    return np.einsum("ij,ijk->ik", laws.embedded, laws.pmf)


def survival_of(laws: Renewal) -> Array:
    """[S, H + 1] P(K > k) at index k."""
    endless = ~laws.embedded.any(1, keepdims=True)
    return np.minimum(np.einsum("ij,ijk->ik", laws.embedded, laws.survival) + endless, 1.0)


def _cumulated(pmf: "xr.DataArray", name: str) -> "xr.DataArray":
    return pmf.copy(data=np.minimum(pmf.to_numpy().cumsum(-1), 1.0)).rename(name)
