"""The text of a formula as its terms and checked expressions."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bayeshsmm.data.expressions import Expression, Lag


@dataclass(frozen=True)
class Parsed:
    formula: Any  # formulaic's terms, with every factor a name to look up and none to evaluate.
    factors: dict[str, Expression]
    variables: tuple[str, ...]
    lags: tuple[Lag, ...]


@lru_cache(maxsize=256)
def parsed(text: str) -> Parsed:
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor, Term

    factors: dict[str, Expression] = {}
    terms = []
    for term in _terms_of(text):
        looked_up = []
        for factor in term.factors:
            if factor.eval_method is Factor.EvalMethod.LITERAL:
                looked_up.append(factor)
                continue
            is_column = factor.eval_method is Factor.EvalMethod.LOOKUP
            expression = Expression(f"`{factor.expr}`" if is_column else factor.expr)
            if not (expression.variables or expression.lags):
                raise ValueError(f"The term {factor.expr!r} uses no covariate. Remove it.")
            factors[factor.expr] = expression
            looked_up.append(Factor(factor.expr, eval_method="lookup"))
        terms.append(Term(looked_up))
    if not terms:
        raise ValueError(f"The formula {text!r} has no terms. To hold a parameter, use fixed=.")
    variables = dict.fromkeys(name for each in factors.values() for name in each.variables)
    lags = dict.fromkeys(lag for each in factors.values() for lag in each.lags)
    return Parsed(SimpleFormula(terms), factors, tuple(variables), tuple(lags))


def _terms_of(text: str) -> Any:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    right_side = text.strip().removeprefix("~")
    try:
        # Checked before parsing, because the parser looks into the code of a left-hand side.
        for token in tokenize(right_side):
            if token.kind is token.Kind.PYTHON:
                Expression(token.token)
            elif token.token == "." or (
                token.kind is token.Kind.OPERATOR and {"~", "|"} & set(token.token)
            ):
                raise ValueError(
                    f"The formula {text!r} must be a right-hand side that names its covariates, "
                    "such as '~ x + z', with no response, '|' or '.'."
                )
        terms = Formula(right_side)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"Cannot read the formula {text!r}: {reason}") from None
    assert isinstance(terms, SimpleFormula)
    return terms
