"""The errors of a regression's coefficients, predictions and contrasts, by the delta method. They need no row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from polya._inference.estimates import Estimate
from polya._inference.mean_test import FTest
from polya._inference.weights import error_at_limit
from polya._numerics.f_law import wilson_bound
from polya._numerics.least_squares import dot
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.estimates import Direction
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.fitting.information import Covariance, row_slices
from polya._regression.inference.freedom import Freedom
from polya._regression.inference.worth import Worth, at_limit


class Side(NamedTuple):
    """Rows of covariates, in the formula's own columns, over which a contrast averages."""

    x: Columns
    offset: Array | None
    fractions: Array  # they sum to 1


@dataclass(frozen=True, eq=False)
class Bands:
    found: Coefficients
    sandwich: Covariance | None  # None if the model is taken as true
    freedom: Freedom | None
    least: float  # no variance is less than this part of the model's

    def estimate(self, value: Array, variance: Callable[[Covariance], Array], dense: Array, levels: Any) -> Estimate:
        """Of (..., n) functions, with this `variance` under a covariance and these loadings on the design."""
        least = np.sqrt(self.least * variance(self.found.covariance))
        if self.sandwich is None or self.freedom is None:
            return Estimate(value, least, np.full(len(dense), np.inf), least)
        freedom, df = self.freedom.of_functions(dense, levels)
        return Estimate(value, np.sqrt(variance(self.sandwich) / freedom), df, least)

    def coefficients(self) -> Estimate:
        """(K − 1, places)."""
        found = self.found
        x = found.mean.terms
        value, error = (found.layout.split(values)[0] for values in (found.estimate, found.std_error))
        return self.estimate(value, lambda covariance: covariance.of_ratios(x) + 0 * error, x.dense.T, x.indicators())

    def of_gradient(self, value: Array, gradient: Array, loadings: Array) -> Estimate:
        """Of n functions with this (n, parameters) gradient, and these (n or 1, P + L) loadings on the design."""
        dense, levels = np.split(loadings, [self.found.layout.dense], axis=1)
        return self.estimate(value, lambda own: dot(own.times(gradient), gradient).clip(0), dense, levels)

    def gradient(self, direction: Direction) -> Array:
        """(1, parameters): of a combination of two categories' coefficients."""
        places, signs = map(np.array, zip(*direction, strict=True))
        return np.pad(self.found.mean.terms.rows(places).sums(signs[None]), ((0, 0), (0, self.found.layout.spread)))

    def wald_test(self, direction: Direction) -> FTest:
        """That the combination is 0. There is none if it is unbounded."""
        found = self.found
        gradient = self.gradient(direction)
        loadings = found.layout.split(gradient[0])[0]
        own, shared = found.separation.flat
        flat = np.append(shared @ gradient[0], own[:, 0, 0] * loadings[0, found.layout.dense :] if len(own) else [])
        if np.abs(flat).max(initial=0) > 1e-4 * np.abs(gradient).max():
            gradient = gradient * np.nan
        return self.of_gradient(gradient @ found.parameters, gradient, loadings).wald_test()

    def of_predictions(
        self, x: Columns, offset: Array | None, confidence_level: float, worth: Callable[[], Worth | None]
    ) -> tuple[Array, Array]:
        """Each (K, rows). They are symmetric in the log odds of a category against the rest."""
        p = self.found.proportions(x, offset)
        rest = sum_of_others(p, axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = expit(self._log_odds(x, offset, p).interval(confidence_level))
        if not (limits := at_limit(p)).any():
            return low, high
        known = worth()
        room = np.nan if known is None else wilson_bound(known.of_rows(self.found, x, offset), confidence_level)
        return np.where(limits, p * (1 - room), low), np.where(limits, p + rest * room, high)

    def contrast(self, sides: Sequence[Side], worth: Callable[[], Worth | None]) -> tuple[Array, Estimate, Estimate]:
        """The (2, K) mean proportions of two sides; their difference; and their log ratio."""
        sides = [side._replace(x=self.found.mean.basis(side.x)) for side in sides]
        shares = [self.found.proportions(side.x, side.offset) for side in sides]
        means = np.array([p @ side.fractions for p, side in zip(shares, sides, strict=True)])
        limits = np.array([at_limit(p).all(axis=1) for p in shares])
        means[limits] = np.rint(means[limits])
        of_limits = np.zeros(means.shape)
        if limits.any():
            known = worth()
            draws = np.nan if known is None else np.array([known.of_mean(self.found, *side) for side in sides])
            of_limits = np.where(limits, error_at_limit(draws), 0)
        signs = np.array([[-1.0], [1.0]])

        def estimate(value: Array, slopes: Array) -> Estimate:
            found = self._of_sides(value, sides, shares, slopes)
            return found._replace(least_error=np.hypot(found.least_error, np.hypot(*slopes * of_limits)))

        with np.errstate(divide="ignore", invalid="ignore"):
            log_ratio = estimate(np.log(means[1] / means[0]), signs / (means + TINY**0.25))
        return means, estimate(means[1] - means[0], signs + 0 * means), log_ratio

    def _log_odds(self, x: Columns, offset: Array | None, p: Array) -> Estimate:
        """(K, rows): of each category against the rest, where the proportions are `p`."""
        rest = sum_of_others(p, axis=0)
        return self.estimate(np.log(p) - np.log(rest), lambda c: c.of_ratios(x, p) / rest**2, x.dense.T, x.indicators())

    def _of_sides(self, value: Array, sides: list[Side], shares: list[Array], slopes: Array) -> Estimate:
        """(K,): of functions that have these (sides, K) slopes in the sides' mean proportions."""
        change = sides[1].x.sums(sides[1].fractions[None]) - sides[0].x.sums(sides[0].fractions[None])
        parts = [
            self.of_gradient(value[some], self._gradient(sides, shares, slopes, some), change)
            for some in row_slices(len(value), max(self.found.layout.size, sides[0].x.dense.size))
        ]
        error = np.concatenate([part.error for part in parts])
        return Estimate(value, error, parts[0].df, np.concatenate([part.least_error for part in parts]))

    def _gradient(self, sides: list[Side], shares: list[Array], slopes: Array, some: slice) -> Array:
        """For some categories: of the sum over the sides of the mean proportion times its (sides, K) slope."""
        layout = self.found.layout
        chosen = np.arange(some.start, some.stop)
        free = np.flatnonzero(chosen < layout.free)
        gradient = np.zeros((len(chosen), layout.size))
        of_mean = layout.split(gradient)[0]
        for (x, _, fractions), p, slope in zip(sides, shares, slopes, strict=True):
            weights = p[some] * fractions * slope[some, None]
            of_mean[free, chosen[free]] += x.sums(weights[free])
            of_mean[:, :, : layout.dense] -= np.moveaxis(weights * x.dense[:, None] @ p[:-1].T, 0, 2)
            for k in range(len(chosen) if layout.levels else 0):
                of_mean[k, :, layout.dense :] -= x.level_sums(weights[k] * p[:-1])
        return gradient
