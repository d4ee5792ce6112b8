"""Markov and semi-Markov chains whose states are the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from bayeshsmm import engine
from bayeshsmm.basics import Seed
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import as_labels
from bayeshsmm.families.emission.symbols import found_labels
from bayeshsmm.models.binding import state_codes
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.longest_stays import measured_laws, needs_measuring
from bayeshsmm.models.methods import ChainModel
from bayeshsmm.models.model import read_data, structure_of, values_of
from bayeshsmm.models.stays import Sojourns
from bayeshsmm.models.theory.long_run import geometric_arguments


class ObservedModel(ChainModel):
    """A chain that is seen directly. Missing states are summed out."""

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        return {"states": found_labels(sequences, 0, "states")} if self.states is None else {}

    def simulate(
        self, n: int | Sequence[int], random_seed: Seed = None, *, covariates: Any = None
    ) -> Any:
        """Draw a sequence of length `n`, or a list of them for a list of lengths."""
        split, path, _ = self._simulate(n, random_seed, covariates)
        return split(as_labels(structure_of(self).states, path))


class SemiMarkovChain(ObservedModel):
    """An observed semi-Markov chain. The arguments are those of `HSMM`, with no `emission`.

    Parameters
    ----------
    states : int or list, optional
        By default, the values found in the data.
    first : "complete", "under_way" or "censored", optional
        As for `HSMM`; a censored first stay contributes only P(K >= k).
    last : "censored" or "dropped"
        Whether the last stay contributes P(K >= k) or nothing.
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        sojourn: Sojourns,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str | None = None,
        first: str | None = None,
        last: str = "censored",
        fixed: Sequence[str] | Mapping[str, ArrayLike] = (),
        shared: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(locals())

    @property
    def sojourn(self) -> Sojourns:
        """The sojourn family, or the dict of them, with the current values."""
        return self._family("sojourn")

    def approached_loglik(self, data: Any, *, covariates: Any = None) -> float:
        """The log of the approached likelihood: that of the completed stays alone.

        It has no term for the first state or the last stay, whatever `initial`, `first` and
        `last` are (equation 1.7 of the thesis). `loglik` is the exact one.
        """
        model, sample = read_data(self, data, None, covariates)
        structure = dataclasses.replace(
            structure_of(model),
            start=engine.FRESH,
            drop_last=True,
            natural={k: v for k, v in structure_of(model).natural.items() if k != "initial"},
        )
        params = values_of(model, "transition", "sojourn")
        return float(Likelihood(structure, sample).per_sequence(params).sum())

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        changes = super()._decided_by(sequences)
        if not needs_measuring(self):
            return changes
        states = changes.get("states", self.states)
        return changes | {
            "sojourn": measured_laws(self, states, state_codes(states, sequences), sequences.ends)
        }


class MarkovChain(ObservedModel):
    """An observed Markov chain of any order.

    Parameters
    ----------
    states : int or list, optional
        By default, the values found in the data.
    order : int
        The number of earlier states on which the next depends.
    transition : array, optional
        One row per context: the last `order` states read as a number, the oldest first.
    initial : "stationary", "free" or array, optional
        The law of the first `order` states, over the contexts. Left out, a fit chooses.
    fixed, shared, formulas
        As for `HSMM`.
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        order: int = 1,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str | None = None,
        fixed: Sequence[str] | Mapping[str, ArrayLike] = (),
        shared: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(locals())

    @property
    def order(self) -> int:
        return self._arguments["order"]

    def to_semi_markov(self) -> SemiMarkovChain:
        """The same chain of order 1, with geometric stays and an embedded matrix."""
        return SemiMarkovChain(**geometric_arguments(self))
