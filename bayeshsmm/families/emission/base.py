"""What emission families share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from bayeshsmm.basics import Array, Params
from bayeshsmm.data import Sequences
from bayeshsmm.families.constraints import Angle
from bayeshsmm.families.family import Family
from bayeshsmm.families.namespace import NUMPY


def along(value: Array, states: Array, rows: Array) -> Array:
    """A parameter [S, 1 or rows, ...] at each time step."""
    return value[states, rows] if value.shape[1] > 1 else value[:, 0].take(states, axis=0)


class Emission(Family):
    """The base of emission families.

    A subclass declares its `parameters`, and writes `log_density` and, to simulate, `draw`. See
    :doc:`/families`.

    See Also
    --------
    Normal, bayeshsmm.families.Positive

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> import numpy as np
    >>> class Laplace(bh.families.Emission):
    ...     parameters = {"mu": bh.families.Real(role="mean")}
    ...     def log_density(self, xp, x, mu):
    ...         return -xp.abs(x - mu) - np.log(2)
    >>> round(bh.HMM(emission=Laplace([0]), transition=[[1]]).loglik([1.0]), 3)
    -1.693
    """

    component = "emission"
    #: Whether values repeat, so that the density is worth tabulating.
    discrete: ClassVar[bool] = False
    #: Whether an observation is a row of several columns.
    vector: ClassVar[bool] = False
    #: Whether such a row may be partly missing; `log_density` then takes values and a mask.
    sums_out_channels: ClassVar[bool] = False
    #: What `supports` asks for, and what to use otherwise, for the error message.
    support: ClassVar[str] = "values in its support"
    remedy: ClassVar[str] = "Choose another family."

    @property
    def memory(self) -> int:
        """The number of earlier observations on which one depends."""
        return 0

    @property
    def inputs(self) -> Mapping[str, str]:
        """The covariate that gives each argument which is known at every step."""
        return {}

    def check_inputs(self, x: Array, sequences: Sequences, column: int, inputs: Params) -> None:
        """Refuse observations that the `inputs` [T] rule out."""

    @property
    def circular(self) -> bool:
        """Whether the observations are directions, which have no order."""
        return any(isinstance(constraint, Angle) for constraint in self.parameters.values())

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The columns to pick from a table, if they have names."""
        return None

    @property
    def alphabet(self) -> tuple[Any, ...] | None:
        """The symbols, if the points are their positions."""
        return None

    @property
    def outcomes(self) -> tuple[Any, ...] | None:
        """All the possible observations, if they can be listed."""
        return self.alphabet

    def by_column(self) -> Mapping[Any, "Emission"]:
        """The families that have a column each, by its name; or this one, under None."""
        return {None: self}

    def with_columns(self, families: Mapping[Any, "Emission"]) -> "Emission":
        """The inverse of `by_column`."""
        return families[None]

    def marginals(self, params: Params) -> list[tuple["Emission", Params]]:
        """The family and parameters of each channel."""
        return [(self, params)]

    def numbered(self, size: int) -> Self:
        """The family with its symbols or channels called 0, 1, ..."""
        return self

    def check_estimable(self, sequences: Sequences) -> None:
        """Refuse data from which no state's law can be estimated."""

    def supports(self, x: Array) -> Array:
        """Whether each value is possible."""
        return np.array(True)

    def adapted(self, sequences: Sequences, column: int) -> Self:
        """The family with whatever the data must decide (symbols, channels) decided."""
        return self

    def encode(self, sequences: Sequences, column: int) -> Array:
        """The points for `log_density`, one per time step, NaN where nothing is observed."""
        return self.codes(sequences, column)

    def codes(self, sequences: Sequences, column: int) -> Array:
        """The checked observations as numbers, each without those that it depends on."""
        x = sequences.numbers(column)
        possible = self.supports(x)
        outside: Any = [] if np.all(possible) else np.flatnonzero(~possible & ~np.isnan(x))
        if len(outside):
            shown = "; ".join(
                f"{x[t]:g} at {sequences.locate_value(t, column)}" for t in outside[:3]
            )
            more = f"; and {len(outside) - 3} more" if len(outside) > 3 else ""
            raise ValueError(
                f"{type(self).__name__} emissions need {self.support}, but the data hold "
                f"{shown}{more}. {self.remedy}"
            )
        return x

    def decode(self, x: Array) -> Array:
        """Draws as users see them."""
        return x

    def without_gaps(self, x: Array, seen: Array | None) -> Array:
        """`x` with a harmless value wherever `seen` is false."""
        if seen is None:
            return x
        return np.where(seen, x, x[np.argmax(seen)] if seen.any() else self.typical())

    def typical(self) -> float:
        """Any point of the support."""
        return next((x for x in (0.0, 1.0) if self.supports(np.array(x))), 0.5)

    def features(self, x: Array) -> Array:
        """[U, F] numbers by which points are clustered to find starting values."""
        return x[:, None]

    def on_prior_scale(self, x: Array) -> Array:
        """The observations to whose `Scales` the default priors are fitted; NaN to skip one."""
        return x

    def draw(self, rng: np.random.Generator, *args: Any, **params: Any) -> Array:
        """One draw for each entry along the parameters' first axis."""
        raise NotImplementedError(f"To simulate, {type(self).__name__} must define draw(rng, ...).")

    def draw_along(
        self, rng: np.random.Generator, params: Params, states: Array, rows: Array, ends: Array
    ) -> Array:
        """A draw for each time step, given its state and its row of parameters [S, 1 or rows]."""
        return self.draw(rng, **{k: along(value, states, rows) for k, value in params.items()})

    def draw_after(
        self, rng: np.random.Generator, params: Params, states: Array, rows: Array, recent: Array
    ) -> Array:
        """For a family with a `memory`, one draw after each row of `recent` observations."""
        raise NotImplementedError

    @property
    def has_cdf(self) -> bool:
        return type(self).cdf is not Emission.cdf

    def cdf(self, x: Array, *args: Any, **params: Any) -> Array:
        """P(Y <= x), with the shapes of `log_density`."""
        raise NotImplementedError(
            f"Residuals need a distribution function, which {type(self).__name__} does not define."
        )

    def mass(self, x: Array, **params: Any) -> Array | None:
        """P(Y = x), or None if that is always 0."""
        return np.exp(self.log_density(NUMPY, x, **params)) if self.discrete else None

    def mean(self, **params: Any) -> Array:
        """The centre of each law, by which states are ordered. By default the parameter with that
        role, or else the first."""
        name = self.named("mean") or next(iter(self.parameters))
        return params[name][(..., *[0] * len(self.parameters[name].dims))]

    def expectation(self, params: Params) -> Array | None:
        """The mean of each law, if it is known; for directions, that of exp(iY)."""
        known = self.named("mean") or type(self).mean is not Emission.mean
        return self.mean(**params) if known and not self.circular else None

    def symbol_probabilities(self, params: Params) -> Array:
        """[S, 1 or U, contexts, symbols], for a family with an `alphabet`."""
        raise NotImplementedError

    def spread(self, params: Params) -> Array | None:
        """Each law's scale in the data's units, if the likelihood is unbounded as it shrinks."""
        scale = self.named("scale")
        return params[scale] if scale else None
