"""The letters of DNA, RNA and protein as categorical Series."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

Alphabet = Literal["dna", "rna", "protein"]

# The symbols of each alphabet, then the letters that mean "not known", the usual one first.
_ALPHABETS: dict[Alphabet, tuple[str, str]] = {
    "dna": ("ACGT", "NRYSWKMBDHVX-.?"),
    "rna": ("ACGU", "NRYSWKMBDHVX-.?"),
    "protein": ("ACDEFGHIKLMNPQRSTVWY", "XBZJ-.?"),
}
# Selenocysteine, pyrrolysine and the stop sign are symbols only in records that have them.
_RARE_RESIDUES = "UO*"
_MISSING, _INVALID = -1, -2
_BLOCK = 2**20


def read_letters(
    records: Mapping[str, bytes], alphabet: Alphabet | None, source: str
) -> dict[str, pd.Series]:
    """Code records in one alphabet, whatever their case. `source` names them in messages."""
    if alphabet is not None and alphabet not in _ALPHABETS:
        raise ValueError(f"alphabet must be 'dna', 'rna' or 'protein', not {alphabet!r}.")
    arrays = {name: np.frombuffer(text.upper(), np.uint8) for name, text in records.items()}
    counts = np.zeros(256, dtype=np.int64)
    for letters in arrays.values():
        # In blocks, because bincount first widens every letter to eight bytes.
        for start in range(0, len(letters), _BLOCK):
            counts += np.bincount(letters[start : start + _BLOCK], minlength=256)
    alphabet = alphabet or _alphabet_of(counts, source)
    symbols, unknown = _ALPHABETS[alphabet]
    if alphabet == "protein":
        symbols += "".join(letter for letter in _RARE_RESIDUES if counts[ord(letter)])
    table = np.full(256, _INVALID, dtype=np.int8)
    table[list(unknown.encode())] = _MISSING
    table[list(symbols.encode())] = range(len(symbols))
    dtype = pd.CategoricalDtype(list(symbols))
    result = {}
    for name, letters in arrays.items():
        codes = table[letters]
        if codes.min(initial=0) == _INVALID:
            t = int(np.argmin(codes))
            letter = letters[t : t + 4].tobytes().decode(errors="replace")[0]
            raise ValueError(
                f"Record {name!r} of {source} has {letter!r} at position {t}, which is no "
                f"{alphabet} letter. Correct it, or give read_fasta another alphabet=."
            )
        result[name] = pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), name=name)
    return result


def _alphabet_of(counts: np.ndarray, source: str) -> Alphabet:
    def count(letters: str) -> int:
        return int(counts[list(letters.encode())].sum())

    bases, ambiguous, amino_only = count("ACGTUN"), count("RYSWKMBDHV"), count("EFIJLOPQZ")
    total = bases + ambiguous + amino_only
    # A stray letter in a genome is a mistake to report, not a sign of protein.
    if amino_only and bases < 0.75 * total:
        return "protein"
    if ambiguous > max(0.25 * total, 20):
        raise ValueError(
            f"{source} could hold nucleotides with many ambiguity codes, or protein. Tell "
            "read_fasta which, with alphabet='dna', 'rna' or 'protein'."
        )
    return "rna" if count("U") > count("T") else "dna"
