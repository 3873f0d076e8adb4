"""Where a table departs from its fit: the shares that were seen, and categories whose spread is not the common one.

Under the model each category against the rest is beta-binomial, with the rho of the whole table. So each of the
largest is fitted alone, and its own rho is tested against that one by the adjusted likelihood ratio (Cox and Reid
1987). The check is our own.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from polya._estimation.cox_reid import Profile, has_profile
from polya._estimation.estimators import Estimator, estimate
from polya._estimation.loglik import log_likelihood
from polya._estimation.scales import effective_draws, rho_of
from polya._estimation.table_estimate import Findings
from polya._information.robust import Uncertainty
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.row_sample import RowSample
from polya._tallies.tallies import Tallies, add, tally

# For all the categories together, by Bonferroni. It is low because every summary makes this test unasked.
LEVEL = 0.005
# Each category tested costs a fit and lowers the level of the others, and rare ones say little about rho.
_MOST_TESTED = 20


class OwnRho(NamedTuple):
    category: int
    rho: float


def mean_shares(sample: RowSample | Findings) -> Array:
    """Each category's share of a row, averaged over the rows."""
    if isinstance(sample, Findings):
        return sample.mean_shares
    sums = np.zeros(sample.n_categories)
    for block, weights in sample.blocks():
        sums += np.bincount(block.categories, block.counts * block.of_rows(weights / block.totals), len(sums))
    return sums / sums.sum()


def unequal_spread(uncertainty: Uncertainty) -> list[OwnRho]:
    """The categories that reject the common rho, the clearest first."""
    fitted = uncertainty.fitted
    sample, counts = fitted.sample, fitted.tallies.sums[0, :-1]
    if isinstance(sample, Findings):
        return [OwnRho(*own) for own in sample.unequal]
    # Two categories have one spread between them.
    if sample is None or np.count_nonzero(counts) < 3 or not np.isfinite(theta := _common_theta(uncertainty)):
        return []
    tested = np.argsort(-counts, kind="stable")[: min(_MOST_TESTED, np.count_nonzero(counts))]
    margins = _against_the_rest(sample, tested)
    own, common = estimate(margins, Estimator()), estimate(margins, Estimator(theta=theta))
    with np.errstate(invalid="ignore"):
        ratio = 2 * (log_likelihood(margins, *own[:2]) - log_likelihood(margins, *common[:2]))
    # Cox and Reid's adjustment. Without it a rho of 0 wins whenever the category's mean can fit one deep row.
    rho, (totals, rows) = rho_of(np.append(own.theta, theta)), fitted.totals
    information = np.log([rows @ effective_draws(totals, value) for value in rho])
    ratio = ratio / _sampling_effect(sample) - (information[:-1] - information[-1])
    cut = chdtri(1, LEVEL / len(tested))
    return [OwnRho(int(tested[k]), float(rho[k])) for k in np.argsort(-ratio, kind="stable") if ratio[k] > cut]


def _common_theta(uncertainty: Uncertainty) -> float:
    """The adjusted estimate with nothing held fixed: a poor fixed value is no fault of the categories."""
    tallies, estimator = uncertainty.fitted.tallies, uncertainty.fitted.estimator
    if estimator.maximises_likelihood and estimator.theta is None and estimator.proportions is None:
        return uncertainty.adjusted_theta
    return Profile(tallies).maximum()[0] if has_profile(tallies, None)[0] else np.nan


def _against_the_rest(sample: RowSample, categories: Array) -> Tallies:
    """A group for each category, of its counts and the rest of their rows."""
    place = np.full(sample.n_categories, -1)
    place[categories] = np.arange(len(categories))

    def piece(block: Block, weights: Array) -> Tallies:
        assert block.row is not None
        own, wanted = np.zeros((len(categories), len(weights)), np.int64), place[block.categories] >= 0
        own[place[block.categories[wanted]], block.row[wanted]] = block.counts[wanted]
        totals, group = np.tile(block.totals, len(own)), np.repeat(np.arange(len(own)), len(weights))
        margins = Block(2, np.array([own.ravel(), totals - own.ravel()]), totals)
        return tally(margins, np.tile(weights, len(own)), group, len(own))

    return add(piece(block, weights) for block, weights in sample.blocks())


def _sampling_effect(sample: RowSample) -> float:
    """A sampled row is the evidence of one row, however many it stands for."""
    weights = sample.weights
    return 1.0 if sample.whole else max(float(weights @ weights / weights.sum()), 1.0)
