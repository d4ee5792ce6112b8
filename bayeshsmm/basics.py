"""The types and small checks that every layer above the engine uses."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

#: What is written against a `Namespace` is checked as NumPy, and also runs on tensors.
Array = NDArray[Any]
#: Where one number may stand for all of an array's entries.
Numbers = Array | float
Params = dict[str, Array]
Labels = tuple[Any, ...]
Seed = int | np.random.Generator | np.random.SeedSequence | None

#: log 0, 0 * inf and the like are meaningful in tables, and the engine reads them correctly.
quietly = np.errstate(all="ignore")


class _Xarray:
    """It takes longer to import than a small fit takes, and so loads when first used."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("xarray"), name)


if TYPE_CHECKING:
    import xarray as xr
else:
    xr = _Xarray()


def frozen(array: Array) -> Array:
    """A copy whose flags cannot be set back to writeable."""
    array = np.asarray(array)
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number from {least} on, but is {value!r}.")
    return int(value)


def equal_tails(prob: float) -> list[float]:
    """The two quantiles that leave equal tails around `prob`."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95, but is {prob!r}.")
    return [(1 - prob) / 2, (1 + prob) / 2]


def brief(value: Any) -> str:
    """A value on one line, to four digits."""
    if not isinstance(value, np.ndarray):
        return repr(value)
    text = np.array2string(
        value, separator=", ", threshold=40, edgeitems=2, formatter={"float": "{:.4g}".format}
    )
    return " ".join(text.split())


def one_draw(params: Params) -> Params:
    """The values with a leading axis of length 1."""
    return {name: value[None] for name, value in params.items()}
