"""The one place where input is converted and checked. It knows no family and no model."""

from bayeshsmm.data.covariates import read_covariates
from bayeshsmm.data.fasta import read_fasta, write_fasta
from bayeshsmm.data.formula import Design
from bayeshsmm.data.known_states import read_known_states
from bayeshsmm.data.reading import read_sequences
from bayeshsmm.data.sequences import Sequences
from bayeshsmm.data.stays import from_spells, spells
