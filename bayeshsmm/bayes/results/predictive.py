"""What follows from a posterior draw by draw: log-likelihoods, replicated data, hidden states."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayeshsmm.basics import Array, Params, Seed, whole_number
from bayeshsmm.bayes.results.fitted import Fitted, as_one_draw, for_data
from bayeshsmm.bayes.results.observations import as_numbers, data_groups, observations
from bayeshsmm.bayes.results.posterior import STATES, evenly, has_model, saveable
from bayeshsmm.mle import MLEFit
from bayeshsmm.models.binding import DataSample, check_draws
from bayeshsmm.models.forecasting.residuals import one_step_replicate, steps_of
from bayeshsmm.models.integration import Integrated, sequences_by_level
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.penalty import with_new_individuals
from bayeshsmm.models.simulation import replicates
from bayeshsmm.models.structure import Structure

_UNITS = ("point", "one_step", "sequence")


def _thinned(idata: xr.DataTree, draws: int | None) -> tuple[dict[str, Array], Array]:
    """The chain and draw labels of about `draws` draws in all, and their flat positions."""
    chains, labels = (idata["posterior"][dim].to_numpy() for dim in ("chain", "draw"))
    wanted = None if draws is None else -(-whole_number("draws", draws, 1) // len(chains))
    kept = evenly(len(labels), wanted)
    positions = np.arange(len(chains))[:, None] * len(labels) + kept
    return {"chain": chains, "draw": labels[kept]}, positions.ravel()


def _one_step(fitted: Fitted, params: Params) -> Array:
    running = fitted.scorer.filtered(params)[0].running
    return steps_of(running, fitted.likelihood.binding.layout.ends)


def _by_sequence(fitted: Fitted) -> Callable[[Params], Array]:
    """A sequence that is left out takes with it the effects that no other sequence has."""
    likelihood, alone = fitted.likelihood, {}
    if fitted.scorer is not likelihood:
        return fitted.scorer.per_sequence
    for name, penalty in structure_of(fitted.model).penalties.items() if fitted.model else ():
        if penalty.levels:
            uses = np.bincount(
                sequences_by_level(likelihood, name)[1], minlength=len(penalty.levels)
            )
            alone[name] = penalty.coefficients.free & (uses == 1)
    if not any(map(np.any, alone.values())):
        return likelihood.per_sequence
    scorer = Integrated(likelihood, alone)
    scorer.points = 32
    scorer.per_sequence({name: value.mean(0) for name, value in fitted.draws.items()})
    return scorer.per_sequence


def _renamed(group: xr.Dataset, fitted: Fitted) -> xr.Dataset:
    return group.rename(time=fitted.dim) if "time" in group.dims and fitted.dim != "time" else group


def compute_log_likelihood(
    idata: xr.DataTree,
    unit: str = "one_step",
    *,
    model: Any = None,
    var_name: str | None = None,
    data: Any = None,
    known_states: Any = None,
    covariates: Any = None,
) -> xr.DataTree:
    """Add the group ``log_likelihood``, for `az.loo` and `az.compare`, and return `idata`.

    The states are summed out, and steps at which nothing is observed are left out.

    Parameters
    ----------
    idata
        A posterior.
    unit : {"one_step", "point", "sequence"}
        ``"one_step"`` is log p(y_t | earlier observations). These terms sum to the
        log-likelihood, and `az.loo` on them estimates one-step prediction.
        ``"point"`` is log p(y_t | all other observations), which measures interpolation.
        ``"sequence"`` is the log-likelihood of each sequence, with any random effects that are its
        alone integrated out, as for a new individual. The result's ``unit`` says which.
    model : pm.Model, optional
        The model that was sampled, unless `idata` comes from `fit_posterior`. By default that of
        the ``with`` block.
    var_name : str, optional
        Its `HiddenSemiMarkov` variable, if it has several.
    data, known_states, covariates : optional
        New data. The result is then a new tree, and `idata` is left as it is.

    See Also
    --------
    select, HSMM.loglik

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> idata = bh.fit_posterior(bh.HMM(2, emission=bh.emission.Poisson()), counts, quiet=True)
    >>> bh.compute_log_likelihood(idata)["log_likelihood"]["y"].shape
    (4, 1000, 107)
    """
    if unit not in _UNITS:
        raise ValueError(f"unit must be one of {', '.join(map(repr, _UNITS))}, not {unit!r}.")
    idata, fitted = for_data(idata, model, var_name, data, known_states, covariates)
    leading, positions = _thinned(idata, None)
    if unit == "point" and fitted.scorer is not fitted.likelihood:
        raise ValueError('A new individual has no terms by point. Use unit="one_step".')
    if unit == "point" and fitted.memory:
        raise ValueError(
            "These emissions depend on earlier observations, so one point cannot be left out. "
            'Use unit="one_step" or unit="sequence".'
        )
    terms: Any
    if unit == "sequence":
        dim, axis = "sequence", xr.Dataset(coords={"sequence": fitted.sequences})
        kept = np.diff((fitted.seen | fitted.known).cumsum()[fitted.ends - 1], prepend=0) > 0
        terms = _by_sequence(fitted)
    else:
        fitted = fitted.stepwise()
        dim, axis = "time", fitted.time
        kept = fitted.seen if unit == "point" else fitted.seen | fitted.known
        terms = fitted.likelihood.pointwise if unit == "point" else partial(_one_step, fitted)
    check_draws("Pointwise log-likelihoods", len(positions), int(kept.sum()))
    values = np.empty((*map(len, leading.values()), kept.sum()))
    for row, params in zip(values.reshape(len(positions), -1), fitted.each(positions), strict=True):
        row[:] = terms(params)[kept]
    group = axis.isel({dim: kept}).assign_coords(leading).assign_attrs(unit=unit)
    group = group.assign({fitted.name: ((*leading, dim), values, {"unit": unit})})
    idata["log_likelihood"] = _renamed(group, fitted)
    return idata


def sample_posterior_predictive(
    idata: xr.DataTree,
    draws: int | None = None,
    *,
    unit: str = "sequence",
    random_seed: Seed = None,
    model: Any = None,
    var_name: str | None = None,
    data: Any = None,
    known_states: Any = None,
    covariates: Any = None,
) -> xr.DataTree:
    """Add the group ``posterior_predictive``, for `az.plot_ppc_*`, and return `idata`.

    Each replicate is a new path of the chain with new observations. For a posterior from
    `fit_posterior` it has the lengths, gaps and covariates of the data.

    Parameters
    ----------
    idata
        A posterior.
    draws : int, optional
        How many of its draws to use, evenly spaced and rounded up to the same number from each
        chain. By default all.
    unit : {"sequence", "one_step"}
        With ``"one_step"``, each point is drawn given the real past, as `az.loo_pit` needs.
        Steps with nothing observed are then left out, of ``observed_data`` too.
    random_seed : int or Generator, optional
    model, var_name, data, known_states, covariates : optional
        As for `compute_log_likelihood`.

    See Also
    --------
    check_spells, sample_prior_predictive, forecast

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> idata = bh.fit_posterior(bh.HMM(2, emission=bh.emission.Poisson()), counts, quiet=True)
    >>> bh.sample_posterior_predictive(idata, draws=100)["posterior_predictive"]["y"].shape
    (4, 25, 107)
    """
    if unit not in ("sequence", "one_step"):
        raise ValueError(f'unit must be "sequence" or "one_step", not {unit!r}.')
    rng = np.random.default_rng(random_seed)
    if unit == "sequence" and data is None and not has_model(idata):
        from bayeshsmm.bayes.results.own_model import replicated
        from bayeshsmm.bayes.results.translation import sampled_model

        labels = _thinned(idata, draws)[0]["draw"]
        idata["posterior_predictive"] = replicated(
            sampled_model(model), var_name, idata, labels, rng
        )
        return idata
    idata, fitted = for_data(idata, model, var_name, data, known_states, covariates)
    if fitted.model is None:
        raise ValueError(
            "One-step replicates need the families of bh.sojourn and bh.emission, "
            "with no parameters by time step."
        )
    structure, sample = structure_of(fitted.model), fitted.likelihood.sample
    leading, positions = _thinned(idata, draws)
    check_draws("Replicated data", len(positions), sample.sequences.values.size)
    drawn: Iterator[tuple[DataSample, Array]]
    if unit == "one_step":
        if fitted.scorer is not fitted.likelihood:
            raise ValueError("One-step replicates need individuals that were fitted. Drop unit=.")
        drawn = (
            one_step_replicate(fitted.likelihood, each, rng) for each in fitted.each(positions)
        )
    else:
        sets = [
            with_new_individuals(structure.penalties, each, rng, unknown=True)
            for each in fitted.each(positions)
        ]
        drawn = replicates(
            structure, {k: np.array([x[k] for x in sets]) for k in sets[0]}, sample, rng
        )
    values = replicated_values(structure, sample, drawn, *map(len, leading.values()))
    group = observations(structure, sample.sequences, values, leading)
    if not has_model(idata):  # under the names of the PyMC model
        observed: Any = idata["observed_data"][fitted.name]
        if observed.dims[0] != fitted.dim:  # ArviZ needs the axis of the log-likelihood
            dims = fitted.dim, *observed.dims[1:]
            observed = xr.DataArray(observed.to_numpy(), _renamed(fitted.time, fitted).coords, dims)
            others = idata["observed_data"].to_dataset().drop_vars(fitted.name)
            idata["observed_data"] = others.assign({fitted.name: observed})
        values = (
            group.to_dataarray()
            .transpose(..., "variable")
            .to_numpy()
            .reshape(*map(len, leading.values()), *observed.shape)
        )
        group = xr.Dataset(
            {fitted.name: ((*leading, *observed.dims), values)}, leading | dict(observed.coords)
        )
    elif unit == "one_step" and not (kept := fitted.seen | fitted.known).all():
        # ArviZ needs the same steps in these two groups as in the log-likelihood.
        idata["observed_data"] = data_groups(structure, sample)["observed_data"].isel(time=kept)
        group = group.isel(time=kept)
    idata["posterior_predictive"] = group.assign_attrs(unit=unit)
    return idata


def replicated_values(
    structure: Structure,
    sample: DataSample,
    drawn: Iterator[tuple[DataSample, Array]],
    *counts: int,
) -> Array:
    """[*counts, T, C] the replicates as numbers."""
    shape = sample.sequences.values.shape
    values = np.empty((*counts, *shape))
    for row, (replicate, _) in zip(values.reshape(-1, *shape), drawn, strict=True):
        row[:] = as_numbers(structure, replicate).sequences.values
    return values


def recover_states(
    idata: xr.DataTree | MLEFit,
    draws: int | None = None,
    *,
    paths: int = 0,
    random_seed: Seed = None,
    model: Any = None,
    var_name: str | None = None,
    data: Any = None,
    known_states: Any = None,
    covariates: Any = None,
) -> xr.DataTree:
    """Add the group ``states`` and return `idata`.

    Its ``probability`` (time, state) is that of each state given all the data, averaged over the
    posterior. Its ``path`` (path_draw, time), if asked for, holds exact draws of the hidden path,
    each under another draw of the parameters.

    Parameters
    ----------
    idata
        A posterior. A fit counts as one draw, and gives a new tree.
    draws : int, optional
        How many of its draws to average over. By default all.
    paths : int
        The number of paths to draw.
    random_seed : int or Generator, optional
    model, var_name, data, known_states, covariates : optional
        As for `compute_log_likelihood`.

    See Also
    --------
    plot_states, HSMM.smooth

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> idata = bh.fit_posterior(bh.HMM(2, emission=bh.emission.Poisson()), counts, quiet=True)
    >>> bh.recover_states(idata, draws=100)["states"]["probability"].shape
    (107, 2)
    """
    if isinstance(idata, MLEFit):
        idata, model = as_one_draw(idata)
    idata, fitted = for_data(idata, model, var_name, data, known_states, covariates)
    fitted, rng = fitted.stepwise(), np.random.default_rng(random_seed)
    likelihood, states, steps = fitted.scorer, saveable(fitted.states), len(fitted.seen)
    check_draws("Paths", whole_number("paths", paths, 0), steps)
    positions = _thinned(idata, draws)[1]
    total: Any = 0.0
    for params in fitted.each(positions):
        total += likelihood.smoothed(params)
    # A chain of higher order moves between contexts, whose last digit is the state.
    probability = total.reshape(steps, -1, len(states)).sum(1)
    probability /= probability.sum(1, keepdims=True)
    group = fitted.time.assign(probability=(("time", "state"), probability))
    if paths:
        count, drawn = len(_thinned(idata, None)[1]), np.empty((paths, steps), np.int32)
        for row, params in zip(drawn, fitted.each(np.arange(paths) * count // paths), strict=True):
            row[:] = likelihood.drawn_paths(params, 1, rng)[0] % len(states)
        group["path"] = ("path_draw", "time"), states.to_numpy()[drawn]
    rows = likelihood.sample.sequences if fitted.model else None
    if rows is not None and rows.grouping is not None and steps == len(rows.values):
        group = group.isel(time=rows.table_order).assign_coords(time=group["time"].variable)
    idata[STATES] = _renamed(group.assign_coords(state=states), fitted)
    return idata
