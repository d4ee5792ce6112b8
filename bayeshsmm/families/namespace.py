"""The functions against which a density is written once, for NumPy and for PyTensor."""

from typing import Any

import numpy as np
from scipy import special

from bayeshsmm.basics import Array

#: `NUMPY`, or its counterpart in `bayeshsmm.bayes`.
Namespace = Any


class _NumPy:
    """NumPy's and `scipy.special`'s functions under their own names, and a few more."""

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name, None) or getattr(special, name)
        setattr(self, name, function)
        return function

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
