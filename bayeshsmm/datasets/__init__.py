"""Small real data sets, all free to use."""

from pathlib import Path
from typing import Any

import pandas as pd

from bayeshsmm.data import read_fasta

__all__ = ["NAMES", "load"]

_GENOMES = ("lambda_phage", "human_chr16_Z69719")
NAMES = ("seattle_weather", "earthquakes", "us_gnp", "nile", "buffalo", *_GENOMES)


def load(name: str) -> Any:
    """Load a data set that comes with the package.

    Parameters
    ----------
    name : str
        ``"seattle_weather"``
            1,461 days, 2012 to 2015, indexed by date: `precipitation` (mm), `temp_max` and
            `temp_min` (°C), `wind` (m/s). NOAA (public domain), as prepared for vega-datasets.
        ``"earthquakes"``
            The `count` of earthquakes of magnitude 7 or more worldwide, indexed by year, 1900 to
            2006. USGS (public domain); the running example of Zucchini, MacDonald and Langrock,
            *Hidden Markov Models for Time Series*.
        ``"us_gnp"``
            The `growth` of US real GNP in percent, indexed by quarter, 1951Q2 to 1984Q4. US
            national accounts (public domain), as used by Hamilton (1989) and kept in statsmodels.
        ``"nile"``
            The Nile's yearly `volume` at Aswan in 10⁸ m³, indexed by year, 1871 to 1970. Public
            domain, as used by Cobb (1978) and kept in statsmodels.
        ``"buffalo"``
            10,297 GPS fixes of a water buffalo in northern Australia: `x` and `y` in metres, by
            time in UTC. They are raw: about hourly, unsorted, and with gaps. Scott Forrest and
            others, from the deepssf package (MIT).
        ``"lambda_phage"``
            The genome of phage lambda, 48,502 bases. NCBI RefSeq NC_001416.1.
        ``"human_chr16_Z69719"``
            33,760 bases of human chromosome 16. ENA Z69719, Wellcome Sanger Institute.

    Returns
    -------
    DataFrame, or dict of Series
        A table, or for DNA what `read_fasta` returns.

    See Also
    --------
    bayeshsmm.read_fasta

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> bh.datasets.load("nile").shape
    (100, 1)
    """
    if name not in NAMES:
        raise ValueError(f"There is no data set {name!r}. Choose from {', '.join(NAMES)}.")
    folder = Path(__file__).parent
    if name in _GENOMES:
        return read_fasta(folder / f"{name}.fasta")
    table = pd.read_csv(folder / f"{name}.csv", index_col=0)
    if name == "seattle_weather":
        table.index = pd.DatetimeIndex(table.index, freq="D")
    elif name == "us_gnp":
        table.index = pd.PeriodIndex(table.index, freq="Q")
    elif name == "buffalo":
        table.index = pd.DatetimeIndex(table.index)
    return table
