"""What a fit has to tell its user."""

import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bayeshsmm.basics import Params, one_draw
from bayeshsmm.data.symbols import listed
from bayeshsmm.mle import diagnosis
from bayeshsmm.mle.run import Run
from bayeshsmm.mle.search import Search
from bayeshsmm.models.labels import Symmetry


class FitWarning(UserWarning):
    """A fit ended in a way that its user must know about.

    The message names the cause and a remedy. It is also kept in the result's notes.

    See Also
    --------
    fit_mle, fit_posterior

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=bh.FitWarning):
    ...     fit = bh.fit_mle(bh.MarkovChain(), "AABABBAB")  # raises if there is a problem
    >>> fit.converged
    True
    """


def warn(text: str) -> None:
    """Issue a `FitWarning` at the user's own line."""
    package = str(Path(__file__).parents[1])
    warnings.warn(text, FitWarning, skip_file_prefixes=(package,), stacklevel=2)


def _named(search: Search, positions: Iterable[int]) -> str:
    return listed(search.model.states[i] for i in positions)


def collapsed_states(symmetry: Symmetry, run: Run, reference: Params) -> tuple[int, ...]:
    """A run's collapsed states, under the labels of `reference`."""
    if not run.collapsed:
        return ()
    order = symmetry.matching(one_draw(run.params), reference)
    return tuple(np.flatnonzero(np.isin(order[0], run.collapsed)).tolist())


def problem(search: Search, best: Run) -> str | None:
    """Why the best run is no maximum that can be used, if it is not."""
    likelihood, settings = search.likelihood, search.settings
    if best.collapsed:
        return (
            f"The variance of state {_named(search, best.collapsed)} collapsed from every start: "
            "it sits on one value or a few, where the likelihood has no maximum. Fix or share its "
            "scale, use fewer states or components, or use fit_posterior."
        )
    if not (best.iterations and settings.tol):
        return None if best.converged or not settings.tol else _unfinished(best, settings.max_iter)
    empty, alike = diagnosis.unused_states(likelihood, best)
    if empty:
        return (
            f"The state {_named(search, empty)} holds no observation, so its parameters are not "
            "estimated. Use fewer states, or start it nearer the data."
        )
    if alike:
        return (
            f"The states {_named(search, alike)} ended with identical emissions. Start them "
            "apart, or use fewer states."
        )
    if runaway := diagnosis.runaway_coefficients(likelihood, best.params):
        parameters = likelihood.structure.parameters
        entries = [
            parameters[name].label(tuple(index))
            for name, signs in runaway.items()
            for index in np.argwhere(signs)
        ]
        return (
            f"The coefficients {listed(entries, 4)} run off to infinity: at some values of the "
            "covariates their parameter is on its boundary, so no finite ones are best. Use fewer "
            "terms, merge rare levels, or use fit_posterior."
        )
    return None if best.converged else _unfinished(best, settings.max_iter)


def _unfinished(run: Run, max_iter: int) -> str:
    if run.iterations >= max_iter:
        return (
            f"The fit did not converge in {run.iterations} iterations. Raise max_iter, or "
            "simplify the model."
        )
    return (
        f"The fit did not converge: after {run.iterations} iterations no step gains, though the "
        "likelihood still has a slope. A parameter is running off to the end of its range. Use "
        "another family, fix the parameter, or use fit_posterior."
    )


def cautions(search: Search, best: Run) -> list[str]:
    """What the data have against the model, however well it was fitted."""
    if not (best.usable and diagnosis.cap_binds(search.likelihood, best.params, best.loglik)):
        return []
    return [
        "The data hold stays longer than max_duration, which the fit had to break up, so its "
        "stays are too short. Raise max_duration, or use a parametric law."
    ]


def remarks(search: Search, best: Run, runs: list[Run], symmetry: Symmetry) -> list[str]:
    """What is worth knowing, and no cause for a warning."""
    found = []
    long = diagnosis.endless_states(search.likelihood, best.params)[0]
    if long.any() and not search.likelihood.structure.markov:
        found.append(
            f"The stays in state {_named(search, np.flatnonzero(long))} are hardly seen to end, "
            "so the data do not bound their mean. Make the state absorbing, fix its law, or use "
            "fit_posterior."
        )
    discarded = Counter(i for run in runs for i in collapsed_states(symmetry, run, best.params)[:1])
    if discarded and not best.collapsed:
        found.append(
            f"{discarded.total()} of {len(runs)} starts were discarded because the variance of a "
            f"state (nearest to state {_named(search, discarded)}) collapsed."
        )
    return found
