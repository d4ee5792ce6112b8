"""Laws of an observation given the state. A parameter's first axis is the state."""

# Each module lists its own families, so that a new one is written in one file.
from bayeshsmm.families.emission import angles, compound, continuous, counts, symbols, vectors
from bayeshsmm.families.emission.angles import *
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.emission.compound import *
from bayeshsmm.families.emission.continuous import *
from bayeshsmm.families.emission.counts import *
from bayeshsmm.families.emission.symbols import *
from bayeshsmm.families.emission.vectors import *

__all__ = [
    "Emission",
    *angles.__all__,
    *compound.__all__,
    *continuous.__all__,
    *counts.__all__,
    *symbols.__all__,
    *vectors.__all__,
]
