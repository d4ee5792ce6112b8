"""Emissions from a finite alphabet."""

from typing import Any, Self

import numpy as np

from bayeshsmm.basics import Array, Params, whole_number
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import as_labels, distinct_labels, joined_labels
from bayeshsmm.engine.paths import draw_symbols
from bayeshsmm.families.constraints import Simplex
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.namespace import NUMPY, Namespace

__all__ = ["Categorical", "Markov"]

#: The most probabilities that one state's law may have: order 8 on DNA.
MOST_PROBABILITIES = 4**9


class Categorical(Emission):
    r"""Symbols, independent given the states.

    .. math:: P(Y = a \mid Z = i) = \text{probs}_{i, a}

    Parameters
    ----------
    probs : array, optional
        By state and symbol. A zero that is given stays zero.
    symbols : sequence, optional
        By default 0, 1, ... if `probs` is given, and otherwise those in the data.

    See Also
    --------
    Markov, Bernoulli

    Notes
    -----
    Support: the `symbols`. Mean: none; states are ordered by the mean position of the symbol.

    Default prior: Dirichlet for each row: flat for up to 4 symbols, and then with weights that sum
    to 4 but are at least 1/4. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols="HT")
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi("HHTTT")[0].tolist()
    [0, 0, 1, 1, 1]
    """

    parameters = {"probs": Simplex(("symbol",))}
    options = {"symbols": None}
    discrete = exact_estimate = True

    def checked_options(self) -> dict[str, Any]:
        symbols = self.symbols
        symbols = self.last_axis("probs") if symbols is None else symbols
        if symbols is not None:
            symbols = distinct_labels(symbols, "symbols")
            check_contexts(len(symbols), self.memory, MOST_PROBABILITIES)
        return {"symbols": symbols}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {"symbol": self.symbols}

    @property
    def alphabet(self) -> tuple[Any, ...] | None:
        return self.symbols

    def numbered(self, size: int) -> Self:
        return self.replace(symbols=range(size))

    def adapted(self, sequences: Sequences, column: int) -> Self:
        if self.symbols is not None:
            return self
        return self.replace(symbols=found_labels(sequences, column, "symbols"))

    def codes(self, sequences: Sequences, column: int) -> Array:
        return sequences.codes(column, self.symbols, remedy="Declare every symbol with symbols=.")

    def decode(self, x: Array) -> Array:
        return as_labels(self.symbols, x)

    def features(self, x: Array) -> Array:
        return np.eye(len(self.symbols))[x.astype(np.intp) % len(self.symbols)]

    def log_density(self, xp: Namespace, x: Array, probs: Array) -> Array:
        return xp.log(xp.pick(probs, x))

    def estimate(self, x: Array, weights: Array) -> Params:
        shape = [len(self.coords()[dim] or ()) for dim in self.parameters["probs"].dims]
        counts = [np.bincount(x.astype(np.intp), row, np.prod(shape)) for row in weights]
        return {"probs": np.reshape(counts, (len(weights), *shape))}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        shape = params["probs"].shape
        if shape[1] == 1:
            return {"probs": self.estimate(x, weights)["probs"].reshape(shape)}
        counts = np.zeros(shape)
        counts.reshape(*weights.shape, -1)[:, np.arange(len(x)), x.astype(np.intp)] = weights
        return {"probs": counts}

    def draw_along(
        self, rng: np.random.Generator, params: Params, states: Array, rows: Array, ends: Array
    ) -> Array:
        table = np.array(self.symbol_probabilities(params), order="C")
        return draw_symbols(table, states, rows, ends, self.memory, rng)

    def draw_after(
        self, rng: np.random.Generator, params: Params, states: Array, rows: Array, recent: Array
    ) -> Array:
        table, size = self.symbol_probabilities(params), len(self.symbols)
        contexts = (recent @ size ** np.arange(self.memory)[::-1]).astype(np.intp)
        laws = table[states, rows * (table.shape[1] > 1), contexts]
        return (rng.random((len(laws), 1)) >= laws.cumsum(1)[:, :-1]).sum(1)

    def symbol_probabilities(self, params: Params) -> Array:
        return params["probs"].reshape(*params["probs"].shape[:2], -1, len(self.symbols))

    def cdf(self, x: Array, probs: Array) -> Array:
        """The probability of the symbols up to `x`, in the order of `symbols`."""
        return np.where(x >= 0, NUMPY.pick(probs.cumsum(-1), np.maximum(x, 0)), 0.0)

    def mean(self, **params: Array) -> Array:
        return params["probs"] @ np.arange(len(self.symbols))


class Markov(Categorical):
    r"""Symbols that also depend on those before, as the bases of DNA do.

    .. math:: P(Y_t = a \mid Z_t = i, \text{context } c) = \text{probs}_{i, c, a}

    The first `order` symbols of a sequence, and those after a gap, are conditioned on. In
    simulations they are uniform.

    Parameters
    ----------
    probs : array, optional
        By state, context and symbol. A context's index is its symbols read as a number, the oldest
        first.
    symbols : sequence, optional
        By default 0, 1, ... if `probs` is given, and otherwise those in the data.
    order : int
        The number of symbols in a context.

    See Also
    --------
    Categorical

    Notes
    -----
    Support: the `symbols`. Mean: none; states are ordered by the mean position of the symbol.

    Default prior: Dirichlet for each row: flat for up to 4 symbols, and then with weights that sum
    to 4 but are at least 1/4. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> repeats, alternates = [[0.9, 0.1], [0.1, 0.9]], [[0.1, 0.9], [0.9, 0.1]]
    >>> law = bh.emission.Markov([repeats, alternates], symbols="AB")
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi("AAAABABA")[0].tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    parameters = {"probs": Simplex(("context", "symbol"))}
    options = {"symbols": None, "order": 1}

    def checked_options(self) -> dict[str, Any]:
        return {"order": whole_number("order", self.order, 0), **super().checked_options()}

    @property
    def memory(self) -> int:
        return self.order

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        contexts = self.symbols and joined_labels(self.symbols, self.order)
        return {"context": contexts, "symbol": self.symbols}

    def encode(self, sequences: Sequences, column: int) -> Array:
        return words(self.codes(sequences, column), sequences.starts, len(self.symbols), self.order)

    def features(self, x: Array) -> Array:
        size = len(self.symbols)
        pairs = np.eye(size**2)[x.astype(np.intp) % size**2] if size <= 6 else x[:, None][:, :0]
        return np.column_stack([super().features(x), pairs])

    def log_density(self, xp: Namespace, x: Array, probs: Array) -> Array:
        return super().log_density(xp, x, probs.reshape((probs.shape[0], probs.shape[1], -1)))

    def cdf(self, x: Array, probs: Array) -> Array:
        """The probability, in the context of `x`, of the symbols up to its own."""
        return NUMPY.pick(probs.cumsum(-1).reshape(*probs.shape[:2], -1), x)

    def mean(self, **params: Array) -> Array:
        return super().mean(**params).mean(-1)


def words(codes: Array, starts: Array, base: int, order: int) -> Array:
    """Each code with the `order` before it, read as one number; NaN if any of them is missing."""
    word = np.array(codes, dtype=np.float64)
    for lag in range(1, order + 1):
        word[lag:] += codes[:-lag] * float(base) ** lag
        word[np.minimum(starts + lag - 1, len(word) - 1)] = np.nan
    return word


def found_labels(sequences: Sequences, column: int, what: str) -> tuple[Any, ...]:
    """The symbols or states that the data imply."""
    labels = sequences.symbols(column)
    if not labels:
        raise ValueError(
            f"Every value is missing, so the data cannot tell the {what}. Give {what}=."
        )
    fraction = next((x for x in labels if isinstance(x, float)), None)
    if fraction is not None and len(labels) > 50:
        raise ValueError(
            f"The data hold {len(labels):,} distinct values such as {fraction}, which look like "
            f"measurements and not {what}. Use an emission such as Normal, or list them in {what}=."
        )
    return labels


def check_contexts(symbols: int, order: int, limit: int) -> None:
    """Refuse a table of probabilities by context that is past the limit."""
    digits = (order + 1) * np.log10(symbols)
    if digits > np.log10(limit) + 1e-9:
        size = f"{symbols ** (order + 1):,}" if digits < 18 else f"1e{digits:.0f}"
        raise ValueError(
            f"{symbols:,} symbols or states at order {order} would need a table of {size} "
            f"probabilities (about {10 ** min(digits, 300) * 8 / 2**30:.3g} GiB); the limit is "
            f"{limit:,}. Lower the order, or merge symbols."
        )
