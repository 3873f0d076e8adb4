"""Empirical Bayes in one line."""

from typing import Any

import numpy as np
import pandas as pd

from polya._data.counts import Counts, TallyRequest
from polya._data.read import read_counts, read_counts_like, read_tallies
from polya._data.selection import OUTCOMES, Selection
from polya._distributions import checks
from polya._errors import CountsError
from polya._estimation.arguments import FitArguments
from polya._estimation.given import by_category, fixed_proportions, fixed_theta
from polya._estimation.table_estimate import TableEstimate, estimate_table
from polya._numerics.types import Array
from polya._ranking.posterior import posterior_mean


def shrink(
    data: Any,
    columns: Any = None,
    *,
    successes: Any = None,
    trials: Any = None,
    failures: Any = None,
    weights: Any = None,
    prior: Any = None,
    proportions: Any = None,
    rho: float | None = None,
) -> pd.DataFrame:
    """Each row's posterior mean proportions, indexed like `data`: its own, pulled toward the prior's.

    `prior` is a `Fit` or an alpha; `proportions` with `rho` serves too. What is not given is estimated from the data.
    Counts are picked as in `polya.fit`, or as the prior's fit picked them. For intervals, see `Fit.posterior`.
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
