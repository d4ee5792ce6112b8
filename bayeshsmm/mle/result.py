"""What a maximum-likelihood fit returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Seed, xr
from bayeshsmm.mle.bootstrap import bootstrap
from bayeshsmm.mle.estimates import Estimates
from bayeshsmm.mle.table import rows_of
from bayeshsmm.models.model import Model
from bayeshsmm.models.parameter import chosen, labelled


@dataclass(frozen=True, eq=False, repr=False)
class MLEFit:
    """A maximum-likelihood fit. Standard errors are computed when first asked for.

    Attributes
    ----------
    model
        The model at the estimates, or the PyMC model that was fitted.
    loglik : float
    converged : bool
    trace : ndarray
        The log-likelihood at the winning start and after each of its iterations.
    rivals : tuple of models
        The other local maxima that were found, the highest first.
    notes : tuple of str
        What the search has to report, such as starts that were discarded.

    See Also
    --------
    fit_mle, compare_estimates, interval, save

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> round(fit.aic, 1), fit.converged
    (692.6, True)
    >>> fit.estimates["emission_mu"].round(1).to_numpy()
    array([15.5, 26.1])
    """

    model: Any
    loglik: float
    converged: bool
    trace: Array
    _starts: Any  #: the columns of `starts`
    at_maximum: Estimates
    rivals: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.at_maximum.rivals = self.rivals

    @cached_property
    def starts(self) -> pd.DataFrame:
        """For each start, its last log-likelihood, its iterations and how it ended."""
        return pd.DataFrame(self._starts).rename_axis("start")

    @property
    def sample(self) -> Any:
        """The checked data."""
        return self.at_maximum.sample

    def __repr__(self) -> str:
        head = (
            f"MLEFit(loglik={self.loglik:.4f}, n_parameters={self.n_parameters}, "
            f"aic={self.aic:.2f}, bic={self.bic:.2f}, converged={self.converged})"
        )
        return "\n".join([head, repr(self.model), *self.notes])

    @property
    def n_parameters(self) -> int:
        """The number of free parameters: no structural zero, fixed entry, implied probability or
        penalised coefficient."""
        return self.at_maximum.n_free

    @property
    def n_points(self) -> int:
        """The number of time points, over all sequences."""
        return len(self.at_maximum.observed)

    @property
    def n_observed(self) -> int:
        """The number of them at which anything is observed, which BIC counts."""
        return int(self.at_maximum.observed.sum())

    @property
    def edf(self) -> float:
        """The effective number of parameters, in which a penalised coefficient counts in part."""
        return getattr(self.at_maximum, "edf", self.n_parameters)

    @property
    def edf_by_term(self) -> pd.Series:
        """What each random effect and smooth adds to `edf`, by the name of its sd."""
        return getattr(self.at_maximum, "edf_by_term", pd.Series(name="edf", dtype=float))

    @property
    def marginal_loglik(self) -> float:
        """The log-likelihood with the penalised coefficients integrated out (Laplace)."""
        return getattr(self.at_maximum, "marginal_loglik", self.loglik)

    @property
    def aic(self) -> float:
        """From `loglik`, and `edf` corrected for the penalties having been estimated."""
        return 2 * getattr(self.at_maximum, "corrected_edf", self.n_parameters) - 2 * self.loglik

    @property
    def bic(self) -> float:
        """From `marginal_loglik` and `n_parameters`."""
        return float(np.log(self.n_observed)) * self.n_parameters - 2 * self.marginal_loglik

    @property
    def estimates(self) -> "xr.Dataset":
        """The parameters, `mean_sojourn`, `limit_distribution` and a nonparametric `kernel`."""
        return labelled(self.at_maximum.described, self.at_maximum.values)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the parameters' free entries. Rows that sum to 1 make it singular."""
        return self.covariance()

    def covariance(self, *names: str) -> pd.DataFrame:
        """The joint covariance of parameters or derived quantities, such as ``"kernel"``.

        Parameters
        ----------
        *names : str
            Parameters or derived quantities. By default all the parameters.

        See Also
        --------
        information, summary

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> counts = bh.datasets.load("earthquakes")["count"]
        >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
        >>> fit.covariance("emission_mu").round(2).to_numpy()
        array([[0.49, 0.52],
               [0.52, 1.85]])
        """
        return self.at_maximum.curvature.covariance(names)

    def asymptotic_covariance(self, *names: str) -> pd.DataFrame:
        """The covariance of √M times the error, for M time points.

        See Theorems 2.3 and 2.4 of Barbu and Limnios.

        Parameters
        ----------
        *names : str
            Parameters or derived quantities. By default all the parameters.

        See Also
        --------
        covariance, bayeshsmm.asymptotic_covariance

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> counts = bh.datasets.load("earthquakes")["count"]
        >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
        >>> fit.asymptotic_covariance("emission_mu").round().to_numpy()
        array([[ 53.,  55.],
               [ 55., 198.]])
        """
        return self.n_points * self.covariance(*names)

    def information(self) -> pd.DataFrame:
        """The observed information, leaving out the last free entry of each row that sums to 1.

        See Also
        --------
        covariance, fisher_information

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> counts = bh.datasets.load("earthquakes")["count"]
        >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
        >>> fit.information().shape
        (4, 4)
        """
        return self.at_maximum.curvature.information()

    def summary(
        self,
        prob: float = 0.95,
        *,
        var_names: str | Sequence[str] | None = None,
        method: str | None = None,
    ) -> pd.DataFrame:
        """A row per free scalar: estimate, standard error, interval and note.

        An entry with no standard error has a note that says why.

        Parameters
        ----------
        prob : float
            The probability of the intervals.
        var_names : list of str, optional
            By default all quantities but single random effects and the coefficients of smooths.
        method : {"profile", "wald"}, optional
            By default profile intervals, unless the likelihood is so near quadratic that they equal
            Wald's, or the model has penalties or over 40 free parameters.

        See Also
        --------
        covariance, interval, compare_estimates

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> counts = bh.datasets.load("earthquakes")["count"]
        >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
        >>> fit.summary(var_names="emission_mu").drop(columns="note").round(1)
                         mle   se  mle_lower  mle_upper
        emission_mu[0]  15.5  0.7       13.5       16.8
        emission_mu[1]  26.1  1.4       23.2       28.9
        """
        names = chosen(self.at_maximum.described, var_names, self.at_maximum.unlisted)
        return pd.concat([self._rows(name, prob, method) for name in names]).copy()

    def _rows(self, *key: Any) -> pd.DataFrame:
        known = self.__dict__.setdefault("_known_rows", {})
        if key not in known:
            known[key] = rows_of(self.at_maximum, *key)
        return known[key]

    def bootstrap(
        self,
        n: int = 200,
        *,
        n_jobs: int | None = 1,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> "xr.Dataset":
        """The parametric bootstrap: `estimates` along a dimension ``replicate``.

        Each replicate has the data's lengths, gaps and covariates, is fitted from the estimates,
        and has its states matched to theirs. Random effects are drawn afresh. Its coordinate
        ``converged`` says how that ended.

        Parameters
        ----------
        n : int
            The number of replicates.
        n_jobs : int
            The number of workers, as in joblib.
        random_seed : int or Generator, optional
        progressbar : bool
            Whether to show one when the work takes more than two seconds.

        See Also
        --------
        interval, summary

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> counts = bh.datasets.load("earthquakes")["count"]
        >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
        >>> fit.bootstrap(10, random_seed=1)["emission_mu"].shape
        (10, 2)
        """
        if not isinstance(self.model, Model):
            raise TypeError("The bootstrap refits one of this package's models, not a PyMC model.")
        return bootstrap(self.model, self.sample, n, n_jobs, random_seed, progressbar)
