"""Reading and writing FASTA files."""

import gzip
import os
from collections.abc import Iterator
from typing import IO, Any, Literal

import numpy as np
import pandas as pd

from bayeshsmm.data.reading import read_sequences
from bayeshsmm.data.sequences import Sequences
from bayeshsmm.data.symbols import shown

Alphabet = Literal["dna", "rna", "protein"]

# The symbols of each alphabet, then the letters that mean "not known", the usual one first.
_ALPHABETS: dict[Alphabet, tuple[str, str]] = {
    "dna": ("ACGT", "NRYSWKMBDHVX-.?"),
    "rna": ("ACGU", "NRYSWKMBDHVX-.?"),
    "protein": ("ACDEFGHIKLMNPQRSTVWY", "XBZJ-.?"),
}
# Selenocysteine, pyrrolysine and the stop sign are symbols only in files that have them.
_RARE_RESIDUES = "UO*"
_MISSING, _INVALID = -1, -2
_BLOCK = 2**20


def read_fasta(
    path: str | os.PathLike[str], *, alphabet: Alphabet | None = None
) -> dict[str, pd.Series]:
    """Read the records of a FASTA file.

    Parameters
    ----------
    path : path
        The file; compressed with gzip if its name ends in ``.gz`` or ``.bgz``.
    alphabet : {"dna", "rna", "protein"}, optional
        By default the letters decide, and an unclear file is refused.

    Returns
    -------
    dict of Series
        A categorical Series per record, under the first word of its title. Repeated names get
        the suffixes ``_2``, ``_3`` and so on. Letter case is ignored. N, the other ambiguity
        codes and alignment gaps are missing values.
    """
    if alphabet is not None and alphabet not in _ALPHABETS:
        raise ValueError(f"alphabet must be 'dna', 'rna' or 'protein', not {alphabet!r}.")
    records = _read_records(path)
    counts = np.zeros(256, dtype=np.int64)
    for letters in records.values():
        # In blocks, because bincount first widens every letter to eight bytes.
        for start in range(0, len(letters), _BLOCK):
            counts += np.bincount(letters[start : start + _BLOCK], minlength=256)
    alphabet = alphabet or _alphabet_of(counts, path)
    symbols, unknown = _ALPHABETS[alphabet]
    if alphabet == "protein":
        symbols += "".join(letter for letter in _RARE_RESIDUES if counts[ord(letter)])
    table = np.full(256, _INVALID, dtype=np.int8)
    table[list(unknown.encode())] = _MISSING
    table[list(symbols.encode())] = range(len(symbols))
    dtype = pd.CategoricalDtype(list(symbols))
    result = {}
    for name, letters in records.items():
        codes = table[letters]
        if codes.min() == _INVALID:
            t = int(np.argmin(codes))
            letter = letters[t : t + 4].tobytes().decode(errors="replace")[0]
            raise ValueError(
                f"Record {name!r} of {path} has {letter!r} at position {t}, which is no "
                f"{alphabet} letter. Correct the file, or pass another alphabet=."
            )
        result[name] = pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), name=name)
    return result


def write_fasta(sequences: Any, path: str | os.PathLike[str]) -> None:
    """Write sequences of letters to a FASTA file.

    Parameters
    ----------
    sequences
        One sequence, or a list, dict or groupby of them, whose keys name the records. Missing
        values are written as N, or as X when the letters are not nucleotides.
    path : path
        The file; compressed with gzip if its name ends in ``.gz`` or ``.bgz``.
    """
    from Bio import SeqIO
    from Bio.Seq import Seq
    from Bio.SeqRecord import SeqRecord

    data = read_sequences(sequences)
    letters = _letters(data)
    own_name = getattr(sequences, "name", None) if data.keys is None else None
    names = [own_name or "sequence"] if data.keys is None else data.keys
    records = [
        SeqRecord(Seq(letters[start:end]), id="_".join(str(name).split()), description="")
        for name, start, end in zip(names, data.starts, data.ends, strict=True)
    ]
    with _open(path, "wt", "utf-8") as file:
        SeqIO.write(records, file, "fasta")


def _open(path: str | os.PathLike[str], mode: str, encoding: str) -> IO[str]:
    opener: Any = gzip.open if os.fspath(path).lower().endswith((".gz", ".bgz")) else open
    return opener(os.path.expanduser(path), mode, encoding=encoding)


def _read_records(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    try:
        with _open(path, "rt", "utf-8-sig") as file:
            records = [
                (next(iter(title.split()), "sequence"), "".join(text.split()).encode().upper())
                for title, text in SimpleFastaParser(_record_lines(file, path))
            ]
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). Save it as UTF-8 text, with a name that ends in .gz "
            "if, and only if, it is compressed with gzip."
        ) from None
    if not records:
        raise ValueError(f"{path} has no FASTA record. Each begins with a line such as '>name'.")
    given = {name for name, _ in records}
    copies: dict[str, int] = {}
    result = {}
    for name, letters in records:
        if not letters:
            raise ValueError(f"Record {name!r} of {path} has no sequence. Remove its title line.")
        key = name
        while key in result or (key != name and key in given):
            copies[name] = copies.get(name, 1) + 1
            key = f"{name}_{copies[name]}"
        result[key] = np.frombuffer(letters, dtype=np.uint8)
    return result


def _record_lines(file: IO[str], path: str | os.PathLike[str]) -> Iterator[str]:
    """Skip comments and blank lines. The parser would silently drop text before a title."""
    in_record = False
    for number, line in enumerate(file, start=1):
        line = line.strip()
        if not line or line[0] in ";#":
            continue
        in_record = in_record or line[0] == ">"
        if not in_record:
            raise ValueError(
                f"Line {number} of {path}, {shown(line)}, comes before any FASTA title. Put a "
                "line such as '>name' above a sequence, and ';' in front of a comment."
            )
        yield line


def _alphabet_of(counts: np.ndarray, path: str | os.PathLike[str]) -> Alphabet:
    def count(letters: str) -> int:
        return int(counts[list(letters.encode())].sum())

    bases, ambiguous, amino_only = count("ACGTUN"), count("RYSWKMBDHV"), count("EFIJLOPQZ")
    total = bases + ambiguous + amino_only
    # A stray letter in a genome is a mistake to report, not a sign of protein.
    if amino_only and bases < 0.75 * total:
        return "protein"
    if ambiguous > max(0.25 * total, 20):
        raise ValueError(
            f"{path} could hold nucleotides with many ambiguity codes, or protein. Say which "
            "with alphabet='dna', 'rna' or 'protein'."
        )
    return "rna" if count("U") > count("T") else "dna"


def _letters(data: Sequences) -> bytes:
    symbols = [symbol for symbol in data.symbols() if _is_letter(symbol)]
    remedy = "FASTA holds single letters; map the symbols to letters first."
    if not symbols and data.symbols():
        raise ValueError(f"Cannot write the symbol {shown(data.symbols()[0])}. {remedy}")
    codes = np.nan_to_num(data.codes(0, symbols, remedy=remedy), nan=-1).astype(np.intp)
    unknown = "N" if set("".join(symbols).upper()) <= set("ACGTUN-") else "X"
    return np.frombuffer("".join([*symbols, unknown]).encode(), dtype=np.uint8)[codes].tobytes()


def _is_letter(symbol: Any) -> bool:
    if not isinstance(symbol, str) or len(symbol) != 1:
        return False
    return symbol.isascii() and (symbol.isalpha() or symbol in "*-.?")
