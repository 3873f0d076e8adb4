"""Empirical Bayes in one line."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import pandas as pd

from polya._aliases import ByCategory, Columns, PerRow, Proportions, Table, documents_counts
from polya._data.counts import Counts, TallyRequest
from polya._data.read import read_counts, read_counts_like, read_tallies
from polya._data.selection import OUTCOMES, Selection
from polya._distributions import checks
from polya._errors import CountsError
from polya._estimation.arguments import FitArguments, by_category, fixed_proportions, fixed_theta
from polya._estimation.table_estimate import TableEstimate, estimate_table
from polya._numerics.types import Array
from polya._ranking.posterior import posterior_mean


class FittedPrior(Protocol):
    """A `Fit`, known by what it holds, since its module imports this folder."""

    @property
    def _fitted(self) -> TableEstimate: ...


@documents_counts
def shrink(
    data: Table,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    prior: FittedPrior | ByCategory | None = None,
    proportions: Proportions | None = None,
    rho: float | None = None,
) -> pd.DataFrame:
    """Each row's posterior mean proportions: its own, pulled toward the prior's (empirical Bayes).

    Whatever part of the prior is not given is estimated from the data. For intervals, see `Fit.posterior`.

    Parameters
    ----------
    data
        A frame, an array, nested lists or a SciPy sparse array.
    {counts}
    prior
        A `Fit` or an alpha. Unless counts are named, they are picked as that fit picked them, or by alpha's labels.
    proportions, rho
        The two parts of the prior, in place of `prior`. Give either or both.

    Returns
    -------
    DataFrame
        Rows by categories, indexed like `data`.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> batters = pd.DataFrame({"hits": [1, 30, 45, 10, 62], "at_bats": [2, 100, 200, 90, 180]})
    >>> polya.shrink(batters, successes="hits", trials="at_bats")["success"].round(2).tolist()
    [0.27, 0.29, 0.23, 0.14, 0.33]
    """
    if prior is not None and (proportions is not None or rho is not None):
        raise TypeError("Give either prior=, or proportions= and rho=, not both.")
    selection = Selection(columns, successes, trials, failures, weights)
    if isinstance(fitted := getattr(prior, "_fitted", None), TableEstimate):
        named = {"columns": columns, "successes": successes, "trials": trials, "failures": failures, "weights": weights}
        counts, categories = read_counts_like(data, fitted.selection, named, weighted=True), fitted.categories
        shares, theta = _of_fit(fitted)
    else:
        counts = read_counts(data, _by_labels(data, selection, proportions if prior is None else prior))
        categories = counts.selection.categories
        shares, theta = _prior(counts, prior, proportions, rho)

    counts.require_dense()
    mean = np.empty((len(categories), len(counts.table.index)))
    for rows, block, _ in counts.checked_blocks():
        posterior_mean(block.dense(), block.totals, shares[:, None], theta, mean[:, rows])
    return pd.DataFrame(mean.T, index=counts.table.index, columns=categories, copy=False)


def _by_labels(data: Any, selection: Selection, saved: Any) -> Selection:
    """A saved prior's labels name the columns, as its fit would."""
    if selection.is_named or not isinstance(data, pd.DataFrame) or not isinstance(saved, pd.Series | dict):
        return selection
    if set(saved.keys()) == set(OUTCOMES) and "success" not in data:
        raise CountsError(
            "This prior is for successes and failures. Name them with successes= and trials= or failures=."
        )
    return Selection(list(saved.keys()), weights=selection.weights)


def _prior(counts: Counts, alpha: Any, proportions: Any, rho: Any) -> tuple[Array, float]:
    categories = counts.selection.categories
    if alpha is not None:
        alpha = by_category("prior", alpha, categories)
        if not (np.isfinite(alpha).all() and alpha.any()):
            raise ValueError("prior must be a finite alpha, not all 0. For a boundary, give proportions= and rho=.")
        return checks.pseudocount("prior", alpha) / alpha.sum(), 1 / alpha.sum()
    if proportions is not None and rho is not None:
        return fixed_proportions(proportions, categories), fixed_theta(rho)
    tallied = read_tallies(counts, TallyRequest(counts.selection))
    return _of_fit(estimate_table(tallied, FitArguments(proportions=proportions, rho=rho)))


def _of_fit(fitted: TableEstimate) -> tuple[Array, float]:
    fitted.require("A posterior", "multinomial", "all-or-none")
    return fitted.proportions, fitted.theta
