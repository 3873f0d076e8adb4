"""Standard errors and confidence intervals of a fit.

rho's interval inverts the adjusted profile likelihood of Cox and Reid (1987). The others are Wald intervals, on the
scales of log alpha and logit p.
"""

import math
import numbers
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._estimation.table_estimate import GroupEstimates
from polya._information.fisher_observed import observed_covariance
from polya._information.robust import Uncertainty
from polya._numerics.f_law import t_quantile, wilson_bound
from polya._numerics.types import Array

TIDY_COLUMNS = ["parameter", "category", "estimate", "std_error", "conf_low", "conf_high"]


class StandardErrors(NamedTuple):
    """NaN for an estimate on the edge of its range, and otherwise 0 for what was held fixed."""

    alpha: Array  # (groups, K)
    proportions: Array  # (groups, K)
    concentration: Array
    rho: Array


def tail_probability(confidence_level: float) -> float:
    if not (isinstance(confidence_level, numbers.Real) and 0 < float(confidence_level) < 1):
        raise ValueError(f"confidence_level must be between 0 and 1, such as 0.95; got {confidence_level!r}.")
    return (1 - confidence_level) / 2


def normal_quantile(confidence_level: float) -> float:
    tail_probability(confidence_level)  # checks the level
    return float(t_quantile(np.inf, confidence_level))


def standard_errors(fitted: GroupEstimates) -> StandardErrors:
    """The errors from the observed information. They describe the maximum, so other methods get none."""
    proportions, theta = fitted.point
    estimator = fitted.estimator
    alpha, of_p = np.full((2, *proportions.shape), np.nan)
    of_theta = np.full(len(theta), np.nan)
    if estimator.maximises_likelihood:
        covariance = observed_covariance(fitted)
        edge = (proportions == 0) | (np.count_nonzero(proportions, axis=1) == 1)[:, None]
        known = ~np.isnan(proportions) & ~(edge & (estimator.proportions is None))
        alpha = np.where(known & covariance.interior[:, None], covariance.of_alpha(), np.nan)
        of_p = np.where(known, covariance.of_proportions(), np.nan)
        of_theta = np.where(covariance.interior, covariance.of_theta, np.nan)
    if estimator.shared_error is not None:
        of_theta[(theta > 0) & (theta < np.inf)] = estimator.shared_error**2
    error = np.sqrt(of_theta)
    return StandardErrors(np.sqrt(alpha), np.sqrt(of_p), error / theta**2, error / (1 + theta) ** 2)


def profile_drop(uncertainty: Uncertainty, confidence_level: float) -> float:
    """How far the adjusted profile may fall below its peak within rho's interval."""
    drop = normal_quantile(confidence_level) ** 2 / 2
    return drop * uncertainty.theta_ratio if uncertainty.fitted.has_intervals else drop


def theta_interval(uncertainty: Uncertainty, confidence_level: float) -> tuple[float, float]:
    fitted = uncertainty.fitted
    z = normal_quantile(confidence_level)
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
    if not uncertainty.fitted.estimator.maximises_likelihood:
        raise ValueError("The method of moments and 'map' give no intervals. Fit with the default method for those.")
    low, high = rho_of(np.array(theta_interval(uncertainty, confidence_level))).tolist()
    return low, high


def tidy(uncertainty: Uncertainty, errors: StandardErrors, confidence_level: float) -> pd.DataFrame:
    tail_probability(confidence_level)  # checks the level, also for a fit with no intervals
    fitted = uncertainty.fitted
    frame = tidy_estimates(fitted.categories, *fitted.point, errors)
    ends = np.full((2, len(frame)), np.nan)
    if fitted.has_intervals:
        errors = _robust_errors(uncertainty, errors)
        thetas = np.array(theta_interval(uncertainty, confidence_level))
        with np.errstate(all="ignore"):
            by_category = _category_ends(uncertainty, errors, confidence_level)
            ends = np.column_stack([*by_category, 1 / thetas[::-1], rho_of(thetas)])
    frame["conf_low"], frame["conf_high"] = ends
    frame["robust_std_error"] = np.column_stack(errors)[0]
    return frame


def parameter_values(proportions: Array, theta: Array) -> Array:
    """(G, 2K + 2), in the order of `tidy()`."""
    return np.column_stack([alpha_of(proportions, theta), proportions, concentration_of(theta), rho_of(theta)])


def tidy_estimates(
    categories: pd.Index, proportions: Array, theta: Array, errors: StandardErrors | None = None
) -> pd.DataFrame:
    """The first columns of `tidy()`, for one group after another."""
    parameters = np.repeat(["alpha", "proportion", "concentration", "rho"], [len(categories)] * 2 + [1, 1])
    columns = {
        "parameter": np.tile(parameters.astype(object), len(theta)),
        "category": pd.Series([*categories, *categories, None, None] * len(theta), dtype=object),
        "estimate": parameter_values(proportions, theta).ravel(),
    }
    if errors:
        columns["std_error"] = np.column_stack(errors).ravel()
    return pd.DataFrame(columns)


def _robust_errors(uncertainty: Uncertainty, errors: StandardErrors) -> StandardErrors:
    """The robust errors, which are NaN wherever the observed information's `errors` are."""
    inflation = math.sqrt(uncertainty.theta_ratio)
    alpha, proportions = np.where(np.isnan(errors[:2]), np.nan, np.sqrt(uncertainty.robust[:2]))
    return StandardErrors(alpha, proportions, errors.concentration * inflation, errors.rho * inflation)


def _category_ends(uncertainty: Uncertainty, errors: StandardErrors, confidence_level: float) -> tuple[Array, Array]:
    """The (2, K) ends for alpha and for p, found in log alpha and logit p to stay in range. NaN with `errors`.

    An estimated proportion of 0 or 1 has no error, and gets Wilson's bound on its open side.
    """
    fitted = uncertainty.fitted
    sides = np.array([[-1], [1]])
    alpha = fitted.alpha
    p = fitted.proportions
    of_alpha, of_p = np.where(np.isnan(errors[:2]), np.nan, uncertainty.margins(confidence_level))
    alpha_ends = alpha * np.exp(sides * of_alpha / alpha)
    p_ends = expit(np.log(p / (1 - p)) + sides * of_p / (p * (1 - p)))
    room = wilson_bound(uncertainty.draws, confidence_level)
    p_ends = np.where((p == 0) | (np.count_nonzero(p) == 1), (p + sides * room).clip(0, 1), p_ends)
    return np.where(of_alpha == 0, alpha, alpha_ends), np.where(of_p == 0, p, p_ends)
