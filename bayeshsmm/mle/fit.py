"""Maximum-likelihood fitting."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.families import emission
from bayeshsmm.families.family import whole_number
from bayeshsmm.mle import verdict
from bayeshsmm.mle.bootstrap import seed_sequence
from bayeshsmm.mle.maximum import Maximum, find_maximum
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.result import MLEFit
from bayeshsmm.mle.run import Run
from bayeshsmm.mle.search import Settings
from bayeshsmm.models import Model
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.model import Seed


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
    model, sample = model.read(data, known_states, covariates)
    settings = dataclasses.replace(
        _settings(model, max_iter, tol, method, pseudo_count),
        n_starts=n_starts if n_starts is None else whole_number("n_starts", n_starts, 1),
        n_jobs=n_jobs,
    )
    _check_ready(model, sample)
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
    if method == "em" and model.formulas:
        raise ValueError(
            'Plain EM has no step for the coefficients of a formula. Use method="auto".'
        )
    if pseudo_count and method != "em":
        raise ValueError('pseudo_count belongs to plain EM. Add method="em".')
    if tol is None:
        tol = 1e-8 if model.structure.emissions else 1e-12
    if not (tol >= 0 and pseudo_count >= 0):
        raise ValueError(
            f"tol and pseudo_count must be 0 or more, but are {tol} and {pseudo_count}."
        )
    return Settings(whole_number("max_iter", max_iter, 0), tol, method == "em", pseudo_count)


def _check_ready(model: Model, sample: Sample) -> None:
    for name, parameter in model.structure.parameters.items():
        if parameter.fixed.any() and name not in model.params:
            raise ValueError(f"{name} is named in fixed but has no value. Give it one.")
    for part in model.structure.emissions.parts if model.structure.emissions else []:
        if isinstance(part.family, emission.MvNormal) and part.family.cov is None:
            _check_channels(part.family.encode(sample.sequences, 0), part.family.channels)


def _check_channels(rows: np.ndarray, channels: tuple[Any, ...]) -> None:
    """Refuse columns whose covariance is singular in every state."""
    complete = rows[~np.isnan(rows).any(1)]
    for c, channel in enumerate(channels):
        if np.isnan(rows[:, c]).all():
            raise ValueError(f"The column {channel!r} has no values. Drop it.")
        centred = complete[:, : c + 1] - complete[:1, : c + 1]
        scaled = centred / (np.linalg.norm(centred, axis=0) + 1e-300)
        if len(complete) > 10 * len(channels) and np.linalg.matrix_rank(scaled, tol=1e-10) <= c:
            raise ValueError(
                f"The column {channel!r} is constant, or follows from those before it, so no "
                "covariance can be estimated. Drop it."
            )


def _status(run: Run) -> str:
    if not run.usable:
        return "collapsed" if run.collapsed else "impossible"
    return "converged" if run.converged else "stopped"


def _result(found: Maximum) -> MLEFit:
    search, runs, symmetry = found.search, found.runs, found.symmetry()
    model, best = search.model, found.labelled(symmetry)
    rivals, last = [], best.loglik
    for run in sorted(runs, key=lambda run: -run.loglik) if model.structure.emissions else []:
        if run.converged and run.usable and run.loglik < last - 1e-3:
            rivals.append(model.holding(symmetry.matched(run.params, best.params)))
            last = run.loglik
    problem = verdict.problem(search, best)
    notes = [*found.notes, *verdict.remarks(search, best, runs, symmetry), *found.cautions]
    notes += [problem] if problem else []
    if problem or found.cautions:
        verdict.warn(" ".join(notes))
    starts = pd.DataFrame(
        [(run.loglik, run.iterations, _status(run)) for run in runs],
        pd.RangeIndex(len(runs), name="start"),
        ["loglik", "iterations", "status"],
    )
    return MLEFit(
        model.holding(best.params),
        best.loglik,
        bool(best.converged and not problem),
        np.array(best.trace),
        starts,
        search.likelihood.sample,
        tuple(rivals),
        tuple(notes),
        best.collapsed,
    )
