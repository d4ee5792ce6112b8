"""What follows from a hidden model's values: its chain, paths and marginal observations."""

from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, quietly, xr
from bayeshsmm.data import read_sequences
from bayeshsmm.families import NUMPY
from bayeshsmm.models.arguments import without
from bayeshsmm.models.model import (
    Model,
    holding,
    read_data,
    scorer_of,
    structure_of,
    takes_covariates,
    values_of,
)
from bayeshsmm.models.observed import MarkovChain, SemiMarkovChain
from bayeshsmm.models.structure import MOST_STATES
from bayeshsmm.models.theory.ages import age_stationary, age_tables, age_transition
from bayeshsmm.models.theory.arrays import checked_horizon, named
from bayeshsmm.models.theory.laws import chain_values
from bayeshsmm.models.theory.long_run import limit_distribution
from bayeshsmm.models.theory.time_course import occupancy


def hidden_chain(model: Model) -> MarkovChain | SemiMarkovChain:
    """The chain of states as an observed model, with the current values.

    Returns
    -------
    SemiMarkovChain or MarkovChain

    See Also
    --------
    path_log_probability

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
    >>> round(model.hidden_chain().loglik([0, 0, 1]), 3)
    -1.937
    """
    structure = structure_of(model)
    arguments = {name: value for name, value in model._arguments.items() if name != "emission"}
    emitted = structure.of("emission")
    arguments |= without(arguments, lambda text: structure.named_by(text) in emitted)
    chain = (MarkovChain if structure_of(model).markov else SemiMarkovChain)(**arguments)
    return holding(chain, {k: v for k, v in model._params.items() if k not in emitted})


def path_log_probability(
    model: Model, path: Any, data: Any = None, *, given_data: bool = False, covariates: Any = None
) -> float:
    """log P(path), or with `data` log P(path, data), or with `given_data` log P(path | data).

    Missing states in the path are summed out.

    Parameters
    ----------
    path
        The states, shaped like the data.
    data : optional
        The observations.
    given_data : bool
        Whether to condition on them.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.

    See Also
    --------
    viterbi, loglik

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
    >>> round(model.path_log_probability([0, 0, 1], [0.1, 1.4, 2.8], given_data=True), 3)
    -0.581
    """
    if data is None:
        if given_data:
            raise ValueError("given_data=True needs the data. Pass them after the path.")
        chain = hidden_chain(model)
        unused = takes_covariates(model) and not chain.formulas
        return float(chain.loglik(path, covariates=None if unused else covariates))
    joint = float(model.loglik(data, known_states=path, covariates=covariates))
    if not given_data:
        return joint
    likelihood, params = scorer_of(model, data, None, covariates)
    marginal = likelihood.per_sequence(params)
    likelihood.require_possible(params, marginal)
    return joint - float(marginal.sum())


def _constant_emissions(model: Model) -> Any:
    if structure_of(model).designs_of(emissions=True):
        raise ValueError("The emissions vary with covariates. Choose their values: model.at(...).")
    values_of(model, "emission")
    return structure_of(model).emissions


@quietly
def _densities_at(model: Model, values: Any) -> tuple[Array, dict[str, Any]]:
    """[S, U] the probability or density of each value in each state, and the values' axis."""
    emissions = _constant_emissions(model)
    family, dim = emissions.family, "value"
    if structure_of(model).memory:
        raise ValueError("Markov emissions depend on earlier symbols. Use forecast from those.")
    if values is None:
        if family.outcomes is None:
            raise ValueError(f"{type(family).__name__} has no list of symbols. Give values=.")
        values, dim = list(family.outcomes), "symbol"
    values = [values] if np.isscalar(values) else values
    sequences = read_data(model, values)[1].sequences if family.vector else read_sequences(values)
    encoded = zip(emissions.parts, emissions.encode(sequences), strict=True)
    params = structure_of(model).emission_values(model._params, {})
    table = np.exp(emissions.log_table(NUMPY, params, [part.points(x) for part, x in encoded]))
    return table, {dim: range(table.shape[1]) if family.vector else tuple(values)}


def observation_marginal(
    model: Model, horizon: int, start: Any = None, *, values: Any = None
) -> "xr.DataArray":
    """P(Y_k = a) by time and symbol, or the probability or density at each of `values`.

    Parameters
    ----------
    horizon : int
        The last step.
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.
    values : array, optional
        Where to evaluate the law. Symbols need none.

    See Also
    --------
    observation_limit, state_distribution

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> coins = bh.emission.Categorical([[0.5, 0.5], [0.1, 0.9]], symbols="HT")
    >>> model = bh.HMM(emission=coins, transition=[[0.9, 0.1], [0.3, 0.7]])
    >>> model.observation_marginal(2, start=0).sel(symbol="H").round(3).to_numpy()
    array([0.5  , 0.46 , 0.436])
    """
    table, axis = _densities_at(model, values)
    laws = occupancy(model, checked_horizon(horizon, table.shape[1]), start) @ table
    return named(laws, "observation_marginal", time=range(len(laws)), **axis)


def observation_limit(model: Model, start: Any = None, *, values: Any = None) -> "xr.DataArray":
    """`observation_marginal` in the long run, under `limit_distribution`.

    Parameters
    ----------
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.
    values : array, optional
        Where to evaluate the law. Symbols need none.

    See Also
    --------
    observation_marginal, limit_distribution

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> coins = bh.emission.Categorical([[0.5, 0.5], [0.1, 0.9]], symbols="HT")
    >>> model = bh.HMM(emission=coins, transition=[[0.9, 0.1], [0.3, 0.7]])
    >>> model.observation_limit().round(3).to_numpy()
    array([0.4, 0.6])
    """
    table, axis = _densities_at(model, values)
    return named(limit_distribution(model, start).to_numpy() @ table, "observation_limit", **axis)


def by_age_arguments(model: Model, max_duration: int | None) -> dict[str, Any]:
    """The arguments of the HMM on the pairs of state and age that can occur."""
    emissions, time = _constant_emissions(model), age_tables(model, max_duration).time
    possible = time > 0
    (state, age), count = np.nonzero(possible), possible.shape[1]
    if len(state) > MOST_STATES:
        raise ValueError(
            f"The HMM would have {len(state):,} states; the limit is {MOST_STATES:,}. Give a "
            "lower max_duration= to merge the later ages."
        )
    if structure_of(model).start == engine.STATIONARY:
        initial = age_stationary(model, count).to_numpy()[possible]
    else:
        under_way = structure_of(model).start == engine.UNDER_WAY
        ages = (time / time.sum(1, keepdims=True))[possible] if under_way else age == 0
        initial = chain_values(model, "initial")["initial"][0][state] * ages
    families = {
        part.key: part.family.replace(**{k: model._params[v][state] for k, v in part.names.items()})
        for part in emissions.parts
    }
    return {
        "states": [f"{structure_of(model).states[i]}:{u}" for i, u in zip(state, age, strict=True)],
        "emission": emissions.family.with_columns(families),
        "transition": age_transition(model, count).to_numpy()[possible][:, possible],
        "initial": initial,
    }
