"""The profile likelihood of one theta for all groups, adjusted for the proportions that were estimated.

Each estimated proportion absorbs some of the dispersion, which biases theta low. Cox and Reid's adjustment takes
half the log determinant of the proportions' information, on a scale orthogonal to theta, from the profile.

Cox and Reid (1987), "Parameter orthogonality and approximate conditional inference", Journal of the Royal Statistical
Society B 49, 1–39. The orthogonal scale is our own, and is in `orthogonality`.
"""

from collections.abc import Callable, Iterator
from copy import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from polya._blocks import slices
from polya._estimation.estimators import informative, pooled_proportions
from polya._estimation.likelihood import Likelihood, categories_first
from polya._estimation.loglik import log_likelihood
from polya._estimation.orthogonality import divergence, typical_totals
from polya._estimation.solvers.newton import best_proportions
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

# A maximum or a limit beyond this counts as rho = 1.
_LAST_THETA = 1e12
# A small table takes many points of the grid at once.
_BATCH_CELLS = 2**10
# The grid that brackets the maxima has this spacing in v up to this theta, and doubling steps beyond.
_SPACING = 0.5
_FINE_UP_TO = 10.0


def has_profile(tallies: Tallies, fixed: Array | None) -> Array:
    """Which groups have a profile that tells of theta. One row fits its own proportions, whatever theta is."""
    if fixed is not None:
        return informative(tallies, fixed[None])
    return informative(tallies, pooled_proportions(tallies.sums)) & (tallies.occurrences[:, -1] > 1 + 1e-9)


class ProfilePeak(NamedTuple):
    v: float
    loglik: float


class Profile:
    """A function of v = log(1 + theta · scale). Every group must hold counts, and some row more than one."""

    def __init__(self, tallies: Tallies, fixed: Array | None = None, adjusted: bool = True) -> None:
        self._tallies = tallies
        self._likelihood = Likelihood.of(tallies, free=fixed is None)
        self._adjusted = adjusted and fixed is None
        start = pooled_proportions(tallies.sums) if fixed is None else np.tile(fixed, (tallies.n_groups, 1))
        self._proportions = categories_first(start)
        self.scale = 2.0 * tallies.value.max()
        self._end = self.v_of(_LAST_THETA)

        fine = np.arange(0, self.v_of(_FINE_UP_TO), _SPACING)
        self._grid = np.concatenate([fine, fine[-1] + np.array([1, 2, 4, 8]), [self._end]])
        # The orthogonal scale's term is known by its derivative in v, taken as linear between grid points.
        self._scores, self._flow = np.zeros((2, len(self._grid)))
        totals = typical_totals(tallies)
        for points in slices(len(self._grid) - 1, _BATCH_CELLS // tallies.sums.size):
            self._scores[points], best = self._score_on_proportions(grid := self._grid[points])
            if self._adjusted:
                flow = [divergence(p, self.theta_of(v), *totals) for p, v in zip(best, grid, strict=True)]
                self._flow[points] = flow * np.exp(grid) / self.scale
        self._flow[-2:] = 0
        self._scores -= self._flow
        # At rho = 1 only rows that mix categories have any say.
        self._scores[-1] = -1 if tallies.excess.any() else 1
        self._peaks = [ProfilePeak(v, self.loglik(v)) for v in self._maxima()]
        self.top = max(self._peaks, key=lambda peak: peak.loglik)

    def v_of(self, theta: float) -> float:
        return float(np.log1p(min(theta, _LAST_THETA) * self.scale))

    def theta_of(self, v: float) -> float:
        return np.inf if v >= self._end else float(np.expm1(v) / self.scale)

    def loglik(self, v: float) -> float:
        likelihood, proportions, theta = self._best_at(np.array([v]))
        total = log_likelihood(self._tallies, proportions.T, theta).sum()
        if self._adjusted:
            absent = likelihood.padding[:-1]
            diagonal = likelihood.sums(proportions, theta)[1][0, :-1] + absent
            total -= (np.log(diagonal).sum() + np.log(((1 - absent) / diagonal).sum(axis=0)).sum()) / 2
        passed = np.append(self._grid[self._grid < v], v)
        flow = np.interp(passed, self._grid, self._flow)
        return total - np.diff(passed) @ (flow[1:] + flow[:-1]) / 2

    def score(self, v: float) -> float:
        """The derivative of `loglik`."""
        return float(self._score_on_proportions(np.array([v]))[0][0] - np.interp(v, self._grid, self._flow))

    def _score_on_proportions(self, v: Array) -> tuple[Array, Array]:
        """The score, adjusted on the plain scale of the proportions; and the (points, G, K) best proportions."""
        likelihood, proportions, theta = self._best_at(v)
        profile = likelihood.derivatives(proportions, theta)
        score = profile.score
        if self._adjusted:
            diagonal, cross = likelihood.sums(proportions, theta, cubed=True)[1][:2, :-1]
            inverse = profile.inverse_information
            fraction = inverse / (inverse.sum(axis=0) + TINY)
            score = score + ((cross + profile.dp_dtheta * diagonal) * inverse * (1 - fraction)).sum(axis=0)
        total = score.reshape(len(v), -1).sum(axis=1)
        return total * np.exp(v) / self.scale, proportions.T.reshape(len(v), -1, len(proportions))

    def peaks(self) -> list[ProfilePeak]:
        """Every local maximum, in order."""
        return self._peaks

    def _maxima(self) -> Iterator[float]:
        scores = self._scores
        if scores[0] <= 0:
            yield 0.0
        for (left, before), (right, after) in pairwise(zip(self._grid, scores, strict=True)):
            if before > 0 >= after:
                yield _root(self.score, left, right, before, after)
        if scores[-1] > 0:
            yield self._end

    def maximum(self) -> tuple[float, float]:
        """theta at the highest peak, and its standard error from the curvature there."""
        v = self.top.v
        if not 0 < v < self._end:
            return self.theta_of(v), np.nan
        step = min(v, 1e-3)
        curvature = (self.score(v - step) - self.score(v + step)) / (2 * step)
        return self.theta_of(v), float(np.exp(v) / self.scale / np.sqrt(curvature)) if curvature > 0 else np.inf

    def interval(self, drop: float) -> tuple[float, float]:
        """The least and the greatest theta at which the loglik is within `drop` of its maximum."""
        level = self.top.loglik - drop
        inside = [(v, loglik - level) for v, loglik in self._peaks if loglik >= level]
        # Each search starts where the last ended. On a copy, a repeat gives the same digits.
        search = copy(self)
        return search._edge(*inside[0], level, 0.0), search._edge(*inside[-1], level, self._end)

    def _edge(self, v: float, above: float, level: float, limit: float) -> float:
        stride = 0.25
        while v != limit:
            ahead = min(v + stride, limit) if limit > v else max(v - stride, limit)
            there = self.loglik(ahead) - level
            if there < 0:
                return self.theta_of(_root(lambda point: self.loglik(point) - level, v, ahead, above, there))
            v = ahead
            above = there
            stride = 2 * stride
        return self.theta_of(limit)

    def _best_at(self, v: Array) -> tuple[Likelihood, Array, Array]:
        """The likelihood, its best proportions and theta, with a copy of the groups for each point."""
        groups = self._tallies.n_groups
        theta = (np.expm1(v) / self.scale).repeat(groups)
        copies = np.arange(len(theta)) % groups
        likelihood = self._likelihood.take(copies)
        proportions = best_proportions(likelihood, self._proportions.take(copies, 1), theta).proportions
        # The next search starts here.
        self._proportions = proportions[:, -groups:]
        return likelihood, proportions, theta


def _root(function: Callable[[float], float], left: float, right: float, at_left: float, at_right: float) -> float:
    """A root between two ends, which are not evaluated again: a new rounding error could change their sign."""
    from scipy.optimize import brentq

    known = {left: at_left, right: at_right}
    return float(brentq(lambda v: known[v] if v in known else function(v), left, right, xtol=1e-13, rtol=1e-11))
