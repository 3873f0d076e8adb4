"""Each row's log odds, as the response of a linear model, with its weight and its sampling variance.

A beta-binomial is fitted to all the rows of a site, without their covariates. A row's response is its posterior mean
log odds, with the shrinkage undone. That is the likelihood's score, so it needs no pseudocount and its mean does not
depend on the row's total. With the share in place of the log odds, the same steps give x / n and Williams's weights.
"""

import numpy as np
from scipy.special import digamma

from polya._estimation.priors import climb, weak_prior
from polya._inference.hypotheses import MeanModel
from polya._inference.sites import Sites, occurring, weighted_mean
from polya._inference.weights import LogOdds, WeightedSites, fitted_exactly
from polya._numerics.least_squares import Projection, dot, squared_length
from polya._numerics.rising import trigamma
from polya._numerics.types import TINY, Array
from polya._tallies.block import Block
from polya._tallies.tallies import tally

# A count says no more than it would beside this much of a prior count, which is Jeffreys's half.
_LEAST_COUNT = 0.5
# An estimate of the share of the variance that the counts explain can fall below 0.
_LEAST_EXPLAINED = 1e-3


def log_odds(sites: Sites, model: MeanModel) -> WeightedSites:
    """The response and the weight of each row, at sites of two categories."""
    totals = sites.totals
    frequency = sites.frequency * sites.counts.any(axis=1, keepdims=True)
    prior = _prior(sites.counts, frequency)
    posterior = prior + sites.counts
    weights = totals / (totals + prior.sum(axis=1, keepdims=True))

    centre = _difference(digamma(prior))
    score = _difference(digamma(posterior)) - centre
    bounded = np.maximum(posterior, _LEAST_COUNT)

    # The posterior's variance is the score's only as far as the counts explain the log odds, which zeros do poorly.
    variance = trigamma(posterior).sum(axis=1, keepdims=True)
    explained = 1 - weighted_mean(variance, frequency) / trigamma(prior).sum(axis=1, keepdims=True)
    variance *= np.maximum(explained / (weighted_mean(weights, frequency) + TINY), _LEAST_EXPLAINED)
    # Where a category never occurs they explain nothing, and the prior alone would set the variance.
    shares = sites.counts[:, :1] / totals
    lacking = ~occurring(shares, frequency)[:, 0]
    variance[lacking] = trigamma(bounded[lacking]).sum(axis=1, keepdims=True)

    root = np.sqrt(frequency)
    cautious = _difference(digamma(bounded))
    factor = _factor(
        root * (score - weighted_mean(score, frequency)), root * (score - cautious), model.projection(root)
    )
    # The responses keep the mean of the cautious log odds, which only the intercept depends on.
    middle = weighted_mean(cautious - factor * score, frequency)
    return WeightedSites(
        sites=sites._replace(frequency=frequency),
        totals=totals,
        shares=shares,
        weights=weights,
        draws=weights,
        lone=fitted_exactly(model.projection(np.sqrt(weights * frequency)).leverage(), frequency),
        rho=1 / (1 + prior.sum(axis=(1, 2))),
        per=np.zeros(len(totals), np.int8),
        known=False,
        log_odds=LogOdds(middle + factor * score / weights, factor**2 * variance / weights),
    )


def _prior(counts: Array, frequency: Array) -> Array:
    """(sites, 2, 1): the parameters at the posterior mode. The likelihood is of whole counts, so these are rounded."""
    count, _, rows = counts.shape
    whole = np.rint(counts.swapaxes(0, 1).reshape(2, -1)).astype(np.int64)
    tallies = tally(Block(2, whole, whole.sum(axis=0)), frequency.ravel(), np.arange(count).repeat(rows), count)
    weak = weak_prior(tallies)
    start = weak.start(tallies)
    mode = climb(weak.likelihood(tallies), weak.spread, start, start.min(axis=0))
    return (mode.proportions / mode.theta).T[..., None]


def _factor(deviation: Array, excess: Array, design: Projection) -> Array:
    """(sites, 1, 1): what the responses are multiplied by, so that a fold change is no larger than zeros can show.

    A large effect makes the prior diffuse, and that puts a zero far too low. The factor takes back this `excess`, as
    far as the design explains the responses' `deviation`.
    """
    total = squared_length(deviation) + 1e-9
    explained = squared_length(design.fit(deviation)) / total
    return (1 - explained * dot(deviation, excess) / total).clip(1e-3, 1)[..., None]


def _difference(values: Array) -> Array:
    return values[:, :1] - values[:, 1:]
