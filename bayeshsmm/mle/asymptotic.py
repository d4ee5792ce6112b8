"""The information that a model's data carry per time point, in the long run."""

import numpy as np
import pandas as pd

from bayeshsmm.basics import Seed
from bayeshsmm.mle.estimates import ModelEstimates
from bayeshsmm.mle.information import Curvature
from bayeshsmm.models import Model
from bayeshsmm.models.hidden import HiddenModel
from bayeshsmm.models.model import read_data, structure_of


def _long_run(model: Model, n: int, random_seed: Seed) -> Curvature:
    if structure_of(model).designs:
        raise ValueError("The limit depends on the covariates. Choose their values: model.at(...).")
    drawn = model.simulate(n, np.random.default_rng(random_seed))  # type: ignore[attr-defined]
    return ModelEstimates(
        *read_data(model, drawn[0] if isinstance(model, HiddenModel) else drawn)
    ).curvature


def fisher_information(model: Model, *, n: int = 200_000, random_seed: Seed = None) -> pd.DataFrame:
    """The asymptotic Fisher information per time point (Barbu and Limnios, equation 3).

    It is the observed information of one simulated series over its length `n`, so its relative
    error falls as 1/√n. The last free entry of each row that sums to 1 is left out.

    Parameters
    ----------
    model
        A model with values.
    n : int
        The length of the simulated series.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame

    See Also
    --------
    asymptotic_covariance, MLEFit.information

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.9, 0.1], [0.5, 0.5]], initial=[1, 0])
    >>> bh.fisher_information(model, random_seed=1).shape
    (2, 2)
    """
    return _long_run(model, n, random_seed).information() / n


def asymptotic_covariance(
    model: Model, *names: str, n: int = 200_000, random_seed: Seed = None
) -> pd.DataFrame:
    """The limit covariance of √M times the error in the named quantities, at a model's values.

    ``"emission_probs"`` gives Theorem 2.3 of Barbu and Limnios and ``"kernel"`` Theorem 2.4. It
    is found by simulation, as `fisher_information` is.

    Parameters
    ----------
    model
        A model with values.
    *names : str
        Parameters or derived quantities. By default all the parameters.
    n : int
        The length of the simulated series.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame

    See Also
    --------
    fisher_information, MLEFit.asymptotic_covariance

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.9, 0.1], [0.5, 0.5]], initial=[1, 0])
    >>> bh.asymptotic_covariance(model, "transition", random_seed=1).iloc[0, :2].round(1).to_numpy()
    array([ 0.1, -0.1])
    """
    return n * _long_run(model, n, random_seed).covariance(names)
