"""Where a flexible law of stays ends if its user did not say, and what lies past."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Labels
from bayeshsmm.families import Sojourn
from bayeshsmm.models.structure import Structure


def runs_of(codes: Array, ends: Array, recurrent: bool) -> pd.DataFrame:
    """The `state` and `length` of each run, and whether it was seen to have `ended`.

    A run is taken to go on through a gap, from either side, unless the gap is longer than a mean
    stay and so more likely hides other stays.
    """
    frame = pd.DataFrame(
        {"code": codes, "sequence": np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))}
    )
    seen = np.flatnonzero(~np.isnan(codes))
    paths = [codes]
    if 1 < len(seen) < len(codes):
        mean = np.median(np.diff(seen)) * len(seen) / (np.count_nonzero(np.diff(codes[seen])) + 1)
        gap = np.cumsum(~np.isnan(codes))
        crossed = ~np.isnan(codes) | (np.bincount(gap)[gap] - 1 <= mean) | (not recurrent)
        by_sequence = frame.groupby("sequence")["code"]
        paths = [x.where(crossed).to_numpy() for x in (by_sequence.ffill(), by_sequence.bfill())]
    tables = []
    for path in paths:
        last = np.append(path[1:] != path[:-1], True)
        last[ends - 1] = True
        stops = np.flatnonzero(last)
        ended = ~np.isnan(np.append(path, 0)[stops + 1]) & ~np.isin(stops, ends - 1)
        tables.append(
            pd.DataFrame(
                {"state": path[stops], "length": np.diff(stops, prepend=-1), "ended": ended}
            )
        )
    return pd.concat(tables).dropna().astype({"state": int})


def open_ended(structure: Structure) -> Structure:
    """The structure in which stays can outlast the longest that a fit has seen."""
    stays = structure.stays
    opened = stays.with_families(lambda part: part.family.open_ended(stays.state[part.windows]))
    return replace(structure, stays=opened)


def _laws(model: Any) -> dict[Any, Sojourn]:
    given = model._arguments.get("sojourn", {})
    return dict(given) if isinstance(given, Mapping) else {None: given}


def needs_measuring(model: Any) -> bool:
    """Whether a law of stays waits for runs to give it a cap or knots."""
    return any(None in family.coords().values() for family in _laws(model).values())


def changed_laws(model: Any, change: Callable[[Any, Sojourn], Sojourn]) -> Any:
    """The model's sojourn argument, with each law changed by its key."""
    families = {key: change(key, family) for key, family in _laws(model).items()}
    return families.get(None, families)


def measured_laws(model: Any, states: Labels, codes: Array, ends: Array) -> Any:
    """The model's sojourn argument, with all that the runs in a path of states decide."""
    structure = model._structure
    runs = runs_of(codes, ends, structure is None or structure.irreducible)
    runs = runs if structure is None else runs[structure.can_end[runs["state"]]]

    def measured(key: Any, family: Sojourn) -> Sojourn:
        own = key[0] if isinstance(key, tuple) else key
        return family.measured(
            runs if key is None else runs[runs["state"] == states.index(own)], len(states)
        )

    return changed_laws(model, measured)
