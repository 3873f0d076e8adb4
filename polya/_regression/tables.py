"""A regression's coefficients and their covariance, as labelled frames."""

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from polya._inference.estimates import Estimate
from polya._numerics.types import TINY, Array
from polya._regression.estimates import RegressionEstimates
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import MOST_DENSE_COLUMNS
from polya._regression.fitting.information import Covariance
from polya._regression.levels.factors import RandomFactor


def coef(estimates: RegressionEstimates) -> pd.DataFrame:
    frame = estimates.by_category(estimates.found.estimate)
    absent = ~frame.columns.isin(estimates.selection.categories[estimates.order])
    if absent.any() and "Intercept" in frame.index:
        frame.loc["Intercept", absent] = -np.inf
    return frame


def of_spread(estimates: RegressionEstimates, found: Coefficients | None) -> pd.DataFrame:
    """The concentration's `coef` and `std_error` by term. It is empty if rho was given."""
    values = found.layout.split(np.array([found.estimate, found.std_error]))[1] if found else np.zeros((2, 0))
    return pd.DataFrame(np.transpose(values), estimates.spread.names if estimates.spread else [], ["coef", "std_error"])


def tidy(
    estimates: RegressionEstimates, concentration: Coefficients | None, intervals: Array | None = None
) -> pd.DataFrame:
    mean = coef(estimates)
    spread = of_spread(estimates, concentration)
    columns = {
        "parameter": ["coef"] * mean.size + ["concentration_coef"] * len(spread),
        "category": pd.Series([*mean.columns.repeat(len(mean)), *[None] * len(spread)], dtype=object),
        "term": estimates.mean.names * mean.shape[1] + list(spread.index),
        "estimate": np.append(mean.to_numpy().T, spread["coef"]),
        "std_error": np.append(estimates.by_category(estimates.found.std_error).to_numpy().T, spread["std_error"]),
    }
    frame = pd.DataFrame(columns)
    if intervals is None:
        return frame
    if estimates.factors:
        random = of_factors(estimates).reset_index(names="term").assign(parameter="random_std", category=None)
        frame = pd.concat([frame, random], ignore_index=True)
    low, high, error, log_pvalue = map(estimates.in_tidy_order, intervals)
    return frame.assign(
        conf_low=low, conf_high=high, robust_std_error=error, pvalue=np.exp(log_pvalue), log_pvalue=log_pvalue
    )


def of_factors(estimates: RegressionEstimates) -> pd.DataFrame:
    """The `estimate` and `std_error` of each random factor's standard deviation."""
    levels = estimates.found.levels
    rows = [(levels.std[own.place], levels.std_error[own.place]) for own in estimates.factors if levels]
    return pd.DataFrame(rows, [own.name for own in estimates.factors], ["estimate", "std_error"], float)


def of_levels(factor: RandomFactor, estimate: Estimate, confidence_level: float) -> pd.DataFrame:
    error = np.maximum(estimate.error, estimate.least_error)
    values = np.vstack([estimate.value, error, *estimate.interval(confidence_level)])
    return pd.DataFrame(values.T, factor.keys.copy(), ["effect", "std_error", "conf_low", "conf_high"])


def cov(
    estimates: RegressionEstimates, concentration: Coefficients | None, covariance: Covariance, errors: pd.DataFrame
) -> pd.DataFrame:
    """With the correlations of `covariance`. `errors` has the three keys of `tidy`, and then the standard errors."""
    if len(errors) > MOST_DENSE_COLUMNS:
        raise ValueError(
            f"cov() is a dense matrix, and is limited to {MOST_DENSE_COLUMNS:,} coefficients; there are "
            f"{len(errors):,}. tidy(), predict_interval() and contrast() need no such matrix."
        )
    parts = [(estimates.found, covariance)]
    if estimates.method == "quasi" and concentration is not None:
        parts.append((concentration, concentration.covariance))
    # A category that never occurs has no parameter, and takes the last, which is NaN.
    blocks = (found.to_terms(found.to_terms(own.times(np.eye(found.layout.size))).T) for found, own in parts)
    matrix = block_diag(*blocks, np.nan)
    places = np.nan_to_num(estimates.in_tidy_order(np.arange(len(matrix) - 1)), nan=-1).astype(np.intp)
    matrix = matrix[np.ix_(places, places)]
    std_error = errors.iloc[:, 3].to_numpy()
    scale = std_error / np.sqrt(np.abs(np.diag(matrix)) + TINY)
    matrix = (matrix + matrix.T) / 2 * scale * scale[:, None]
    np.fill_diagonal(matrix, std_error**2)
    index = pd.MultiIndex.from_frame(errors.iloc[:, :3])
    return pd.DataFrame(matrix, index, index)
