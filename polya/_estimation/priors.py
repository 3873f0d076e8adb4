"""Priors on the proportions and on theta, and the posterior mode under them.

The weak prior is uniform in the shrinkage factor of a typical row, as in Daniels (1999), "A prior for the variance in
hierarchical models", Canadian Journal of Statistics 27. Its law for the proportions is our own: see "The weak prior"
in docs/mathematics/posteriors.md. Densities are those of log theta and of the log ratios of the proportions.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, gammaln

from polya._estimation.likelihood import Likelihood, ProfileDerivatives, categories_first
from polya._estimation.solvers import newton
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

_JEFFREYS = 0.5
_BISECTIONS = 12


class Logistic(NamedTuple):
    """A logistic law for log theta. At a scale of 1, the shrinkage factor at the total exp(−location) is uniform."""

    location: Array  # (G,)
    scale: float = 1.0

    def take(self, groups: Array) -> "Logistic":
        return self._replace(location=self.location[groups])

    def log_density(self, log_theta: Array) -> Array:
        distance = np.abs(log_theta - self.location) / self.scale
        return -distance - 2 * np.log1p(np.exp(-distance)) - math.log(self.scale)

    def slopes(self, log_theta: Array) -> tuple[Array, Array]:
        """The first two derivatives of `log_density`."""
        below = expit((log_theta - self.location) / self.scale)
        return (1 - 2 * below) / self.scale, -2 * below * (1 - below) / self.scale**2


class FlatInLogVariance(Logistic):
    """Flat in the log of the variance at the total exp(−location), up to rho = 1. It is not normalised.

    Under it a new row's tail area is Student's where the counts are near normal, so it holds its level.
    """

    def log_density(self, log_theta: Array) -> Array:
        return -np.logaddexp(0, self.location - log_theta) - np.logaddexp(0, log_theta)


class GammaConcentration(NamedTuple):
    """The law of log theta when the concentration is Gamma(shape, rate)."""

    shape: Array  # (G,)
    rate: float
    scale: float = 1.0  # with `location`, where a search should look first

    @property
    def location(self) -> Array:
        return np.log(self.rate / self.shape)

    def take(self, groups: Array) -> "GammaConcentration":
        return self._replace(shape=self.shape[groups])

    def log_density(self, log_theta: Array) -> Array:
        scaled = math.log(self.rate) - log_theta
        return self.shape * scaled - np.exp(scaled) - gammaln(self.shape)

    def slopes(self, log_theta: Array) -> tuple[Array, Array]:
        """The first two derivatives of `log_density`."""
        scaled = self.rate * np.exp(-log_theta)
        return scaled - self.shape, -scaled


class Prior(NamedTuple):
    """For each of G groups: Dirichlet proportions and a law for log theta, unless that part is held fixed."""

    pseudocounts: Array  # (K, G)
    spread: Logistic | GammaConcentration
    proportions: Array | None = None  # (K, G)
    theta: float | None = None

    def take(self, groups: Array) -> "Prior":
        fixed = None if self.proportions is None else self.proportions.take(groups, 1)
        return Prior(self.pseudocounts.take(groups, 1), self.spread.take(groups), fixed, self.theta)

    def log_density(self, proportions: Array, theta: Array) -> Array:
        """(G,): the log density of a prior that holds nothing fixed."""
        a = self.pseudocounts
        dirichlet = gammaln(a.sum(axis=0)) + (a * np.log(proportions + TINY) - gammaln(a)).sum(axis=0)
        return dirichlet + self.spread.log_density(np.log(theta + TINY))

    def likelihood(self, tallies: Tallies) -> Likelihood:
        """The likelihood times the prior of the proportions."""
        if self.proportions is not None:
            return Likelihood.of(tallies, free=False)
        return Likelihood.of(tallies).with_pseudocounts(self.pseudocounts)

    def start(self, tallies: Tallies) -> Array:
        """(K, G): the posterior's proportions at theta = 0."""
        if self.proportions is not None:
            return self.proportions
        counts = categories_first(tallies.sums[:, :-1]) + self.pseudocounts
        return counts / counts.sum(axis=0)


def weak_prior(tallies: Tallies, proportions: Array | None = None, theta: float | None = None) -> Prior:
    """Each group's weak prior, from its own tallies. Fixed `proportions` are (K,) or (K, G)."""
    shape = tallies.n_categories, tallies.n_groups
    log_typical = tallies.by_cell(tallies.weight * np.log(tallies.value))[:, -1] / (tallies.occurrences[:, -1] + TINY)
    fixed = None if proportions is None else np.broadcast_to(proportions.reshape(shape[0], -1), shape)
    return Prior(
        np.broadcast_to(_pseudocount(tallies.occurrences[:, :-1]), shape), Logistic(-log_typical), fixed, theta
    )


def _pseudocount(occurrences: Array) -> Array:
    """(G,), from 1 / K to Jeffreys's 1/2: the symmetric Dirichlet under which the (G, K) occurrences are likeliest."""
    groups, width = occurrences.shape
    low = np.full(groups, 1 / width)
    high = np.full(groups, _JEFFREYS)
    total = occurrences.sum(axis=1)
    for _ in range(_BISECTIONS * (width > 2)):
        a = np.sqrt(low * high)
        gain = digamma(occurrences + a[:, None]).sum(axis=1) / width - digamma(a)
        rising = gain >= digamma(total + width * a) - digamma(width * a) - 1e-12
        low = np.where(rising, a, low)
        high = np.where(rising, high, a)
    return high


def climb(
    likelihood: Likelihood,
    spread: Logistic | GammaConcentration,
    proportions: Array,
    theta: Array,
    max_iter: int = newton.MAX_ITER,
) -> newton.LocalMaximum:
    """Newton's method to the nearest posterior mode. The `likelihood` must hold the prior's pseudocounts."""

    def derivatives(likelihood: Likelihood, proportions: Array, theta: Array) -> ProfileDerivatives:
        profile = likelihood.derivatives(proportions, theta)
        first, second = spread.slopes(np.log(theta))
        score = profile.score + first / theta
        curvature = profile.curvature + (second - first) / theta**2
        # A step down is taken on theta times the score, which has the same root and cannot carry theta to 0.
        curvature = np.where(score < 0, np.minimum(curvature, 0) + 1.01 * score / theta, curvature)
        return profile._replace(score=score, curvature=curvature)

    return newton.maximise(likelihood, proportions, theta, max_iter, derivatives, together=True)
