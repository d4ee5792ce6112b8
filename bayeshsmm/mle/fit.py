"""Maximum-likelihood fitting."""

import dataclasses
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.data.symbols import listed
from bayeshsmm.families import emission
from bayeshsmm.families.family import whole_number
from bayeshsmm.mle.bootstrap import seed_sequence
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.result import MLEFit
from bayeshsmm.mle.run import Run, best_of, twins
from bayeshsmm.mle.search import Search, Settings
from bayeshsmm.models import Model
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.derived import derive
from bayeshsmm.models.labels import Symmetry
from bayeshsmm.models.model import Seed


class FitWarning(UserWarning):
    """A fit ended in a way that its user must know about."""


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
        ascending order of their emission's mean.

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
    settings = _settings(model, max_iter, tol, method, pseudo_count)
    _check_ready(model, sample)
    # The fit keeps its data, which must not change if the user's array does.
    sequences = dataclasses.replace(sample.sequences, values=sample.sequences.values.copy())
    search = Search(model, dataclasses.replace(sample, sequences=sequences), settings)
    seed, notes = seed_sequence(random_seed), []
    searching = n_starts is None and bool(model.unset and model.structure.emissions)
    count = whole_number("n_starts", 1 if n_starts is None else n_starts, 1)
    with Progress("Fitting", 0, progressbar) as progress:
        runs = [] if searching else search.runs(range(count), seed, n_jobs, progress)
        lone = len(runs) == 1 and runs[0].converged and not settings.plain_em
        if lone and twins(search.likelihood, runs[0].params):
            notes.append("The start given ended with identical states, so others were tried.")
            searching = True
        if searching:
            runs = search.waves(runs, seed, n_jobs, progress)
    return _result(search, runs, notes)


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
    if np.isnan(sample.sequences.values).all() and sample.known is None:
        raise ValueError("Every observation is missing, so there is nothing to fit.")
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


def _result(search: Search, runs: list[Run], notes: list[str]) -> MLEFit:
    model, likelihood, best = search.model, search.likelihood, best_of(runs)
    structure, sample = model.structure, likelihood.sample
    if not np.isfinite(best.loglik):
        likelihood.tables(best.params)  # raises if it was the table's size that stood in the way
        raise likelihood.impossible(best.params)
    params, rivals, problem = best.params, [], None
    if structure.emissions and (len(runs) > 1 or model.unset):
        symmetry = Symmetry(structure, params, sample.known)
        given = [name for name in model.params if structure.parameters[name].free.any()]
        if not given:
            params = symmetry.in_standard_order(params)
        elif best is not runs[0]:
            params = symmetry.matched(params, runs[0].params | dict(model.params))
        last = best.loglik
        for run in sorted(runs, key=lambda run: -run.loglik):
            if run.converged and run.usable and run.loglik < last - 1e-3:
                rivals.append(model.holding(symmetry.matched(run.params, params)))
                last = run.loglik
    collapsed = _collapsed_states(search, best, params)
    same = twins(likelihood, params) if best.converged else None
    if collapsed:
        problem = (
            f"The variance of state {listed(structure.states[i] for i in collapsed)} collapsed "
            "from every start: it sits on one value or a few, where the likelihood has no maximum. "
            "Fix its scale, use fewer states, or use fit_posterior."
        )
    elif same:
        problem = (
            f"The states {listed(structure.states[i] for i in same)} ended with identical "
            "emissions. Start them apart, or use fewer states."
        )
    elif not best.converged and search.settings.tol > 0:
        problem = (
            f"The fit did not converge in {best.iterations} iterations. Raise max_iter, or "
            "simplify the model."
        )
    if endless := _endless_states(search, params):
        notes.append(
            f"The stays in state {listed(endless)} are hardly seen to end: their estimated mean is "
            "longer than the data. Make the state absorbing, fix its law, or use fit_posterior."
        )
    discarded = Counter(i for run in runs for i in _collapsed_states(search, run, params)[:1])
    if discarded and not collapsed:
        notes.append(
            f"{discarded.total()} of {len(runs)} starts were discarded because the variance of a "
            f"state (nearest to state {listed(structure.states[i] for i in discarded)}) collapsed."
        )
    if problem:
        notes.append(problem)
        warnings.warn(
            " ".join(notes),
            FitWarning,
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
            stacklevel=2,
        )
    starts = pd.DataFrame(
        [(run.loglik, run.iterations, _status(run)) for run in runs],
        pd.RangeIndex(len(runs), name="start"),
        ["loglik", "iterations", "status"],
    )
    return MLEFit(
        model.holding(params),
        best.loglik,
        bool(best.converged and not problem),
        np.array(best.trace),
        starts,
        sample,
        tuple(rivals),
        tuple(notes),
        collapsed,
    )


def _endless_states(search: Search, params: dict[str, Any]) -> list[Any]:
    """The states that can be left, but whose mean stay is longer than all the data."""
    structure, likelihood = search.model.structure, search.likelihood
    if structure.stays is None:
        return []
    means = derive(structure, likelihood.chain_values(params), ["mean_sojourn"])["mean_sojourn"]
    endless = structure.can_end & (means.min(0) > len(likelihood.sample.sequences.values))
    return [structure.states[i] for i in np.flatnonzero(endless)]


def _collapsed_states(search: Search, run: Run, reference: dict[str, Any]) -> tuple[int, ...]:
    """A run's collapsed states, under the labels of `reference`."""
    if not run.collapsed:
        return ()
    symmetry = Symmetry(search.model.structure, reference, search.likelihood.sample.known)
    order = symmetry.matching({name: value[None] for name, value in run.params.items()}, reference)[
        0
    ]
    return tuple(np.flatnonzero(np.isin(order, run.collapsed)).tolist())
