"""What a test compares: groups, or a linear predictor with and without some of its columns."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from polya._numerics.least_squares import Absorbed, Labels, Solution, dot, fitted_by, general, one_way
from polya._numerics.types import TINY, Array

# A separated row's mean stops here, where its weight is negligible and still above the rounding error of the others.
_LEAST_MEAN = 1e-11
# The test projects the null model out again, so an error in its fit counts only at second order.
_TOLERANCE = 1e-5
_MAX_ITER = 200


class Means(NamedTuple):
    values: Array  # (sites, k, rows or 1)
    predictor: Array | None = None  # from which another fit can start


class EqualGroups(NamedTuple):
    """All groups have one mean."""

    groups: Labels

    @property
    def width(self) -> int:
        return 1

    def null_means(self, shares: Array, weights: Array, start: Array | None) -> Means:
        return Means(pooled_means(shares, weights))

    def solve(self, weights: Array, variance: Array, frequency: Array, clusters: Labels | None, z: Array) -> Solution:
        if clusters is None:
            return one_way(self.groups, weights, frequency, z)
        indicators = self.groups.codes == np.arange(self.groups.size)[:, None]
        indicators[:, 0] = True
        return general(indicators[:, None] * np.sqrt(weights)[:, :, None], 1, frequency, clusters, z)


class ZeroCoefficients(NamedTuple):
    """The log ratios of the means are linear in `columns`, and all but the first `n_null` have coefficients of 0."""

    columns: Array  # (sites or 1, columns, rows)
    n_null: int
    constant: bool  # whether the null model is one mean for all rows
    # Take the residuals at the full model's fit. That leaves nothing to test, but gives the spread under any effect.
    at_full: bool = False
    levels: Labels | None = None  # of a further factor of the null model, the same at every site
    offset: Array | None = None  # (sites or 1, k, rows), of the log of each share; of two categories, of the log odds

    @classmethod
    def of(
        cls, matrix: Array, tested: list[int], levels: Labels | None = None, offset: Array | None = None
    ) -> "ZeroCoefficients":
        """For some columns of a (rows, terms) design."""
        null, columns = np.delete(matrix, tested, axis=1).T, matrix[:, tested].T
        # Without an intercept, a factor's columns hold the constant, and it must outlive them.
        if levels is not None or _spans_constant(matrix.T if len(tested) > 1 else null):
            null, columns = (part - part.mean(axis=1, keepdims=True) for part in (null[~_is_constant(null)], columns))
            constant = not len(null) and levels is None and offset is None
            return cls(
                np.vstack([np.ones(len(matrix)), null, columns])[None], len(null) + 1, constant, False, levels, offset
            )
        return cls(np.vstack([null, columns])[None], len(null), False, offset=offset)

    def take(self, rows: Array) -> "ZeroCoefficients":
        """For sites made of these (sites or 1, 1, rows) rows. Not for one with `levels` or an `offset`."""
        return self._replace(columns=np.ascontiguousarray(self.columns[0][:, rows[:, 0]].swapaxes(0, 1)))

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def null_means(self, shares: Array, weights: Array, start: Array | None) -> Means:
        if self.at_full:
            return fit_logit(self.columns, shares, weights, start, self.levels, self.offset)
        if self.constant:
            return Means(pooled_means(shares, weights))
        return fit_logit(self.columns[:, : self.n_null], shares, weights, start, self.levels, self.offset)

    def solve(self, weights: Array, variance: Array, frequency: Array, clusters: Labels | None, z: Array) -> Solution:
        # A variance that is the same in every row only scales a category, so all can share one basis.
        shared = variance.shape[1] > 1 and variance.shape[2] == 1
        root = np.sqrt(weights if shared else weights * variance)
        columns = self.columns[:, None] * root[:, :, None]
        return general(columns, self.n_null, frequency, clusters, z, Absorbed.of(self.levels, root))


Hypothesis = EqualGroups | ZeroCoefficients


def pooled_means(shares: Array, weights: Array) -> Array:
    """(sites, k, 1)."""
    return (dot(shares, weights) / (weights.sum(axis=-1) + TINY))[..., None]


def fit_logit(
    columns: Array,
    shares: Array,
    weights: Array,
    start: Array | None = None,
    levels: Labels | None = None,
    offset: Array | None = None,
) -> Means:
    """The quasi-likelihood fit of a multinomial logit, by Fisher scoring (Wedderburn 1974). `start` is a predictor.

    Of two categories, `shares` holds only the first. With more, each takes a step of its own as a log-linear model, and
    the rows are then scaled to sum to 1. `levels` and `offset` are as in `ZeroCoefficients`,
    and a `start` holds the offset.
    """
    binary, pooled = shares.shape[1] == 1, pooled_means(shares, weights)
    present, tolerance = (pooled > 0) & (pooled < 1), _TOLERANCE * pooled * (1 - pooled) + _LEAST_MEAN
    if start is None:
        level = pooled.clip(_LEAST_MEAN, 1 - _LEAST_MEAN)
        level = np.log(level / (1 - level) if binary else level)
        ones = np.ones((1, 1, shares.shape[2]))
        start = level * fitted_by(columns[:, None], absorbed := Absorbed.of(levels, ones), ones)
        if offset is not None:
            start = start + offset - fitted_by(columns[:, None], absorbed, offset)
    predictor, active = start.copy(), np.flatnonzero(present.any(axis=(1, 2)))
    means = _means_of(predictor, present)
    for _ in range(_MAX_ITER):
        if not len(active):
            break
        mean, level, own = means[active], predictor[active], columns if len(columns) == 1 else columns[active]
        step = _scoring_step(own, levels, shares[active], weights[active], mean, mean * (1 - mean) if binary else mean)
        step *= present[active]
        # The quasi-likelihood is flat far out, where a long step would not come back.
        step /= np.maximum((np.abs(step) / (2 + np.abs(level) / 2)).max(axis=(1, 2), keepdims=True), 1)
        predictor[active] = level + step
        means[active] = ahead = _means_of(level + step, present[active])
        active = active[(np.abs(ahead - mean) > tolerance[active]).any(axis=(1, 2))]
    return Means(means, predictor)


def _is_constant(columns: Array) -> Array:
    """But for rounding."""
    return np.ptp(columns, axis=1) <= 1e-13 * np.abs(columns[:, 0])


def _spans_constant(columns: Array) -> bool:
    if (_is_constant(columns) & (columns[:, 0] != 0)).any():
        return True
    ones = np.ones(columns.shape[1])
    return bool(np.abs(ones - fitted_by(columns, None, ones)).max() < 1e-8)


def _means_of(predictor: Array, present: Array) -> Array:
    means = expit(predictor) if predictor.shape[1] == 1 else softmax(np.where(present, predictor, -1 / TINY), axis=1)
    return means.clip(_LEAST_MEAN, 1 - _LEAST_MEAN)


def _scoring_step(
    columns: Array, levels: Labels | None, shares: Array, weights: Array, means: Array, variance: Array
) -> Array:
    root = np.sqrt(weights * variance)
    fitted = fitted_by(
        columns[:, None] * root[:, :, None], Absorbed.of(levels, root), root * (shares - means) / variance
    )
    return fitted / (root + (root == 0))
