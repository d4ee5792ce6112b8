"""One-step pseudo-residuals: each observation's place in its forecast, as a normal score."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayeshsmm.basics import Array, Params, Seed, quietly
from bayeshsmm.data.symbols import label_index
from bayeshsmm.models.binding import DataSample, alphabets, counted, state_codes
from bayeshsmm.models.forecasting.sweeps import Sweep, continued
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import Model, read_data, structure_of, values_of
from bayeshsmm.models.structure import Structure

#: A distribution function cannot come closer than this to 1, so both tails end here.
_SMALLEST = 2.0**-53


@quietly
def residuals(
    model: Model,
    data: Any,
    random_seed: Seed = None,
    *,
    known_states: Any = None,
    covariates: Any = None,
) -> pd.Series | pd.DataFrame:
    """One-step pseudo-residuals, which are independent standard normal if the model is right.

    Each is the normal quantile of P(Y_t <= y_t | the data before t), drawn uniformly within
    the step of that function for discrete data, and at most 8.2 in size. They have the data's
    index, a column for each of several columns, and NaN where nothing is observed.

    Parameters
    ----------
    data
        One sequence or many; see :doc:`/data`.
    random_seed : int or Generator, optional
        For discrete data.
    known_states : optional
        Shaped like the data, and missing where the state is not known.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.

    See Also
    --------
    plot_residuals

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
    >>> model.residuals([0.1, 1.4, 2.8]).round(3).to_numpy()
    array([-0.61 ,  0.323,  0.473])
    """
    model, sample = read_data(model, data, known_states, covariates)
    structure = structure_of(model)
    params = values_of(model)
    rng = np.random.default_rng(random_seed)
    find = _of_states if structure.emissions is None else _of_emissions
    scores = special.ndtri(np.clip(find(structure, params, sample, rng), _SMALLEST, 1 - _SMALLEST))
    family: Any = structure.emissions and structure.emissions.family
    index, scores = sample.sequences.table_index, scores[:, sample.sequences.table_order]
    if family is None or not family.vector:
        return pd.Series(scores[0], index, name="residual")
    columns = label_index(family.columns or range(len(scores)))
    return pd.DataFrame(scores.T, index, columns)


def _predicted(likelihood: Likelihood, params: Params) -> Array:
    """[S, T] the probabilities of the states given the data before each step."""
    binding, predicted = likelihood.binding, Sweep(likelihood, params).ahead.predicted.T
    if binding.allowed is not None:
        predicted = predicted + binding.allowed[:, binding.layout.row]
    return special.softmax(predicted, axis=0)


def _predicted_quickly(likelihood: Likelihood, params: Params) -> Array:
    """The filter with each step's own observation divided out. Where that has underflowed, the
    probabilities do not sum to 1, and the plain pass serves."""
    filtered, layout = likelihood.filtered(params)[0], likelihood.binding.layout
    emitted = likelihood.log_emission(params)[:, layout.row]
    found = np.exp(
        np.log(filtered.probabilities.T) + steps_of(filtered.running, layout.ends) - emitted
    )
    exact = likelihood.binding.allowed is None and (np.abs(found.sum(0) - 1) < 1e-7).all()
    return found if exact else _predicted(likelihood, params)


def steps_of(running: Array, ends: Array) -> Array:
    """Each step's term of a log-likelihood that runs along each sequence."""
    terms = np.diff(running, prepend=0.0)
    terms[ends[:-1]] = running[ends[:-1]]
    return terms


@quietly
def one_step_replicate(
    likelihood: Likelihood, params: Params, rng: np.random.Generator
) -> tuple[DataSample, Array]:
    """Data in which each point is drawn given the real past, and the states that emitted them."""
    structure, sample, binding = likelihood.structure, likelihood.sample, likelihood.binding
    if structure.emissions is None or any(part.family.memory for part in structure.emission_parts):
        raise ValueError(
            "One-step replicates serve to rank observations, and states and symbols have no order. "
            "Use check_spells, or the default unit."
        )
    sequences, weights = sample.sequences, _predicted_quickly(likelihood, params)
    path = (weights.cumsum(0)[:-1] < rng.random(weights.shape[1])).sum(0)
    values = structure.emission_values(params, binding.matrices)
    columns = structure.emissions.draw(rng, values, path, binding.layout.row, sequences.ends)
    drawn = np.where(np.isnan(sequences.values), np.nan, np.column_stack(columns))
    copy = replace(sequences, values=drawn, labels=alphabets(structure, sequences))
    return replace(sample, sequences=copy), path


def _of_emissions(
    structure: Structure, params: Params, sample: DataSample, rng: np.random.Generator
) -> list[Array]:
    likelihood, emissions = Likelihood(structure, sample), structure.emissions
    assert emissions is not None
    binding, row = likelihood.binding, likelihood.binding.layout.row
    weights = _predicted(likelihood, params)
    values = structure.emission_values(params, binding.matrices)
    levels = []
    for part, encoded in zip(emissions.parts, counted(structure, sample), strict=True):
        columns = encoded.reshape(len(row), -1).T
        for (family, own), x in zip(
            part.family.marginals(part.by_state(values)), columns, strict=True
        ):
            distinct = np.empty(row.max() + 1)
            distinct[row] = x
            distinct = family.without_gaps(distinct, ~np.isnan(distinct))
            level = (weights * family.cdf(distinct, **own)[:, row]).sum(0)
            if (mass := family.mass(distinct, **own)) is not None:
                level -= rng.random(len(row)) * (weights * mass[:, row]).sum(0)
            levels.append(np.where(np.isnan(x), np.nan, level))
    return levels


def _of_states(
    structure: Structure, params: Params, sample: DataSample, rng: np.random.Generator
) -> list[Array]:
    sequences, order, size = sample.sequences, structure.order, len(structure.states)
    sweep = Sweep(continued(structure, sample, 1), params)
    codes, positions = state_codes(structure.states, sequences), sequences.positions()
    # The first points of a chain of higher order are drawn together, and have no forecast.
    points = np.flatnonzero((positions >= (order if order > 1 else 0)) & ~np.isnan(codes))
    first_step = np.repeat([at.start for at in sweep.spans], sequences.lengths)
    predicted = np.exp(sweep.ahead.predicted[(first_step + positions - order + 1)[points]])
    predicted = predicted.reshape(len(points), size ** (order - 1), size).sum(1)
    seen, levels = (np.arange(len(points)), codes[points].astype(np.intp)), codes * np.nan
    levels[points] = predicted.cumsum(1)[seen] - rng.random(len(points)) * predicted[seen]
    return [levels]
