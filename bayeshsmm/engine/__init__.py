"""Compiled recursions on plain arrays. `layout` describes the input and `passes` the output."""

from bayeshsmm.engine.backward import BY_ROW, BY_TIME
from bayeshsmm.engine.grid import Grid, TableTooLong, bounded_grid, choose_grid, geometric_grid
from bayeshsmm.engine.jit import SOURCE_KEY
from bayeshsmm.engine.layout import CENSORED, FRESH, STATIONARY, Chain, Layout, make_layout
from bayeshsmm.engine.observed import Tally, tally_score
from bayeshsmm.engine.passes import expectations, filtering, leave_one_out, log_likelihood
from bayeshsmm.engine.paths import sample_paths, simulate
from bayeshsmm.engine.pullback import Score
from bayeshsmm.engine.stationary import log_stationary
from bayeshsmm.engine.viterbi import viterbi

__all__ = [
    "BY_ROW",
    "BY_TIME",
    "CENSORED",
    "FRESH",
    "SOURCE_KEY",
    "STATIONARY",
    "Chain",
    "Grid",
    "Layout",
    "Score",
    "TableTooLong",
    "Tally",
    "bounded_grid",
    "choose_grid",
    "expectations",
    "filtering",
    "geometric_grid",
    "leave_one_out",
    "log_likelihood",
    "log_stationary",
    "make_layout",
    "sample_paths",
    "simulate",
    "tally_score",
    "viterbi",
]
