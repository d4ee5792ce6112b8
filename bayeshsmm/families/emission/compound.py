"""Emissions that are built on another family."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Numbers, Params, whole_number
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import distinct_labels
from bayeshsmm.families import beliefs
from bayeshsmm.families.constraints import Probability, Simplex
from bayeshsmm.families.emission.base import Emission, along
from bayeshsmm.families.family import sum_to
from bayeshsmm.families.namespace import NUMPY, Namespace
from bayeshsmm.families.wrapper import Wrapper

__all__ = ["Mixture", "ZeroInflated"]

#: The axis of a mixture's parameters, which comes first among their own.
COMPONENT = "component"


class _Compound(Wrapper, Emission):
    """It reads data as its family does."""

    def __init__(self, family: Emission, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        if not isinstance(family, Emission):
            raise TypeError(f"{name} takes a family first, as in {name}(Gamma()); not {family!r}.")
        if None not in family.by_column():
            raise ValueError(f"Put {name} inside Independent, around the columns that need it.")
        if family.outcomes or "symbol" in family.coords():
            raise ValueError(
                f"{type(family).__name__} already has a free probability for each value, so "
                f"{name} would add parameters that no data can tell apart. Drop it."
            )
        super().__init__(family, *args, **kwargs)
        flags = "discrete", "vector", "sums_out_channels", "support", "remedy"
        self.__dict__.update({flag: getattr(family, flag) for flag in flags})

    def _own(self, params: Params) -> Params:
        """Those of the family."""
        return {k: v for k, v in params.items() if k not in type(self).parameters}

    def _around(self, family: Emission) -> Self:
        return self if family is self.family else self.replace(family=family)

    @property
    def columns(self) -> tuple[Any, ...] | None:
        return self.family.columns

    @property
    def inputs(self) -> Mapping[str, str]:
        return self.family.inputs

    @property
    def has_cdf(self) -> bool:
        return self.family.has_cdf

    def check_inputs(self, x: Array, sequences: Sequences, column: int, inputs: Params) -> None:
        self.family.check_inputs(x, sequences, column, inputs)

    def given_by_point(self, inputs: Params) -> Self:
        other = copy.copy(self)
        other.__dict__["family"] = self.family.given_by_point(inputs)
        return other

    def adapted(self, sequences: Sequences, column: int) -> Self:
        return self._around(self.family.adapted(sequences, column))

    def numbered(self, size: int) -> Self:
        return self._around(self.family.numbered(size))

    def unit(self, name: str, x: Array, params: Params) -> Numbers:
        return 1.0 if name in type(self).parameters else self.family.unit(name, x, params)


class ZeroInflated(_Compound):
    r"""Exactly 0 with some probability, and otherwise a draw from another family.

    .. math:: f(y) = \text{zero} \cdot 1_{y = 0} + (1 - \text{zero}) \, g(y)

    Parameters
    ----------
    family : family
        The law g. Its parameters keep their names.
    zero : array, optional
        The chance of an extra 0. A value given as exactly 0 or 1 stays so.

    See Also
    --------
    Mixture, Gamma, Poisson

    Notes
    -----
    Support: 0 and that of `family`, whose counts may be 0 too. Mean: (1 - zero) times the family's.

    Default prior: `zero` is uniform, and the family's parameters have their own. See
    :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.ZeroInflated(bh.emission.Gamma([1, 10], 2), zero=[0.5, 0.01])
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0, 0.4, 9, 12])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {"zero": Probability(ends_stay=True, prior=beliefs.UNIFORM)}

    def __init__(self, family: Emission, *args: Any, **kwargs: Any) -> None:
        super().__init__(family, *args, **kwargs)
        if self.vector:
            raise ValueError("ZeroInflated is for single values. Use it inside Independent.")
        if not (self.discrete or self.family.supports(np.array(0.0))):
            self.__dict__.update(support=f"0 or {self.support}", remedy="Choose another family.")

    def supports(self, x: Array) -> Array:
        return (x == 0) | self.family.supports(x)

    def on_prior_scale(self, x: Array) -> Array:
        return self.family.on_prior_scale(x if self.discrete else np.where(x == 0, np.nan, x))

    def _for_family(self, x: Array) -> Array:
        """With a value in place of each zero that a density must not see."""
        return x if self.discrete else self.family.without_gaps(x, x != 0)

    def features(self, x: Array) -> Array:
        least = x if self.discrete or not (x > 0).any() else np.where(x == 0, x[x > 0].min(), x)
        return np.column_stack([self.family.features(self._for_family(least)), x == 0])

    def log_density(self, xp: Namespace, x: Array, zero: Array, **params: Array) -> Array:
        at_zero = xp.equal(x, 0)
        inside = x if self.discrete else xp.where(at_zero, self.family.typical(), x)
        drawn = xp.log(1 - zero) + self.family.log_density(xp, inside, **params)
        if self.discrete:
            return xp.logaddexp(drawn, xp.where(at_zero, xp.log(zero), -np.inf))
        return xp.where(at_zero, xp.log(zero), drawn)

    def _inflated(self, x: Array, params: Params) -> Array:
        """The probability that each point is one of the extra zeros."""
        if not self.discrete:
            return 1.0 * (x == 0)
        zero = params["zero"]
        drawn = (1 - zero) * np.exp(self.family.log_density(NUMPY, x, **self._own(params)))
        return np.where((x == 0) & (zero > 0), zero / (zero + drawn), 0.0)

    def estimate(self, x: Array, weights: Array) -> Params | None:
        extra = weights * (x == 0) * (0.5 if self.discrete else 1.0)
        found = self.family.estimate(self._for_family(x), weights - extra)
        return found and found | {"zero": extra.sum(1) / weights.sum(1)}

    def improved(self, x: Array, weights: Array, params: Params) -> Params | None:
        extra = weights * self._inflated(x, params)
        found = self.family.improved(self._for_family(x), weights - extra, self._own(params))
        return found and found | {"zero": extra.sum(1) / weights.sum(1)}

    def is_exact(self, x: Array) -> bool:
        return not self.discrete and self.family.is_exact(x)

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        extra, zero = weights * self._inflated(x, params), params["zero"]
        own = [name for name in names if name != "zero"]
        found = self.family.score(self._for_family(x), weights - extra, self._own(params), own)
        return found | {"zero": sum_to(extra - weights * zero, zero.shape)}

    def draw_along(
        self, rng: np.random.Generator, params: Params, states: Array, rows: Array, ends: Array
    ) -> Array:
        drawn = self.family.draw_along(rng, self._own(params), states, rows, ends)
        return drawn * (rng.random(len(states)) >= along(params["zero"], states, rows))

    def cdf(self, x: Array, zero: Array, **params: Array) -> Array:
        return zero * (x >= 0) + (1 - zero) * self.family.cdf(x, **params)

    def mass(self, x: Array, **params: Array) -> Array:
        drawn, zero = self.family.mass(x, **self._own(params)), params["zero"]
        return zero * (x == 0) + (0.0 if drawn is None else (1 - zero) * drawn)

    def mean(self, **params: Array) -> Array:
        return (1 - params["zero"]) * self.family.mean(**self._own(params))

    def expectation(self, params: Params) -> Array | None:
        drawn, zero = self.family.expectation(self._own(params)), params["zero"]
        return None if drawn is None else zero * self.circular + (1 - zero) * drawn

    def spread(self, params: Params) -> Array | None:
        return self.family.spread(self._own(params))


class Mixture(_Compound):
    r"""In each state, one of several laws of a family, chosen afresh at each step.

    .. math:: f(y) = \sum_c \text{weights}_c \, g_c(y)

    Parameters
    ----------
    family : family
        The laws g. Its parameters keep their names and gain an axis ``component``, after the
        state's.
    weights : array, optional
        By state and component.
    components : int or list, optional
        Their number or their names: by default as the values imply, or 2.

    See Also
    --------
    ZeroInflated, Normal

    Notes
    -----
    Support: that of `family`. Mean: the weighted mean of the components'.

    Default prior: `weights` are Dirichlet, and the family's parameters have their own. See
    :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Mixture(bh.emission.Normal([[-5, 5], [0, 1]], 1), weights=[0.5, 0.5])
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([-5, 5, 0, 1])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {"weights": Simplex((COMPONENT,))}
    options = {"components": None}

    def __init__(self, family: Emission, *args: Any, **kwargs: Any) -> None:
        super().__init__(family, *args, **kwargs)
        by_component = {
            name: replace(constraint, dims=(COMPONENT, *constraint.dims))
            for name, constraint in self.family.parameters.items()
        }
        self.__dict__["parameters"] = MappingProxyType({**by_component, **type(self).parameters})

    def checked_options(self) -> dict[str, Any]:
        components: Any = self.last_axis("weights") if self.components is None else self.components
        if components is None:
            axes = [
                value.shape[: value.ndim - len(self.family.parameters[name].dims)]
                for name, value in self.family.given.items()
                if isinstance(value, np.ndarray)
            ]
            components = (2, *max(axes, key=len, default=()))[-1]
        if not hasattr(components, "__len__"):
            components = range(whole_number("components", components, 1))
        return {"components": distinct_labels(components, "components")}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {COMPONENT: self.components, **self.family.coords()}

    def _each(self, params: Params) -> list[Params]:
        """The family's parameters in each component."""
        axes: Any = {
            k: (slice(None),) * len(each.dims) for k, each in self.family.parameters.items()
        }
        own: dict[str, Any] = self._own(params)
        return [
            {k: v[(..., c, *axes[k])] if k in axes else v for k, v in own.items()}
            for c in range(len(self.components))
        ]

    def _terms(self, xp: Namespace, x: Array, params: Params) -> list[Array]:
        return [
            xp.log(params["weights"][..., c]) + self.family.log_density(xp, x, **own)
            for c, own in enumerate(self._each(params))
        ]

    def _averaged(self, params: Params, values: list[Any]) -> Any:
        if values[0] is None:
            return None
        return sum(params["weights"][..., c] * value for c, value in enumerate(values))

    def supports(self, x: Array) -> Array:
        return self.family.supports(x)

    def codes(self, sequences: Sequences, column: int) -> Array:
        return self.family.codes(sequences, column)

    def check_estimable(self, sequences: Sequences) -> None:
        self.family.check_estimable(sequences)

    def without_gaps(self, x: Array, seen: Array | None) -> Array:
        return self.family.without_gaps(x, seen)

    def features(self, x: Array) -> Array:
        return self.family.features(x)

    def on_prior_scale(self, x: Array) -> Array:
        return self.family.on_prior_scale(x)

    def marginals(self, params: Params) -> list[tuple[Emission, Params]]:
        return [
            (self._around(family), own | {"weights": params["weights"]})
            for family, own in self.family.marginals(self._own(params))
        ]

    def log_density(self, xp: Namespace, x: Array, **params: Array) -> Array:
        return reduce(xp.logaddexp, self._terms(xp, x, params))

    def _shared_out(self, x: Array, weights: Array, params: Params) -> Array:
        """[components, laws, U] the weight of each point in each component."""
        terms = np.broadcast_arrays(*self._terms(NUMPY, x, params), weights)[:-1]
        return weights * np.nan_to_num(special.softmax(terms, axis=0))

    def _stacked(self, found: list[Any], shares: Array) -> Params | None:
        if found[0] is None:
            return None
        stacked = {name: np.stack([each[name] for each in found], axis=1) for name in found[0]}
        return stacked | {"weights": shares.sum(2).T}

    def estimate(self, x: Array, weights: Array) -> Params | None:
        """Each component begins as a slice of its state's points, by size."""
        order, count = np.argsort(self.features(x)[:, 0]), len(self.components)
        rank = np.empty(weights.shape)
        rank[:, order] = weights[:, order].cumsum(1) / weights.sum(1, keepdims=True)
        members = np.minimum((rank * count).astype(int), count - 1) == np.c_[:count][..., None]
        shares = weights * (members + 1e-3)
        return self._stacked([self.family.estimate(x, each) for each in shares], shares)

    def improved(self, x: Array, weights: Array, params: Params) -> Params | None:
        shares = self._shared_out(x, weights, params)
        pairs = zip(shares, self._each(params), strict=True)
        return self._stacked([self.family.improved(x, *pair) for pair in pairs], shares)

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        shares, own = self._shared_out(x, weights, params), [k for k in names if k != "weights"]
        pairs = zip(shares, self._each(params), strict=True)
        found = [self.family.score(x, *pair, own) for pair in pairs]
        return {name: np.stack([each[name] for each in found], axis=2) for name in own} | {
            "weights": sum_to(np.moveaxis(shares, 0, 2), params["weights"].shape)
        }

    def unit(self, name: str, x: Array, params: Params) -> Numbers:
        if name == "weights":
            return 1.0
        axis = -1 - len(self.family.parameters[name].dims)
        units = [
            np.broadcast_to(self.family.unit(name, x, own), own[name].shape)
            for own in self._each(params)
        ]
        return np.stack(units, axis)

    def draw_along(
        self, rng: np.random.Generator, params: Params, states: Array, rows: Array, ends: Array
    ) -> Array:
        below = along(params["weights"], states, rows).cumsum(1)[:, :-1]
        chosen, each = (rng.random((len(states), 1)) >= below).sum(1), self._each(params)
        laws = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        return self.family.draw_along(
            rng, laws, chosen * len(params["weights"]) + states, rows, ends
        )

    def cdf(self, x: Array, **params: Array) -> Array:
        return self._averaged(params, [self.family.cdf(x, **own) for own in self._each(params)])

    def mass(self, x: Array, **params: Array) -> Array | None:
        return self._averaged(params, [self.family.mass(x, **own) for own in self._each(params)])

    def mean(self, **params: Array) -> Array:
        return self._averaged(params, [self.family.mean(**own) for own in self._each(params)])

    def expectation(self, params: Params) -> Array | None:
        return self._averaged(params, [self.family.expectation(own) for own in self._each(params)])

    def spread(self, params: Params) -> Array | None:
        """[laws, 1 or U, components, ...]."""
        spreads = [self.family.spread(own) for own in self._each(params)]
        return None if spreads[0] is None else np.stack(spreads, axis=2)
