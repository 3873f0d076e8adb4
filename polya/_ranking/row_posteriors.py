"""The posterior of each row's proportions, as a mixture of Dirichlets: one for each node of the prior.

See "A row's posterior" in docs/mathematics/posteriors.md.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from polya._blocks import slices
from polya._distributions import mass, sampling
from polya._estimation.integration import spread_of
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array

_CELLS_AT_ONCE = 2**20
# This stands in for rho = 1, where a row without counts must keep the prior's proportions.
_HUGE_THETA = 2.0**900


class Dirichlets(NamedTuple):
    weight: Array  # (J, rows)
    mean: Array  # (J, K, rows)
    theta: Array  # (J, rows): 1 / the sum of alpha

    def nearest_theta(self) -> Array:
        """(rows,): of the Dirichlet whose variances have the same sum as the mixture's."""
        if len(self.weight) == 1:
            return self.theta[0]
        mean = (self.weight[:, None] * self.mean).sum(axis=0)
        spread = spread_of(self.mean, 1) / (1 + self.theta)
        variance = (self.weight * (spread * self.theta + ((self.mean - mean) ** 2).sum(axis=1))).sum(axis=0)
        return (variance + TINY) / ((self.weight * spread).sum(axis=0) + TINY)


class RowPosteriors(NamedTuple):
    prior: Hyperposterior
    group: Array  # (rows,): each row's group in the prior
    counts: Array  # (K, rows)
    totals: Array
    fitted: bool  # the prior has learned from these rows already

    def take(self, rows: Array | slice) -> "RowPosteriors":
        return RowPosteriors(self.prior, self.group[rows], self.counts[:, rows], self.totals[rows], self.fitted)

    def pieces(self) -> Iterator["RowPosteriors"]:
        """Consecutive rows, few enough at a time for `dirichlets`."""
        size = _CELLS_AT_ONCE // (len(self.counts) * len(self.prior.weight)) + 1
        return map(self.take, slices(len(self.totals), size))

    def merged(self, values: Array) -> tuple["RowPosteriors", Array]:
        """With the categories of each value added together, and those values. Sums of a Dirichlet are Dirichlet."""
        values, classes = np.unique(values, return_inverse=True)
        members = (classes == np.arange(classes.max() + 1)[:, None]).astype(float)
        prior = self.prior._replace(proportions=members @ self.prior.proportions)
        return self._replace(prior=prior, counts=members @ self.counts), values

    def mean(self, out: Array | None = None) -> Array:
        """(K, rows)."""
        if len(self.prior.weight) == 1:
            prior = self._by_row()
            return _shrunk(self.counts, self.totals, prior.proportions[0], self._theta(prior)[0], out)
        return np.concatenate([piece._mean_over_nodes() for piece in self.pieces()], axis=1, out=out)

    def margins(self, wanted: slice | list[int]) -> tuple[Array, Array, Array]:
        """The (J, rows) weights and two (J, wanted, rows) shapes of the beta laws of some categories' proportions."""
        weight, mean, theta = self.dirichlets()
        alpha = mean / theta[:, None]
        return weight, alpha[:, wanted], sum_of_others(alpha, 1)[:, wanted]

    def for_score(self, values: Array, contrast: bool = False) -> Dirichlets:
        """Dirichlets under which the mean of these values has its own mean and variance."""
        return self.dirichlets(contrast)

    @property
    def share_nodes(self) -> bool:
        """Whether the same node of the prior holds for all these rows."""
        return self.fitted and bool(np.ptp(self.group) == 0)

    def dirichlets(self, contrast: bool = False) -> Dirichlets:
        """`contrast` leaves out the error that rows of one group share, which cancels in their difference."""
        prior = self._by_row()
        theta = self._theta(prior)
        mean = _shrunk(self.counts, self.totals, prior.proportions, theta[:, None], None)
        with np.errstate(divide="ignore"):
            own = 1 / (1 / theta + self.totals)
        # A settled prior adds under 0.1% to the variance. Without that, rows with one count and total share a law.
        if self.fitted and not self.prior.settled:
            # The prior's proportions pass on their variance, times the square of their weight in the mean.
            pull = 1 / (1 + np.minimum(theta, _HUGE_THETA) * self.totals)
            pull -= pull.min(axis=1, keepdims=True, initial=1) * (contrast and self.share_nodes)
            more = pull**2 * prior.uncertainty * spread_of(prior.proportions, 1) / (spread_of(mean, 1) + TINY)
            own = (own + more) / (1 - more)
        return Dirichlets(np.broadcast_to(self._weights(prior), own.shape), mean, own)

    def draws(self, rng: np.random.Generator, size: int, only: tuple[Array, Array] | None = None) -> Array:
        """(size, rows, K), or `only` some places on its first two axes. A group's fitted rows share a prior's draw."""
        rows = len(self.totals)
        if self.fitted:
            groups, unit = np.unique(self.group, return_inverse=True)
            weights = self.prior.weight[:, groups]
        else:
            groups = self.group
            unit = np.arange(rows)
            weights = np.hstack([piece._weights(piece._by_row()) for piece in self.pieces()])
        node = np.zeros((1, len(groups)), np.intp)
        if len(weights) > 1:
            chance = rng.random((size, len(groups)))
            node = np.add.reduce([chance > below for below in weights.cumsum(axis=0)[:-1]], dtype=np.intp)
        proportions = self.prior.proportions[node, :, groups]
        theta = self._theta(self.prior)[node, groups][:, unit]
        if self.fitted and not self.prior.settled:
            strength = 1 / (self.prior.uncertainty[node, groups] + TINY) - 1
            proportions = sampling.dirichlet(rng, proportions, strength, (size, len(groups)))
        alpha = proportions[:, unit] / theta[..., None] + self.counts.T
        strength = 1 / theta + self.totals
        if only is None:
            return sampling.dirichlet(rng, alpha, strength, (size, rows))
        # An axis of draws has length 1 where the prior is certain.
        draw, row = only
        return sampling.dirichlet(rng, alpha[draw % len(alpha), row], strength[draw % len(strength), row])

    def _mean_over_nodes(self) -> Array:
        prior = self._by_row()
        means = _shrunk(self.counts, self.totals, prior.proportions, self._theta(prior)[:, None], None)
        return np.einsum("jr,jkr->kr", self._weights(prior), means)

    def _by_row(self) -> Hyperposterior:
        """A single group is left to broadcast."""
        return self.prior if self.prior.theta.shape[1] == 1 else self.prior.take(self.group)

    def _theta(self, prior: Hyperposterior) -> Array:
        return prior.theta if self.fitted else prior.predictive_theta

    def _weights(self, prior: Hyperposterior) -> Array:
        """A new row has its own say in which node is right."""
        if self.fitted:
            return prior.weight
        if len(prior.weight) == 1:
            return np.ones((1, len(self.totals)))
        with np.errstate(divide="ignore"):
            laws = prior.proportions.swapaxes(1, 2), 1 / prior.predictive_theta
            joint = np.log(prior.weight) + np.maximum(mass.logpmf(self.counts.T, self.totals, *laws), -1e300)
        return softmax(joint, axis=0)


def _shrunk(counts: Array, totals: Array, proportions: Array, theta: Array, out: Array | None) -> Array:
    """The prior's proportions and each row's own, weighted by A and by its total."""
    theta = np.minimum(theta, _HUGE_THETA)
    mean = np.multiply(counts, theta, out=out)
    mean += proportions
    mean /= 1 + theta * totals
    if np.any(theta == _HUGE_THETA):
        mean[(counts == 0) & (totals > 0) & (theta == _HUGE_THETA)] = 0
    return mean
