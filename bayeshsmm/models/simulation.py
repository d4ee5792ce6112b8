"""Drawing paths and observations from a structure and its values."""

import dataclasses
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, one_draw, quietly
from bayeshsmm.models import lags
from bayeshsmm.models.binding import DataSample, alphabets, covariate_rows
from bayeshsmm.models.recording import Recording, resized
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.unobserved import Unobserved

#: Replicates with lags are drawn together, up to this many points at a time.
_POINTS_AT_ONCE = 2_000_000


def _path(chain: Unobserved, params: Params, rng: np.random.Generator) -> Array:
    order, size, layout = chain.structure.order, len(chain.structure.states), chain.binding.layout
    contexts = engine.simulate(*chain.settled_tables(params), layout, rng)
    if order == 1:
        return contexts
    lengths, path = np.diff(chain.ends, prepend=0), np.empty(chain.ends[-1], np.int64)
    path[chain.steps] = contexts % size
    for lag in range(order):  # a sequence's first context holds its first `order` points
        digit = contexts[np.append(0, layout.ends[:-1])] // size ** (order - 1 - lag) % size
        path[(chain.ends - lengths + lag)[lag < lengths]] = digit[lag < lengths]
    return path


def _each_draw(
    structure: Structure,
    draws: Params,
    ends: Array,
    table: pd.DataFrame | None,
    rng: np.random.Generator,
    kept: Array | None = None,
) -> Iterator[tuple[Array, list[Array]]]:
    """A path and each part's observations, for each set of values along the leading axis."""
    chain = Unobserved(structure, ends, table)
    emissions = structure.emissions
    count = len(next(iter(draws.values())))
    each = ({name: value[k] for name, value in draws.items()} for k in range(count))
    if emissions is None:
        yield from ((_path(chain, params, rng), []) for params in each)
    elif not structure.lags:
        rows, matrices = covariate_rows(structure.designs_of(emissions=True), table)
        for params in each:
            path = _path(chain, params, rng)
            values = quietly(structure.emission_values)(params, matrices)
            yield (
                path,
                quietly(emissions.draw)(rng, values, path, path if rows is None else rows, ends),
            )
    else:
        assert table is not None
        for first in range(0, count, size := max(_POINTS_AT_ONCE // ends[-1], 1)):
            batch = {name: value[first : first + size] for name, value in draws.items()}
            paths = np.array([_path(chain, params, rng) for params in islice(each, size)])
            drawn = lags.fed_back(structure, batch, paths, ends, table, rng, kept=kept)
            for path, x in zip(paths, drawn, strict=True):
                columns = [x] if emissions.parts[0].family.vector else x.T
                pairs = zip(emissions.parts, columns, strict=True)
                yield path, [c.astype(np.int64) if p.family.discrete else c for p, c in pairs]


def draw(
    structure: Structure,
    params: Params,
    ends: Array,
    table: pd.DataFrame | None,
    rng: np.random.Generator,
) -> tuple[Array, list[Array]]:
    return next(_each_draw(structure, one_draw(params), ends, table, rng))


def replicates(
    structure: Structure, draws: Params, sample: DataSample, rng: np.random.Generator
) -> Iterator[tuple[DataSample, Array]]:
    """For each set of values, data with the lengths, gaps and covariates of `sample`, and their
    path. The observations that begin a sequence and lack their lags stay as they are."""
    sequences, kept = sample.sequences, None
    if structure.lags and structure.emissions:
        kept = np.where(
            lags.opening(structure, sample), structure.emissions.codes(sequences), np.nan
        )
    gaps, labels = np.isnan(sequences.values), alphabets(structure, sequences)
    for path, drawn in _each_draw(structure, draws, sequences.ends, sample.covariates, rng, kept):
        values = np.where(gaps, np.nan, np.column_stack(drawn or [path]))
        copy = dataclasses.replace(sequences, values=values, labels=labels)
        told = _as_told(sample, path, len(structure.states))
        yield lags.with_lags(structure, dataclasses.replace(sample, sequences=copy, **told)), path


def _as_told(sample: DataSample, path: Array, states: int) -> dict[str, Any]:
    """What is known of a new path: its state, or whether it is in the set, as in the data."""
    if sample.known is None:
        return {}
    known = np.where((sample.known >= 0) & (sample.known < states), path, sample.known)
    if sample.sets is None:
        return {"known": known}
    outside = ~sample.possible(states)[known, path]
    return {
        "known": known + outside * len(sample.sets),
        "sets": np.vstack([sample.sets, ~sample.sets]),
    }


def resample(
    structure: Structure,
    params: Params,
    sample: DataSample,
    rng: np.random.Generator,
    recording: Recording | None = None,
) -> tuple[DataSample, Array]:
    """One of `replicates`. Under a `recording` the sequences stop by its rule."""
    if recording is not None:
        sample = resized(sample, recording.follow_up(sample.sequences.lengths, rng))[0]
    sample, path = next(replicates(structure, one_draw(params), sample, rng))
    if recording is None:
        return sample, path
    sample, rows = resized(sample, recording.lengths(path, sample.sequences.ends))
    return sample, path[rows]
