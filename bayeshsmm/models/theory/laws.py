"""The laws of one stay: the kernel, and what is summed from it.

Results have the axes state, next_state and duration, which runs from 1 to the horizon.

The stays of a Markov chain are geometric. An absorbing state's stay never ends.
"""

import numpy as np

from bayeshsmm.basics import Array, Labels, Params, one_draw, quietly, xr
from bayeshsmm.families import NUMPY
from bayeshsmm.models.derived import Renewal, by_pair, derive, renewal
from bayeshsmm.models.model import Model, structure_of, values_of
from bayeshsmm.models.theory.arrays import checked_horizon, named


def chain_values(model: Model, *components: str) -> Params:
    """The values of these components, each with a leading axis of 1."""
    if structure_of(model).designs_of(emissions=False):
        raise ValueError(
            "This chain varies with covariates. Choose their values first: model.at(...)."
        )
    return one_draw(values_of(model, *components))


def step_table(model: Model) -> Array:
    """The transition table, in which an absorbing state leads to itself."""
    table = chain_values(model, "transition")["transition"][0]
    return table if structure_of(model).markov else table + np.diag(~table.any(1))


def _require_stays(model: Model) -> None:
    if structure_of(model).order > 1:
        raise ValueError(
            "Stays have no law of their own in a chain of order 2 or more. Use "
            "transition_function, state_distribution or limit_distribution."
        )


def jump_matrix(model: Model) -> Array:
    """The embedded matrix, in which an absorbing state leads to itself."""
    _require_stays(model)
    jumps = step_table(model) * (1 - np.eye(len(structure_of(model).states)))
    jumps += np.diag(~jumps.any(1))
    return jumps / jumps.sum(1, keepdims=True)


def row_axis(model: Model) -> dict[str, Labels]:
    """The axis of the transition table's rows: the states, or the contexts."""
    parameter = structure_of(model).natural["transition"]
    return {parameter.dims[0]: parameter.coords[parameter.dims[0]]}


def _by_state_alone(model: Model, pairs_apart: bool = False) -> Model:
    """This model, with any transition matrix in place of one that is unset and not needed."""
    structure = structure_of(model)
    needed = structure.markov or (structure.stays.by_pair and not pairs_apart)
    if needed or "transition" not in model.unset:
        return model
    return model.with_params(transition=structure.natural["transition"].default())


def renewal_of(model: Model, horizon: int) -> Renewal:
    """The embedded chain and the laws of the stays, as plain arrays."""
    _require_stays(model)
    horizon = checked_horizon(horizon, len(structure_of(model).states) ** 2)
    return renewal(structure_of(model), chain_values(model, "transition", "sojourn"), horizon)


def whole_laws(model: Model, horizon: int) -> tuple[Array, Array]:
    """Lengths, and [S, S, lengths] weights that sum a function over a semi-Markov law."""
    lengths, law = structure_of(model).stays.weighted_law(chain_values(model, "sojourn"), horizon)
    return lengths, by_pair(structure_of(model), law)[0]


def possible_lengths(model: Model) -> Array:
    """[S, S, K] whether a stay can last 1..K steps, far enough to tell a law's period."""
    stays, values = structure_of(model).stays, chain_values(model, "sojourn")
    longest = stays.support(values) + max(part.family.delay for part in stays.parts)
    with np.errstate(all="ignore"):
        log_pmf = stays.log_pmf(NUMPY, values, np.arange(1.0, longest + 3), 1)
    return by_pair(structure_of(model), (log_pmf > -np.inf) * 1.0)[0] > 0


def mean_stays(model: Model) -> Array:
    _require_stays(model)
    values = chain_values(model, "transition", "sojourn")
    return derive(structure_of(model), values, ["mean_sojourn"])["mean_sojourn"][0].copy()


def by_states(model: Model, values: Array, name: str, pairs: bool = False) -> "xr.DataArray":
    """Label an array by state, by next state if `pairs`, and by duration if it has more."""
    states = structure_of(model).states
    axes = {"state": states, "next_state": states} if pairs else {"state": states}
    if values.ndim == len(axes):
        return named(values, name, **axes)
    return named(values, name, **axes, duration=range(1, values.shape[-1] + 1))


def embedded_transition(model: Model) -> "xr.DataArray":
    """p_ij, the law of the state that follows a stay. An absorbing state's row is 0.

    See Also
    --------
    embedded_stationary, kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.embedded_transition().to_numpy()
    array([[0., 1.],
           [1., 0.]])
    """
    jumps = jump_matrix(model)
    np.fill_diagonal(jumps, 0.0)
    return by_states(model, jumps, "embedded_transition", pairs=True)


def kernel(model: Model, horizon: int) -> "xr.DataArray":
    """q_ij(k), the probability that a stay in i lasts k steps and leads to j.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state, next_state and duration.

    See Also
    --------
    cumulative_kernel, conditional_sojourn_pmf, plot_kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.kernel(3).sel(state="up", next_state="down").round(3).to_numpy()
    array([0.018, 0.073, 0.147])
    """
    laws = renewal_of(model, horizon)
    return by_states(model, laws.embedded[..., None] * laws.pmf, "kernel", pairs=True)


def cumulative_kernel(model: Model, horizon: int) -> "xr.DataArray":
    """Q_ij(k), the probability that a stay in i lasts at most k steps and leads to j.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state, next_state and duration.

    See Also
    --------
    kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.cumulative_kernel(3).sel(state="up", next_state="down").round(3).to_numpy()
    array([0.018, 0.092, 0.238])
    """
    return _cumulated(kernel(model, horizon), "cumulative_kernel")


def conditional_sojourn_pmf(model: Model, horizon: int) -> "xr.DataArray":
    """f_ij(k), the law of a stay in i that leads to j; 0 where there is no such jump.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state, next_state and duration.

    See Also
    --------
    conditional_sojourn_cdf, sojourn_pmf, kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.conditional_sojourn_pmf(3).sel(state="up", next_state="down").round(3).to_numpy()
    array([0.018, 0.073, 0.147])
    """
    pmf = renewal_of(_by_state_alone(model, pairs_apart=True), horizon).pmf
    return by_states(model, pmf, "conditional_sojourn_pmf", pairs=True)


def conditional_sojourn_cdf(model: Model, horizon: int) -> "xr.DataArray":
    """F_ij(k), the probability that a stay in i that leads to j lasts at most k steps.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state, next_state and duration.

    See Also
    --------
    conditional_sojourn_pmf, sojourn_cdf

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.conditional_sojourn_cdf(3).sel(state="up", next_state="down").round(3).to_numpy()
    array([0.018, 0.092, 0.238])
    """
    return _cumulated(conditional_sojourn_pmf(model, horizon), "conditional_sojourn_cdf")


def sojourn_pmf(model: Model, horizon: int) -> "xr.DataArray":
    """h_i(k), the law of a stay in i, wherever it leads.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state and duration.

    See Also
    --------
    sojourn_cdf, sojourn_hazard, plot_sojourn

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.sojourn_pmf(3).sel(state="up").round(3).to_numpy()
    array([0.018, 0.073, 0.147])
    """
    return by_states(model, pmf_of(renewal_of(_by_state_alone(model), horizon)), "sojourn_pmf")


def sojourn_cdf(model: Model, horizon: int) -> "xr.DataArray":
    """H_i(k), the probability that a stay in i lasts at most k steps.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state and duration.

    See Also
    --------
    sojourn_pmf, sojourn_survival

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.sojourn_cdf(3).sel(state="up").round(3).to_numpy()
    array([0.018, 0.092, 0.238])
    """
    return _cumulated(sojourn_pmf(model, horizon), "sojourn_cdf")


def sojourn_survival(model: Model, horizon: int) -> "xr.DataArray":
    """The probability that a stay in i lasts more than k steps.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state and duration.

    See Also
    --------
    sojourn_cdf, sojourn_hazard

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.sojourn_survival(3).sel(state="up").round(3).to_numpy()
    array([0.982, 0.908, 0.762])
    """
    survival = survival_of(renewal_of(_by_state_alone(model), horizon))
    return by_states(model, survival[:, 1:], "sojourn_survival")


@quietly
def sojourn_hazard(model: Model, horizon: int) -> "xr.DataArray":
    """The probability that a stay ends at its k-th step, if it gets there; else NaN.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state and duration.

    See Also
    --------
    sojourn_survival, plot_sojourn

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.sojourn_hazard(3).sel(state="up").round(3).to_numpy()
    array([0.018, 0.075, 0.161])
    """
    laws = renewal_of(_by_state_alone(model), horizon)
    hazard = np.minimum(pmf_of(laws) / survival_of(laws)[:, :-1], 1.0)
    return by_states(model, hazard, "sojourn_hazard")


def mean_sojourn(model: Model) -> "xr.DataArray":
    """m_i, the mean length of a stay; inf for an absorbing state.

    See Also
    --------
    sojourn_pmf, limit_distribution

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.mean_sojourn().round(3).to_numpy()
    array([5., 2.])
    """
    return by_states(model, mean_stays(_by_state_alone(model)), "mean_sojourn")


def pmf_of(laws: Renewal) -> Array:
    """[S, H] h_i(k) at index k - 1."""
    return np.einsum("ij,ijk->ik", laws.embedded, laws.pmf)


def survival_of(laws: Renewal) -> Array:
    """[S, H + 1] P(K > k) at index k."""
    endless = ~laws.embedded.any(1, keepdims=True)
    return np.minimum(np.einsum("ij,ijk->ik", laws.embedded, laws.survival) + endless, 1.0)


def _cumulated(pmf: "xr.DataArray", name: str) -> "xr.DataArray":
    return pmf.copy(data=np.minimum(pmf.to_numpy().cumsum(-1), 1.0)).rename(name)
