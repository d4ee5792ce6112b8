"""The containers of Biopython, Polars, Arrow and xarray, as those of pandas."""

import json
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from bayeshsmm.data.internals import grouped_table
from bayeshsmm.data.letters import read_letters
from bayeshsmm.data.symbols import listed

#: An attribute of a time coordinate: the coordinates that are the levels of its index, in JSON.
LEVELS = "index_levels"


def is_instance(value: Any, module: str, *names: str) -> bool:
    """Test for a library's classes without importing it: an instance implies the import."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, n) for n in names))


def as_pandas(data: Any, wanted: Sequence[Hashable] | None = None) -> Any:
    """Convert what another library holds, and leave the rest alone."""
    if is_instance(data, "Bio.SeqRecord", "SeqRecord"):
        return read_letters({data.id: bytes(data.seq)}, None, "the data")[data.id]
    if is_instance(data, "Bio.Seq", "Seq", "MutableSeq"):
        return read_letters({"sequence": bytes(data)}, None, "the data")["sequence"]
    if is_instance(data, "xarray", "DataArray", "Dataset"):
        return _from_xarray(data, wanted)
    if is_instance(data, "xarray.core.groupby", "GroupBy"):
        return dict(iter(data))
    if is_instance(data, "polars.dataframe.group_by", "GroupBy"):
        keys = [key for each in data.by for key in (each if isinstance(each, list) else [each])]
        return _grouped(data.df, [*keys, *data.named_by.values()])
    if is_instance(data, "pyarrow", "TableGroupBy"):
        return _grouped(grouped_table(data), data.keys)
    if is_instance(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    if is_instance(data, "pyarrow", "RecordBatch"):
        data = sys.modules["pyarrow"].table(data)
    if type(data).__module__.partition(".")[0] in ("polars", "pyarrow", "narwhals"):
        return _from_narwhals(data)
    return data


def _grouped(table: Any, keys: list[Any]) -> Any:
    if not all(isinstance(key, str) for key in keys):
        raise TypeError("Group by the names of columns. Add any other key as a column first.")
    return _from_narwhals(table).groupby(keys[0] if len(keys) == 1 else keys)


def _from_narwhals(data: Any) -> Any:
    import narwhals.stable.v2 as nw

    def column(series: Any) -> pd.Series:
        if series.dtype == nw.Enum:
            values = pd.Categorical(series.to_list(), series.dtype.categories)
        else:
            values = series.to_numpy() if series.dtype.is_numeric() else series.to_list()
        return pd.Series(values, name=series.name or None)

    data = nw.from_native(data, allow_series=True, pass_through=True)
    data = data.collect() if isinstance(data, nw.LazyFrame) else data
    if isinstance(data, nw.DataFrame):
        return pd.DataFrame({series.name: column(series) for series in data.iter_columns()})
    return column(data) if isinstance(data, nw.Series) else data


def _from_xarray(data: Any, wanted: Sequence[Hashable] | None) -> pd.Series | pd.DataFrame:
    table = hasattr(data, "data_vars")
    if wanted is not None and table:
        check_present(wanted, tuple(data.data_vars))
        data = data[list(wanted)]
    if not 1 <= len(data.sizes) <= (1 if table else 2):
        raise ValueError(
            f"The {type(data).__name__} has dimensions {dict(data.sizes)}, which is not one "
            "sequence. Select one with sel, or pass a list or dict of sequences."
        )
    # The order of dimensions means nothing in xarray, so a time dimension is found by name.
    times = [dim for dim in data.dims if dim == "time" or data[dim].dtype.kind == "M"]
    data = data.transpose(*times[:1], ...)
    rows = data.to_dataframe()[list(data.data_vars)] if table else data.to_pandas()
    levels = json.loads(data[times[0]].attrs.get(LEVELS, "[]")) if times else []
    if not levels or not set(levels) <= set(data.coords):
        return rows
    return rows.set_axis(pd.MultiIndex.from_arrays([data[name].to_index() for name in levels]))


def check_present(wanted: Sequence[Hashable], names: Sequence[Hashable]) -> None:
    absent = [name for name in wanted if name not in names]
    if absent:
        raise ValueError(
            f"The data have no column {listed(absent)}; they have {listed(names)}."
            " Add or rename the column."
        )
