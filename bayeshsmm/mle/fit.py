"""Maximum-likelihood fitting."""

import dataclasses
from typing import Any

import numpy as np

from bayeshsmm.basics import Seed, whole_number
from bayeshsmm.mle import verdict
from bayeshsmm.mle.bootstrap import seed_sequence
from bayeshsmm.mle.maximum import Maximum, find_maximum
from bayeshsmm.mle.penalised_estimates import estimates_of
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.result import MLEFit
from bayeshsmm.mle.run import columns_of
from bayeshsmm.mle.search import Settings
from bayeshsmm.models import Model
from bayeshsmm.models.model import check_fixed, holding, is_penalised, read_data, structure_of


def fit_mle(
    model: Model,
    data: Any,
    *,
    known_states: Any = None,
    covariates: Any = None,
    n_starts: int | None = None,
    max_iter: int = 2000,
    tol: float | None = None,
    method: str = "auto",
    pseudo_count: float = 0.0,
    n_jobs: int | None = 1,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> MLEFit:
    """Fit a model by maximum likelihood.

    Parameters
    ----------
    model
        Values that it gives are the first start, and stay if they are named in its `fixed`.
        It may also be a `pymc.Model`, with no `data`; see :doc:`/pymc`.
    data
        One sequence or many.
    known_states, covariates : optional
        Aligned with the data.
    n_starts : int, optional
        By default 1 for an observed chain or a model with every value given. Otherwise starts
        come in waves of 12, until the best maximum stops rising.
    max_iter : int
        The most iterations from one start.
    tol : float, optional
        Stop when the log-likelihood gains less than this: by default 1e-8, or 1e-12 for an
        observed chain.
    method : {"auto", "em"}
        A few EM steps and a quasi-Newton finish, or plain EM.
    pseudo_count : float
        Under plain EM, added to each expected count of a transition or an emitted symbol.
    n_jobs : int
        Workers, as in joblib, for the starts or for shards of many sequences. The result does
        not depend on it.
    random_seed : int or Generator, optional
    progressbar : bool
        Whether to show one when the fit takes more than two seconds.

    Returns
    -------
    MLEFit
        States keep the labels of the values given. If none are, interchangeable states are in
        ascending order of their emission's mean. Its model holds the start that the fit took.

    See Also
    --------
    MLEFit, fit_posterior, select, interval

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(states=3, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> round(fit.loglik, 4)
    -329.4603
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"fit_mle takes a model, such as bh.HSMM(...), and then data; not {model!r:.60}."
        )
    model, sample = read_data(model, data, known_states, covariates)
    settings = dataclasses.replace(
        _settings(model, max_iter, tol, method, pseudo_count),
        n_starts=n_starts if n_starts is None else whole_number("n_starts", n_starts, 1),
        n_jobs=n_jobs,
    )
    check_fixed(model)
    for part in structure_of(model).emission_parts:
        part.family.check_estimable(sample.sequences)
    # The fit keeps its data, which must not change if the user's array does.
    sequences = dataclasses.replace(sample.sequences, values=sample.sequences.values.copy())
    sample = dataclasses.replace(sample, sequences=sequences)
    with Progress("Fitting", 0, progressbar) as progress:
        found = find_maximum(model, sample, settings, seed_sequence(random_seed), progress)
    return _result(found)


def _settings(
    model: Model, max_iter: int, tol: float | None, method: str, pseudo_count: float
) -> Settings:
    if method not in ("auto", "em"):
        raise ValueError(f'method must be "auto" or "em", not {method!r}.')
    if method == "em" and (model.formulas or is_penalised(model)):
        raise ValueError(
            'Plain EM has no step for the coefficients of a formula or spline. Use method="auto".'
        )
    if pseudo_count and method != "em":
        raise ValueError('pseudo_count belongs to plain EM. Add method="em".')
    if tol is None:
        tol = 1e-8 if structure_of(model).emissions else 1e-12
    if not (tol >= 0 and pseudo_count >= 0):
        raise ValueError(
            f"tol and pseudo_count must be 0 or more, but are {tol} and {pseudo_count}."
        )
    return Settings(whole_number("max_iter", max_iter, 0), tol, method == "em", pseudo_count)


def _result(found: Maximum) -> MLEFit:
    search, runs, symmetry = found.search, found.runs, found.symmetry()
    model, best = search.model, found.labelled(symmetry)
    rivals, last = [], best.loglik
    for run in sorted(runs, key=lambda run: -run.loglik) if structure_of(model).emissions else []:
        if (
            run.converged
            and run.usable
            and run.loglik < last - (0.05 if is_penalised(model) else 1e-3)
        ):
            rivals.append(holding(model, symmetry.matched(run.params, best.params)))
            last = run.loglik
    problem = verdict.problem(search, best)
    notes = [*found.notes, *verdict.remarks(search, best, runs, symmetry), *found.cautions]
    notes += [problem] if problem else []
    if problem or found.cautions:
        verdict.warn(" ".join(notes))
    model = holding(model, best.params)
    return MLEFit(
        model,
        found.loglik,
        bool(best.converged and not problem),
        np.array(best.trace),
        columns_of(runs),
        estimates_of(model, search.likelihood.sample, best.collapsed),
        tuple(rivals),
        tuple(notes),
    )
