"""The functions against which a density is written once, for NumPy and for PyTensor."""

from typing import Any

import numpy as np
from scipy import special

#: A NumPy array or a PyTensor tensor.
Array = Any
#: `NUMPY`, or its counterpart in `bayeshsmm.bayes`.
Namespace = Any


class _NumPy:
    """NumPy's and `scipy.special`'s functions under their own names, and a few more."""

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name, None) or getattr(special, name)
        setattr(self, name, function)
        return function

    @staticmethod
    def log_rising(alpha: Array, n: Array) -> Array:
        """log(Γ(alpha + n) / (Γ(alpha) alphaⁿ)), which tends to 0 as alpha grows."""
        direct = special.gammaln(alpha + n) - special.gammaln(alpha) - n * np.log(alpha)
        if np.max(alpha) < 200:
            return direct
        # The difference above has lost its digits by now; Stirling's series has not.
        top = alpha + n
        series = (top - 0.5) * np.log1p(n / alpha) - n + (1 / top - 1 / alpha) / 12
        return np.where(alpha < 200, direct, series - (top**-3.0 - alpha**-3.0) / 360)

    @staticmethod
    def pick(table: Array, index: Array) -> Array:
        """From [..., 1 or U, A] and U whole numbers, the [..., U] entries that they name."""
        index = index.astype(np.intp)
        if table.shape[-2] == 1:
            return table[..., 0, :].take(index, axis=-1)
        return table[..., np.arange(len(index)), index]


NUMPY: Namespace = _NumPy()


def is_symbolic(value: Any) -> bool:
    """Whether a value is, or a nested list holds, a PyTensor variable."""
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    return hasattr(value, "owner") and hasattr(value, "type")
