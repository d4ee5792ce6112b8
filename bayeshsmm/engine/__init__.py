"""Compiled recursions on plain arrays. `layout` describes the input and `passes` the output."""

from bayeshsmm.engine.blends import FEW_GROUPS
from bayeshsmm.engine.grid import GROWTH, Grid, Limits, TableTooLong, choose_grid, geometric_grid
from bayeshsmm.engine.jit import SOURCE_KEY
from bayeshsmm.engine.layout import (
    BY_ROW,
    BY_TIME,
    CENSORED,
    FRESH,
    NO_STATES,
    STATIONARY,
    UNDER_WAY,
    UNLIMITED,
    Chain,
    Layout,
    make_layout,
)
from bayeshsmm.engine.observed import StayCounts, counted_stays, score_of_stays
from bayeshsmm.engine.passes import (
    expectations,
    filtering,
    leave_one_out,
    log_likelihood,
    scratch_size,
)
from bayeshsmm.engine.paths import sample_paths, simulate
from bayeshsmm.engine.results import BY_SIZE, BY_START, IN_LANES, IN_PANELS, Score
from bayeshsmm.engine.scans import first_occurrences, longest_runs, normalised_columns
from bayeshsmm.engine.shifted import reaches_tail
from bayeshsmm.engine.stationary import log_stationary
from bayeshsmm.engine.tables import tail_share
from bayeshsmm.engine.tiles import STEEP_BY, STEEP_REST
from bayeshsmm.engine.viterbi import viterbi
