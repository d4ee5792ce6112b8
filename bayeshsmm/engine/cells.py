"""One cell of the chain of windows and ages: how a stay of that age ends or goes on."""

from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.laws import ENDS, LASTS, Tables, first_part, law_of, log_at, tail_rates
from bayeshsmm.engine.layout import Rows, group_at
from bayeshsmm.engine.logs import NEVER, log_add

GOES_ON = 2


@inline
def log_cell(tables: Tables, groups: Rows, now: int, w: int, age: int, part: int) -> float:
    """What turns a cell's entry into the probability that it ENDS, LASTS, or GOES_ON."""
    laws, law = tables.laws, law_of(tables.laws, group_at(groups, max(now - age, 0)), w)
    if age >= laws.ages:
        return 0.0 if part == LASTS else tail_rates(laws, law, w)[part // 2]
    first = first_part(tables, law) if age == now else ENDS
    return log_at(laws, law, first + min(part, LASTS), age + part // 2)


@loop
def log_hazards(
    tables: Tables, groups: Rows, now: int, w: int, age: int, shift: float
) -> tuple[float, float]:
    """The probabilities that a stay ends at this step, and that it goes on."""
    end = log_cell(tables, groups, now, w, age, ENDS) + shift
    go = log_cell(tables, groups, now, w, age, GOES_ON)
    whole = log_add(end, go)
    return (end - whole, go - whole) if whole > NEVER else (0.0, NEVER)
