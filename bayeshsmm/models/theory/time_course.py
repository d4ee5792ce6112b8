"""The law of the state over time, and the reliability of a system whose states are up or down.

`up` is the working state, or a list of them. Time runs from 0 to the horizon.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, quietly, xr
from bayeshsmm.data.symbols import label_index, listed
from bayeshsmm.families import Simplex
from bayeshsmm.models import matrices
from bayeshsmm.models.covariates import table_of
from bayeshsmm.models.model import Model, structure_of, values_of
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.theory.arrays import check_work, checked_horizon, named
from bayeshsmm.models.theory.laws import (
    mean_stays,
    renewal_of,
    row_axis,
    step_table,
    survival_of,
    whole_laws,
)
from bayeshsmm.models.theory.long_run import position_of, start_law, stationary_visits
from bayeshsmm.models.unobserved import Unobserved

_UNDERFLOW = 1e-290


def time_left(model: Model, horizon: int) -> Array:
    """[S, H + 1] the mean number of steps that a semi-Markov stay lasts past its k-th."""
    lengths, law = whole_laws(model, horizon + 1)
    law = np.einsum("ij,ijk->ik", step_table(model), law)
    survival = law[:, ::-1].cumsum(1)[:, ::-1][:, : horizon + 1]
    survival[:, -1] = law @ np.maximum(lengths - horizon, 0)
    return survival[:, ::-1].cumsum(1)[:, ::-1]


def _by_renewal(
    model: Model, starts: Array | None, horizon: int, within: Array, under_way: bool = False
) -> Array:
    """[H + 1, starts, S] P(Z_k = j, and `within` up to k), from a stationary start if None."""
    laws, size = renewal_of(model, horizon), len(within)
    kernel = (laws.embedded * within[:, None])[..., None] * laws.pmf
    survival, endless = survival_of(laws) * within[:, None], ~laws.embedded.any(1)
    entries = np.zeros((horizon + 1, 1 if starts is None else len(starts), size))
    occupied = np.zeros(entries.shape)
    if starts is None or under_way:
        left = time_left(model, horizon)
        if starts is None:
            visits = stationary_visits(model, step_table(model), "A stationary start")
            rates = within * visits / (visits @ left[:, 0])
        else:
            entries[0] = starts * endless
            rates = within * ~endless * starts[0] / np.where(endless, 1.0, left[:, 0])
        occupied[:, 0] = left.T * rates
        entries[1:, 0] = np.einsum("i,ij,ijk->kj", rates, laws.embedded, laws.survival)[:-1]
    else:
        entries[0] = starts
    reach = int((survival[~endless, :-1] > _UNDERFLOW).sum(1).max(initial=0))
    check_work(
        horizon * reach * entries[0].size * size,
        f"A horizon of {horizon:,} with stays of up to {reach:,} steps",
        "Shorten the horizon; limit_distribution and mttf need none.",
    )
    # What an entry 1..reach steps ago, the oldest first, adds to the entries and occupancy.
    lasting = survival[:, 1 : reach + 1].T[:, :, None] * np.diag(~endless)
    effect = np.concatenate([kernel[..., :reach].transpose(2, 0, 1), lasting], axis=2)[::-1]
    effect = np.where(effect > _UNDERFLOW, effect, 0.0).reshape(-1, 2 * size)
    past = np.ascontiguousarray(entries.transpose(1, 0, 2)).reshape(entries.shape[1], -1)
    for k in range(1, horizon + 1):
        span = min(k, reach) * size
        added = past[:, k * size - span : k * size] @ effect[len(effect) - span :]
        past[:, k * size : (k + 1) * size] += added[:, :size]
        occupied[k] += added[:, size:]
    entries = past.reshape(-1, horizon + 1, size).transpose(1, 0, 2)
    return np.minimum(occupied + np.where(endless, entries.cumsum(0), entries) * within, 1.0)


def occupancy(model: Model, horizon: int, start: Any, within: Array | None = None) -> Array:
    """[H + 1, S] P(Z_k = j, and `within` up to k)."""
    size, first = len(structure_of(model).states), start_law(model, start)
    within = np.ones(size, bool) if within is None else within
    if not structure_of(model).markov:
        starts = None if first is None else first[None]
        under_way = start is None and structure_of(model).start == engine.UNDER_WAY
        return _by_renewal(model, starts, horizon, within, under_way)[:, 0]
    table = step_table(model)
    occupied = np.empty((checked_horizon(horizon, size) + 1, size))
    check_work(horizon * table.size, f"A horizon of {horizon:,}", "Shorten it.")
    law = stationary_visits(model, table, "A stationary start") if first is None else first
    # The k-th context begins with the state at time k.
    kept, forwards = np.repeat(within, len(table) // size), matrices.square(table).T
    for k in range(horizon + 1):
        law = law * kept
        occupied[k], law = law.reshape(size, -1).sum(1), forwards @ law
    return np.minimum(occupied, 1.0)


def transition_function(model: Model, horizon: int) -> "xr.DataArray":
    """P_ij(k) = P(Z_k = j | a stay in i begins at time 0), by time, state and next_state.

    For a Markov chain these are the powers of its matrix. At a higher order the rows are
    the contexts that end at time 0.

    Parameters
    ----------
    horizon : int
        The last step.

    See Also
    --------
    state_distribution, kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.transition_function(3).sel(state="up", next_state="up").round(3).to_numpy()
    array([1.   , 0.982, 0.915, 0.802])
    """
    states = structure_of(model).states
    if not structure_of(model).markov:
        laws = _by_renewal(model, np.eye(len(states)), horizon, np.ones(len(states), bool))
    else:
        table = step_table(model)
        laws = np.empty((checked_horizon(horizon, table.size) + 1, *table.shape))
        laws[0] = np.tile(np.eye(len(states)), (len(table) // len(states), 1))
        matrix = matrices.square(table)
        for k in range(horizon):
            laws[k + 1] = matrix @ laws[k]
    time = range(len(laws))
    return named(laws, "transition_function", time=time, **row_axis(model), next_state=states)


def state_distribution(
    model: Model, horizon: Any = None, start: Any = None, *, covariates: Any = None
) -> "xr.DataArray":
    """P(Z_k = i), by time and state.

    Parameters
    ----------
    horizon : int, optional
        The last step, unless `covariates` are given.
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.
    covariates : DataFrame, optional
        For a chain with formulas, a row for each step. Its index becomes the time.

    See Also
    --------
    limit_distribution, periodic, transition_function

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.state_distribution(3, start="up").sel(state="up").round(3).to_numpy()
    array([1.   , 0.982, 0.915, 0.802])
    """
    if covariates is None and isinstance(horizon, pd.DataFrame | Mapping):
        horizon, covariates = None, horizon
    states = structure_of(model).states
    if covariates is None:
        if structure_of(model).designs_of(emissions=False):
            raise ValueError(
                "This chain varies with covariates. Give covariates=, a table with a row for each "
                "step, or hold them at one value: model.at(...)."
            )
        laws = occupancy(model, horizon, start)
        return named(laws, "state_distribution", time=range(len(laws)), state=states)
    table = table_of(model, covariates, {})
    if horizon is not None and checked_horizon(horizon, len(states)) >= len(table):
        raise ValueError(
            f"Times 0 to {horizon} need {horizon + 1} rows, but covariates has {len(table)}."
        )
    table = table if horizon is None else table.iloc[: horizon + 1]
    coords = {"time": table.index.to_flat_index().rename(None), "state": label_index(states)}
    return xr.DataArray(
        _along_a_table(model, table, start), coords, list(coords), "state_distribution"
    )


def _along_a_table(model: Model, table: pd.DataFrame, start: Any) -> Array:
    coded = model._resolved({}, table) if not structure_of(model).lags else model
    structure, params = structure_of(coded), values_of(coded, "initial", "transition", "sojourn")
    if start is not None:
        first = start_law(model, start)
        chain = {k: v for k, v in structure.natural.items() if k != "initial"}
        if first is not None:
            chain["initial"] = Parameter.new("initial", Simplex(), row_axis(model))
            params = params | {"initial": first}
        predictors = {k: v for k, v in structure.predictors.items() if k != "initial"}
        kind = engine.STATIONARY if first is None else engine.FRESH
        structure = replace(structure, start=kind, natural=chain, predictors=predictors)
    if len(table) < structure.order:
        raise ValueError(
            f"A chain of this order needs covariates for {structure.order} steps or more."
        )
    laws = Unobserved(structure, np.array([len(table)]), table).filtered(params)[0].probabilities
    digits = laws.reshape(len(laws), *[len(structure.states)] * structure.order)
    # The first context holds the first points, and each later one adds its last.
    early = [
        np.moveaxis(digits[0], k, 0).reshape(len(structure.states), -1).sum(1)
        for k in range(structure.order - 1)
    ]
    return np.vstack([*early, laws.reshape(len(laws), -1, len(structure.states)).sum(1)])


def _working(model: Model, up: Any) -> Array:
    states = structure_of(model).states
    chosen = [up] if isinstance(up, str) or not np.iterable(up) else list(up)
    if not chosen:
        raise ValueError(f"up is empty. Name the working states among {listed(states)}.")
    flags = [isinstance(label, bool | np.bool_) for label in (*chosen, states[0])]
    if flags[0] and not flags[-1]:
        raise ValueError(f"up takes names of states, not a mask. They are {listed(states)}.")
    working = np.zeros(len(states), bool)
    working[[position_of(model, np.asarray(x)[()], states, "up") for x in chosen]] = True
    return working


def reliability(model: Model, up: Any, horizon: int, start: Any = None) -> "xr.DataArray":
    """R(k), the probability of being up at all times 0..k. Starting down is a failure.

    Parameters
    ----------
    up : state or list of states
        The working states.
    horizon : int
        The last step.
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.

    Returns
    -------
    DataArray
        By time, from 0.

    See Also
    --------
    availability, failure_rate, mttf, plot_reliability

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.reliability("up", 3, start="up").round(3).to_numpy()
    array([1.   , 0.982, 0.908, 0.762])
    """
    return _curve(occupancy(model, horizon, start, _working(model, up)).sum(1), "reliability")


def availability(model: Model, up: Any, horizon: int, start: Any = None) -> "xr.DataArray":
    """A(k), the probability of being up at time k.

    Parameters
    ----------
    up : state or list of states
        The working states.
    horizon : int
        The last step.
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.

    Returns
    -------
    DataArray
        By time, from 0.

    See Also
    --------
    reliability, maintainability, plot_reliability

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.availability("up", 3, start="up").round(3).to_numpy()
    array([1.   , 0.982, 0.915, 0.802])
    """
    return _curve(occupancy(model, horizon, start) @ _working(model, up), "availability")


def maintainability(model: Model, up: Any, horizon: int, start: Any = None) -> "xr.DataArray":
    """M(k), the probability of having been up by time k. Give a `start` that is down.

    Parameters
    ----------
    up : state or list of states
        The working states.
    horizon : int
        The last step.
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.

    Returns
    -------
    DataArray
        By time, from 0.

    See Also
    --------
    availability, mttr

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.maintainability("up", 3, start="down").round(3).to_numpy()
    array([0.   , 0.368, 0.736, 0.92 ])
    """
    down = occupancy(model, horizon, start, ~_working(model, up)).sum(1)
    return _curve(1 - down, "maintainability")


@quietly
def failure_rate(model: Model, up: Any, horizon: int, start: Any = None) -> "xr.DataArray":
    """1 - R(k) / R(k - 1), the probability of failing at k after working until then.

    It is 1 - R(0) at time 0, and NaN once R is below 1e-250.

    Parameters
    ----------
    up : state or list of states
        The working states.
    horizon : int
        The last step.
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.

    Returns
    -------
    DataArray
        By time, from 0.

    See Also
    --------
    reliability, sojourn_hazard

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.failure_rate("up", 3, start="up").round(3).to_numpy()
    array([0.   , 0.018, 0.075, 0.161])
    """
    working = occupancy(model, horizon, start, _working(model, up)).sum(1)
    before = np.append(1.0, working[:-1])
    return _curve(np.where(before > 1e-250, 1 - working / before, np.nan), "failure_rate")


def _time_to_leave(model: Model, inside: Array, name: str) -> "xr.DataArray":
    matrix = matrices.dense(step_table(model))
    cost = np.ones(len(matrix)) if structure_of(model).markov else mean_stays(model)
    inside = np.tile(inside, len(matrix) // len(inside))
    times = np.where(inside, matrices.mean_time_to(matrix, cost, ~inside), np.nan)
    return named(times, name, **row_axis(model))


def mttf(model: Model, up: Any) -> "xr.DataArray":
    """The mean time from entering each up state to the first down state.

    It is NaN for the down states, and inf where the system may never fail.

    Parameters
    ----------
    up : state or list of states
        The working states.

    See Also
    --------
    mttr, reliability

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.mttf("up").round(3).to_numpy()
    array([ 5., nan])
    """
    return _time_to_leave(model, _working(model, up), "mttf")


def mttr(model: Model, up: Any) -> "xr.DataArray":
    """The mean time from entering each down state to the first up state.

    It is NaN for the up states, and inf where the system may never be repaired.

    Parameters
    ----------
    up : state or list of states
        The working states.

    See Also
    --------
    mttf, maintainability

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.mttr("up").round(3).to_numpy()
    array([nan,  2.])
    """
    return _time_to_leave(model, ~_working(model, up), "mttr")


def _curve(probabilities: Array, name: str) -> "xr.DataArray":
    return named(np.clip(probabilities, 0.0, 1.0), name, time=range(len(probabilities)))
