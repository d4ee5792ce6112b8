"""Markov and semi-Markov chains, observed and hidden, by maximum likelihood and by NUTS."""

import importlib
from typing import Any

from bayeshsmm import datasets, families
from bayeshsmm.data import from_spells, read_fasta, spells, write_fasta
from bayeshsmm.families import emission, sojourn
from bayeshsmm.mle import (
    FitWarning,
    MLEFit,
    asymptotic_covariance,
    fisher_information,
    fit_mle,
    likelihood_ratio_test,
    select,
)
from bayeshsmm.models import HMM, HSMM, MarkovChain, SemiMarkovChain

__version__ = "0.1.0"

# These bring in PyMC, ArviZ, xarray or Matplotlib, and so load on first use.
_LAZY: dict[str, str] = {}

__all__ = [
    "HMM",
    "HSMM",
    "FitWarning",
    "MLEFit",
    "MarkovChain",
    "SemiMarkovChain",
    "asymptotic_covariance",
    "datasets",
    "emission",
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


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'bayeshsmm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bayeshsmm.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
