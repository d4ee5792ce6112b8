import gzip

import numpy as np
import pytest

from bayeshsmm.data import read_fasta, read_sequences, write_fasta

CLEAN = ">one first record\nACGTNN\nAC\n>two\nGGRA\n"


def letters(records):
    return {name: "".join(part.astype(object).fillna("_")) for name, part in records.items()}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "in.fa").write_bytes(text.encode())
        return read_fasta(tmp_path / "in.fa", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.lower(),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", " \n\n"),
        "\ufeff" + CLEAN,
        "; comment\n" + CLEAN.replace(">two\n", " > two\n;comment\n"),
        CLEAN.replace("ACGTNN", "ACG\tT -n"),
    ],
)
def test_files_as_saved(read, text):
    assert letters(read(text)) == {"one": "ACGT__AC", "two": "GG_A"}


def test_records_are_compact_and_are_data(read):
    records = read(CLEAN)
    assert records["two"].cat.codes.dtype == np.int8
    sequences = read_sequences(records)
    assert sequences.symbols(0) == tuple("ACGT")
    np.testing.assert_array_equal(sequences.values[8:, 0], [2, 2, np.nan, 0])


def test_repeated_names_lose_no_record(read):
    assert letters(read(">a\nA\n>a\nC\n>a_2\nG\n>\nT\n")) == {
        "a": "A",
        "a_3": "C",
        "a_2": "G",
        "sequence": "T",
    }


def test_rna_and_protein_keep_their_letters(read):
    assert letters(read(">r\nACGUN\n")) == {"r": "ACGU_"}
    assert letters(read(">p\nMKNLEFXU*\n")) == {"p": "MKNLEF_U*"}
    assert letters(read(">p\nMKNA\n", alphabet="protein")) == {"p": "MKNA"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no FASTA record"),
        ("ACGT\n>a\nAC\n", "Line 1.*before any FASTA title"),
        (">a\n>b\nAC\n", "'a'.*has no sequence"),
        (">a\nACGTACGTEA\n", "'E' at position 8"),
        (">a\nAC1\n", "'1' at position 2"),
        (">a\nACTT\n>b\nACU\n", "Record 'b'.*'U'"),
        (">a\n" + "MKRSA" * 9, "alphabet="),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_gzip(tmp_path):
    for name in ("in.fa.gz", "misnamed.fa"):
        (tmp_path / name).write_bytes(gzip.compress(CLEAN.encode()))
    assert letters(read_fasta(tmp_path / "in.fa.gz"))["two"] == "GG_A"
    with pytest.raises(ValueError, match=r"ends in \.gz"):
        read_fasta(tmp_path / "misnamed.fa")


@pytest.mark.parametrize("name", ["out.fa", "out.fa.gz"])
@pytest.mark.parametrize("text", [CLEAN, ">p\nMKNLEFX\n", ">n\nNNN\n"])
def test_writing_inverts_reading(read, tmp_path, name, text):
    write_fasta(read(text), tmp_path / name)
    assert letters(read_fasta(tmp_path / name)) == letters(read(text))


def test_writing_one_sequence_and_refusing_other_symbols(tmp_path):
    write_fasta(["A", None, "C"], tmp_path / "out.fa")
    with pytest.raises(ValueError, match="single letters"):
        write_fasta([0, 1], tmp_path / "out.fa")
    assert (tmp_path / "out.fa").read_text() == ">sequence\nANC\n"
