"""The test of mean proportions with each site's dispersion moderated by a prior that is learned from all sites.

A site's dispersion is its variance over the multinomial's. The prior is a mixture of the scaled inverse chi-square laws
of Smyth (2004), with weights that are fitted by EM and vary with depth. The p-value is the F tail averaged over the
site's posterior (Ignatiadis and Sen, arXiv 2303.02887). One component stands for the site's own test. That, and the
rest of the construction, is our own, and docs/inference.md derives it.
"""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from polya._blocks import for_each, slices
from polya._inference.evidence import Evidence
from polya._inference.mean_test import FTest, mean_test
from polya._numerics.f_law import log_f_tail
from polya._numerics.products import thin_product
from polya._numerics.types import TINY, Array

Rho = Literal["moderated", "own"] | float

# The components' degrees of freedom. With fewer the prior could not be narrow; with more it would trust few rows more.
_COMPONENT_DF = 16.0
# Two standard deviations of a component's log, the widest spacing at which their mixture has no gaps.
_SPACING = 2 * np.sqrt(2 / _COMPONENT_DF)
# The site's own test has the prior weight of this many other sites.
_OWN_WEIGHT = 5.0
# Its prior on the log dispersion is flat, with the density that a thousandfold range would have.
_OWN_RANGE = np.log(1000)
# The trend is constant over the shallowest and the deepest sites, so that no odd one can stretch it.
_ENDS = (0.02, 0.98)
# The prior's variance follows the groups' means down to this share of the null's, so that separation leaves some.
_LEAST_WITHIN = 0.5
# Depths whose logs span less than this are the same at every site, and can explain nothing.
_SAME_DEPTH = 0.4
# EM's weights creep on long after the mixture that they make has settled.
_EM_STEPS = 60
_MOST_FITTED = 2**15
_SITES_AT_ONCE = 2**14


class _Dispersions(NamedTuple):
    """Of the sites that can be tested."""

    unit: Array  # the variance of the tested contrasts at a dispersion of 1
    estimate: Array
    df: Array  # of the estimate
    df_numerator: Array
    depth: Array  # its log

    @classmethod
    def of(cls, evidence: Evidence) -> "_Dispersions":
        unit = evidence.sampling * np.maximum(evidence.within, _LEAST_WITHIN)
        categories, several = evidence.df_numerator / evidence.contrasts, evidence.dimension > 1
        rows = evidence.df_denominator / categories
        if several.any():
            # Few rows say as little of how the categories move together as of their spread.
            ratio = evidence.dimension / categories
            ratio = (rows * ratio + _COMPONENT_DF * np.median(ratio[several])) / (rows + _COMPONENT_DF)
            categories = np.where(several, np.maximum(evidence.dimension / ratio, 1 / evidence.contrasts), categories)
        # Of t counts, Pearson's statistic grows with rho as t − 1 does, so its information has the factor (1 − 1/t)².
        count = evidence.draws * evidence.spread / evidence.dimension
        df = rows * categories * (count * rows) / (count * rows + 2)
        depth = np.log(evidence.draws)
        depth = depth if np.ptp(np.quantile(depth, _ENDS)) > _SAME_DEPTH else np.log(count + TINY)
        return cls(unit, evidence.sandwich / unit, df, categories * evidence.contrasts, depth)

    def take(self, sites: Array | slice) -> "_Dispersions":
        return _Dispersions(*(values[sites] for values in self))


class _Prior(NamedTuple):
    scales: Array  # (components,)
    knots: Array  # of log depth, between which the weights are linear
    weights: Array  # (components + 1, knots), with the site's own test last

    @classmethod
    def fit(cls, sites: _Dispersions) -> "_Prior":
        scales = np.exp(np.arange(0, np.log(max(sites.estimate.max(), 1)) + _SPACING, _SPACING))
        if len(sites.depth) > _MOST_FITTED:
            # A systematic sample, in an order that the sites themselves set.
            order = np.argsort(sites.depth.round(1) + 0.05 * sites.estimate / (1 + sites.estimate))
            sites = sites.take(order[np.linspace(0, len(order), _MOST_FITTED + 2)[1:-1].astype(np.intp)])
        # The cube root balances the bias and the variance of the trend, as for the bins of a histogram.
        knots = np.unique(np.quantile(sites.depth, np.linspace(*_ENDS, 1 + int(np.cbrt(len(sites.depth)) / 2))))
        prior = cls(scales, knots, np.zeros(0))
        sites = sites.take(np.argsort(sites.depth, kind="stable"))
        nearness, likelihood = prior._nearness(sites), prior._likelihood(sites)
        others = np.maximum(nearness.sum(axis=1) - 1, 0)
        learned = others / (others + _OWN_WEIGHT)
        weights = np.vstack([np.tile(learned / len(scales), (len(scales), 1)), 1 - learned])
        # A site is near two knots at most, so the sites between two knots need only those.
        ends = [0, *sites.depth.searchsorted(knots[1:-1]), len(sites.depth)]
        spans = [(slice(k, k + 2), slice(*pair)) for k, pair in enumerate(pairwise(ends))]
        terms = [(near, np.concatenate(likelihood[:, None, own] * nearness[near, own])) for near, own in spans]
        for _ in range(_EM_STEPS):
            counts = np.zeros(weights.shape)
            for near, joint in terms:
                counts[:, near] += joint.dot(1 / weights[:, near].ravel().dot(joint)).reshape(len(weights), -1)
            counts = (counts * weights)[:-1]
            weights[:-1] = learned * counts / (counts.sum(axis=0) + TINY)
        return prior._replace(weights=weights)

    def posterior(self, sites: _Dispersions) -> Array:
        """(components + 1, sites)."""
        joint = thin_product(self.weights, self._nearness(sites)) * self._likelihood(sites)
        return joint / joint.sum(axis=0)

    def _nearness(self, sites: _Dispersions) -> Array:
        return np.array([np.interp(sites.depth, self.knots, unit) for unit in np.eye(len(self.knots))])

    def _likelihood(self, sites: _Dispersions) -> Array:
        """Up to a factor for each site. The own test has a flat prior on the log dispersion."""
        total = _COMPONENT_DF * self.scales[:, None] + sites.df * sites.estimate
        logs = _COMPONENT_DF * np.log(self.scales)[:, None] - (_COMPONENT_DF + sites.df) * np.log(total)
        likelihood = np.exp((logs - logs.max(axis=0)) / 2)
        return np.vstack([likelihood, likelihood.sum(axis=0) * _SPACING / _OWN_RANGE])


def site_tests(evidence: Evidence, rho: Rho, clustered: bool) -> tuple[FTest, Array]:
    """Each site's test, and its rho."""
    test = mean_test(evidence, known(rho))
    tested = np.flatnonzero(np.isfinite(test.statistic) & (evidence.dimension > 0) & (evidence.sampling > 0))
    if rho != "moderated" or len(tested) < 2:
        return test, evidence.rho
    sites = _Dispersions.of(evidence.take(tested))
    prior = _Prior.fit(sites)
    moderated = evidence.rho.copy()

    def average(part: slice) -> None:
        which = tested[part]
        results, moderated[which] = _average(prior, sites.take(part), evidence.take(which), test.log_pvalue[which])
        for values, result in zip(test, results, strict=True):
            values[which] = result

    for_each(average, slices(len(tested), _SITES_AT_ONCE))
    # With clusters the dispersion holds their design effect too, so it gives no rho.
    return test, evidence.rho if clustered else moderated


def known(rho: Rho) -> float | None:
    return None if isinstance(rho, str) else rho


def _average(prior: _Prior, sites: _Dispersions, evidence: Evidence, own: Array) -> tuple[FTest, Array]:
    """The test's degrees of freedom are those of the F law that is nearest to the mixture."""
    posterior, ratio = prior.posterior(sites), evidence.explained / sites.unit
    df = np.tile(_COMPONENT_DF + sites.df, (len(prior.scales), 1))
    precision = df / (_COMPONENT_DF * prior.scales[:, None] + sites.df * sites.estimate)
    # A component's tail is at most 1, so one with so little weight cannot matter beside the own test's part.
    logs = np.log(posterior + TINY)
    terms, needed = np.full(logs.shape, -np.inf), logs[:-1] > logs[-1] + own - 12
    terms[:-1][needed] = log_f_tail(
        (ratio * precision)[needed], np.broadcast_to(sites.df_numerator, df.shape)[needed], df[needed]
    )
    terms[-1] = own
    terms += np.where(posterior > 0, logs, -np.inf)
    top = terms.max(axis=0)
    log_pvalue = np.minimum(top + np.log(np.exp(terms - top).sum(axis=0)), 0)
    # As in the site's own test, none is more significant than the multinomial's.
    log_pvalue = np.maximum(log_pvalue, mean_test(evidence, 0.0).log_pvalue)

    dispersion = (posterior * np.vstack([df / (df - 2) / precision, sites.estimate])).sum(axis=0)
    precision = np.vstack([precision, 1 / np.maximum(sites.estimate, 1)])
    df = np.vstack([df, np.maximum(evidence.df_denominator, 1)])
    mean = (posterior * precision).sum(axis=0)
    variance = (posterior * ((precision - mean) ** 2 + 2 * precision**2 / df)).sum(axis=0)
    excess = ((dispersion - 1) * evidence.sampling).clip(0, evidence.slope)
    rho = excess / np.where(evidence.slope > 0, evidence.slope, np.nan)
    nearest = np.maximum(2 * mean**2 / variance, df[-1])
    return FTest(ratio * mean, sites.df_numerator, nearest, log_pvalue, sites.unit / mean), rho
