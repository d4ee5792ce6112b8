"""The text of a formula as its terms and checked expressions."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

from bayeshsmm.data.expressions import Expression
from bayeshsmm.data.penalised import RandomTerm, SmoothTerm, split_outside_brackets


@dataclass(frozen=True)
class Parsed:
    formula: Any  # formulaic's terms, with every factor a name to look up and none to evaluate.
    factors: dict[str, Expression]
    smooths: tuple[SmoothTerm, ...]
    randoms: tuple[RandomTerm, ...]
    unpenalised: str  #: the formula without those two

    @property
    def expressions(self) -> list[Expression]:
        """Those of the factors and smooths."""
        return [*self.factors.values(), *(x for smooth in self.smooths for x in smooth.expressions)]


@lru_cache(maxsize=256)
def parsed(text: str) -> Parsed:
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor, Term

    factors: dict[str, Expression] = {}
    terms = []
    unpenalised, smooths, randoms = _taken_apart(text)
    for term in _terms_of(unpenalised):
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
    return Parsed(SimpleFormula(terms), factors, tuple(smooths), tuple(randoms), unpenalised)


def _taken_apart(text: str) -> tuple[str, list[SmoothTerm], list[RandomTerm]]:
    plain, smooths, randoms = [], [], []
    for added in split_outside_brackets(text.strip().removeprefix("~"), "+"):
        piece, *removed = (each.strip() for each in split_outside_brackets(added, "-"))
        name, _, inside = piece.partition("(")
        whole = _is_one_call(inside)
        sides = [side for side in split_outside_brackets(inside[:-1], "|") if side]
        if whole and name.strip() == "s":
            smooths.append(SmoothTerm.of(piece))
        elif whole and not name and len(sides) == 2:
            randoms += RandomTerm.each_of(sides[0].strip(), sides[1])
        else:
            plain.append(added)
            continue
        plain += [f"- {each}" for each in removed]
    if not (smooths or randoms):
        return text, [], []
    return "~ " + " + ".join(["1", *plain]).replace("+ - ", "- "), smooths, randoms


def _is_one_call(inside: str) -> bool:
    """Whether the bracket before this text closes only at its end."""
    depths = accumulate(
        (c == "(") - (c == ")") for c in re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", inside)
    )
    return [depth < 0 for depth in depths].count(True) == 1 and inside.endswith(")")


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
                    "such as '~ x + z + (1 | id)', with no response or '.', and each '|' in "
                    "brackets of its own."
                )
        terms = Formula(right_side)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"Cannot read the formula {text!r}: {reason}") from None
    assert isinstance(terms, SimpleFormula)
    return terms
