"""Data and labels as a Dataset that netCDF holds whole, with no pickle.

Arrays of numbers become variables. All else goes into one JSON attribute, in which every value
that JSON lacks is a list that begins with the name of its kind.
"""

import datetime
import itertools
import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import xr
from bayeshsmm.data import Sequences
from bayeshsmm.data.internals import zone_name
from bayeshsmm.data.timeline import Grouping
from bayeshsmm.models.binding import DataSample

_Variables = dict[str, tuple[list[str], np.ndarray]]


def sample_to_dataset(sample: DataSample) -> "xr.Dataset":
    """Checked data, with their labels, known states and covariates."""
    sequences = sample.sequences
    return pack(
        {
            "observations": sequences.values,
            "labels": sequences.labels,
            "columns": sequences.columns,
            "boolean_columns": sorted(sequences.boolean_columns),
            "ends": sequences.ends,
            "keys": sequences.keys,
            "index": None if sequences.given_index is None else sequences.row_labels,
            "named": sequences.named,
            "title": sequences.title,
            "grouping": sequences.grouping,
            "known_states": sample.known,
            "covariates": sample.covariates,
            "conditioned": sample.conditioned,
            "known_sets": sample.sets,
            "left_out": sample.left_out,
        }
    )


def sample_from_dataset(dataset: "xr.Dataset | xr.DataTree") -> DataSample:
    """The inverse of `sample_to_dataset`."""
    saved = unpack(dataset)
    saved["observations"].flags.writeable = False
    sequences = Sequences(
        saved["observations"],
        saved["labels"],
        saved["columns"],
        frozenset(saved["boolean_columns"]),
        title=saved.get("title"),
        ends=saved["ends"],
        keys=saved["keys"],
        given_index=saved["index"],
        named=saved["named"],
        grouping=saved["grouping"] and Grouping(*saved["grouping"]),
    )
    names = "known_states", "covariates", "conditioned", "known_sets", "left_out"
    return DataSample(sequences, *map(saved.get, names))  # type: ignore[arg-type]


def pack(fields: Mapping[str, Any]) -> "xr.Dataset":
    """Named values as a Dataset. A label of a class that is not listed here becomes its text."""
    variables: _Variables = {}
    described = {name: _encoded(value, name, variables) for name, value in fields.items()}
    return xr.Dataset(variables, attrs={"contents": json.dumps(described)})


def unpack(dataset: "xr.Dataset | xr.DataTree") -> dict[str, Any]:
    """The inverse of `pack`."""

    def decoded(entry: Any) -> Any:
        if not isinstance(entry, list):
            return entry
        kind, *parts = entry
        if kind == "variable":
            return np.array(dataset[parts[0]], dtype=parts[1])
        return _BUILDERS[kind](*map(decoded, parts))

    return {name: decoded(entry) for name, entry in json.loads(dataset.attrs["contents"]).items()}


def _encoded(value: Any, name: str, variables: _Variables) -> Any:
    if isinstance(value, np.generic):
        value = pd.Index([value]).tolist()[0] if value.dtype.kind in "mM" else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        name = f"{name}_{len(variables)}" if name in variables else name
        # netCDF has no half precision.
        stored = value.astype(np.float32) if value.dtype == np.float16 else value
        variables[name] = [f"{name}_axis{axis}" for axis in range(value.ndim)], stored
        return ["variable", name, value.dtype.name]
    kind, *parts = _taken_apart(value)
    return [kind, *(_encoded(part, name, variables) for part in parts)]


def _taken_apart(value: Any) -> tuple[Any, ...]:
    """The name of a builder, and the arguments from which it makes `value`."""
    match value:
        case tuple():
            return "tuple", *value
        case list():
            return "list", *value
        case np.ndarray():
            return "array", pd.Index(value.ravel(), tupleize_cols=False), value.shape
        case Mapping():
            return "dict", *value.items()
        case pd.DataFrame():
            columns = [pd.Index(column, tupleize_cols=False) for _, column in value.items()]
            return "table", value.index, list(value.columns), columns
        case pd.MultiIndex():
            return "levels", list(value.levels), list(value.codes), list(value.names)
        case pd.Index():
            return "named", value.name, *_index_apart(value)
        case _ if value is pd.NA or value is pd.NaT:
            return (str(value),)
        case datetime.datetime() | datetime.timedelta() | pd.Period() | pd.Interval():
            return "only", pd.Index([value])
        case datetime.date() | datetime.time() | Decimal():
            return type(value).__name__, str(value)
        case pd.offsets.BaseOffset():
            return _offset_apart(value)
        case bytes():
            return "bytes", value.hex()
    return "text", str(value)


def _index_apart(index: pd.Index) -> tuple[Any, ...]:
    match index:
        case pd.RangeIndex():
            return "range", index.start, index.stop, index.step
        case pd.CategoricalIndex():
            return "categories", index.codes, index.categories, index.ordered
        case pd.PeriodIndex():
            return "periods", index.asi8, index.freqstr
        case pd.IntervalIndex():
            return "intervals", index.left, index.right, index.closed
        case pd.DatetimeIndex():
            zone = index.tz and zone_name(index.tz)
            if isinstance(zone, datetime.tzinfo):
                zone = f"{index.max():%:z}"
            return "dates", index.asi8, index.unit, zone, index.freq
        case pd.TimedeltaIndex():
            return "durations", index.asi8, index.unit, index.freq
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return "numbers", index.to_numpy()
    codes, distinct = pd.factorize(index, use_na_sentinel=False)
    return "labels", codes, distinct.tolist(), str(index.dtype)


def _offset_apart(offset: pd.offsets.BaseOffset) -> tuple[Any, ...]:
    """By its class and keywords, as its name leaves out such things as a calendar of holidays."""
    keywords = dict(offset.kwds)
    if (calendar := keywords.pop("calendar", None)) is not None:
        days = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
        weekmask = " ".join(itertools.compress(days, calendar.weekmask))
        keywords |= {"weekmask": weekmask, "holidays": list(map(str, calendar.holidays))}
    name = next(
        kind.__name__ for kind in type(offset).__mro__ if kind.__name__ in pd.offsets.__all__
    )
    return "offset", name, offset.n, offset.normalize, keywords


def _offset(name: str, n: int, normalize: bool, keywords: dict[str, Any]) -> Any:
    if name not in pd.offsets.__all__:
        raise ValueError(f"There is no calendar {name!r}.")
    return getattr(pd.offsets, name)(n, normalize=normalize, **keywords)


def _dates(ticks: np.ndarray, unit: str, zone: str | None, frequency: Any) -> pd.Index:
    dates = pd.DatetimeIndex(ticks.view(f"M8[{unit}]"))
    local = dates if zone is None else dates.tz_localize("UTC").tz_convert(zone)
    if frequency is None or not len(local):
        return local
    # Not DatetimeIndex(freq=), which refuses some calendars that date_range follows.
    regular = pd.date_range(local[0], local[-1], freq=frequency, unit=unit)
    return regular if regular.equals(local) else local


def _table(index: pd.Index, names: list[Any], columns: list[pd.Index]) -> pd.DataFrame:
    series = [pd.Series(column, index, dtype=column.dtype) for column in columns]
    return pd.DataFrame(dict(zip(names, series, strict=True)), index)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "array": lambda flat, shape: flat.to_numpy().reshape(shape),
    "dict": lambda *pairs: dict(pairs),
    "table": _table,
    "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "named": lambda name, kind, *parts: _BUILDERS[kind](*parts).rename(name),
    "<NA>": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "only": lambda index: index[0],
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": Decimal,
    "bytes": bytes.fromhex,
    "text": str,
    "range": pd.RangeIndex,
    "categories": lambda *parts: pd.Index(pd.Categorical.from_codes(*parts)),
    "periods": lambda ordinals, frequency: pd.PeriodIndex.from_ordinals(ordinals, freq=frequency),
    "intervals": pd.IntervalIndex.from_arrays,
    "offset": _offset,
    "dates": _dates,
    "durations": lambda ticks, unit, freq: pd.TimedeltaIndex(ticks.view(f"m8[{unit}]"), freq=freq),
    "numbers": pd.Index,
    "labels": lambda codes, found, dtype: pd.Index(found, dtype, tupleize_cols=False)[codes],
}
