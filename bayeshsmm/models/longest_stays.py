"""Where a nonparametric law of observed stays ends if its user did not say, and what lies past."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array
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
