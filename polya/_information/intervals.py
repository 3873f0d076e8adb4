"""Confidence intervals of a fit, and the frame of `tidy()`.

rho's interval inverts the adjusted profile likelihood of Cox and Reid (1987). The others are Wald intervals, on the
scales of log alpha and logit p.
"""

import math
import numbers

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._estimation.table_estimate import StandardErrors
from polya._information.robust import Uncertainty
from polya._numerics.f_law import wilson_bound
from polya._numerics.types import Array

TIDY_COLUMNS = ["parameter", "category", "estimate", "std_error", "conf_low", "conf_high", "robust_std_error"]


def tail_probability(confidence_level: float) -> float:
    if not (isinstance(confidence_level, numbers.Real) and 0 < float(confidence_level) < 1):
        raise ValueError(f"confidence_level must be between 0 and 1, such as 0.95; got {confidence_level!r}.")
    return (1 - confidence_level) / 2


def profile_drop(uncertainty: Uncertainty, confidence_level: float) -> float:
    """How far the adjusted profile may fall below its peak within rho's interval."""
    drop = float(ndtri(tail_probability(confidence_level))) ** 2 / 2
    return drop * uncertainty.theta_ratio if uncertainty.fitted.has_intervals else drop


def theta_interval(uncertainty: Uncertainty, confidence_level: float) -> tuple[float, float]:
    fitted = uncertainty.fitted
    z = -ndtri(tail_probability(confidence_level))
    estimator = fitted.estimator
    if estimator.shared_error is not None and 0 < fitted.theta < np.inf:
        factor = math.exp(min(z * estimator.shared_error / fitted.theta, 700))
        return fitted.theta / factor, fitted.theta * factor
    if estimator.theta is not None:
        return (fitted.theta, fitted.theta) if estimator.shared_error is None else (np.nan, np.nan)
    if (profile := uncertainty.profile) is None:
        return 0.0, np.inf
    if math.isnan(drop := profile_drop(uncertainty, confidence_level)):
        return np.nan, np.nan
    low, high = profile.interval(drop)
    # With many categories and few rows, the adjustment can shift the interval past the estimate itself.
    return min(low, fitted.theta), max(high, fitted.theta)


def rho_interval(uncertainty: Uncertainty, confidence_level: float) -> tuple[float, float]:
    uncertainty.fitted.require("An interval", "multinomial", "all-or-none", "unidentified")
    uncertainty.fitted.require_maximum("intervals")
    low, high = rho_of(np.array(theta_interval(uncertainty, confidence_level))).tolist()
    return low, high


def tidy(uncertainty: Uncertainty, confidence_level: float) -> pd.DataFrame:
    tail_probability(confidence_level)  # checks the level, also for a fit with no intervals
    fitted = uncertainty.fitted
    errors = uncertainty.errors
    frame = tidy_estimates(fitted.categories, *fitted.point, errors)
    low = high = np.nan
    if fitted.has_intervals:
        errors = uncertainty.robust
        thetas = np.array(theta_interval(uncertainty, confidence_level))
        with np.errstate(all="ignore"):
            by_category = _category_ends(uncertainty, confidence_level)
            low, high = np.column_stack([*by_category, 1 / thetas[::-1], rho_of(thetas)])
    return frame.assign(conf_low=low, conf_high=high, robust_std_error=np.column_stack(errors)[0])


def parameter_values(proportions: Array, theta: Array) -> Array:
    """(G, 2K + 2), in the order of `tidy()`."""
    return np.column_stack([alpha_of(proportions, theta), proportions, concentration_of(theta), rho_of(theta)])


def tidy_estimates(
    categories: pd.Index, proportions: Array, theta: Array, errors: StandardErrors | None = None
) -> pd.DataFrame:
    """The first columns of `tidy()`, for one group after another."""
    parameters = np.repeat(StandardErrors._fields, [len(categories)] * 2 + [1, 1])
    columns = {
        "parameter": np.tile(parameters.astype(object), len(theta)),
        "category": pd.Series([*categories, *categories, None, None] * len(theta), dtype=object),
        "estimate": parameter_values(proportions, theta).ravel(),
    }
    if errors:
        columns["std_error"] = np.column_stack(errors).ravel()
    return pd.DataFrame(columns)


def _category_ends(uncertainty: Uncertainty, confidence_level: float) -> tuple[Array, Array]:
    """The (2, K) ends for alpha and for p, found in log alpha and logit p to stay in range.

    An estimated proportion of 0 or 1 has no error, and gets Wilson's bound on its open side.
    """
    fitted = uncertainty.fitted
    sides = np.array([[-1], [1]])
    alpha = fitted.alpha
    p = fitted.proportions
    of_alpha, of_p = uncertainty.margins(confidence_level)
    alpha_ends = alpha * np.exp(sides * of_alpha / alpha)
    p_ends = expit(logit(p) + sides * of_p / (p * (1 - p)))
    room = wilson_bound(fitted.totals[1] @ uncertainty.draws[1], confidence_level)
    p_ends = np.where((p == 0) | (np.count_nonzero(p) == 1), (p + sides * room).clip(0, 1), p_ends)
    return np.where(of_alpha == 0, alpha, alpha_ends), np.where(of_p == 0, p, p_ends)
