"""Compiled recursions on plain arrays. `layout` describes the input and `passes` the output."""

from bayeshsmm.engine.backward import BY_ROW, BY_TIME
from bayeshsmm.engine.grid import Grid, TableTooLong, bounded_grid, choose_grid, geometric_grid
from bayeshsmm.engine.jit import SOURCE_KEY
from bayeshsmm.engine.layout import (
    CENSORED,
    FRESH,
    STATIONARY,
    UNDER_WAY,
    Chain,
    Layout,
    make_layout,
)
from bayeshsmm.engine.observed import Tally, tally_score, tally_stays
from bayeshsmm.engine.passes import expectations, filtering, leave_one_out, log_likelihood
from bayeshsmm.engine.paths import sample_paths, simulate
from bayeshsmm.engine.pullback import Score
from bayeshsmm.engine.scans import first_occurrences, longest_run, normalised_columns
from bayeshsmm.engine.stationary import log_stationary
from bayeshsmm.engine.viterbi import viterbi
from bayeshsmm.engine.workspace import scratch_size

__all__ = [
    "BY_ROW",
    "BY_TIME",
    "CENSORED",
    "FRESH",
    "SOURCE_KEY",
    "STATIONARY",
    "UNDER_WAY",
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
    "first_occurrences",
    "geometric_grid",
    "leave_one_out",
    "log_likelihood",
    "log_stationary",
    "longest_run",
    "make_layout",
    "normalised_columns",
    "sample_paths",
    "scratch_size",
    "simulate",
    "tally_score",
    "tally_stays",
    "viterbi",
]
