"""A binary node whose log odds are linear in the log of the row's total. See "A trend" in docs/trees.md."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from polya._distributions import mass
from polya._estimation.integration import POINTS, refine, step_per_sd
from polya._estimation.priors import Logistic
from polya._estimation.scales import effective_draws, rho_of
from polya._information.hyperposterior import Hyperposterior, gauss_rule
from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns
from polya._regression.fitting.likelihood import RegressionModel
from polya._regression.fitting.newton import TOLERANCE, newton_raphson
from polya._tallies.block import Block


class Line(NamedTuple):
    """The log odds of the first branch are `level` + `slope` × (log total − `centre`)."""

    level: float
    theta: float
    prior: Hyperposterior  # at the centre
    slope: float = 0.0
    centre: float = 0.0  # where the level and the slope are uncorrelated
    variance: float = 0.0  # of the slope

    def logpmf(self, table: Block, log_total: Array) -> Array:
        shares = _shares(self.level + self.slope * (log_total - self.centre))
        return mass.logpmf(table.counts.T, table.totals, shares.T, 1 / self.theta)

    def prior_at(self, log_total: Array) -> Hyperposterior:
        """With a group for each total, unless the line is flat."""
        if not self.slope:
            return self.prior
        shares = _shares(self.level + self.slope * (log_total - self.centre))
        prior = self.prior.take(np.zeros(len(log_total), np.intp))
        # The delta method, from the variance of the log odds.
        variance = prior.uncertainty / prior.proportions.prod(axis=1) + self.variance * (log_total - self.centre) ** 2
        ratio = variance * shares.prod(axis=0)
        return prior._replace(
            proportions=np.broadcast_to(shares, prior.proportions.shape), uncertainty=ratio / (1 + ratio)
        )


def score_statistic(table: Block, log_total: Array, weights: Array, level: float, theta: float) -> float:
    """Chi-square for a slope, under the variance of Williams (1982)."""
    shares = _shares(np.array(level))
    draws = weights * effective_draws(table.totals, rho_of(np.array(theta)))
    centred = log_total - np.average(log_total, weights=draws)
    residual = table.counts[0] / table.totals - shares[0]
    return float((draws @ (centred * residual)) ** 2 / (shares.prod() * (draws @ centred**2) + TINY))


def fit_line(table: Block, log_total: Array, weights: Array, level: float, theta: float) -> Line:
    """A beta-binomial regression, from the flat line. Every row must have counts at this node."""
    middle = np.average(log_total, weights=weights)
    scale = np.sqrt(np.average((log_total - middle) ** 2, weights=weights))
    z = (log_total - middle) / scale
    # Jeffreys's half count for each branch, shared between a low and a high total, keeps the slope finite.
    counts = np.hstack([table.counts, np.tile(np.eye(2, dtype=np.int64), 2)])
    ones = np.ones(counts.shape[1])
    model = RegressionModel(
        counts=counts,
        totals=counts.sum(axis=0),
        weights=np.append(weights, [0.25] * 4),
        mean=Columns(np.array([ones, np.append(z, [-1, -1, 1, 1])])),
        concentration=ones[None],
        offset=None,
        fixed=0.0,
    )
    level, slope, _ = newton_raphson(model, np.array([level, 0, -np.log(theta)]), TOLERANCE).parameters
    shares = _shares(level + slope * z)
    log_theta, chance = _theta_nodes(table, shares, weights)
    theta = float(np.exp((chance * log_theta).sum()))

    information = weights * effective_draws(table.totals, rho_of(np.array(theta))) * shares.prod(axis=0)
    centre = np.average(z, weights=information)
    there = _shares(np.array([level + slope * centre]))
    uncertainty = np.full(chance.shape, there.prod() / information.sum())
    return Line(
        level=float(level + slope * centre),
        theta=theta,
        prior=Hyperposterior(chance, np.exp(log_theta), np.tile(there, (len(chance), 1, 1)), uncertainty),
        slope=float(slope / scale),
        centre=float(middle + scale * centre),
        variance=float(1 / (information @ (z - centre) ** 2 * scale**2)),
    )


def _theta_nodes(table: Block, shares: Array, weights: Array) -> tuple[Array, Array]:
    """The Gauss rule of log theta's posterior under the weak prior, at the fitted (2, rows) shares."""
    prior = Logistic(-np.average(np.log(table.totals), weights=weights, keepdims=True))

    def log_density(log_theta: Array, _: Array) -> Array:
        loglik = mass.logpmf(table.counts.T, table.totals, shares.T, np.exp(-log_theta)) @ weights
        return loglik[:, None] + prior.log_density(log_theta)

    return gauss_rule(*refine(log_density, prior.location, np.array([step_per_sd(POINTS)]), POINTS))


def _shares(log_odds: Array) -> Array:
    return expit(np.array([log_odds, -log_odds]).clip(-200, 200))
