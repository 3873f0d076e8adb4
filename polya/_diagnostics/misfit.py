"""Where a table departs from its fit: the shares that were seen, and categories whose spread is not the common one.

Under the model each category against the rest is beta-binomial, with the rho of the whole table. So each of the
largest is fitted alone, and its own rho is tested against that one by the adjusted likelihood ratio (Cox and Reid
1987). The check is our own.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from polya._estimation.cox_reid import Profile, has_profile
from polya._estimation.estimators import Estimator, estimate
from polya._estimation.loglik import log_likelihood
from polya._estimation.scales import effective_draws, rho_of
from polya._estimation.table_estimate import Findings
from polya._information.robust import Uncertainty
from polya._numerics.types import Array
from polya._tallies.row_sample import RowSample
from polya._tallies.tallies import against_the_rest

# For all the categories together, by Bonferroni. It is low because every summary makes this test unasked.
LEVEL = 0.005
# Each category tested costs a fit and lowers the level of the others, and rare ones say little about rho.
_MOST_TESTED = 20


def findings(uncertainty: Uncertainty) -> Findings | None:
    """What the summary says of the rows. None for a group without counts, or of a loaded `GroupedFit`."""
    fitted = uncertainty.fitted
    if (sample := fitted.sample) is None:
        return fitted.findings
    return Findings(bool(sample.whole[0]), _mean_shares(sample), _unequal_spread(uncertainty, sample))


def _mean_shares(sample: RowSample) -> Array:
    """Each category's share of a row, averaged over the rows."""
    block = sample.block
    per_count = block.of_rows(sample.weights / np.maximum(block.totals, 1))
    sums = replace(block, counts=block.counts * per_count).sums()
    return sums / sums.sum()


def _unequal_spread(uncertainty: Uncertainty, sample: RowSample) -> list[tuple[int, float]]:
    """The categories that reject the common rho, each with its own, the clearest first."""
    fitted = uncertainty.fitted
    counts = fitted.tallies.sums[0, :-1]
    # Two categories have one spread between them.
    if np.count_nonzero(counts) < 3 or not np.isfinite(theta := _common_theta(uncertainty)):
        return []
    tested = np.argsort(-counts, kind="stable")[: min(_MOST_TESTED, np.count_nonzero(counts))]
    margins = against_the_rest(sample.block, sample.weights, tested)
    own = estimate(margins, Estimator())
    common = estimate(margins, Estimator(theta=theta))
    with np.errstate(invalid="ignore"):
        ratio = 2 * (log_likelihood(margins, *own[:2]) - log_likelihood(margins, *common[:2]))
    # Cox and Reid's adjustment. Without it a rho of 0 wins whenever the category's mean can fit one deep row.
    rho = rho_of(np.append(own.theta, theta))
    totals, rows = fitted.totals
    information = np.log([rows @ effective_draws(totals, value) for value in rho])
    ratio = ratio / _sampling_effect(sample) - (information[:-1] - information[-1])
    cut = chdtri(1, LEVEL / len(tested))
    return [(int(tested[k]), float(rho[k])) for k in np.argsort(-ratio, kind="stable") if ratio[k] > cut]


def _common_theta(uncertainty: Uncertainty) -> float:
    """The adjusted estimate with nothing held fixed: a poor fixed value is no fault of the categories."""
    tallies = uncertainty.fitted.tallies
    estimator = uncertainty.fitted.estimator
    if estimator.maximises_likelihood and estimator.theta is None and estimator.proportions is None:
        return uncertainty.adjusted_theta
    return Profile(tallies).maximum()[0] if has_profile(tallies, None)[0] else np.nan


def _sampling_effect(sample: RowSample) -> float:
    """How far the weights overstate the evidence: a sampled row is one row, however many it stands for."""
    weights = sample.weights
    return 1.0 if sample.whole[0] else max(float(weights @ weights / weights.sum()), 1.0)
