"""The convolution of matrix-valued functions of time."""

from typing import Any

import numpy as np

from bayeshsmm.basics import Array, whole_number, xr
from bayeshsmm.models.theory.arrays import check_work, named


def convolve(first: Any, second: Any) -> "xr.DataArray":
    """(A * B)(k), the sum over l = 0..k of the matrix products A(l) B(k - l).

    Parameters
    ----------
    first, second : DataArray or array
        Matrices by "time" from 0, or by "duration" from 1 (a kernel, which is 0 at time 0). A
        plain array has the axes time, state, next state.

    Returns
    -------
    DataArray
        By time, state and next_state, as far as both functions are given.

    See Also
    --------
    convolution_power, HSMM.kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> kernel = model.kernel(4)
    >>> bh.convolve(kernel, kernel).sel(state="up", next_state="up").round(3).to_numpy()
    array([0.   , 0.   , 0.007, 0.034, 0.084])
    """
    (a, states), (b, others) = _by_time(first), _by_time(second)
    if len(states) != len(others):
        raise ValueError(f"One function has {len(states)} states and the other {len(others)}.")
    if hasattr(first, "dims") and hasattr(second, "dims") and states != others:
        raise ValueError(f"The functions have different states: {states} and {others}.")
    return _labelled(_product(a, b), states if hasattr(first, "dims") else others)


def convolution_power(function: Any, n: int) -> "xr.DataArray":
    """The n-fold `convolve` of a function with itself; the identity at time 0 for n = 0.

    For a kernel it is the probability that the n-th jump is at time k and leads to j.

    Parameters
    ----------
    function : DataArray or array
        As for `convolve`.
    n : int
        The number of factors.

    See Also
    --------
    convolve, HSMM.kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> twice = bh.convolution_power(model.kernel(4), 2)
    >>> twice.sel(state="up", next_state="up").round(3).to_numpy()
    array([0.   , 0.   , 0.007, 0.034, 0.084])
    """
    factor, states = _by_time(function)
    power = np.zeros(factor.shape)
    power[0] = np.eye(len(states))
    for digit in f"{whole_number('n', n, 0):b}":
        power = _product(power, power)
        power = _product(power, factor) if digit == "1" else power
    return _labelled(power, states)


def _by_time(function: Any) -> tuple[Array, tuple[Any, ...]]:
    dims, states = set(getattr(function, "dims", ())), None
    if dims:
        axis = "duration" if "duration" in dims else "time"
        offset = int(axis == "duration")
        if dims != {axis, "state", "next_state"} or not np.array_equal(
            function[axis], offset + np.arange(function.sizes[axis])
        ):
            raise ValueError(
                'A convolution needs the dimensions "state", "next_state" and either "time" '
                f'(0, 1, ...) or "duration" (1, 2, ...), but has {dict(function.sizes)}.'
            )
        states = tuple(function["state"].to_numpy().tolist())
        function = function.transpose(axis, "state", "next_state").to_numpy()
        function = np.pad(function, [(offset, 0), (0, 0), (0, 0)])
    values = np.asarray(function, dtype=float)
    if values.ndim != 3 or values.shape[1] != values.shape[2] or not values.size:
        raise ValueError(f"A convolution needs a square matrix per time, not shape {values.shape}.")
    return values, states or tuple(range(values.shape[1]))


def _product(a: Array, b: Array) -> Array:
    count, size = min(len(a), len(b)), a.shape[1]
    check_work(count**2 * size**3, f"A convolution over {count:,} steps", "Shorten the horizon.")
    row = np.ascontiguousarray(a[:count].transpose(1, 0, 2)).reshape(size, -1)
    column = np.ascontiguousarray(b[:count][::-1]).reshape(-1, size)
    return np.array([row[:, :span] @ column[-span:] for span in size * np.arange(1, count + 1)])


def _labelled(values: Array, states: tuple[Any, ...]) -> "xr.DataArray":
    return named(values, "convolution", time=range(len(values)), state=states, next_state=states)
