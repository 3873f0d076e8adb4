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
from polya._regression.levels.equations import Levels
from polya._regression.levels.laplace import Restricted
from polya._tallies.block import Block

_TOLERANCE = 1e-3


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
        distance = log_total - self.centre
        at_centre = self.prior.uncertainty / self.prior.proportions.prod(axis=1)
        return self.prior_of(self.level + self.slope * distance, at_centre + self.variance * distance**2)

    def prior_of(self, log_odds: Array, variance: Array) -> Hyperposterior:
        """With a group for each of these log odds. Their variance passes to the shares by the delta method."""
        shares = _shares(log_odds)
        ratio = variance * shares.prod(axis=0)
        weight, theta, uncertainty = np.broadcast_arrays(self.prior.weight, self.prior.theta, ratio / (1 + ratio))
        return Hyperposterior(weight, theta, np.broadcast_to(shares, (len(theta), *shares.shape)), uncertainty)

    def prior_by_group(self, table: Block, log_total: Array, weights: Array, group: Array) -> Hyperposterior:
        """For each row, with a normal level for each group, and the slope and rho fitted again within the groups.

        The levels are the random intercepts of `regress`, at the peak of their restricted posterior.
        """
        ones = np.ones(len(group))
        design = np.array([ones, log_total - self.centre])
        levels = Levels(group[None], np.zeros(group.max() + 1, np.intp))
        # A row without counts at this node stands in as one draw of no weight, and so gets its group's level.
        empty = table.totals == 0
        model = Restricted(
            counts=table.counts + empty * [[1], [0]],
            totals=table.totals + empty,
            weights=weights * ~empty,
            mean=Columns(design[:0]),
            concentration=np.array([ones, 0 * ones]),
            offset=None,
            fixed=0.0,
            levels=levels,
            cells=levels.cells(),
            inner=design,
            last=[np.pad([self.level, self.slope], (0, levels.size))],
        )
        peak = newton_raphson(model, -np.log([self.theta, 2]), _TOLERANCE).parameters
        _, log_odds, _, (equations, _, rest, information) = model.mode(peak)
        variance = equations.variance(levels) + (np.linalg.solve(information, rest) * rest).sum(axis=0)
        prior = self.prior_of(log_odds, variance)
        return prior._replace(theta=prior.theta * (np.exp(-peak[0]) / self.theta))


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
    prior = Logistic(-np.average(np.log(table.totals), weights=weights, keepdims=True))

    def log_density(log_theta: Array, _: Array) -> Array:
        """Under the weak prior, at the fitted shares."""
        loglik = mass.logpmf(table.counts.T, table.totals, shares.T, np.exp(-log_theta)) @ weights
        return loglik[:, None] + prior.log_density(log_theta)

    log_theta, chance = gauss_rule(*refine(log_density, prior.location, np.array([step_per_sd(POINTS)]), POINTS))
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


def _shares(log_odds: Array) -> Array:
    return expit(np.array([log_odds, -log_odds]).clip(-200, 200))
