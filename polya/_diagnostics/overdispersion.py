"""Do the rows vary more than multinomial counts would?

The statistic is the likelihood ratio against rho = 0. Its p-value comes from a parametric bootstrap, or from the ratio
adjusted as in Cox and Reid (1987). The reference distribution for that is our own: see "Overdispersion" in
docs/mathematics/checks.md.
"""

import math

import numpy as np
from scipy.special import log_ndtr

from polya._aliases import Seed
from polya._diagnostics.test_result import TestResult, resampled_pvalue, resamples, whole_rows
from polya._estimation.cox_reid import Profile
from polya._estimation.estimators import Estimator, estimate, informative
from polya._estimation.loglik import log_likelihood
from polya._estimation.table_estimate import TableEstimate
from polya._information.robust import rho_profile
from polya._information.simulation import simulate
from polya._numerics.f_law import log_chi_square_tail
from polya._numerics.types import Array
from polya._tallies.tallies import Tallies

# Beyond these degrees of freedom, x is so near 1 that rounding it costs more than the normal approximation does.
_NORMAL_FROM = 1e12
# A difference of log-likelihoods that is this small beside them has lost too many digits.
_CANCELS = 1e-8


def test_overdispersion(fitted: TableEstimate, n_resamples: int | None, rng: Seed) -> TestResult:
    tallies = fitted.tallies
    estimator = Estimator(proportions=fitted.estimator.proportions)
    if not informative(tallies, fitted.proportions[None])[0]:
        raise ValueError("There is nothing to test: that takes a total above 1, and two categories that occur.")
    statistic, null = _likelihood_ratio(tallies, estimator)
    if n_resamples := resamples(n_resamples):
        totals, rows = fitted.totals
        tables = simulate(np.random.default_rng(rng), null[0], 0.0, totals, whole_rows(rows), n_resamples)
        ratios = np.concatenate([_likelihood_ratio(batch, estimator)[0] for batch in tables])
        method = f"parametric bootstrap, {n_resamples:,} tables"
        pvalue = resampled_pvalue(statistic[0], ratios)
        return TestResult(float(statistic[0]), pvalue, math.log(pvalue), method)
    cancels = statistic[0] < -_CANCELS * log_likelihood(tallies, null, np.zeros(1))[0]
    if cancels and (profile := rho_profile(fitted, adjusted=False)) is not None:
        statistic[0] = _profile_ratio(profile)
    log_pvalue = _adjusted_log_pvalue(fitted)
    return TestResult(float(statistic[0]), math.exp(log_pvalue), log_pvalue, "adjusted likelihood ratio")


def _likelihood_ratio(tallies: Tallies, estimator: Estimator) -> tuple[Array, Array]:
    """The likelihood ratio against rho = 0, and the proportions there."""
    free = estimate(tallies, estimator)
    null = estimate(tallies, Estimator(proportions=estimator.proportions, theta=0.0))
    ratio = 2 * (log_likelihood(tallies, *free[:2]) - log_likelihood(tallies, *null[:2]))
    return np.where(free.theta > 0, np.maximum(ratio, 0), 0.0), null.proportions


def _profile_ratio(profile: Profile) -> float:
    """Twice the rise from rho = 0 to the highest peak. With very many rows, only the score keeps a small rise."""
    null = profile.loglik(0.0)
    ratio = 0.0
    for v, loglik in profile.peaks():
        rise = loglik - null
        if v > 0 and abs(rise) < _CANCELS * abs(null):
            # The score is nearly linear over so small a rise, so a short Gauss-Legendre rule integrates it.
            nodes, weights = np.polynomial.legendre.leggauss(12)
            rise = v / 2 * float(weights @ [profile.score(v / 2 * (1 + node)) for node in nodes])
        ratio = max(ratio, 2 * rise)
    return float(ratio)


def _adjusted_log_pvalue(fitted: TableEstimate) -> float:
    """Treat the Cox-Reid likelihood ratio as that of a normal variance, whose law is known for few rows too.

    That ratio is f·(x − 1 − log x), where f·x is chi-square on f degrees of freedom.
    """
    fixed = fitted.estimator.proportions
    if (profile := rho_profile(fitted)) is None:
        return 0.0
    ratio = _profile_ratio(profile)
    if ratio <= 1e-9:  # rounding error: the peak is at rho = 0
        return 0.0
    # Deep rows say most about rho, so they count for more.
    totals, rows = fitted.totals
    pairs = totals * (totals - 1.0)
    effective_rows = float((rows @ pairs) ** 2 / (rows @ pairs**2))
    df = max(effective_rows - (fixed is None), 1) * (np.count_nonzero(fitted.proportions) - 1)
    return log_variance_ratio_pvalue(ratio, df)


def log_variance_ratio_pvalue(ratio: float, df: float) -> float:
    """The log tail of chi-square on f degrees of freedom at f·x, where x > 1 solves f·(x − 1 − log x) = ratio."""
    if df > _NORMAL_FROM:
        # Barndorff-Nielsen's r*, whose correction to the signed root is a sixth of the skewness.
        return float(log_ndtr(-math.sqrt(ratio) - math.sqrt(2 / df) / 3))
    # Lambert's W gives x, but from an argument that rounds to its branch point when the ratio is small beside f.
    # So Newton's method finds x − 1. The function is convex and the start an upper bound, so five steps are enough.
    level = ratio / df
    excess = level + math.sqrt(2 * level)
    for _ in range(5):
        excess -= (excess - math.log1p(excess) - level) * (1 + 1 / excess)
    return log_chi_square_tail(df + df * excess, df)
