"""A predictive check of how long spells last."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayeshsmm.basics import Array, Seed, equal_tails, whole_number
from bayeshsmm.data import Sequences, spells
from bayeshsmm.data.symbols import label_index
from bayeshsmm.models.binding import DataSample, check_draws, state_codes
from bayeshsmm.models.model import read_data, structure_of, values_of
from bayeshsmm.models.recording import recording_of
from bayeshsmm.models.simulation import resample
from bayeshsmm.report.adoption import as_result
from bayeshsmm.report.intervals import quantiles
from bayeshsmm.report.results import Result, central_model, models_of, sample_for

_STATISTICS = ["count", "mean", "sd", "longest"]
_MOST_LENGTHS = 1000


def check_spells(
    result: Result,
    data: Any = None,
    *,
    of: str | None = None,
    draws: int = 200,
    prob: float = 0.95,
    known_states: Any = None,
    covariates: Any = None,
    random_seed: Seed = None,
    model: Any = None,
) -> xr.Dataset:
    """Compare the lengths of spells in the data with those in data drawn from the fit.

    Replicates have the data's lengths, gaps and covariates, so spells are cut short alike in both.
    Where the data's records stop on reaching a state, so do the replicates.

    Parameters
    ----------
    result
        A fit, a posterior (each replicate then has its own draw), or a model with values.
    data, known_states, covariates : optional
        By default those that were fitted.
    of : {"observations", "states"}, optional
        Runs of equal observations, the default for symbols and yes-or-no data. Or stays of the
        hidden chain, where paths drawn given the data stand for the data; these lean towards the
        model, so that check is the weaker.
    draws : int
        The number of replicates.
    prob : float
        The probability of the predictive interval.
    random_seed : int or Generator, optional
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.

    Returns
    -------
    Dataset
        By `spell` and `length`, the number of spells at least that long: `observed`, `expected`,
        `lower` and `upper`. By `spell` and `statistic` (count, mean, sd, longest), `p_value`: the
        share of replicates above the data, with ties counted as half. Near 0 or 1 is a misfit.

    See Also
    --------
    plot_spells, spells, sample_posterior_predictive

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> bh.check_spells(fit, draws=20, random_seed=1)["p_value"].dims
    ('spell', 'statistic')
    """
    result = as_result(result, model)
    tails, draws = equal_tails(prob), whole_number("draws", draws, 1)
    model, rng = central_model(result), np.random.default_rng(random_seed)
    sample = sample_for(result, data, known_states, covariates)
    sample = replace(sample, sequences=replace(sample.sequences, grouping=None))  # in time order
    model = read_data(model, sample)[0]
    symbols = _symbols(model)
    of = _checked_subject(of, model, symbols)
    labels = symbols if symbols and of == "observations" else model.states
    check_draws("Spells", draws, len(labels) * _MOST_LENGTHS)
    models, seen, drawn = models_of(result, draws), [], []
    recording = recording_of(structure_of(model), values_of(model), sample)
    for k in range(draws):
        each = read_data(models[k % len(models)], sample)[0]
        replicate, codes = resample(structure_of(each), values_of(each), sample, rng, recording)
        if of == "states":
            given = each.sample_states(sample, 1, rng).to_numpy()[0]
            seen.append(_lengths(label_index(labels).get_indexer(given), sample, len(labels)))
        else:
            seen.append(
                seen[0] if k else _lengths(_codes(each, sample.sequences), sample, len(labels))
            )
            codes = _codes(each, replicate.sequences)
        drawn.append(_lengths(codes, replicate, len(labels)))
    longest = max(found.max(initial=1) for each in (*seen, *drawn) for found in each)
    lengths = np.unique(np.linspace(1, longest, _MOST_LENGTHS).round().astype(int))
    (observed, in_data), (counts, in_replicates) = (_tabulated(x, lengths) for x in (seen, drawn))
    lower, upper = quantiles(counts, tails)
    by_length = {"observed": observed.mean(0), "expected": counts.mean(0)}
    by_length |= {"lower": lower, "upper": upper}
    above = (np.sign(in_replicates - in_data).mean(0) + 1) / 2
    return xr.Dataset(
        {name: (("spell", "length"), value) for name, value in by_length.items()}
        | {"p_value": (("spell", "statistic"), above)},
        {"spell": label_index(labels), "length": lengths, "statistic": _STATISTICS},
        {"of": of, "prob": prob},
    )


def _symbols(model: Any) -> tuple[Any, ...] | None:
    """The values that an observation can take, if it is one symbol."""
    emissions = structure_of(model).emissions
    return emissions.family.outcomes if emissions else model.states


def _checked_subject(of: str | None, model: Any, symbols: tuple[Any, ...] | None) -> str:
    if of not in (None, "observations", "states"):
        raise ValueError(f'of must be "observations" or "states", not {of!r}.')
    if of == "observations" and symbols is None:
        raise ValueError('Only symbols and yes-or-no data come in runs. Use of="states".')
    if structure_of(model).emissions is None:
        return "observations"
    return of or ("states" if symbols is None else "observations")


def _codes(model: Any, sequences: Sequences) -> Array:
    if structure_of(model).emissions is None:
        return state_codes(structure_of(model).states, sequences)
    return sequences.codes(0, _symbols(model) or (), remedy="Declare it in symbols=.")


def _lengths(codes: Array, sample: DataSample, size: int) -> list[Array]:
    """The sorted lengths of the runs of each code."""
    values = np.asarray(codes, dtype=float)[:, None]
    table = spells(replace(sample.sequences, values=values, labels=(tuple(range(size)),)))
    lengths, states = table["length"].to_numpy(), table["state"].array.codes
    return [np.sort(lengths[states == code]) for code in range(size)]


def _tabulated(replicates: list[list[Array]], lengths: Array) -> tuple[Array, Array]:
    """[replicates, spells, ...] the counts of at least each length, and the statistics."""
    counts = [[len(x) - np.searchsorted(x, lengths) for x in each] for each in replicates]
    statistics = [
        [(len(x), x.mean(), x.std(), x[-1]) if len(x) else (0, 0, 0, 0) for x in each]
        for each in replicates
    ]
    return np.array(counts, dtype=float), np.array(statistics, dtype=float)
