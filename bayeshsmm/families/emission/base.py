"""What emission families share."""

from typing import Any, ClassVar, Self

import numpy as np

from bayeshsmm.data import Sequences
from bayeshsmm.families.constraints import Angle
from bayeshsmm.families.family import Family, Values
from bayeshsmm.families.namespace import Array


class Emission(Family):
    """The base of emission families. A subclass writes `log_density` and, to simulate, `draw`."""

    component = "emission"
    #: Whether values repeat, so that the density is worth tabulating.
    discrete: ClassVar[bool] = False
    #: Whether an observation is a row of several columns.
    vector: ClassVar[bool] = False
    #: What `supports` asks for, and what to use otherwise, for the error message.
    support: ClassVar[str] = "values in its support"
    remedy: ClassVar[str] = "Choose another family."

    @property
    def memory(self) -> int:
        """The number of earlier observations on which one depends."""
        return 0

    @property
    def circular(self) -> bool:
        """Whether the observations are directions, which have no order."""
        return any(isinstance(constraint, Angle) for constraint in self.parameters.values())

    def supports(self, x: Array) -> Array:
        """Whether each value is possible."""
        return np.True_

    def adapted(self, sequences: Sequences, column: int) -> Self:
        """The family with whatever the data must decide (symbols, channels) decided."""
        return self

    def encode(self, sequences: Sequences, column: int) -> Array:
        """The points for `log_density`, one per time step, NaN where nothing is observed."""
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
        return next((x for x in (0.0, 1.0) if self.supports(np.float64(x))), 0.5)

    def features(self, x: Array) -> Array:
        """[U, F] numbers by which points are clustered to find starting values."""
        return x[:, None]

    def draw(self, rng: np.random.Generator, *args: Any, **params: Any) -> Array:
        """One draw for each entry along the parameters' first axis."""
        raise NotImplementedError(f"To simulate, {type(self).__name__} must define draw(rng, ...).")

    def draw_along(
        self, rng: np.random.Generator, params: Values, states: Array, rows: Array, ends: Array
    ) -> Array:
        """A draw for each time step, given its state and its row of parameters [S, 1 or rows]."""
        chosen = {
            name: value[states, rows] if value.shape[1] > 1 else value[:, 0].take(states, axis=0)
            for name, value in params.items()
        }
        return self.draw(rng, **chosen)

    def cdf(self, x: Array, *args: Any, **params: Any) -> Array:
        """P(Y <= x), with the shapes of `log_density`."""
        raise NotImplementedError(
            f"Residuals need a distribution function, which {type(self).__name__} does not define."
        )

    def mean(self, **params: Any) -> Array:
        """The centre of each law, by which states are ordered. By default the first parameter."""
        name, constraint = next(iter(self.parameters.items()))
        return params[name][(..., *[0] * len(constraint.dims))]

    def spread(self, params: Values) -> Array | None:
        """Each law's scale in the data's units, if the likelihood is unbounded as it shrinks."""
        return params.get("sigma")
