"""Laws of the length K = 1, 2, ... of a stay.

Every family takes ``by``: one law for each ``"state"`` (the default), ``"transition"`` or
``"next_state"``, or ``"none"`` for a single law. The parametric ones take ``min_duration``, which
adds ``min_duration - 1`` steps to every stay.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayeshsmm.basics import Array, Numbers, Params, whole_number
from bayeshsmm.data.splines import cardinal_basis, reparametrised
from bayeshsmm.families import beliefs, densities
from bayeshsmm.families.beliefs import Belief, Scales
from bayeshsmm.families.constraints import Count, Positive, Probability, Real, Simplex
from bayeshsmm.families.family import Family, check_entries, moments, sum_to
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.families.wrapper import Wrapper

__all__ = [
    "DiscreteWeibull",
    "Gamma",
    "Geometric",
    "LogNormal",
    "Logarithmic",
    "NegativeBinomial",
    "Nonparametric",
    "Poisson",
    "Smooth",
    "Sojourn",
    "Uniform",
]

#: The axes that each value of `by` gives to a parameter.
AXES = {
    "state": ("state",),
    "transition": ("state", "next_state"),
    "next_state": ("next_state",),
    "none": (),
}
_KNOTS = 24
_TERMS, _GREGORY = 256, (1 / 2, -1 / 12, 1 / 24, -19 / 720, 3 / 160, -863 / 60480)


def _one_over_typical(stay: Scales) -> Belief:
    return Belief(-stay.centre, stay.spread)


def _past_typical(stay: Scales) -> Belief:
    return Belief(stay.centre + 1, stay.spread)


def _over_the_mean(xp: Namespace, law: Mapping[str, Array]) -> tuple[Numbers, Numbers]:
    return xp.log(law["mu"]), 1.0


def _over_beta(xp: Namespace, law: Mapping[str, Array]) -> tuple[Numbers, Numbers]:
    return 0.0, law["beta"]


class Sojourn(Family):
    """The base of sojourn families: `log_density(xp, k, ...)` is log P(K = k) for k from 1 on.

    An unbounded law must have one mode and a finite mean.
    """

    component = "sojourn"
    options = {"by": "state", "min_duration": 1}

    def checked_options(self) -> dict[str, Any]:
        if self.by not in tuple(AXES):
            raise ValueError(f"by must be one of {', '.join(map(repr, AXES))}, not {self.by!r}.")
        if "min_duration" not in self.options:
            return {}
        return {"min_duration": whole_number("min_duration", self.min_duration, 1)}

    @property
    def delay(self) -> int:
        """The steps added to every stay."""
        return self._settings.get("min_duration", 1) - 1

    @property
    def memoryless(self) -> bool:
        """Whether the law is geometric, and so has an exact tail from the first step on."""
        return False

    @property
    def tabulated(self) -> bool:
        """Whether the law has a probability for each length."""
        return "duration" in self.coords()

    def measured(self, runs: pd.DataFrame, states: int) -> "Sojourn":
        """The family with whatever observed runs (`state`, `length`, `ended`) must decide."""
        return self

    def pilot(self) -> "Sojourn":
        """A plainer law, whose fit gives this one a start and the runs it is `measured` by."""
        return self

    def open_ended(self, states: Array) -> "Sojourn":
        """The law for forecasts, in windows of these states."""
        return self

    def longest(self, params: Params) -> Array | None:
        """The end of the support, before any delay; None if there is none."""
        return None

    def uncapped(self, share: float, reach: float) -> "Sojourn":
        """If the law has a cap, one with a `share` of its stays past it, by `reach` times it."""
        return self

    def regular_from(self, params: Params) -> int:
        """The length from which an unbounded law has one mode at most."""
        return 1

    def mean(self, *args: Any, **params: Any) -> Array | None:
        """The mean before any delay, or None to have it summed."""
        return None

    def log_pmf(self, xp: Namespace, lengths: Array, params: Params) -> Array:
        """`log_density` with the minimum duration applied."""
        if not self.delay:
            return self.log_density(xp, lengths, **params)
        density = self.log_density(xp, xp.maximum(lengths - self.delay, 1.0), **params)
        return xp.where(lengths > self.delay, density, -np.inf)


class Nonparametric(Sojourn):
    """Any law on 1..`max_duration`, with P(K = k) at index k - 1 of `pmf`.

    For an observed chain `max_duration` defaults to the longest stay in the data. No data can show
    that to be a limit, so the fit also sets `tail`, by which forecasts let a stay go on past it.
    """

    parameters = {"pmf": Simplex(("duration",))}
    options = {"max_duration": None, "by": "state", "tail": None}
    exact_estimate = True

    def checked_options(self) -> dict[str, Any]:
        super().checked_options()
        size = self.max_duration
        if isinstance(self.pmf, np.ndarray):
            if self.pmf.ndim == 0:
                raise ValueError("pmf needs a value for each length. Did you mean max_duration=?")
            lengths: Any = self.last_axis("pmf")
            size = size or (len(lengths) if isinstance(lengths, range) else max(lengths))
        if size is not None:
            check_entries("pmf", size := whole_number("max_duration", size, 1))
        return {"max_duration": size, "tail": self.tail and tuple(map(tuple, self.tail))}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {"duration": self.max_duration and tuple(range(1, self.max_duration + 1))}

    def longest(self, params: Params) -> Array:
        return self.max_duration or params["pmf"].shape[-1]

    def measured(self, runs: pd.DataFrame, states: int) -> Sojourn:
        """`tail` has, for each state, the longest run, the share of its mass that belongs to stays
        which may go on (those not seen to end, and one more), and the overall hazard."""
        if self.max_duration is not None:
            return self
        tail = []
        for state in range(states):
            own = runs if self.by in ("none", "next_state") else runs[runs["state"] == state]
            longest = int(own["length"].max()) if len(own) else 1
            ended = own["ended"][own["length"] == longest]
            hazard = (own["ended"].sum() + 1) / (own["length"].sum() + 2)
            tail.append((longest, float(1 - ended.sum() / (len(ended) + 1)), float(hazard)))
        return self.replace(max_duration=max(each[0] for each in tail), tail=tail)

    def open_ended(self, states: Array) -> Sojourn:
        if not self.tail:
            return self
        longest, share, hazard = np.array(self.tail)[states].T[..., None]
        return WithTail(self, cut=longest, share=share, start=longest, hazard=hazard)

    def uncapped(self, share: float, reach: float) -> Sojourn:
        hazard = 1 / (1 + reach * self.max_duration)
        return WithTail(self, share=share, start=self.max_duration + 1, hazard=hazard)

    def log_density(self, xp: Namespace, k: Array, pmf: Array) -> Array:
        size = pmf.shape[-1]
        return xp.where(k <= size, xp.log(xp.pick(pmf, xp.minimum(k, size) - 1)), -np.inf)

    def mean(self, pmf: Array) -> Array:
        return pmf @ np.arange(1.0, pmf.shape[-1] + 1)

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"pmf": weights[:, : self.max_duration]}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"pmf": sum_to(weights[..., None, : self.max_duration], params["pmf"].shape)}


class WithTail(Wrapper, Sojourn):
    """A `Nonparametric` law that gives a share of its mass from the length `cut` on to a geometric
    tail, which begins at `start`. Each option is a number, or one for each window as [W, 1]."""

    options = {"cut": 1, "share": 0.0, "start": 1, "hazard": 1.0}

    def log_density(self, xp: Namespace, k: Array, pmf: Array) -> Array:
        lengths = np.arange(1, pmf.shape[-1] + 1)
        moved = self.share * (pmf[..., 0, :] * (lengths >= self.cut)).sum(-1, keepdims=True)
        body = self.family.log_density(xp, k, pmf) + np.log1p(-self.share * (k >= self.cut))
        tail = np.log(moved * self.hazard) + special.xlog1py(k - self.start, -self.hazard)
        return np.logaddexp(body, np.where(k >= self.start, tail, -np.inf))

    def regular_from(self, params: Params) -> int:
        return params["pmf"].shape[-1] + 1


class Geometric(Sojourn):
    """P(K = k) = p (1 - p)^(k - 1), with mean 1 / p: the stays of a Markov chain."""

    parameters = {"p": Probability(zero=False, prior=_one_over_typical)}
    exact_estimate = True

    @property
    def memoryless(self) -> bool:
        return type(self).log_density is Geometric.log_density and not self.delay

    def log_density(self, xp: Namespace, k: Array, p: Array) -> Array:
        return xp.log(p) + xp.xlog1py(k - 1, -p)

    def mean(self, p: Array) -> Array:
        return 1 / p

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"p": 1 / np.maximum(moments(x, weights)[1], 1.0)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"p": sum_to(weights * (1 - params["p"] * x), params["p"].shape)}


class Poisson(Sojourn):
    """K - 1 is Poisson with mean `mu`, so a stay has mean `mu` + 1."""

    parameters = {"mu": Positive(zero=True, prior=beliefs.typical)}
    exact_estimate = True

    def log_density(self, xp: Namespace, k: Array, mu: Array) -> Array:
        return densities.poisson(xp, k - 1, mu)

    def mean(self, mu: Array) -> Array:
        return mu + 1

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"mu": np.maximum(moments(x, weights)[1] - 1, 0.0)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"mu": sum_to(weights * (x - 1 - params["mu"]), params["mu"].shape)}


class NegativeBinomial(Sojourn):
    """K - 1 is negative binomial with mean `mu` and variance mu + mu² / alpha.

    `alpha` = 1 is the geometric law, and a large `alpha` the Poisson.
    """

    parameters = Poisson.parameters | {
        "alpha": Positive(at_infinity="Poisson", prior=Belief(0.5, 1.5))
    }

    def log_density(self, xp: Namespace, k: Array, mu: Array, alpha: Array) -> Array:
        return densities.negative_binomial(xp, k - 1, mu, alpha)

    def mean(self, mu: Array, alpha: Array) -> Array:
        return mu + 1

    def estimate(self, x: Array, weights: Array) -> Params:
        return densities.negative_binomial_by_moments(x - 1, weights)

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return densities.negative_binomial_score(x - 1, weights, **params)


class _Continuous(Sojourn):
    """A continuous law, rounded up to whole steps."""

    def survival(self, x: Array, *args: Any, **params: Any) -> Array:
        """P(X > x), for x from 0 on."""
        raise NotImplementedError

    def excess(self, x: Array, *args: Any, **params: Any) -> Array:
        """The mean of max(X - x, 0)."""
        raise NotImplementedError

    def mean(self, **params: Array) -> Array:
        """The sum of the survival over whole x: term by term where it may be rough, and from
        there on by its integral, with Gregory's corrections."""
        centre = self.excess(np.zeros(1), **params)
        first = np.clip(np.floor(centre) - _TERMS // 2, 0, 1e15)
        first = np.where(self.survival(first, **params) == 1, first, 0.0)
        terms = self.survival(first + np.arange(_TERMS + len(_GREGORY)), **params)
        rest = self.excess(first + _TERMS, **params)
        for order, weight in enumerate(_GREGORY):
            rest = rest + weight * np.diff(terms[..., _TERMS:], order)[..., :1]
        return first + terms[..., :_TERMS].sum(-1, keepdims=True) + rest


def _by_weibull_scale(stay: Scales) -> Belief:
    """The logit of q is about beta times the log of a typical stay."""
    return Belief(stay.centre, stay.spread, relative=_over_beta)


def _over_weibull_scale(law: Mapping[str, Array]) -> Array:
    return 1 / (1 + np.abs(special.logit(law["q"])))


class DiscreteWeibull(_Continuous):
    """P(K > k) = q^(k^beta). The hazard rises with age if `beta` > 1."""

    parameters = {
        "q": Probability(zero=False, one=False, prior=_by_weibull_scale),
        "beta": Positive(unit=_over_weibull_scale, prior=Belief(0.3, 0.5)),
    }

    def log_density(self, xp: Namespace, k: Array, q: Array, beta: Array) -> Array:
        # (k - 1)^beta / k^beta, in a form that keeps its digits when k is large.
        log_ratio = xp.where(k > 1, beta * xp.log1p(-1 / xp.maximum(k, 2.0)), -700.0)
        log_survival = xp.log(q) * xp.exp(xp.minimum(beta * xp.log(k), 300.0))
        log_hazard = xp.log(-xp.expm1(-log_survival * xp.expm1(log_ratio)))
        return log_survival * xp.exp(log_ratio) + log_hazard

    def survival(self, x: Array, q: Array, beta: Array) -> Array:
        return np.exp(np.log(q) * x**beta)

    def excess(self, x: Array, q: Array, beta: Array) -> Array:
        whole = np.exp(special.gammaln(1 + 1 / beta) - np.log(-np.log(q)) / beta)
        return whole * special.gammaincc(1 / beta, -np.log(q) * x**beta)

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(np.log(x - 0.5), weights)
        beta = np.pi / np.sqrt(6 * (variance + 0.1))
        return {"q": np.exp(-np.exp(-beta * mean - np.euler_gamma)), "beta": beta}


class Logarithmic(Sojourn):
    """P(K = k) = -p^k / (k log(1 - p)): many short stays and a few very long ones."""

    parameters = {"p": Probability(zero=False, one=False, prior=_past_typical)}
    exact_estimate = True

    def log_density(self, xp: Namespace, k: Array, p: Array) -> Array:
        return k * xp.log(p) - xp.log(k) - xp.log(-xp.log1p(-p))

    def mean(self, p: Array) -> Array:
        return p / ((p - 1) * np.log1p(-p))

    def estimate(self, x: Array, weights: Array) -> Params:
        mean = np.maximum(moments(x, weights)[1], 1 + 1e-5)
        return {"p": 1 + 1 / (mean * special.lambertw(-np.exp(-1 / mean) / mean, -1).real)}


class Uniform(Sojourn):
    """Uniform on 1..`upper`. That whole number has a posterior, but no standard error."""

    parameters = {"upper": Count()}

    def longest(self, params: Params) -> Array:
        return params["upper"].max()

    def log_density(self, xp: Namespace, k: Array, upper: Array) -> Array:
        return xp.where(k <= upper, -xp.log(upper), -np.inf)

    def mean(self, upper: Array) -> Array:
        return (upper + 1) / 2

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"upper": np.where(weights > 1e-9 * weights.max(1, keepdims=True), x, 1.0).max(1)}


class _RoundedUp(_Continuous):
    """One whose pmf is a difference of its distribution function."""

    def tails(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
        """P(X <= x) and P(X > x)."""
        raise NotImplementedError

    def log_pdf(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        raise NotImplementedError

    def log_density(self, xp: Namespace, k: Array, mu: Array, sigma: Array) -> Array:
        below, above = self.tails(xp, k, mu, sigma)
        was_below, was_above = self.tails(xp, xp.maximum(k - 1, 1.0), mu, sigma)
        mass = xp.where(k > 1, xp.where(below < 0.5, below - was_below, was_above - above), below)
        # Far out, the difference underflows or cancels, and the density is as good.
        resolved = (mass > 1e-290) & (k < 1e5)
        midpoint = self.log_pdf(xp, k - 0.5, mu, sigma)
        return xp.where(resolved, xp.log(xp.where(resolved, mass, 1.0)), midpoint)


class Gamma(_RoundedUp):
    """A gamma variable with mean `mu` and standard deviation `sigma`, rounded up."""

    parameters = {
        "mu": Positive(prior=beliefs.typical),
        "sigma": Positive(prior=Belief(-0.5, 0.75, relative=_over_the_mean)),
    }

    def tails(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
        shape, scaled = (mu / sigma) ** 2, x * mu / sigma**2
        return xp.gammainc(shape, scaled), xp.gammaincc(shape, scaled)

    def log_pdf(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        return densities.gamma(xp, x, mu, sigma)

    def survival(self, x: Array, mu: Array, sigma: Array) -> Array:
        return special.gammaincc((mu / sigma) ** 2, x * mu / sigma**2)

    def excess(self, x: Array, mu: Array, sigma: Array) -> Array:
        beyond = special.gammaincc((mu / sigma) ** 2 + 1, x * mu / sigma**2)
        return mu * beyond - x * self.survival(x, mu, sigma)

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(x - 0.5, weights)
        return {"mu": mean, "sigma": np.sqrt(np.maximum(variance - 1 / 12, 0.1))}


class LogNormal(_RoundedUp):
    """A variable whose log is normal with mean `mu` and standard deviation `sigma`, rounded up."""

    parameters = {"mu": Real(prior=beliefs.typical), "sigma": Positive(prior=Belief(-0.5, 0.5))}

    def tails(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
        z = (xp.log(x) - mu) / (sigma * np.sqrt(2))
        return xp.erfc(-z) / 2, xp.erfc(z) / 2

    def log_pdf(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        return densities.normal(xp, xp.log(x), mu, sigma) - xp.log(x)

    def survival(self, x: Array, mu: Array, sigma: Array) -> Array:
        return special.ndtr((mu - np.log(x)) / sigma)

    def excess(self, x: Array, mu: Array, sigma: Array) -> Array:
        beyond = self.survival(x, mu + sigma**2, sigma)
        return np.exp(mu + sigma**2 / 2) * beyond - x * self.survival(x, mu, sigma)

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(np.log(x - 0.5), weights)
        return {"mu": mean, "sigma": np.sqrt(variance + 1e-3)}


class Smooth(Sojourn):
    """A law of any shape, with no cap: the logit of its hazard is a spline in the log of the age.

    `level` is the spline's mean over the knots, and `shape` holds its other coefficients. Those are
    shrunk towards a flat hazard, which is the geometric law, with an `sd` for the slope and one
    for the curvature. A fit estimates both. It also places the `knots`, up to the 99th percentile
    of the stays in a pilot fit. The hazard is constant beyond the last.
    """

    parameters = {
        "level": Real(prior=_one_over_typical),
        "shape": Real(("basis",)),
        "sd": Positive(("penalty",), zero=True),
    }
    options = {"knots": None, **Sojourn.options}

    def checked_options(self) -> dict[str, Any]:
        knots = self.knots and tuple(sorted({whole_number("A knot", k, 1) for k in self.knots}))
        if knots is not None and len(knots) < 3:
            raise ValueError(
                "Smooth needs three or more knots. Leave them out to have them placed."
            )
        return super().checked_options() | {"knots": knots}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {
            "basis": self.knots and tuple(range(len(self.knots) - 1)),
            "penalty": ("slope", "curvature"),
        }

    @property
    def penalties(self) -> Mapping[str, tuple[str, Array]]:
        return (
            {"shape": ("sd", np.minimum(np.arange(len(self.knots) - 1), 1))} if self.knots else {}
        )

    def pilot(self) -> Sojourn:
        return NegativeBinomial(by=self.by, min_duration=self.min_duration)

    def measured(self, runs: pd.DataFrame, states: int) -> Sojourn:
        if self.knots:
            return self
        last = max([4, *(runs.groupby("state")["length"].quantile(0.99) - self.delay)])
        return self.replace(
            knots=np.geomspace(1, np.ceil(last), _KNOTS).round().astype(int).tolist()
        )

    def regular_from(self, params: Params) -> int:
        return self.knots[-1] + self.delay

    def _logits(self, level: Array, shape: Array) -> Array:
        """[..., ages] up to the last knot."""
        return level[..., None] + shape @ _hazard_basis(self.knots).T

    def log_density(
        self, xp: Namespace, k: Array, level: Array, shape: Array, sd: Any = None
    ) -> Array:
        logits, last = self._logits(level, shape), self.knots[-1]
        going_on = xp.log_expit(-logits)
        listed = logits + going_on.cumsum(-1)
        return (
            xp.pick(listed, xp.minimum(k, last) - 1) + xp.maximum(k - last, 0) * going_on[..., -1]
        )

    def mean(self, level: Array, shape: Array, sd: Any = None) -> Array:
        logits = self._logits(level, shape)
        lasting = np.exp(special.log_expit(-logits[..., :-1]).cumsum(-1))
        return 1 + lasting[..., :-1].sum(-1) + lasting[..., -1] / special.expit(logits[..., -1])

    def estimate(self, x: Array, weights: Array) -> Params:
        level = -np.log(np.maximum(moments(x, weights)[1] - 1, 0.01))
        return {
            "level": level,
            "shape": np.zeros((len(level), len(self.knots) - 1)),
            "sd": np.ones((len(level), 2)),
        }

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        last, early = self.knots[-1], x < self.knots[-1]
        ended = np.zeros((*weights.shape[:-1], last))
        ended[..., x[early].astype(np.intp) - 1] = weights[..., early]
        ended[..., -1] = weights @ ~early
        at_risk = ended[..., ::-1].cumsum(-1)[..., ::-1]
        at_risk[..., -1] += weights @ np.maximum(x - last, 0)
        hazard = special.expit(self._logits(params["level"], params["shape"]))
        pull = ended[..., None, :] - at_risk[..., None, :] * hazard
        found = {"level": pull.sum(-1), "shape": pull @ _hazard_basis(self.knots)}
        return {k: sum_to(v, params[k].shape) for k, v in found.items()} | {"sd": 0 * params["sd"]}


@lru_cache(maxsize=16)
def _hazard_basis(knots: tuple[int, ...]) -> Array:
    """[ages, basis] the slope in log age, and then the bends."""
    logs = tuple(np.log(knots))
    transform = reparametrised(np.eye(len(knots)), logs, cyclic=False, centred=True)[0]
    return (
        cardinal_basis(np.log(np.arange(1, knots[-1] + 1)).clip(logs[0]), logs, False) @ transform
    )
