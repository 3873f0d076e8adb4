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

_MOST_STEPS = 100
_TOLERANCE = 1e-3
_ROUNDING = 1e-6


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

        This is the algorithm of Schall (1991), under the variance of Williams (1982).
        """
        design = np.array([np.ones(len(group)), log_total - self.centre])
        log_odds = np.array([self.level, self.slope]) @ design
        theta = self.theta
        # The variance of the levels starts small, so that where the data cannot tell it from rho, rho stays.
        between = 0.01
        for _ in range(_MOST_STEPS):
            shares = _shares(log_odds)
            draws = effective_draws(table.totals, rho_of(np.array(theta)))
            information = draws * shares.prod(axis=0)
            residual = (table.counts[0] / np.maximum(table.totals, 1) - shares[0]) / shares.prod(axis=0)
            weight = weights * information
            working = log_odds + residual

            # Henderson's equations, with the groups' levels solved out.
            sums = np.array([np.bincount(group, weight * column) for column in (*design, working)])
            within = 1 / (sums[0] + 1 / between)
            pulled = sums * within
            inverse = np.linalg.pinv(design * weight @ design.T - pulled[:2] @ sums[:2].T)
            line = inverse @ (design @ (weight * working) - pulled[:2] @ sums[2])
            levels = pulled[2] - line @ pulled[:2]
            step = np.clip(line @ design + levels[group] - log_odds, -1, 1)
            log_odds = log_odds + step
            apart = design - pulled[:2, group]
            variance = within[group] + (inverse @ apart * apart).sum(axis=0)

            # Each variance is a sum of squares over its degrees of freedom.
            freedom = (1 - (within + (inverse @ pulled[:2] * pulled[:2]).sum(axis=0)) / between).sum()
            between = (levels @ levels + _ROUNDING**2) / max(freedom, _ROUNDING)
            # A row has a say in theta by the part of its variance that is due to it.
            say = weights * (table.totals - draws) / np.maximum(table.totals, 1)
            left = np.maximum(1 - information * variance, 0)
            # One more row that agrees keeps theta above 0.
            change = (say @ (information * (residual - step) ** 2) + 1) / (say @ left + 1)
            theta = min(theta * change, 1 / _ROUNDING)
            if np.abs(step).max() + abs(change - 1) < _TOLERANCE:
                break
        prior = self.prior_of(log_odds, variance)
        return prior._replace(theta=prior.theta * (theta / self.theta))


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
