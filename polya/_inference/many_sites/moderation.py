"""The tests of many sites, with each one's dispersion moderated by a prior that is learned from them all.

A site's dispersion is its variance over the sampling variance. The prior is a mixture of the scaled inverse chi-square
laws of Smyth (2004), with weights that are fitted by EM and vary along a covariate. The p-value is the F tail averaged
over the site's posterior (Ignatiadis and Sen 2023). One more component stands for the site's own test.
"""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtri

from polya._blocks import for_each, slices
from polya._inference.evidence import Evidence
from polya._inference.mean_test import FTest, mean_test
from polya._numerics.f_law import log_f_tail
from polya._numerics.products import thin_product
from polya._numerics.types import TINY, Array

Rho = Literal["moderated", "own"] | float

# The components' degrees of freedom. With fewer the prior could not be narrow; with more it needs more components.
_COMPONENT_DF = 50.0
# Two standard deviations of a component's log, the widest spacing at which their mixture has no gaps.
_SPACING = 2 * np.sqrt(2 / _COMPONENT_DF)
# The site's own test has the prior weight of this many other sites.
_OWN_WEIGHT = 5.0
# Its prior on the log dispersion is flat, with the density that a thousandfold range would have.
_OWN_RANGE = np.log(1000)
# The trend is constant over the sites at either end, so that no odd one can stretch it.
_ENDS = (0.02, 0.98)
# The sampling variance follows the groups' means down to this share of the null's, so that separation leaves some.
_LEAST_WITHIN = 0.5
# Depths whose logs span less than this explain nothing, as for the taxa of one sample. The count takes their place.
_SAME_DEPTH = 0.4
# EM's weights creep on long after the mixture that they make has settled.
_EM_STEPS = 30
_MOST_FITTED = 2**15
_SITES_AT_ONCE = 2**12


class _Prior(NamedTuple):
    scales: Array  # (components, 1)
    knots: Array  # of the covariate, between which the weights are linear
    weights: Array  # (components + 1, knots), with the site's own test last

    @classmethod
    def fit(cls, dispersion: Array, df: Array, covariate: Array) -> "_Prior":
        scales = np.exp(np.arange(0, np.log(max(dispersion.max(), 1)) + _SPACING, _SPACING))[:, None]
        # A systematic sample, in an order that the sites themselves set.
        order = np.lexsort([dispersion, covariate])[:: len(df) // _MOST_FITTED + 1]
        covariate = covariate[order]
        # The cube root balances the bias and the variance of the trend, as for the bins of a histogram.
        knots = np.unique(np.quantile(covariate, np.linspace(*_ENDS, 1 + int(np.cbrt(len(order)) / 2))))
        nearness = _nearness(covariate, knots)
        likelihood = _likelihood(scales, dispersion[order], df[order])
        others = np.maximum(nearness.sum(axis=1) - 1, 0)
        learned = others / (others + _OWN_WEIGHT)
        weights = np.vstack([np.tile(learned / len(scales), (len(scales), 1)), 1 - learned])
        # A site is near two knots at most, so the sites between two knots need only those.
        ends = [0, *covariate.searchsorted(knots[1:-1]), len(order)]
        spans = [(slice(k, k + 2), slice(*pair)) for k, pair in enumerate(pairwise(ends))]
        terms = [(near, np.concatenate(likelihood[:, None, own] * nearness[near, own])) for near, own in spans]
        for _ in range(_EM_STEPS):
            counts = np.zeros(weights.shape)
            for near, joint in terms:
                counts[:, near] += joint.dot(1 / weights[:, near].ravel().dot(joint)).reshape(len(weights), -1)
            counts = (counts * weights)[:-1]
            weights[:-1] = learned * counts / (counts.sum(axis=0) + TINY)
        return cls(scales, knots, weights)

    def posterior(self, dispersion: Array, df: Array, covariate: Array) -> Array:
        """(components + 1, sites): the posterior probability of each component, with the site's own test last."""
        joint = thin_product(self.weights, _nearness(covariate, self.knots)) * _likelihood(self.scales, dispersion, df)
        return joint / joint.sum(axis=0)


def moderated(evidence: Evidence, rho: Rho, at_null: bool = False) -> tuple[FTest, Array]:
    """The test of each site of two categories, and its rho. Unless `rho` is "moderated", they are the site's own.

    `at_null` takes the variance at the null's mean, for a test against a known one, as Wilson's interval does.
    """
    test = mean_test(evidence, known(rho))
    tested = np.flatnonzero(np.isfinite(test.statistic) & (evidence.dimension > 0) & (evidence.sampling > 0))
    if rho != "moderated" or len(tested) < 2:
        return test, evidence.rho
    sites = evidence.take(tested)
    unit = at_estimate = sites.sampling * np.maximum(sites.within, _LEAST_WITHIN)
    dispersion = sites.sandwich / unit
    df = sites.df_denominator
    covariate = np.log(sites.trend)
    if at_null:
        unit = sites.sampling
        # A site near 0 or 1 looks quiet whatever its dispersion, so it says less of that.
        df = df * np.minimum(sites.within, 1)
    elif np.ptp(np.quantile(covariate, _ENDS)) < _SAME_DEPTH:
        covariate += np.log(sites.mean * (1 - sites.mean) + TINY)
    # Rounding must not tell apart the sites that have one value.
    covariate = covariate.round(9)
    prior = _Prior.fit(dispersion, df, covariate)
    sites = sites._replace(sandwich=dispersion * unit, df_denominator=df)
    rhos = evidence.rho.copy()

    def average(part: slice) -> None:
        some = sites.take(part)
        posterior = prior.posterior(dispersion[part], df[part], covariate[part])
        own_df = evidence.df_denominator[tested[part]]
        found = _average(posterior, prior.scales * unit[part], some, test.log_pvalue[tested[part]], own_df)
        for values, own in zip(test, found, strict=True):
            values[tested[part]] = own
        means = (_COMPONENT_DF * prior.scales + df[part] * dispersion[part]) / (_COMPONENT_DF + df[part] - 2)
        mean = (posterior * np.vstack([means, dispersion[part]])).sum(axis=0)
        rhos[tested[part]] = (mean - 1) * some.sampling / np.where(some.slope > 0, some.slope, np.nan)

    for_each(average, slices(len(tested), _SITES_AT_ONCE))
    # An interval needs the variance at the estimate.
    test.variance[tested] *= at_estimate / unit
    return test, rhos.clip(0, 1)


def bulk_rho(evidence: Evidence) -> float:
    """The rho at which the median site's statistic is the chi-square's, as in genomic control (Devlin and Roeder 1999).

    It needs no replicates, but most sites must follow the null hypothesis.
    """
    sites = evidence.take(evidence.slope > 0)
    rhos = (sites.explained / chdtri(1, 0.5) - sites.sampling) / sites.slope
    return float(np.clip(np.median(rhos), 0, 1 - 1e-9)) if len(rhos) else 0.0


def known(rho: Rho) -> float | None:
    return None if isinstance(rho, str) else rho


def _average(posterior: Array, scales: Array, sites: Evidence, own_log_pvalue: Array, own_df: Array) -> FTest:
    """The F test, averaged over the posterior of the components, whose variances are the `scales`.

    Its degrees of freedom are those of the F law nearest to the mixture.
    """
    df = _COMPONENT_DF + sites.df_denominator
    precision = df / (_COMPONENT_DF * scales + sites.df_denominator * sites.sandwich)
    # As in the site's own test, none is more significant than sampling alone allows.
    least = mean_test(sites, 0.0).log_pvalue
    terms = np.log(posterior + TINY)
    terms[-1] += own_log_pvalue
    # A component's tail is at most 1, so one with so little weight cannot matter.
    component, site = np.nonzero(terms[:-1] > np.maximum(terms[-1], least) - 8)
    tails = np.full(precision.shape, -np.inf)
    tails[component, site] = log_f_tail(
        sites.explained[site] * precision[component, site], sites.df_numerator[site], df[site]
    )
    terms[:-1] += tails
    top = terms.max(axis=0)
    log_pvalue = np.clip(top + np.log(np.exp(terms - top).sum(axis=0)), least, 0)

    precision = np.vstack([precision, 1 / np.maximum(sites.sandwich, scales[0])])
    df = np.vstack([np.broadcast_to(df, scales.shape), own_df])
    mean = (posterior * precision).sum(axis=0)
    relative = precision / mean
    nearest = 2 / (posterior * ((relative - 1) ** 2 + 2 * relative**2 / df)).sum(axis=0)
    return FTest(
        statistic=sites.explained * mean,
        df_numerator=sites.df_numerator,
        df_denominator=np.maximum(nearest, own_df),
        log_pvalue=log_pvalue,
        variance=1 / mean,
    )


def _nearness(covariate: Array, knots: Array) -> Array:
    return np.array([np.interp(covariate, knots, unit) for unit in np.eye(len(knots))])


def _likelihood(scales: Array, dispersion: Array, df: Array) -> Array:
    """Each component's likelihood, up to a factor for each site. The own test's prior is flat in log dispersion."""
    logs = _COMPONENT_DF * np.log(scales) - (_COMPONENT_DF + df) * np.log(_COMPONENT_DF * scales + df * dispersion)
    likelihood = np.exp((logs - logs.max(axis=0)) / 2)
    return np.vstack([likelihood, likelihood.sum(axis=0) * _SPACING / _OWN_RANGE])
