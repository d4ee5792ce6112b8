"""Bayesian fitting: good starts, NUTS, aligned labels and a check of the result."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayeshsmm.basics import Seed, whole_number
from bayeshsmm.bayes.builder import read, rough_maximum
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.results.observations import data_groups, draw_groups
from bayeshsmm.bayes.results.predictive import compute_log_likelihood
from bayeshsmm.bayes.sampling.nuts import Chains, ModeSampler, with_pymc
from bayeshsmm.bayes.sampling.target import LOG_PRIOR, Target
from bayeshsmm.mle import verdict
from bayeshsmm.models import Model
from bayeshsmm.models.binding import check_draws
from bayeshsmm.models.model import structure_of

_DRAWS, _TUNE = 1000, 200
_MOST_R_HAT, _LEAST_ESS_PER_CHAIN = 1.01, 100
#: The rates of the acceptance rate. Each sign of a hard posterior moves on to the next: that it
#: is not normal, each rival mode, and a run with divergences.
_ACCEPTANCE = (0.8, 0.9, 0.97, 0.995)
_OWN_OPTIONS = {"cores", "progressbar", "quiet", "target_accept", "compile_kwargs", "nuts_sampler"}
_REFUSED = {"var_names", "return_inferencedata", "model", "trace"}
#: The share of trajectories that the limit on their length may end.
_MOST_CUT_SHORT = 0.05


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

    See Also
    --------
    fit_mle, compare_estimates, sample_prior_predictive, build_model

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> idata = bh.fit_posterior(bh.HMM(2, emission=bh.emission.Poisson()), counts, quiet=True)
    >>> idata["posterior"]["emission_mu"].shape
    (4, 1000, 2)
    """
    model, sample = read(model, data, priors, known_states, covariates)
    rng, options = np.random.default_rng(random_seed), dict(sample_kwargs)
    plan = {
        "draws": _DRAWS if draws is None else whole_number("draws", draws, 1),
        "tune": _TUNE if tune is None else whole_number("tune", tune, 1),
    }
    size = sum(parameter.active.size for parameter in structure_of(model).parameters.values())
    check_draws("The parameters", whole_number("chains", chains, 1) * sum(plan.values()), size)
    if not structure_of(model).n_free:
        raise ValueError("This model has no parameter left to sample. Use its loglik.")
    checked = options.pop("compute_convergence_checks", True)
    extras = dict(options.pop("idata_kwargs", None) or {})
    compiling = options.get("compile_kwargs") or {}
    pointwise = extras.pop("log_likelihood", False)
    for name in [*options.keys() & _REFUSED, *(f"idata_kwargs[{key!r}]" for key in extras)]:
        raise TypeError(f"fit_posterior has no {name}=. Use pm.sample with bh.build_model.")
    groups = data_groups(structure_of(model), sample)  # now: later, a failure would lose the draws
    shown = bool(options.get("progressbar", True)) and not options.get("quiet")
    found = rough_maximum(model, sample, rng, shown)
    target, notes = Target(found, priors or {}, compiling.get("mode")), list(found.notes)
    modes = target.modes[:chains]
    counts = [chains - len(modes) + 1] + [1] * (len(modes) - 1)
    plain = options.keys() <= _OWN_OPTIONS and compiling.keys() <= {"mode"}
    if plain and options.get("nuts_sampler") in (None, "nutpie") and not target.whole:
        samplers = [ModeSampler(target, *each, rng) for each in zip(modes, counts, strict=True)]
        settings = {"cores": options.get("cores"), "progress_bar": shown}
        run = _until_sound(target, samplers, plan | settings, draws is None, options, notes)
    else:
        plan["tune"] = 1000 if tune is None else tune  # these samplers learn the scales themselves
        run = _aligned(target, with_pymc(target, modes, counts, rng, **plan | options))
    problems = _problems(target, run, notes)
    for problem in found.cautions + (problems if checked else []):
        verdict.warn(problem)
    idata = _result(target, run, groups, notes + found.cautions + problems)
    return compute_log_likelihood(idata) if pointwise else idata


def _aligned(target: Target, run: Chains, recentre: bool = True) -> Chains:
    params = target.aligned(run.params, recentre)
    return Chains(params, run.stats, run.warmup and _aligned(target, run.warmup, False))


def _until_sound(
    target: Target,
    samplers: list[ModeSampler],
    plan: dict[str, Any],
    may_lengthen: bool,
    options: dict[str, Any],
    notes: list[str],
) -> Chains:
    """Sample, and again with smaller steps or more draws while that is needed and allowed."""
    skewed = not all(sampler.normal for sampler in samplers)
    rates = list(_ACCEPTANCE[skewed + min(len(target.modes) - 1, 2) :])
    rates = [options["target_accept"]] if "target_accept" in options else rates
    lengthenings = 2 * may_lengthen
    while True:
        run = _aligned(
            target, Chains.joined([s.run(**plan, target_accept=rates[0]) for s in samplers])
        )
        r_hat, ess, _ = target.mixing(run.params, run.count)
        slow = r_hat > _MOST_R_HAT or ess < _LEAST_ESS_PER_CHAIN * run.count
        if (divergences := run.total("diverging")) and len(rates) > 1:
            rates.pop(0)
            notes.append(
                f"A run had {divergences} divergences, and was repeated with "
                f"target_accept={rates[0]}."
            )
        elif slow and lengthenings and r_hat < 1.2:
            plan = plan | {k: 2 * plan[k] for k in ("draws", "tune")}
            lengthenings = lengthenings - 1
            notes.append(
                f"A run had R-hat {r_hat:.3f} and bulk ESS {ess:.0f}, and was repeated with "
                f"{plan['draws']} draws."
            )
        else:
            return run


def _problems(target: Target, run: Chains, notes: list[str]) -> list[str]:
    """What is wrong with a run. What is only worth knowing is added to `notes`."""
    r_hat, ess, worst = target.mixing(run.params, run.count)
    (best, *rivals), draws, problems = target.modes, run.stats.sizes["draw"], []
    if rivals:
        shares = ", ".join(f"{np.exp(mode.log_mass - best.log_mass):.2g}" for mode in rivals)
        found = f"The posterior has rival modes with about {shares} times the mass of the best."
        if r_hat <= _MOST_R_HAT and target.visited(run.params):
            notes.append(f"{found} The chains mixed between them.")
        else:
            problems.append(
                f"{found} The chains did not mix between them, so the share of draws in each is "
                "not its probability. Look at the chains one by one, and try fewer states or "
                "firmer priors."
            )
    slow = r_hat > _MOST_R_HAT or ess < _LEAST_ESS_PER_CHAIN * run.count
    if (slow and draws >= _DRAWS // 2) or r_hat > 1.1:
        problems.append(
            f"The chains mix poorly: R-hat is {r_hat:.3f} for {worst}, and the least bulk ESS is "
            f"{ess:.0f}. Take more draws, or simplify the model."
        )
    if divergences := run.total("diverging"):
        problems.append(f"{divergences} draws diverged. Raise target_accept, or use firmer priors.")
    if (cut := run.total("reached_max_treedepth")) > _MOST_CUT_SHORT * draws * run.count:
        problems.append(
            f"{cut} draws reached the greatest tree depth, so the chains move slowly. Lower "
            "target_accept, or use firmer priors."
        )
    return problems


def _result(
    target: Target, run: Chains, groups: dict[str, xr.Dataset], notes: list[str]
) -> xr.DataTree:
    model, built = target.model, target.built
    attrs = {posterior.PRIORS: built.texts, "notes": "\n".join(notes)}
    found = draw_groups(model, run.params, run.count, built.classes, **attrs)
    groups = found | {"sample_stats": run.stats.drop_vars(LOG_PRIOR, errors="ignore")} | groups
    if LOG_PRIOR in run.stats:
        groups[LOG_PRIOR] = run.stats[[LOG_PRIOR]].drop_attrs()
    if run.warmup:
        groups["warmup_posterior"] = posterior.as_datasets(
            structure_of(model), run.warmup.params, run.count
        )[0]
        groups["warmup_sample_stats"] = run.warmup.stats
    return xr.DataTree.from_dict(groups)
