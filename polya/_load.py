"""Open a saved result."""

import os
import sys
from typing import Any

from polya._choice.trend import TreeTrend
from polya._fit.fit import Fit
from polya._fit.fit_by import GroupedFit
from polya._mixture.mixture import Mixture
from polya._mixture.tree_mixture import TreeMixture
from polya._regression.formula import scope_of
from polya._regression.regression import Regression
from polya._storage.files import read
from polya._trees.tree_fit import TreeFit

_READERS: dict[str, Any] = {
    "fit": Fit._from_record,
    "grouped_fit": GroupedFit._from_record,
    "mixture": Mixture._from_record,
    "tree_fit": TreeFit._from_record,
    "tree_mixture": TreeMixture._from_record,
    "tree_trend": TreeTrend._from_record,
    "regression": Regression._from_record,
}


def load(
    path: str | os.PathLike[str], formula: str | None = None, concentration: str | None = None
) -> Fit | GroupedFit | Regression | Mixture | TreeFit | TreeMixture | TreeTrend:
    """Open a file that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path
        The file.
    formula, concentration
        For a regression, its formulas again, as they were written. "~ 1" need not be passed.

    Returns
    -------
    Fit, GroupedFit, Regression, Mixture, TreeFit, TreeMixture or TreeTrend
        The result that was saved. It holds no rows, and a method that needs them says so.

    Raises
    ------
    ValueError
        If the file is damaged or of a later version, or a formula is not the saved one.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import polya
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     polya.fit(polya.datasets.rodents()).save(path := pathlib.Path(folder, "plots.json"))
    ...     polya.load(path).nobs
    24
    """
    result = read(path, _READERS)
    if isinstance(result, Regression):
        return result._with_formulas(formula, concentration, scope_of(sys._getframe(1)))
    if formula is not None or concentration is not None:
        raise ValueError(f"The file holds a {type(result).__name__}, which has no formula. Pass only its path.")
    return result
