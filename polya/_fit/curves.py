"""The numbers behind the plots of a fit."""

import numpy as np
import pandas as pd

from polya._aliases import Category
from polya._data.counts import Counts
from polya._diagnostics.frequencies import RowTotals, expected_rows, observed_rows
from polya._estimation.scales import rho_of
from polya._estimation.table_estimate import TableEstimate
from polya._information import intervals, robust
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array
from polya.plot import Histogram, RhoProfile, position_or_largest

_MOST_BARS = 40


def histogram(fitted: TableEstimate, counts: Counts, category: Category) -> Histogram:
    k = position_or_largest(fitted.categories, fitted.proportions, category)
    fitted.require_weights(counts)
    block, weights, _ = counts.filled()
    totals, inverse = np.unique(block.totals, return_inverse=True)
    rows, x = RowTotals(totals, np.bincount(inverse, weights)), block.column(k)
    edges = _bar_edges(x / block.totals, rows)
    observed = observed_rows(x, block.totals, weights, edges)[1:-1]
    p, q = fitted.proportions[k], sum_of_others(fitted.proportions)[k]
    own, plain = (expected_rows(rows, edges, p, q, strength)[1:-1] for strength in (fitted.concentration, np.inf))
    return Histogram(fitted.categories[k], int(totals[0]) if len(totals) == 1 else None, edges, observed, own, plain)


def rho_profile(uncertainty: robust.Uncertainty, confidence_level: float) -> RhoProfile:
    fitted, drop = uncertainty.fitted, intervals.profile_drop(uncertainty, confidence_level)
    plain, adjusted = (robust.rho_profile(fitted, adjusted) for adjusted in (False, True))
    if plain is None or adjusted is None:
        raise ValueError("There is no profile to plot: these data say nothing about rho.")
    if np.isnan(drop):
        raise ValueError("The profile needs the fitted rows, or a file of a later version. Fit them again.")
    curves = {"profile": plain} | ({"adjusted (Cox-Reid)": adjusted} if fitted.estimator.proportions is None else {})
    ends = [plain.v_of(min(theta, 1e3)) for curve in curves.values() for theta in curve.interval(2.5 * drop)]
    grid = np.linspace(min(ends), max(*ends, min(ends) + 1e-9), 80)
    frame = pd.DataFrame(index=pd.Index(rho_of(np.array([plain.theta_of(v) for v in grid])), name="rho"))
    for name, curve in curves.items():
        frame[name] = [curve.loglik(v) - curve.top.loglik for v in grid]
    estimated = fitted.estimator.theta is None and fitted.estimator.maximises_likelihood
    return RhoProfile(frame, drop, intervals.rho_interval(uncertainty, confidence_level) if estimated else None)


def _bar_edges(shares: Array, rows: RowTotals) -> Array:
    """Of equal bins that hold all the shares. With equal totals they fall between whole counts."""
    bars = int(np.clip(2 * rows.weights.sum() ** 0.45, 8, _MOST_BARS))
    if len(rows.totals) > 1:
        margin = 0.1 * np.ptp(shares) or 0.05
        return np.linspace(max(shares.min() - margin, -1e-12), min(shares.max() + margin, 1), bars + 1)
    n = rows.totals[0]
    low, high = (0, n) if n <= _MOST_BARS else (round(shares.min() * n), round(shares.max() * n))
    width = 1 if n <= _MOST_BARS else (high - low) // bars + 1
    return (np.arange(low, high + width + 1, width) - 0.5) / n
