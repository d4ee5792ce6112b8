"""Choosing among models."""

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, Seed
from bayeshsmm.mle.bootstrap import replicated, seed_sequence
from bayeshsmm.mle.fit import fit_mle
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.result import MLEFit
from bayeshsmm.mle.verdict import FitWarning, warn
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample, without_lags
from bayeshsmm.models.model import (
    is_penalised,
    read_data,
    structure_of,
    takes_covariates,
    values_of,
)
from bayeshsmm.models.penalty import with_new_individuals
from bayeshsmm.models.recording import recording_of
from bayeshsmm.models.simulation import resample


def _stays_counted(model: Model, _: DataSample) -> Any:
    return structure_of(model).drop_last, structure_of(model).start == engine.CENSORED


def _columns(sample: DataSample) -> list[int]:
    """Each column by a number that follows from its values, as it may have no name."""
    return [hash(column.tobytes()) for column in np.nan_to_num(sample.sequences.values).T]


def _columns_used(_: Model, sample: DataSample) -> Any:
    return frozenset(_columns(sample))


def _columns_of_probabilities(model: Model, sample: DataSample) -> int:
    emissions = structure_of(model).emissions
    return sum(part.family.discrete for part in emissions.parts) if emissions else 1


_LIKE_WITH_LIKE = [
    (_stays_counted, "they leave out different stays. Give all the same first= and last=."),
    (_columns_used, "they are of different columns. Give every model a law for the same ones."),
    (
        _columns_of_probabilities,
        "some are probabilities and others densities. Use families of one kind; one of your own "
        "for whole numbers must say so, with discrete = True.",
    ),
]


def _on_equal_terms(
    models: list[Model], data: Any, known_states: Any, covariates: Any
) -> list[tuple[Model, DataSample]]:
    """Each model with the data, all conditioned on the same first symbols."""
    if not models:
        raise ValueError("There are no models to compare. Give a list or a dict of them.")
    takes = list(map(takes_covariates, models))
    read = [
        read_data(model, data, known_states, covariates if own or not any(takes) else None)
        for model, own in zip(models, takes, strict=True)
    ]
    for aspect, remedy in _LIKE_WITH_LIKE:
        if len({aspect(*each) for each in read}) > 1:
            raise ValueError(f"These likelihoods cannot be compared: {remedy}")
    structures = [structure_of(model) for model, _ in read]
    if any(each.memory for each in structures) and not all(each.emissions for each in structures):
        raise ValueError(
            "Markov emissions and lags condition on the first points and an observed chain does "
            "not, so their likelihoods differ in kind. For the chain, use an HMM with one state "
            "and Markov emissions."
        )
    order = max([0, *(part.family.memory for each in structures for part in each.emission_parts)])
    left_out: dict[int, Any] = defaultdict(bool)
    for structure, (_, sample) in zip(structures, read, strict=True):
        for column, out in zip(_columns(sample), without_lags(structure, sample).T, strict=True):
            left_out[column] |= out

    def conditioned(sample: DataSample) -> DataSample:
        out = np.column_stack([left_out[column] for column in _columns(sample)])
        return dataclasses.replace(sample, conditioned=order, left_out=out if out.any() else None)

    return [(model, conditioned(sample)) for model, sample in read]


def _fitted(
    task: tuple[Model, DataSample], seed: Seed, options: dict[str, Any]
) -> tuple[MLEFit, bool]:
    """A fit, and whether it would have warned."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as seen:
        fit = fit_mle(*task, random_seed=seed, progressbar=False, **options)
    return fit, any(each.category is FitWarning for each in seen)


def _name(model: Model) -> str:
    structure = structure_of(model)
    parts = [
        f"{len(structure.states)} states",
        *dict.fromkeys(type(p.family).__name__ for p in structure.parts),
    ]
    memory = max([0, *(part.family.memory for part in structure.emission_parts)])
    parts += [f"order {max(memory, structure.order)}"] * (memory > 0 or structure.order > 1)
    return f"{type(model).__name__}({', '.join([*parts, *model.formulas.values()])})"


class Selection(pd.DataFrame):
    """A table of criteria, with the `fits` by the names of its rows."""

    _metadata = ["fits"]
    fits: dict[Any, MLEFit]


def select(
    models: Sequence[Model] | Mapping[Any, Model],
    data: Any,
    *,
    known_states: Any = None,
    covariates: Any = None,
    n_jobs: int | None = 1,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> Selection:
    """Fit each model, and tabulate log-likelihood, AIC and BIC in the order given.

    Models with different lags, or `Markov` emissions of different orders, are all conditioned on
    the same points. Likelihoods of different data, or that leave out different stays, are refused.

    Parameters
    ----------
    models : list or dict
        The keys of a dict name the rows.
    data
        One sequence or many; see :doc:`/data`.
    known_states : optional
        Shaped like the data, and missing where the state is not known.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.
    n_jobs : int
        The number of workers, as in joblib.
    random_seed : int or Generator, optional
    progressbar : bool
        Whether to show one when the work takes more than two seconds.
    **options
        For `fit_mle`.

    Returns
    -------
    DataFrame
        A row for each model. Its attribute ``fits`` has each `MLEFit` by that name.

    See Also
    --------
    likelihood_ratio_test, fit_mle, compute_log_likelihood

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> models = {k: bh.HMM(k, emission=bh.emission.Poisson()) for k in (1, 2)}
    >>> bh.select(models, counts, random_seed=1)["aic"].round(1).to_dict()
    {1: 785.8, 2: 692.6}
    """
    listed = list(models.values() if isinstance(models, Mapping) else models)
    tasks, pool, fits = _on_equal_terms(listed, data, known_states, covariates), Pool(n_jobs), []
    seeds = seed_sequence(random_seed).spawn(len(tasks))
    with Progress("Fitting", len(tasks), progressbar) as progress:
        work = [(pool.share(task), seed, options) for task, seed in zip(tasks, seeds, strict=True)]
        for fit, warned in progress.counted(pool.starmap(_fitted, work)):
            if warned and fit.converged:  # the table does not show it
                warn(f"{_name(fit.model)}: {' '.join(fit.notes)}")
            fits.append(fit)
    names = list(models) if isinstance(models, Mapping) else [_name(model) for model, _ in tasks]
    if len(set(names)) < len(names):
        names = [f"{k}: {name}" for k, name in enumerate(names)]
    index = pd.Index(names, name="model", tupleize_cols=False)
    penalised = ["edf", "marginal_loglik"] * any(is_penalised(fit.model) for fit in fits)
    columns = "loglik", "n_parameters", *penalised, "aic", "bic", "converged"
    table = pd.DataFrame({name: [getattr(fit, name) for fit in fits] for name in columns}, index)
    table = table.assign(
        delta_aic=table.aic - table.aic.min(), delta_bic=table.bic - table.bic.min()
    )
    found = Selection(table)
    found.fits = dict(zip(names, fits, strict=True))
    return found


@dataclass(frozen=True, eq=False)
class LikelihoodRatioTest:
    """Twice the gain in log-likelihood, and the share of replicates that reach it."""

    statistic: float
    p_value: float
    replicates: Array = field(repr=False)
    null: MLEFit = field(repr=False)
    alternative: MLEFit = field(repr=False)


def _statistic(shared: Any, seed: np.random.SeedSequence) -> float:
    truth, tasks, options, recording = shared
    rng = np.random.default_rng(seed)
    tables = [sample.covariates for _, sample in tasks if sample.covariates is not None]
    table = pd.concat(tables, axis=1) if tables else None
    table = None if table is None else table.loc[:, ~table.columns.duplicated()]
    like = dataclasses.replace(tasks[0][1], covariates=table)
    params = with_new_individuals(structure_of(truth).penalties, values_of(truth), rng)
    drawn = resample(structure_of(truth), params, like, rng, recording)[0]
    null, alternative = (_fitted((model, drawn), rng, options)[0] for model, _ in tasks)
    return 2 * (alternative.marginal_loglik - null.marginal_loglik)


def likelihood_ratio_test(
    null: Model,
    alternative: Model,
    data: Any,
    *,
    n: int = 199,
    known_states: Any = None,
    covariates: Any = None,
    n_jobs: int | None = 1,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> LikelihoodRatioTest:
    """Test one model against a larger one by the parametric bootstrap.

    The chi-squared law does not hold for the number of states or on a boundary. Both models are
    fitted to data sets drawn from the fitted null, just as to the data.

    Parameters
    ----------
    null
        The smaller model.
    alternative
        The larger one.
    data
        One sequence or many; see :doc:`/data`.
    n : int
        The number of data sets.
    known_states : optional
        Shaped like the data, and missing where the state is not known.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.
    n_jobs : int
        The number of workers, as in joblib.
    random_seed : int or Generator, optional
    progressbar : bool
        Whether to show one when the work takes more than two seconds.
    **options
        For `fit_mle`.

    Returns
    -------
    LikelihoodRatioTest
        With the `statistic`, twice the gain in log-likelihood, and its `p_value`.

    See Also
    --------
    select

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> wet = bh.datasets.load("seattle_weather")["precipitation"] > 0
    >>> null = bh.SemiMarkovChain(sojourn=bh.sojourn.Geometric())
    >>> wider = bh.SemiMarkovChain(sojourn=bh.sojourn.NegativeBinomial())
    >>> test = bh.likelihood_ratio_test(null, wider, wet, n=19, random_seed=1)
    >>> round(test.statistic, 1), test.p_value
    (53.4, 0.05)
    """
    tasks = _on_equal_terms([null, alternative], data, known_states, covariates)
    rng, options = np.random.default_rng(random_seed), {"tol": 1e-5} | options
    small, large = (
        fit_mle(*task, random_seed=rng, progressbar=progressbar, **options) for task in tasks
    )
    recording = recording_of(structure_of(small.model), values_of(small.model), small.sample)
    shared = small.model, tasks, options, recording
    replicates = np.array(replicated(_statistic, shared, n, n_jobs, rng, progressbar))
    statistic = 2 * (large.marginal_loglik - small.marginal_loglik)
    p_value = (1 + int((replicates >= statistic - 1e-4).sum())) / (n + 1)
    return LikelihoodRatioTest(statistic, p_value, replicates, small, large)
