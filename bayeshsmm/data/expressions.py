"""The Python expressions inside a formula, such as ``log(x + 1)``.

Formulas come from saved files as well as from users, and formulaic would hand these expressions
to `eval`. Here each is built instead from a fixed list of operations, so nothing else can run.
"""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from functools import reduce
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
MOST_LAGS = 1000
_BARE_UFUNCS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "abs")
_LEARNING = ("bs", "cr", "cc", "poly", "center", "scale")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
_PATSY_CONTRASTS = {name.title(): name for name in _CONTRASTS if name != "SAS"}
_STRING_OR_BACKTICKED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")

# What the transforms have learned (knots, means), by the text of each call.
Learned = dict[str, dict[str, Any]]
Step = Callable[[pd.DataFrame, Learned], Any]


class Lag(NamedTuple):
    """An earlier observation."""

    column: str
    steps: int

    @property
    def name(self) -> str:
        """That of its column among the covariates."""
        return f"lag({self.column})" if self.steps == 1 else f"lag({self.column}, {self.steps})"


class Categories(NamedTuple):
    """The arguments of ``C(...)``."""

    data: Any
    contrasts: Any = None
    levels: Any = None


class Expression:
    """A checked expression, which `evaluate` computes from a table.

    The table has its `variables`, and a column for each of its `lags`.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.variables: list[str] = []
        self.lags: list[Lag] = []
        self._steps_back = 0
        self._backticked: dict[str, str] = {}
        try:
            tree = ast.parse(_STRING_OR_BACKTICKED.sub(self._alias, text).strip(), mode="eval")
        except SyntaxError as error:
            raise ValueError(f"Cannot read {text!r} in the formula: {error.msg}.") from None
        self.evaluate: Step = self._build(tree.body)

    @classmethod
    def arguments_of(cls, call: str, names: tuple[str, ...]) -> dict[str, "Expression"]:
        """The arguments of a call such as ``s(x, k=5)``, by name."""
        reader = cls("0")
        try:
            node = ast.parse(
                _STRING_OR_BACKTICKED.sub(reader._alias, call).strip(), mode="eval"
            ).body
        except SyntaxError as error:
            raise ValueError(f"Cannot read {call!r} in the formula: {error.msg}.") from None
        assert isinstance(node, ast.Call)
        given = [*zip(names, node.args, strict=False), *((k.arg, k.value) for k in node.keywords)]
        if len(node.args) > len(names) or len({k for k, _ in given} & set(names)) < len(given):
            raise ValueError(
                f"Cannot read {call!r} in the formula. Its arguments are {', '.join(names)}."
            )
        texts = {str(name): ast.unparse(value) for name, value in given}
        for alias, column in reader._backticked.items():
            texts = {name: text.replace(alias, f"`{column}`") for name, text in texts.items()}
        return {name: cls(text) for name, text in texts.items()}

    def _alias(self, match: re.Match[str]) -> str:
        if match[1] is not None:
            return match[1]
        alias = f"_column_{match[2].encode().hex()}"
        self._backticked[alias] = match[2]
        return f" {alias} "

    def _build(self, node: ast.expr) -> Step:
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return lambda table, learned: value
            case ast.Attribute(value=ast.Name(id="np"), attr="pi" | "e" as constant):
                return lambda table, learned: getattr(np, constant)
            case ast.Name(id=name):
                column = self._backticked.get(name, name)
                if self._steps_back:
                    self.lags.append(Lag(column, self._steps_back))
                    column = self.lags[-1].name
                else:
                    self.variables.append(column)
                return lambda table, learned: table[column]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self._apply(lambda *values: list(values), items)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._apply(_on_floats(_ARITHMETIC[type(op)]), [left, right])
            case ast.UnaryOp(op, operand):
                return self._apply(_on_floats(_ARITHMETIC[type(op)]), [operand])
            case ast.BoolOp(op, operands):
                combine = _on_floats(_ARITHMETIC[type(op)])
                return self._apply(lambda *values: reduce(combine, values), operands)
            case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                return self._apply(lambda *values: _compare(ops, values), [left, *rest])
            case ast.Call():
                return self._build_call(node)
        raise self._refusal(node)

    def _apply(self, function: Callable[..., Any], arguments: list[ast.expr]) -> Step:
        steps = [self._build(argument) for argument in arguments]
        return lambda table, learned: function(*(step(table, learned) for step in steps))

    def _build_call(self, node: ast.Call) -> Step:
        name = ast.unparse(node.func)
        if name in _BARE_UFUNCS or name.startswith("np."):
            ufunc = vars(np).get(name.removeprefix("np."))
            # A further argument would be `out`, which writes into a column.
            if not isinstance(ufunc, np.ufunc) or node.keywords or len(node.args) != ufunc.nin:
                raise self._refusal(node)
            return self._apply(_on_floats(ufunc), node.args)
        if name == "I" and len(node.args) == 1 and not node.keywords:
            return self._build(node.args[0])
        if name == "lag":
            return self._build_lag(node)
        if name == "s":
            raise ValueError(
                f"{self.text!r} must be a term of its own, joined to the others by '+'. To let a "
                "smooth vary with another covariate, write s(x, by=z)."
            )
        if name == "C":
            return self._with_keywords(node, lambda learned: Categories, self._build_contrast)
        if name in _LEARNING:
            key = ast.unparse(node)
            return self._with_keywords(
                node, lambda learned: _transform(name, learned.setdefault(key, {})), self._build
            )
        raise self._refusal(node.func)

    def _build_lag(self, node: ast.Call) -> Step:
        match [*node.args, *(keyword.value for keyword in node.keywords)]:
            case [inner]:
                steps = 1
            case [inner, ast.Constant(value=int() as steps)] if 0 < steps <= MOST_LAGS:
                pass
            case _:
                raise ValueError(
                    f"Cannot read {ast.unparse(node)!r}. Write lag(y), or lag(y, 2) with a whole "
                    f"number of steps from 1 to {MOST_LAGS:,}."
                )
        self._steps_back += steps
        step = self._build(inner)
        self._steps_back -= steps
        return step

    def _build_contrast(self, node: ast.expr) -> Step:
        """Build an argument of ``C``, the only place where a contrast may be named."""
        from formulaic.transforms import ContrastsRegistry

        name = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        kind = name.removeprefix("contr.") if "." in name else _PATSY_CONTRASTS.get(name)
        if kind not in _CONTRASTS:
            return self._build(node)
        contrast = getattr(ContrastsRegistry, kind)
        if not isinstance(node, ast.Call):
            return lambda table, learned: contrast()
        for keyword in node.keywords:
            if keyword.arg == "reference":  # Patsy's name for it.
                keyword.arg = "base"
        return self._with_keywords(node, lambda learned: contrast, self._build)

    def _with_keywords(
        self,
        node: ast.Call,
        function: Callable[[Learned], Callable[..., Any]],
        build_option: Callable[[ast.expr], Step],
    ) -> Step:
        arguments = [*map(self._build, node.args[:1]), *map(build_option, node.args[1:])]
        options = {}
        for keyword in node.keywords:
            if keyword.arg is None or keyword.arg.startswith("_"):
                raise self._refusal(node)
            options[keyword.arg] = build_option(keyword.value)
        return lambda table, learned: function(learned)(
            *(step(table, learned) for step in arguments),
            **{name: step(table, learned) for name, step in options.items()},
        )

    def _refusal(self, node: ast.expr) -> ValueError:
        return ValueError(
            f"{ast.unparse(node)!r} is not allowed in a formula (in {self.text!r}). Formulas may "
            "use columns, literals, arithmetic, comparisons, C, I, lag, "
            f"{', '.join(_LEARNING + _BARE_UFUNCS)}, NumPy's ufuncs and np.pi. Compute anything "
            "else beforehand, as a column of the covariates."
        )


def _floats(value: Any) -> np.ndarray:
    if isinstance(value, pd.Series) and value.dtype.kind in "mM":
        raise TypeError(f"{value.name!r} holds times, not numbers")
    return np.asarray(value, dtype=np.float64)


def _on_floats(ufunc: np.ufunc) -> Callable[..., Any]:
    # In floats, small integer types cannot wrap around and a power cannot grow without end.
    return lambda *values: ufunc(*map(_floats, values))


def _compare(ops: list[ast.cmpop], values: tuple[Any, ...]) -> Any:
    pairs = zip(ops, values, values[1:], strict=False)
    return reduce(np.logical_and, (_COMPARISONS[type(op)](a, b) for op, a, b in pairs))


def _transform(name: str, state: dict[str, Any]) -> Callable[..., Any]:
    from formulaic.transforms import TRANSFORMS

    transform: Any = TRANSFORMS[name]

    def apply(data: Any, *arguments: Any, **options: Any) -> Any:
        if name in ("cr", "cc"):
            # Uncentred, these bases sum to one and so repeat the intercept.
            options.setdefault("constraints", "center")
        if name == "cc":
            data = _on_its_cycle(_floats(data), options, learning=not state)
        return transform(_floats(data), *arguments, **options, _state=state)

    return apply


def _on_its_cycle(x: np.ndarray, options: dict[str, Any], learning: bool) -> np.ndarray:
    """The values for a cyclic spline, whose `period` becomes the bounds among its `options`."""
    if "period" in options:
        period = checked_period(options.pop("period"))
        options.update(lower_bound=0.0, upper_bound=period)
        return x % period
    if learning and not {"lower_bound", "upper_bound"} <= options.keys():
        warnings.warn(
            f"cc() was given no period, so it takes {x.min():g} and {x.max():g}, the ends of the "
            "data, for the same time. Give the length of the cycle: cc(hour, df=5, period=24).",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
            stacklevel=2,
        )
    return x


def checked_period(period: Any) -> float:
    if isinstance(period, bool) or not isinstance(period, Real) or not 0 < float(period) < np.inf:
        raise ValueError(f"period must be the length of a cycle, such as 24, not {period!r}")
    return float(period)
