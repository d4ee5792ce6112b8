"""Bayesian fitting: good starts, NUTS, aligned labels and a check of the result."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayeshsmm.bayes import posterior
from bayeshsmm.bayes.builder import read
from bayeshsmm.bayes.landscape import Landscape
from bayeshsmm.bayes.nuts import Chains, PeakSampler, with_pymc
from bayeshsmm.bayes.observations import as_numbers, observations
from bayeshsmm.bayes.predictive import compute_log_likelihood
from bayeshsmm.families.family import whole_number
from bayeshsmm.mle import FitWarning
from bayeshsmm.models import Model
from bayeshsmm.models.binding import check_draws
from bayeshsmm.models.model import Seed
from bayeshsmm.models.packing import sample_to_dataset
from bayeshsmm.models.parameter import Params

_DRAWS, _TUNE = 1000, 200
_MOST_R_HAT, _LEAST_ESS_PER_CHAIN = 1.01, 100
#: The targets of the acceptance rate: for a normal posterior, any other, and after divergences.
_ACCEPTANCE = (0.8, 0.9, 0.97, 0.995)
_OWN_OPTIONS = {"cores", "progressbar", "quiet", "target_accept", "compile_kwargs", "nuts_sampler"}


def fit_posterior(
    model: Model,
    data: Any,
    *,
    priors: Mapping[str, Any] | None = None,
    known_states: Any = None,
    covariates: Any = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    random_seed: Seed = None,
    **sample_kwargs: Any,
) -> xr.DataTree:
    """Draw from the posterior by NUTS, with the hidden states summed out.

    Chains start around the best mode, and at any rival of similar mass. If a run diverges or mixes
    poorly it is repeated with smaller steps or more draws, unless the call sets those; a problem
    that remains is a `FitWarning`.

    Parameters
    ----------
    model
        Values that it gives are where the search for the mode starts, and stay if they are named
        in its `fixed`.
    data
        One sequence or many.
    priors : dict, optional
        Unnamed PyMC distributions by parameter: ``{"emission_mu": pm.Normal.dist(0, 5)}``. The
        defaults are weak and scaled to the data; `priors_of` shows them.
    known_states, covariates : optional
        Aligned with the data.
    draws, tune : int, optional
        For each chain: by default 1000 and 200. A posterior that is far from normal gets a short
        pilot run as well.
    chains : int
    random_seed : int or Generator, optional
    **sample_kwargs
        Those of `pm.sample`, such as `cores`, `progressbar`, `target_accept` and `nuts_sampler`.

    Returns
    -------
    DataTree
        For ArviZ. It carries the model and the data. States keep the labels of the values given;
        if none are, interchangeable states are in ascending order of their emission's mean.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> model = bh.HMM(2, emission=bh.emission.Poisson())
    >>> idata = bh.fit_posterior(model, counts)  # doctest: +SKIP
    """
    model, sample = read(model, data, priors, known_states, covariates)
    structure, rng = model.structure, np.random.default_rng(random_seed)
    plan = {
        "draws": _DRAWS if draws is None else whole_number("draws", draws, 1),
        "tune": _TUNE if tune is None else whole_number("tune", tune, 1),
    }
    size = sum(parameter.active.size for parameter in structure.parameters.values())
    check_draws("The parameters", whole_number("chains", chains, 1) * sum(plan.values()), size)
    options = dict(sample_kwargs)
    for name in options.keys() & {"var_names", "return_inferencedata", "model", "trace"}:
        raise TypeError(f"fit_posterior has no {name}=. Use pm.sample with bh.build_model.")
    checked = options.pop("compute_convergence_checks", True)
    pointwise = (options.pop("idata_kwargs", None) or {}).get("log_likelihood")
    own_sampler = options.keys() <= _OWN_OPTIONS and options.get("nuts_sampler") in (None, "nutpie")
    mode = (options.get("compile_kwargs") or {}).get("mode")
    landscape = Landscape(model, sample, priors or {}, rng, mode)
    peaks = landscape.peaks[:chains]
    counts = [chains - len(peaks) + 1] + [1] * (len(peaks) - 1)
    if own_sampler:
        samplers = [
            PeakSampler(landscape.density, *each, rng) for each in zip(peaks, counts, strict=True)
        ]
        run, params = _until_sound(landscape, samplers, plan, draws is None, options)
    else:
        plan["tune"] = 1000 if tune is None else tune  # these samplers learn the scales themselves
        run = with_pymc(landscape.density, peaks[:1] * counts[0] + peaks[1:], rng, **plan | options)
        params = landscape.aligned(run.points)
    idata = _result(landscape, run, params, checked)
    return compute_log_likelihood(idata) if pointwise else idata


def _until_sound(
    landscape: Landscape,
    samplers: list[PeakSampler],
    plan: dict[str, int],
    may_lengthen: bool,
    options: dict[str, Any],
) -> tuple[Chains, Params]:
    """Sample, and again with smaller steps or more draws while that is needed and allowed."""
    targets = list(_ACCEPTANCE[0 if all(sampler.normal for sampler in samplers) else 1 :])
    targets = [options["target_accept"]] if "target_accept" in options else targets
    shown: dict[str, Any] = {
        "cores": options.get("cores"),
        "progress_bar": bool(options.get("progressbar", True)) and not options.get("quiet"),
    }
    lengthenings = 2 * may_lengthen
    while True:
        run = Chains.joined([s.run(**plan, target_accept=targets[0], **shown) for s in samplers])
        params, chains = landscape.aligned(run.points), len(run.points)
        r_hat, ess, _ = landscape.mixing(params, chains)
        slow = r_hat > _MOST_R_HAT or ess < _LEAST_ESS_PER_CHAIN * chains
        if run.divergences and len(targets) > 1:
            targets.pop(0)
            landscape.notes.append(
                f"A run had {run.divergences} divergences, and was repeated with "
                f"target_accept={targets[0]}."
            )
        elif slow and lengthenings and r_hat < 1.2:
            plan, lengthenings = {key: 2 * value for key, value in plan.items()}, lengthenings - 1
            landscape.notes.append(
                f"A run had R-hat {r_hat:.3f} and bulk ESS {ess:.0f}, and was repeated with "
                f"{plan['draws']} draws."
            )
        else:
            return run, params


def _problems(landscape: Landscape, run: Chains, params: Params) -> list[str]:
    chains, problems = len(run.points), []
    r_hat, ess, worst = landscape.mixing(params, chains)
    best, *rivals = landscape.peaks
    if rivals:
        shares = ", ".join(f"{np.exp(peak.log_mass - best.log_mass):.2g}" for peak in rivals)
        started = min(len(rivals), chains - 1)
        found = (
            f"The posterior has rival modes with about {shares} times the mass of the best, and "
            f"the last {started} of {chains} chains started there."
        )
        if not r_hat <= _MOST_R_HAT:
            problems.append(
                f"{found} The share of draws in each mode is not its probability. Look at the "
                "chains one by one, and try fewer states or firmer priors."
            )
        else:
            landscape.notes.append(f"{found} The chains mixed.")
    if (r_hat > _MOST_R_HAT and run.points.shape[1] >= _DRAWS // 2) or r_hat > 1.1:
        problems.append(
            f"The chains disagree: R-hat is {r_hat:.3f} for {worst}, and the least bulk ESS is "
            f"{ess:.0f}. Take more draws, or simplify the model."
        )
    if run.divergences:
        problems.append(
            f"{run.divergences} draws diverged. Raise target_accept, or use firmer priors."
        )
    return problems


def _result(landscape: Landscape, run: Chains, params: Params, checked: bool) -> xr.DataTree:
    model, sample, built = landscape.model, landscape.sample, landscape.built
    problems = _problems(landscape, run, params)
    for problem in problems if checked else []:
        warnings.warn(problem, FitWarning, stacklevel=3)
    dataset = posterior.as_dataset(model.structure, params, len(run.points))
    dataset.attrs = {
        posterior.MODEL: json.dumps(model.to_dict()),
        posterior.PRIORS: json.dumps({name: prior.text for name, prior in built.priors.items()}),
        posterior.PRIOR_CLASSES: json.dumps(built.classes),
        "notes": "\n".join(landscape.notes + problems),
    }
    numbers = as_numbers(model.structure, sample).sequences.values
    groups = {
        "posterior": dataset,
        "sample_stats": run.stats,
        "observed_data": observations(model.structure, sample.sequences, numbers, {}),
        posterior.SAMPLE: sample_to_dataset(sample).copy(deep=True),
    }
    return xr.DataTree.from_dict(groups)
