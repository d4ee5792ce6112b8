"""Markov and semi-Markov chains whose states are the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayeshsmm import engine
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import as_labels
from bayeshsmm.families import Sojourn
from bayeshsmm.families.emission.symbols import found_labels
from bayeshsmm.models.binding import state_codes
from bayeshsmm.models.forecasting import Forecasting
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import Seed
from bayeshsmm.models.stays import Sojourns
from bayeshsmm.models.theory import Theory
from bayeshsmm.models.theory.long_run import geometric_arguments


class ObservedModel(Theory, Forecasting):
    """A chain that is seen directly. Missing states are summed out."""

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        return {"states": found_labels(sequences, 0, "states")} if self.states is None else {}

    def simulate(
        self, n: int | Sequence[int], random_seed: Seed = None, *, covariates: Any = None
    ) -> Any:
        """Draw a sequence of length `n`, or a list of them for a list of lengths."""
        split, path, _ = self._simulate(n, random_seed, covariates)
        return split(as_labels(self.structure.states, path))


class SemiMarkovChain(ObservedModel):
    """An observed semi-Markov chain. The arguments are those of `HSMM`, with no `emission`.

    Parameters
    ----------
    states : int or list, optional
        By default, the values found in the data.
    first : "complete" or "censored"
        With a vector or free `initial`, whether the first stay began at time 0 or contributes
        only P(K >= k).
    last : "censored" or "dropped"
        Whether the last stay contributes P(K >= k) or nothing.
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        sojourn: Sojourns,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str = "stationary",
        first: str = "complete",
        last: str = "censored",
        fixed: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            states=states,
            sojourn=sojourn,
            transition=transition,
            initial=initial,
            first=first,
            last=last,
            fixed=fixed,
            formulas=formulas,
        )

    @property
    def sojourn(self) -> Sojourns:
        """The sojourn family, or the dict of them, with the current values."""
        return self._family("sojourn")

    def approached_loglik(self, data: Any, *, covariates: Any = None) -> float:
        """The log of the approached likelihood: that of the completed stays alone.

        It has no term for the first state or the last stay, whatever `initial`, `first` and
        `last` are (equation 1.7 of the thesis). `loglik` is the exact one.
        """
        model, sample = self.read(data, None, covariates)
        structure = dataclasses.replace(
            model.structure,
            start=engine.FRESH,
            drop_last=True,
            natural={k: v for k, v in model.structure.natural.items() if k != "initial"},
        )
        params = model.values(("transition", "sojourn_"))
        return float(Likelihood(structure, sample).per_sequence(params).sum())

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        changes, given = super()._decided_by(sequences), self._arguments["sojourn"]
        families = given if isinstance(given, Mapping) else {None: given}
        if not any(None in family.coords().values() for family in families.values()):
            return changes
        states = changes.get("states", self.states)
        codes = state_codes(states, sequences)
        # A stay may run on through a gap, from either side.
        filled = (
            (pd.Series(codes).ffill(), pd.Series(codes).bfill())
            if np.isnan(codes).any()
            else [codes]
        )
        paths = [np.nan_to_num(each, nan=len(states)).astype(np.int64) for each in filled]
        can_end = np.ones(len(states), bool) if self._structure is None else self._structure.can_end

        def measured(key: Any, family: Sojourn) -> Sojourn:
            if None not in family.coords().values():
                return family
            own = [
                key is None or state == (key[0] if isinstance(key, tuple) else key)
                for state in states
            ]
            counted = np.append(can_end & own, False)
            longest = max(engine.longest_run(path, sequences.ends, counted) for path in paths)
            return family.replace(max_duration=max(longest, 1))

        families = {key: measured(key, family) for key, family in families.items()}
        return changes | {"sojourn": families if isinstance(given, Mapping) else families[None]}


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
    initial : "stationary", "free" or array
        The law of the first `order` states, over the contexts.
    fixed, formulas
        As for `HSMM`.
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        order: int = 1,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str = "stationary",
        fixed: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            states=states,
            order=order,
            transition=transition,
            initial=initial,
            fixed=fixed,
            formulas=formulas,
        )

    @property
    def order(self) -> int:
        return self._arguments["order"]

    def to_semi_markov(self) -> SemiMarkovChain:
        """The same chain of order 1, with geometric stays and an embedded matrix."""
        return SemiMarkovChain(**geometric_arguments(self))
