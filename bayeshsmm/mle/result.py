"""What a maximum-likelihood fit returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayeshsmm.families import Count, Covariance
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle import diagnosis
from bayeshsmm.mle.bootstrap import bootstrap
from bayeshsmm.mle.information import Curvature, entry_labels, wald_interval
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.derived import reported, with_derived
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import Seed
from bayeshsmm.models.parameter import Parameter, labelled

if TYPE_CHECKING:
    import xarray as xr

_NEVER_ENDS = "not estimable: the state is never left, so its mean stay is infinite"


@dataclass(frozen=True, eq=False, repr=False)
class MLEFit:
    """A maximum-likelihood fit. Standard errors are computed when first asked for.

    Attributes
    ----------
    model
        The model at the estimates.
    loglik : float
    converged : bool
    trace : ndarray
        The log-likelihood at the winning start and after each of its iterations.
    starts : DataFrame
        For each start, its last log-likelihood, its iterations and how it ended.
    rivals : tuple of models
        The other local maxima that were found, the highest first.
    notes : tuple of str
        What the search has to report, such as starts that were discarded.
    sample
        The checked data.
    """

    model: Any
    loglik: float
    converged: bool
    trace: Array
    starts: pd.DataFrame
    sample: Sample
    rivals: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    #: The positions of the states whose variance collapsed at the estimates.
    collapsed: tuple[int, ...] = ()

    def __repr__(self) -> str:
        head = (
            f"MLEFit(loglik={self.loglik:.4f}, n_parameters={self.n_parameters}, "
            f"aic={self.aic:.2f}, bic={self.bic:.2f}, converged={self.converged})"
        )
        return "\n".join([head, repr(self.model), *self.notes])

    @property
    def n_parameters(self) -> int:
        """The number of free parameters: no structural zero, fixed entry or implied probability."""
        return self.model.structure.n_free

    @property
    def n_points(self) -> int:
        """The number of time points, over all sequences."""
        return len(self.sample.sequences.values)

    @property
    def n_observed(self) -> int:
        """The number of them at which anything is observed, which BIC counts."""
        return int(self.sample.observed.sum())

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.n_observed)) * self.n_parameters - 2 * self.loglik

    @property
    def estimates(self) -> "xr.Dataset":
        """The parameters, `mean_sojourn`, `limit_distribution` and a nonparametric `kernel`."""
        structure, params = self.model.structure, self.model.values()
        values = with_derived(structure, {name: value[None] for name, value in params.items()})
        if "mean_sojourn" in values:
            values["mean_sojourn"] = np.where(self._endless, np.inf, values["mean_sojourn"])
        return labelled(reported(structure, params), {k: v[0] for k, v in values.items()})

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.model.structure, self.sample)

    @cached_property
    def _endless(self) -> Array:
        return diagnosis.endless_states(self._likelihood, self.model.values())[1]

    @cached_property
    def curvature(self) -> Curvature:
        """The likelihood to second order at the estimates, for the delta method."""
        return Curvature(self._likelihood, self.model.values())

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the parameters' free entries. Rows that sum to 1 make it singular."""
        return self.covariance(*self.model.params)

    def covariance(self, *names: str) -> pd.DataFrame:
        """The joint covariance of parameters or derived quantities, such as ``"kernel"``."""
        return self.curvature.covariance(names or tuple(self.model.params))

    def asymptotic_covariance(self, *names: str) -> pd.DataFrame:
        """That of √M times the error, for M time points (Barbu and Limnios, Theorems 2.3, 2.4)."""
        return self.n_points * self.covariance(*names)

    def information(self) -> pd.DataFrame:
        """The observed information, leaving out the last free entry of each row that sums to 1."""
        return self.curvature.information()

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A row per free scalar: estimate, standard error, interval and note.

        Intervals are symmetric on the log or logit scale, so they stay in range. An entry with
        no standard error has a note that says why.
        """
        estimates, tables = self.estimates, []
        runaway = diagnosis.runaway_coefficients(self._likelihood, self.model.values())
        for name, parameter in self.curvature.described.items():
            value, se = estimates[name].to_numpy()[parameter.free], self.curvature.scalars[name].se
            notes = self._notes_on(parameter, value, se)
            if name in runaway:
                signs = runaway[name][parameter.free]
                value = np.where(signs, np.copysign(np.inf, signs), value)
                notes[signs != 0] = "at infinity: the coefficient runs off"
            value = np.where(notes == _NEVER_ENDS, np.nan, value)
            se = np.where(notes == "", se, np.nan)
            low: Array
            low, high = parameter.constraint.bounds
            if isinstance(parameter.constraint, Covariance):
                diagonal = np.broadcast_to(np.eye(parameter.shape[-1], dtype=bool), parameter.shape)
                low = np.where(diagonal[parameter.free], 0.0, -np.inf)
            low = 1.0 if name == "mean_sojourn" else low
            lower, upper = wald_interval(value, se, prob, low, high)
            columns = {
                "mle": value,
                "se": se,
                "mle_lower": lower,
                "mle_upper": upper,
                "note": notes,
            }
            tables.append(pd.DataFrame(columns, entry_labels(parameter)).astype({"note": str}))
        return pd.concat(tables)

    def _notes_on(self, parameter: Parameter, value: Array, se: Array) -> Array:
        limit = getattr(parameter.constraint, "at_infinity", None)
        notes = np.full(len(value), "", dtype=object)
        notes[np.isnan(se) | ~np.isfinite(value)] = "not identified"
        notes[se == 0] = "on the boundary"
        notes[np.isinf(value)] = f"at infinity: this law is {limit}" if limit else "at infinity"
        if isinstance(parameter.constraint, Count):
            notes[:] = "a whole number, found by search"
        elif parameter.name not in self.model.params:
            notes[(se == 0) & (value > 0) & (value != 1)] = "set by a whole number or a boundary"
        if parameter.dims[:1] in (("state",), ("context",)):
            state = np.nonzero(parameter.free)[0]
            if parameter.name.startswith("emission_"):
                notes[np.isin(state, self.collapsed)] = "collapsed: the likelihood has no maximum"
            elif parameter.name not in ("initial", "limit_distribution"):
                notes[self._never_left[state]] = "not estimable: the state is never left"
            if parameter.name == "mean_sojourn":
                notes[self._endless[state]] = "at infinity: the state is never left"
            elif parameter.name.startswith("sojourn_"):
                notes[self._endless[state]] = _NEVER_ENDS
        return notes

    @cached_property
    def _never_left(self) -> Array:
        """The states (or contexts) of an observed chain after which no move is seen."""
        structure = self.model.structure
        never = np.zeros(len(structure.states) ** structure.order, bool)
        tally = None if structure.emissions else self._likelihood.binding.tally
        if tally is not None:
            never = ~np.isin(np.arange(len(never)), tally.state[tally.following >= 0])
        return never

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
        and has its states matched to theirs. Its coordinate ``converged`` says how that ended.
        """
        return bootstrap(self.model, self.sample, n, n_jobs, random_seed, progressbar)
