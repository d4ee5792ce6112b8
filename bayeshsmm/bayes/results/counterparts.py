"""The library's families that are the same laws as PyMC's distributions."""

from collections.abc import Callable
from typing import Any

from bayeshsmm.families import Emission, Sojourn, emission, sojourn

#: By the name of a distribution's op, from that op's parameters.
_EMISSIONS: dict[str, Callable[..., Emission]] = {
    "normal": emission.Normal,
    "lognormal": emission.LogNormal,
    "t": emission.StudentT,
    "vonmises": emission.VonMises,
    "poisson": emission.Poisson,
    "bernoulli": emission.Bernoulli,
    "categorical": emission.Categorical,
    "multivariate_normal": emission.MvNormal,
    "gamma": lambda shape, scale: emission.Gamma(shape * scale, shape**0.5 * scale),
    "exponential": lambda scale: emission.Gamma(scale, scale),
    "beta": lambda a, b: emission.Beta(a / (a + b), a + b),
    "negative_binomial": lambda n, p: emission.NegativeBinomial(n * (1 - p) / p, n),
}
#: These take the shift last.
_SOJOURNS: dict[str, Callable[..., Sojourn]] = {
    "poisson": lambda mu, shift: sojourn.Poisson(mu, min_duration=shift),
    "geometric": lambda p, shift: sojourn.Geometric(p, min_duration=shift + 1),
    "negative_binomial": lambda n, p, shift: sojourn.NegativeBinomial(
        n * (1 - p) / p, n, min_duration=shift
    ),
}


def _counterpart(known: dict[str, Any], dist: Any, *more: Any) -> Any:
    op = dist.owner.op
    if op.name not in known:
        return None
    return known[op.name](*op.dist_params(dist.owner), *more)


def as_emission(given: Any) -> Emission | None:
    """None if the library has no such family."""
    if isinstance(given, dict):
        columns: dict[str, Any] = {name: as_emission(each) for name, each in given.items()}
        return None if None in columns.values() else emission.Independent(**columns)
    return given if isinstance(given, Emission) else _counterpart(_EMISSIONS, given)


def as_sojourn(dist: Any, shift: int) -> Sojourn | None:
    return _counterpart(_SOJOURNS, dist, shift)
