"""Data as the plain numbers that PyMC and ArviZ work with."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.bayes.posterior import saveable
from bayeshsmm.data import Sequences
from bayeshsmm.families import emission
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.structure import Structure

#: The name of the observed variable.
OBSERVED = "y"


def as_numbers(structure: Structure, sample: Sample) -> Sample:
    """The same data, with each label that is no number as its position in the model's."""
    sequences = sample.sequences
    alphabets: list[Any] = [structure.states]
    if structure.emissions:
        alphabets = [getattr(part.family, "symbols", None) for part in structure.emissions.parts]
    alphabets *= sequences.values.shape[1] // len(alphabets)
    labels = tuple(
        None if symbols is None or all(isinstance(s, int | float) for s in symbols) else symbols
        for symbols in alphabets
    )
    columns = [
        sequences.numbers(c) if symbols is None else sequences.codes(c, symbols, remedy="")
        for c, symbols in enumerate(labels)
    ]
    numeric = dataclasses.replace(sequences, values=np.column_stack(columns), labels=labels)
    return dataclasses.replace(sample, sequences=numeric)


def column_labels(structure: Structure) -> dict[str, Any]:
    """The dimension and labels of the data's columns; empty if an observation is one value."""
    family = structure.emissions.family if structure.emissions else None
    if family is None or not family.vector:
        return {}
    if isinstance(family, emission.Independent):
        return {"column": family.columns}
    return {"channel": structure.coords.get("channel")}


def squeezed(structure: Structure, values: Array) -> Array:
    """[..., T, C] without the last axis if an observation is one value."""
    return values if column_labels(structure) else values[..., 0]


def time_labels(sequences: Sequences) -> dict[str, Any]:
    """Coordinates along "time": the user's index, or positions and the index's levels."""
    index = sequences.index
    if not isinstance(index, pd.MultiIndex):
        return {"time": _time_axis(index)}
    coords: dict[str, Any] = {"time": np.arange(len(index))}
    for k, (name, level, codes) in enumerate(
        zip(index.names, index.levels, index.codes, strict=True)
    ):
        taken = name in (None, "time", "chain", "draw", "state", OBSERVED)
        coords[f"level_{k}" if taken else str(name)] = "time", _time_axis(level)[codes].to_numpy()
    return coords


def _time_axis(index: pd.Index) -> pd.Index:
    """netCDF has neither periods nor time zones: a period is its start, and an instant is UTC."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return saveable(index)


def observations(
    structure: Structure, sequences: Sequences, values: Array, leading: dict[str, Array]
) -> xr.Dataset:
    """[*leading, T, C] as a Dataset: one variable, or under `Independent` one for each column."""
    columns, dims = column_labels(structure), (*leading, "time")
    coords = leading | time_labels(sequences)
    if "column" in columns:
        variables = {str(name): (dims, values[..., c]) for c, name in enumerate(columns["column"])}
        return xr.Dataset(variables, coords)
    coords |= {dim: saveable(labels) for dim, labels in columns.items() if labels}
    return xr.Dataset({OBSERVED: ((*dims, *columns), squeezed(structure, values))}, coords)
