"""What the data leave uncertain about the proportions and theta, as a few weighted nodes for each group.

The nodes are the Gauss rule (Golub and Welsch 1969) of the posterior of log theta. The more rows, the fewer nodes,
down to one. See "The prior's own uncertainty" in docs/mathematics/posteriors.md.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyvander

from polya._distributions.tails import mixture_quantile
from polya._estimation.estimators import by_block
from polya._estimation.integration import POINTS, ThetaGrid, integrate, moments
from polya._estimation.priors import Prior
from polya._numerics import beta
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

MOST_NODES = 9
# The error of a rule of J nodes is of the order of the variance of log theta to the power J. It is kept below this.
NEGLIGIBLE = 1e-3
# These stand in for rho = 0 and rho = 1, where a beta law has no shapes.
_THETA_RANGE = 1e-40, 1e12


class Hyperposterior(NamedTuple):
    """J values of theta for each of G groups, and at each a Dirichlet law for the group's proportions."""

    weight: Array  # (J, G)
    theta: Array  # (J, G)
    proportions: Array  # (J, K, G)
    uncertainty: Array  # (J, G): the variance of the proportions, over p (1 − p)

    @classmethod
    def known(cls, proportions: Array, theta: Array | float) -> "Hyperposterior":
        """From (K, G) proportions, and one theta or G of them. Either G may be 1."""
        thetas = theta * np.ones((1, proportions.shape[1]))
        proportions = np.broadcast_to(proportions, (1, len(proportions), thetas.size))
        return cls(np.ones(thetas.shape), thetas, proportions, np.zeros(thetas.shape))

    def take(self, groups: Array | slice) -> "Hyperposterior":
        return Hyperposterior(*(part[..., groups] for part in self))

    @property
    def predictive_theta(self) -> Array:
        """(J, G): the theta of the Dirichlet with the variance of a new row's proportions, at each node."""
        return (self.theta + self.uncertainty) / (1 - self.uncertainty)

    @property
    def settled(self) -> bool:
        """Whether a new row could tell nothing of note about the prior."""
        return len(self.weight) == 1 and bool((self.uncertainty <= NEGLIGIBLE * np.minimum(self.theta, 1)).all())

    def predictive(self) -> tuple[Array, Array]:
        """The (K, G) proportions and (G,) theta of the one Dirichlet that is nearest to a new row's law."""
        theta = self.predictive_theta
        rho = (self.weight * theta / (1 + theta)).sum(axis=0)
        rest = (self.weight / (1 + theta)).sum(axis=0)
        return (self.weight[:, None] * self.proportions).sum(axis=0), rho / rest

    def interval(self, tail: float, n: Array | None = None) -> tuple[Array, Array]:
        """The (K, G) ends for a new row's proportions or, with (T, 1, 1) totals, (T, K, G) for its shares."""
        weight = self.weight[:, None]
        concentration = 1 / self.predictive_theta[:, None].clip(*_THETA_RANGE)
        p = self.proportions
        q = sum_of_others(p, 1)
        if n is None:
            return beta.interval(weight, p * concentration, q * concentration, tail)
        weight, p, q, concentration = (part[:, None] for part in (weight, p, q, concentration))
        low = mixture_quantile(tail, weight, n, p, q, concentration)
        high = n - mixture_quantile(tail, weight, n, q, p, concentration)
        return low / n, high / n


def hyperposterior(tallies: Tallies, prior: Prior, points: int = POINTS) -> Hyperposterior:
    """Each group's nodes. A grid of no more `points` than `MOST_NODES` serves as the nodes itself."""
    if prior.proportions is not None and prior.theta is not None:
        return Hyperposterior.known(prior.proportions, prior.theta)
    parts = list(by_block(tallies, lambda groups: _of_block(tallies.take(groups), prior.take(groups), points)))
    shape = max(len(part.weight) for _, part in parts), tallies.n_groups
    proportions = np.empty((shape[0], tallies.n_categories, shape[1]))
    result = Hyperposterior(np.empty(shape), np.empty(shape), proportions, np.empty(shape))
    for groups, part in parts:
        # A block with fewer nodes repeats its last, with no weight.
        nodes = np.minimum(np.arange(shape[0]), len(part.weight) - 1)
        for whole, values in zip(result, part, strict=True):
            whole[..., groups] = values[nodes]
        result.weight[len(part.weight) :, groups] = 0
    return result


def _of_block(tallies: Tallies, prior: Prior, points: int) -> Hyperposterior:
    grid = integrate(tallies, prior, points)
    weights = grid.weights(prior.spread.log_density(grid.log_theta))
    if len(weights) > MOST_NODES:
        return _at(grid, *gauss_rule(grid.log_theta, weights))
    theta = np.exp(grid.log_theta) if prior.theta is None else np.full(weights.shape, prior.theta)
    return Hyperposterior(weights, theta, grid.proportions, grid.uncertainty)


def gauss_rule(values: Array, weights: Array) -> tuple[Array, Array]:
    """(J, G) nodes and weights, from the Jacobi matrix of each group's orthonormal polynomials."""
    mean, variance = moments(weights, values)
    widest = min(max(float(variance.max()), TINY), 0.9)
    count = min(math.ceil(math.log(NEGLIGIBLE) / math.log(widest)), MOST_NODES)
    centred = (values - mean).T
    basis = np.linalg.qr(np.sqrt(weights.T)[..., None] * polyvander(centred, count - 1))[0]
    nodes, vectors = np.linalg.eigh(basis.swapaxes(1, 2) @ (centred[..., None] * basis))
    return nodes.T + mean, vectors[:, 0].T ** 2


def _at(grid: ThetaGrid, log_theta: Array, weights: Array) -> Hyperposterior:
    """Interpolate between the grid's points."""
    place = (log_theta - grid.log_theta[0]) / (grid.log_theta[1] - grid.log_theta[0] + TINY)
    below = np.minimum(place.astype(np.intp), len(grid.log_theta) - 2)
    groups = np.arange(place.shape[1])
    part = np.clip(place - below, 0, 1)
    low = grid.proportions[below, :, groups]
    high = grid.proportions[below + 1, :, groups]
    proportions = (low + (high - low) * part[..., None]).swapaxes(1, 2)
    uncertainty = grid.uncertainty[below, groups] ** (1 - part) * grid.uncertainty[below + 1, groups] ** part
    return Hyperposterior(weights, np.exp(log_theta), proportions, uncertainty)
