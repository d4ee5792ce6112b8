"""Reading and writing FASTA files."""

import gzip
import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from bayeshsmm.data.files import write_whole
from bayeshsmm.data.letters import Alphabet, read_letters
from bayeshsmm.data.reading import read_sequences
from bayeshsmm.data.sequences import Sequences
from bayeshsmm.data.symbols import shown

File = str | os.PathLike[str] | IO[Any]

#: How files of other formats begin, and what Biopython calls those.
_OTHER_FORMATS = {"LOCUS ": "GenBank", "ID   ": "EMBL", "@": "FASTQ"}


def read_fasta(path: File, *, alphabet: Alphabet | None = None) -> dict[str, pd.Series]:
    r"""Read the records of a FASTA file.

    Parameters
    ----------
    path : path or open file
        It is compressed with gzip if its name ends in ``.gz`` or ``.bgz``.
    alphabet : {"dna", "rna", "protein"}, optional
        By default the letters decide, and an unclear file is refused.

    Returns
    -------
    dict of Series
        A categorical Series per record, under the first word of its title. Repeated names get
        the suffixes ``_2``, ``_3`` and so on. Letter case is ignored. N, the other ambiguity
        codes and alignment gaps are missing values.

    See Also
    --------
    write_fasta

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> import io
    >>> bh.read_fasta(io.StringIO(">probe\nacgtN\n"))["probe"].tolist()
    ['A', 'C', 'G', 'T', nan]
    """
    source = str(path if isinstance(path, str | os.PathLike) else getattr(path, "name", "the file"))
    try:
        if isinstance(path, str | os.PathLike):
            opener: Any = gzip.open if _is_compressed(path) else open
            with opener(os.path.expanduser(path), "rt", encoding="utf-8-sig") as file:
                records = _read_records(file, source)
        else:
            text = path.read()
            text = text.decode() if isinstance(text, bytes) else text
            records = _read_records(text.removeprefix("\ufeff").splitlines(), source)
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError) as error:
        raise ValueError(
            f"Cannot read {source} ({error}). Save it as UTF-8 text, with a name that ends in .gz "
            "if, and only if, it is compressed with gzip."
        ) from None
    return read_letters(records, alphabet, source)


def write_fasta(sequences: Any, path: File) -> None:
    """Write sequences of letters to a FASTA file.

    Parameters
    ----------
    sequences
        One sequence, or a list, dict or groupby of them, whose keys name the records. Missing
        values are written as N, or as X when the letters are not nucleotides.
    path : path or open file
        It is compressed with gzip if its name ends in ``.gz`` or ``.bgz``.

    See Also
    --------
    read_fasta

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> bh.write_fasta({"probe": "ACGT"}, "probe.fa")
    >>> list(bh.read_fasta("probe.fa"))
    ['probe']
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
    buffer = io.StringIO()
    SeqIO.write(records, buffer, "fasta")
    text = buffer.getvalue()
    if isinstance(path, str | os.PathLike):
        write_whole(path, gzip.compress(text.encode()) if _is_compressed(path) else text.encode())
    else:
        binary = isinstance(path, io.RawIOBase | io.BufferedIOBase)
        path.write(text.encode() if binary else text)


def _is_compressed(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".gz", ".bgz"))


def _read_records(lines: Iterable[str], source: str) -> dict[str, bytes]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    records = [
        (next(iter(title.split()), "sequence"), "".join(text.split()).encode())
        for title, text in SimpleFastaParser(_record_lines(lines, source))
    ]
    if not records:
        raise ValueError(f"{source} has no FASTA record. Each begins with a line such as '>name'.")
    given = {name for name, _ in records}
    copies: dict[str, int] = {}
    result = {}
    for name, letters in records:
        if not letters:
            raise ValueError(f"Record {name!r} of {source} has no sequence. Remove its title line.")
        key = name
        while key in result or (key != name and key in given):
            copies[name] = copies.get(name, 1) + 1
            key = f"{name}_{copies[name]}"
        result[key] = letters
    return result


def _record_lines(lines: Iterable[str], source: str) -> Iterator[str]:
    """Skip comments and blank lines. The parser would silently drop text before a title."""
    in_record = False
    for number, line in enumerate(lines, start=1):
        line = line.strip()
        if not line or line[0] in ";#":
            continue
        in_record = in_record or line[0] == ">"
        if in_record:
            yield line
            continue
        for opening, name in _OTHER_FORMATS.items():
            if line.startswith(opening):
                raise ValueError(
                    f"{source} is in {name} format, not FASTA. Read it with Biopython, and pass "
                    f"the result as data: SeqIO.to_dict(SeqIO.parse(path, {name.lower()!r}))."
                )
        raise ValueError(
            f"Line {number} of {source}, {shown(line)}, comes before any FASTA title. Put a "
            "line such as '>name' above a sequence, and ';' in front of a comment."
        )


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
