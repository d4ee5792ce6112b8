"""Markov and semi-Markov chains, observed and hidden, by maximum likelihood and by NUTS."""

import importlib
from typing import Any

from bayeshsmm import datasets, families, models
from bayeshsmm.data import from_spells, read_fasta, spells, write_fasta
from bayeshsmm.families import emission, sojourn
from bayeshsmm.fitting import fit_mle
from bayeshsmm.mle import (
    FitWarning,
    MLEFit,
    asymptotic_covariance,
    fisher_information,
    likelihood_ratio_test,
    select,
)
from bayeshsmm.models import (
    HMM,
    HSMM,
    MarkovChain,
    SemiMarkovChain,
    convolution_power,
    convolve,
    count_stays,
    count_transitions,
    empirical_estimates,
)
from bayeshsmm.report import html

__version__ = "0.1.0"

# These bring in PyMC, ArviZ, xarray or Matplotlib, and so load on first use.
_LAZY: dict[str, str] = {
    "HiddenSemiMarkov": "bayes.graph.distribution",
    "build_model": "bayes.builder",
    "fit_posterior": "bayes.fit",
    "compute_log_likelihood": "bayes.results.predictive",
    "recover_states": "bayes.results.predictive",
    "sample_posterior_predictive": "bayes.results.predictive",
    "sample_prior_predictive": "bayes.prior_check",
    "priors_of": "bayes.results.posterior",
    "check_spells": "report.spell_check",
    "compare_estimates": "report.comparison",
    "forecast": "report.prediction",
    "interval": "report.intervals",
    "load": "report.saving",
    "save": "report.saving",
    "plot_effect": "report.plots.laws",
    "plot_emissions": "report.plots.emissions",
    "plot_estimates": "report.plots.estimates",
    "plot_forecast": "report.plots.outlook",
    "plot_individuals": "report.plots.individuals",
    "plot_kernel": "report.plots.laws",
    "plot_profiles": "report.plots.profiles",
    "plot_reliability": "report.plots.laws",
    "plot_residuals": "report.plots.checks",
    "plot_search": "report.plots.checks",
    "plot_sojourn": "report.plots.laws",
    "plot_spells": "report.plots.checks",
    "plot_states": "report.plots.series",
}

__all__ = [
    "HMM",
    "HSMM",
    "FitWarning",
    "MLEFit",
    "MarkovChain",
    "SemiMarkovChain",
    "asymptotic_covariance",
    "convolution_power",
    "convolve",
    "count_stays",
    "count_transitions",
    "datasets",
    "emission",
    "empirical_estimates",
    "families",
    "fisher_information",
    "fit_mle",
    "from_spells",
    "likelihood_ratio_test",
    "read_fasta",
    "select",
    "sojourn",
    "spells",
    "write_fasta",
]
__all__ += list(_LAZY)

# Joined here because models and fits lie below the layer that draws them.
models.Model._repr_html_ = html.model_html  # type: ignore[attr-defined]
MLEFit._repr_html_ = html.fit_html  # type: ignore[attr-defined]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'bayeshsmm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bayeshsmm.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
