"""Where a nonparametric law of observed stays ends if its user did not say, and what lies past."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayeshsmm.families import Sojourn, sojourn
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.stays import StayPart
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


def measured(family: Sojourn, runs: pd.DataFrame, states: int) -> Sojourn:
    """A nonparametric family that reaches the longest of these runs, with its `tail`.

    For each state that is the longest run, the share of its mass that belongs to stays which may
    go on (those not seen to end, and one more), and the state's overall hazard.
    """
    tail = []
    for state in range(states):
        own = runs if family.by in ("none", "next_state") else runs[runs["state"] == state]
        longest = int(own["length"].max()) if len(own) else 1
        ended = own["ended"][own["length"] == longest]
        hazard = (own["ended"].sum() + 1) / (own["length"].sum() + 2)
        tail.append((longest, float(1 - ended.sum() / (len(ended) + 1)), float(hazard)))
    return family.replace(max_duration=max(each[0] for each in tail), tail=tail)


def open_ended(structure: Structure) -> Structure:
    """The structure in which stays can outlast the longest that a fit has seen."""
    stays = structure.stays
    if stays is None or not any(getattr(part.family, "tail", None) for part in stays.parts):
        return structure

    def opened(part: StayPart) -> Sojourn:
        if not getattr(part.family, "tail", None):
            return part.family
        longest, share, hazard = np.array(part.family.tail)[stays.state[part.windows]].T[..., None]
        return sojourn.WithTail(cut=longest, share=share, start=longest, hazard=hazard)

    return replace(structure, stays=stays.with_families(opened))
