"""Small published tables to try things on. Each call returns a new frame."""

from pathlib import Path

import pandas as pd

__all__ = ["rodents", "saxony"]


def saxony() -> pd.DataFrame:
    """Boys among the first 12 children of 6,115 families with 13, in nineteenth-century Saxony.

    Returns
    -------
    DataFrame
        The number of `families` with each number of `boys`, from 0 to 12.

    References
    ----------
    Geissler's counts, as given by Sokal and Rohlf in Biometry.

    Examples
    --------
    >>> import polya
    >>> fit = polya.fit(polya.datasets.saxony(), successes="boys", trials=12, weights="families")
    >>> print(f"{fit.rho:.3f}")
    0.015
    """
    families = [3, 24, 104, 286, 670, 1033, 1343, 1112, 829, 478, 181, 45, 7]
    return pd.DataFrame({"boys": range(13), "families": families})


def rodents() -> pd.DataFrame:
    """Rodents caught on 24 fenced desert plots near Portal, Arizona, from 1977 to 2002.

    Returns
    -------
    DataFrame
        A row is a plot, with its `treatment`: which rodents its fence keeps out ("Krat" is kangaroo rat). The seven
        commonest species have a column each, and the rest are "other".

    References
    ----------
    Summed from Ernest, Brown, Valone and White, Portal Project Teaching Database,
    https://doi.org/10.6084/m9.figshare.1314459 (CC0), which is simplified for teaching and not meant for research.

    Examples
    --------
    >>> import polya
    >>> polya.datasets.rodents().shape
    (24, 9)
    """
    return pd.read_csv(Path(__file__).with_name("rodents.csv"), index_col="plot")
