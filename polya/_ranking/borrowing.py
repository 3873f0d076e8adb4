"""A prior that many groups share, learned from them all, so that small groups borrow from the others.

The method is our own: see "Groups that borrow" in docs/mathematics/posteriors.md.
"""

import math

import numpy as np

from polya._estimation.estimators import blocks
from polya._estimation.integration import POINTS, ThetaGrid, integrate, moments
from polya._estimation.likelihood import Likelihood
from polya._estimation.priors import Logistic, Prior, weak_prior
from polya._information.hyperposterior import MOST_NODES, Hyperposterior, hyperposterior
from polya._numerics.types import TINY, Array
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies, tally

# So many groups fix the shared prior. With more, it is learned from a sample, and each group gets a coarser grid.
_ENOUGH_GROUPS = 1000
_LOGISTIC_VARIANCE = math.pi**2 / 3
# A narrower law of log theta would fall between the points of the groups' grids.
_LEAST_SCALE = 0.25
_EM_STEPS = 100
_EM_TOLERANCE = 1e-3


def grouped_hyperposterior(tallies: Tallies, proportions: Array | None, theta: float | None) -> Hyperposterior:
    """Of each group. One without counts gets the shared prior itself. `proportions` and `theta` are held if given."""
    filled = np.flatnonzero(tallies.sums[:, -1])
    if len(filled) > _ENOUGH_GROUPS:
        filled = np.sort(np.random.default_rng(0).choice(filled, _ENOUGH_GROUPS, replace=False))
    # With no counts at all, any group gives the weak prior.
    sample = tallies.take(filled if len(filled) else np.zeros(1, np.intp))
    shared = weak_prior(sample, proportions, theta)
    if len(filled) > 1:
        spread = shared.spread if theta is not None else _shared_spread(sample, shared)
        shared = shared._replace(spread=spread)
        if proportions is None:
            shared = shared._replace(pseudocounts=_shared_pseudocounts(sample, shared))
    prior = shared.take(np.zeros(tallies.n_groups, np.intp))
    return hyperposterior(tallies, prior, POINTS if tallies.n_groups <= _ENOUGH_GROUPS else MOST_NODES)


def _shared_spread(tallies: Tallies, weak: Prior) -> Logistic:
    """EM on the mean and variance of log theta between groups. The weak prior counts as one more group."""
    grids = [integrate(tallies.take(groups), weak.take(groups)) for groups in blocks(tallies)]
    grid = ThetaGrid(*(np.concatenate(field, axis=-1) for field in zip(*grids, strict=True)))
    typical = weak.spread.location.mean()
    spread = Logistic(np.array([typical]))
    for _ in range(_EM_STEPS):
        means, variances = moments(grid.weights(spread.log_density(grid.log_theta)), grid.log_theta)
        means, variances = np.append(means, typical), np.append(variances, _LOGISTIC_VARIANCE)
        scale = max(math.sqrt((variances.mean() + means.var()) / _LOGISTIC_VARIANCE), _LEAST_SCALE)
        before, spread = spread, Logistic(means.mean(keepdims=True), scale)
        if abs(spread.location[0] - before.location[0]) + abs(scale - before.scale) < _EM_TOLERANCE:
            break
    return spread.take(np.zeros(tallies.n_groups, np.intp))


def _shared_pseudocounts(tallies: Tallies, prior: Prior) -> Array:
    """(K, 1). Each group becomes one row, of the independent draws that it is worth, in a table of its own."""
    own = hyperposterior(tallies, prior, MOST_NODES)
    theta = np.exp((own.weight * np.log(np.clip(own.theta, TINY, 1e12))).sum(axis=0))
    proportions = (own.weight[:, None] * own.proportions).sum(axis=0)
    # A count is worth Σ p / (p + j theta) draws for the mean of a proportion, and the sum of squares for its variance.
    draws, information = (cells[:-1] for cells in Likelihood.of(tallies).draws(proportions, theta))
    # A group that weighs less than one row counts as that part of a row, or the rounding would overrate it.
    part = np.minimum(tallies.occurrences[:, -1], 1)
    worth = np.minimum(draws * information.sum(axis=0) / draws.sum(axis=0) / part, 2.0**52 / len(draws))
    return learned_alpha(np.maximum(np.rint(worth), draws > 0), part)


def learned_alpha(counts: Array, weights: Array | None = None) -> Array:
    """(K, 1): of the Dirichlet that is nearest to a new row's law, from a (K, rows) table of whole numbers."""
    counts = counts.astype(np.int64)
    table = tally(Block(len(counts), counts, counts.sum(axis=0)), weights)
    proportions, between = hyperposterior(table, weak_prior(table)).predictive()
    return proportions / between
