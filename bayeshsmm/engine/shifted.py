"""The whole passes of a chain with shifted hazards. Each stands in for one under fixed laws."""

from typing import Any

import numpy as np

from bayeshsmm.engine import by_age
from bayeshsmm.engine.age_paths import Evidence, decode, draw_onwards
from bayeshsmm.engine.by_age import IN_LOGS, SCALED, Ages, first_cells, new_ages, run_forward, sweep
from bayeshsmm.engine.jit import composed
from bayeshsmm.engine.laws import Tables
from bayeshsmm.engine.layout import BY_ROW, BY_TIME, NO_STATES, Chain, Floats, Ints, Layout
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.pullback import pull_back
from bayeshsmm.engine.results import (
    Backward,
    Expectations,
    Filtered,
    Forward,
    Score,
    Sums,
    no_counts,
)
from bayeshsmm.engine.tables import build_tables

#: The floors under which old cells are dropped. Only the whole likelihood is checked, so a filter
#: keeps far more.
_FOR_SCORE, _FOR_FILTER = 1e-20, 1e-100
#: A table is long enough if no filter gives more to a cell near its tail.
UNREACHED = 1e-13


def expectations(
    log_emission: Floats,
    chain: Chain,
    tail_weights: Floats,
    layout: Layout,
    mode: int,
    scratch: Floats,
    fastest: int,
) -> Expectations:
    tables, count = build_tables(chain, tail_weights, layout), len(layout.ends)
    columns = len(layout.row) if mode == BY_TIME else log_emission.shape[1]
    route, counted = (
        np.full(count, IN_LOGS if fastest > 0 else SCALED),
        BY_TIME if mode == BY_TIME else BY_ROW,
    )
    floor = _FOR_SCORE
    while True:  # a sequence that fails its check spoils the sums, so the others are run again
        out = Sums(
            route, np.zeros(count), np.zeros((len(log_emission), columns)), no_counts(tables)
        )
        ages = new_ages(log_emission, chain.shift, layout, tables, floor, scratch)
        if sweep(layout, tables, ages, out, counted, (0, count)):
            break
        if floor == _FOR_SCORE:  # keeping more cells mostly mends it, and is far cheaper than logs
            floor, route = _FOR_FILTER, np.full(count, SCALED)
    on_shift, stays = ages.on_shift, ages.stays
    if route.max() == IN_LOGS:
        ages = new_ages(log_emission, chain.shift, layout, tables, 0.0, scratch)
        sweep(layout, tables, ages, out, counted, (0, count))
        on_shift, stays = np.add(on_shift, ages.on_shift), np.add(stays, ages.stays)
    (stay, transition, initial, position, _), by_law, _ = pull_back(
        chain, tail_weights, layout, tables, out.counts, True
    )
    by_law[0] = stays
    # The tail is no bound here, but the gradient in it is the error that it could cause.
    in_tail = np.abs(stay[:, :, tables.laws.ages :]).sum()
    score = Score(Chain(stay, transition, initial, position, on_shift), by_law, in_tail)
    return Expectations(out.loglik, out.occupancy, score, route)


def compiled_expectations(*example: Any) -> Any:
    """`expectations` as a kernel, for arguments like these."""
    log_emission, chain, tail_weights, layout, mode, scratch, _ = example
    tables = build_tables(chain, tail_weights, layout)
    making = log_emission, chain.shift, layout, tables, 0.0, scratch
    out = Sums(layout.ends, scratch, log_emission, no_counts(tables))
    calls = {
        build_tables: (chain, tail_weights, layout),
        new_ages: making,
        sweep: (layout, tables, new_ages(*making), out, mode, (0, 0)),
        pull_back: (chain, tail_weights, layout, tables, out.counts, True),
    }
    return composed(expectations, calls, no_counts)


def _logs(ages: Ages, kind: int, rows: Any = slice(None)) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return ages.steps[kind, rows] if ages.logs else np.log(ages.steps[kind, rows])


def _by_state(logs: Floats, state: Ints) -> Floats:
    return np.logaddexp.reduceat(logs, np.unique(state, return_index=True)[1], axis=1)


def forward_of(ages: Ages, state: Ints, rows: slice) -> Forward:
    lost = np.isneginf(np.append(0.0, ages.shift[rows][:-1]))[:, None]
    kinds = by_age.HELD, by_age.ENTRY, by_age.LEAVE, by_age.OLDEST
    held, *rest = (np.where(lost, NEVER, _logs(ages, kind, rows)) for kind in kinds)
    return Forward(_by_state(held, state), *rest, ages.shift[rows], ages.live[rows])  # type: ignore[call-arg,arg-type]


class Swept:
    """Both ways over whole sequences; in logs if they must be `exact` however small they are."""

    def __init__(
        self,
        log_emission: Floats,
        chain: Chain,
        weights: Floats,
        layout: Layout,
        exact: bool = False,
    ) -> None:
        self.layout, self.tables = layout, build_tables(chain, weights, layout)
        self._making = log_emission, chain.shift, layout, self.tables
        self.ages = new_ages(*self._making, 0.0 if exact else _FOR_FILTER, np.empty(0))

    def run(self, first: int, stop: int, mode: int = NO_STATES) -> Ages:
        """A range of the sequences."""
        count, ages = len(self.layout.ends), self.ages
        occupancy = np.empty((ages.odds.shape[1], len(self.layout.row) * (mode != NO_STATES)))
        route = np.full(count, IN_LOGS if ages.logs else SCALED)
        out = Sums(route, np.zeros(count), occupancy, no_counts(self.tables))
        if sweep(self.layout, self.tables, ages, out, mode, (first, stop)):
            return ages
        self.ages = new_ages(*self._making, 0.0, np.empty(0))
        return self.run(first, stop, mode)

    def both_ways(self, n: int, rows: slice) -> tuple[Forward, Backward]:
        ages, state = self.run(n, n + 1, BY_TIME), self.layout.state
        without, young = (_logs(ages, kind, rows) for kind in (by_age.WITHOUT, by_age.YOUNG))
        with np.errstate(invalid="ignore"):
            return forward_of(ages, state, rows), Backward(_by_state(without, state), young)


def _spans(layout: Layout) -> list[slice]:
    return list(map(slice, [0, *layout.ends[:-1].tolist()], layout.ends.tolist()))


@np.errstate(all="ignore")
def filtering(log_emission: Floats, chain: Chain, weights: Floats, layout: Layout) -> Filtered:
    ages = Swept(log_emission, chain, weights, layout).run(0, len(layout.ends))
    held, factor = ages.steps[by_age.HELD], ages.steps[by_age.FACTOR]
    joint = np.where(
        ages.shift[:, None] > NEVER, np.exp(held + factor) if ages.logs else held * factor, 0.0
    )
    firsts, none = np.unique(layout.state, return_index=True)[1], np.empty((0, 0))
    running = np.concatenate([ages.shift[rows].cumsum() for rows in _spans(layout)])
    return Filtered(
        np.add.reduceat(joint, firsts, axis=1).clip(0, 1), running, none, none, np.empty(0)
    )


def reaches_tail(log_emission: Floats, chain: Chain, weights: Floats, layout: Layout) -> bool:
    """Whether any stay that can end may come near the tail of the table."""
    swept = Swept(log_emission, chain, weights, layout)
    ages = swept.run(0, len(layout.ends))
    oldest = _logs(ages, by_age.OLDEST, ages.shift > NEVER)[:, swept.tables.laws.endless[0] == 0]
    return bool(oldest.max(initial=NEVER) > np.log(UNREACHED))


def viterbi(
    log_emission: Floats, chain: Chain, weights: Floats, layout: Layout
) -> tuple[Ints, Floats]:
    swept = Swept(log_emission, chain, weights, layout, exact=True)
    return decode(layout, swept.tables, swept.ages)


def _chosen(weights: Floats, draws: int, rng: np.random.Generator) -> Ints:
    sums = weights.cumsum()
    return np.searchsorted(sums, rng.random(draws) * sums[-1], side="right")


def draw_ahead(
    layout: Layout,
    tables: Tables,
    shift: Floats,
    span: tuple[int, int, int],
    law: Floats,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """[draws, steps] paths with no data, from a `law` [W, cells] of the cell at a step on. `span`
    has the sequence's first step, that step and the stop. The chain need not be shifted."""
    nothing = np.zeros((span[2], len(law)))
    known = Evidence(nothing, nothing, nothing, np.zeros(law.shape))
    return draw_onwards(layout, tables, shift, known, span, _chosen(law, draws, rng), rng)


def simulate(chain: Chain, weights: Floats, layout: Layout, rng: np.random.Generator) -> Ints:
    layout = layout._replace(row=np.zeros(layout.ends[-1], np.int32))
    swept, paths = (
        Swept(np.zeros((chain.shift.shape[1], 1)), chain, weights, layout, exact=True),
        [],
    )
    for n, rows in enumerate(_spans(layout)):
        law, span = (
            np.exp(first_cells(layout, swept.tables, swept.ages, n)),
            (rows.start, rows.start, rows.stop),
        )
        paths.append(draw_ahead(layout, swept.tables, chain.shift, span, law, 1, rng)[0])
    return np.concatenate(paths, dtype=np.int64)


@np.errstate(divide="ignore", invalid="ignore")
def sample_paths(
    log_emission: Floats,
    chain: Chain,
    weights: Floats,
    layout: Layout,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    swept, paths = Swept(log_emission, chain, weights, layout), []
    logs = np.empty((3, len(layout.row), len(layout.state)))
    kinds = by_age.FACTOR, by_age.AFTER, by_age.YOUNG
    for n, rows in enumerate(_spans(layout)):
        ages = swept.run(n, n + 1)
        logs[:, rows] = [_logs(ages, kind, rows) for kind in kinds]
        later, prior = (
            ages.later[:, : ages.pulls.shape[1]].copy(),
            first_cells(layout, swept.tables, ages, n),
        )
        later, prior = (later, prior) if ages.logs else (np.log(later), np.log(prior))
        law = np.where(prior > NEVER, np.exp(prior + later + logs[0, rows.start, :, None]), 0.0)
        span, cells = (rows.start, rows.start, rows.stop), _chosen(law, draws, rng)
        paths.append(
            draw_onwards(
                layout,
                swept.tables,
                chain.shift,
                Evidence(logs[0], logs[1], logs[2], later),
                span,
                cells,
                rng,
            )
        )
    return np.concatenate(paths, axis=1)


def resumed(
    layout: Layout, tables: Tables, shift: Floats, cells: Floats, log_emission: Floats
) -> tuple[Forward, Floats]:
    """Filter the last steps of one sequence, whose log emissions are [S, steps], from the log
    probabilities of the `cells` before them; if those are empty, from its start. Also returns the
    cells at the end."""
    (states, new), steps = log_emission.shape, len(shift)
    rows = np.maximum(np.arange(new - steps, new) + 1, 0).astype(np.int32)
    layout = layout._replace(ends=np.array([steps]), row=rows)
    ages = new_ages(
        np.hstack([np.zeros((states, 1)), log_emission]).copy(),
        shift,
        layout,
        tables,
        0.0,
        np.empty(0),
    )
    last = run_forward(layout, tables, ages, steps - new - bool(cells.size), cells)
    return forward_of(ages, layout.state, slice(steps - new, None)), last
