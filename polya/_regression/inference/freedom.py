"""The leverage correction and the degrees of freedom of any estimate, from sums over the design that hold no row.

Take coordinates in which the weighted design is orthonormal, and let M be one unit's part of its identity. For an
estimate along the unit vector y, the sandwich is expected to be 1 − yᵀ(Σ M²)y of the variance, which is its *freedom*.
Its degrees of freedom are that over Σ (yᵀMy)². For the mean of m equal units these give the usual variance and m − 1.
This is Bell and McCaffrey's (2002) correction as one factor, in place of one for each unit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from polya._inference.weights import NO_RESIDUAL
from polya._numerics.least_squares import Partition, column_squares, dot
from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns
from polya._regression.fitting.information import row_slices

# Past this many operations, the degrees of freedom are a lower bound that costs less.
_MOST_OPERATIONS = 2 * 10**9
# Beside the largest. The root of a smaller weight would be lost in rounding.
_LEAST_WEIGHT = 1e-26
# A group of one row or cluster counts so many times in Σ M², which leaves no freedom to an estimate that rests on it.
_LONE = 1e6


class LeastSquares(NamedTuple):
    """The inverse information of a design, under one set of weights."""

    whiten: Array  # (P, P), of the dense columns
    centres: Array  # (L, P): their weighted means in each absorbed level
    level_variance: Array  # (L,)

    @classmethod
    def of(cls, x: Columns, weights: Array) -> "LeastSquares":
        weights = np.maximum(weights, _LEAST_WEIGHT * weights.max() + 1e-100)
        fit = cls(np.eye(len(x.dense)), np.zeros((0, len(x.dense))), np.zeros(0))
        if x.codes is not None:
            sums = x.level_sums(weights[None])[0]
            fit = fit._replace(centres=(x.level_sums(x.dense * weights) / sums).T, level_variance=1 / sums)
        centred = fit.whitened(x.dense.T, x.indicators())[0]
        return fit._replace(whiten=np.linalg.inv(np.linalg.qr(centred * np.sqrt(weights)[:, None], mode="r")))

    def whitened(self, dense: Array, levels: Any) -> tuple[Array, Any, Array]:
        """For (n, P) and perhaps sparse (n, L) loadings: their coordinates, the levels' variances, and the total."""
        if not len(self.centres):
            y = dense @ self.whiten
            return y, None, dot(y, y)
        y = (dense - levels @ self.centres) @ self.whiten
        parts = levels**2 * self.level_variance
        return y, parts, dot(y, y) + parts.sum(axis=1)


class Freedom(NamedTuple):
    fit: LeastSquares
    missed: Array  # (P, P): the sum of M², which is the variance that the residuals miss
    level_squares: Array  # (L,): the same for each absorbed level
    fourth: Array | None  # a root of the sum of M ⊗ M, over the entries of a triangle

    @classmethod
    def of(
        cls, x: Columns, weights: Array, frequency: Array, clusters: Partition | None, lone: list[Partition]
    ) -> "Freedom":
        """`weights` are of rows with all their copies. Each of `lone` has groups of one cluster, after code 0."""
        fit = LeastSquares.of(x, weights)
        basis = fit.whitened(x.dense.T, x.indicators())[0].T * np.sqrt(weights)
        size, rows = basis.shape
        unit = np.sqrt(weights * np.append(fit.level_variance, 0)[0 if x.codes is None else x.codes])

        def by_unit(values: Array, units: Partition | None = clusters) -> Array:
            """Without clusters, each copy of a row is a unit."""
            return values / np.sqrt(frequency) if units is None else units.sums(values[None])[0]

        if clusters is None:
            alone = basis[:, column_squares(basis) + unit**2 > frequency * (1 - NO_RESIDUAL)]
            missed = (basis * column_squares(basis) / frequency) @ basis.T + _LONE * alone @ alone.T
        else:
            missed = sum((part @ part.T for part in (by_unit(basis * own) for own in basis)), np.zeros((size, size)))
        for groups in lone if size else ():
            # The directions that a group has to itself are those in which its leverage is 1.
            values, vectors = np.linalg.eigh(np.array([by_unit(basis * own, groups) for own in basis]).T[1:])
            alone = vectors.swapaxes(1, 2)[values > 1 - NO_RESIDUAL]
            missed += _LONE * alone.T @ alone

        level_squares: Array = np.zeros(0)
        if x.levels is not None:
            cells, _, level = (None, None, x.levels.codes.ravel()) if clusters is None else clusters.crossed(x.levels)
            loadings = by_unit(basis * unit, cells)
            missed += loadings @ loadings.T
            level_squares = np.bincount(level, by_unit(unit[None] ** 2, cells)[0] ** 2, x.n_levels + 1)[:-1]
            level_squares[level_squares > 1 - NO_RESIDUAL] = _LONE

        return cls(fit, missed, level_squares, root_of_fourth(basis, by_unit, clusters.size if clusters else rows))

    def of_functions(self, dense: Array, levels: Any) -> tuple[Array, Array]:
        """The freedom of each function of these loadings, which is NaN if it has none, and its degrees of freedom."""
        y, parts, variance = self.fit.whitened(dense, levels)
        y /= np.sqrt(variance + TINY)[:, None]
        missed = dot(y @ self.missed, y)
        # By the Cauchy-Schwarz inequality, the squared shares sum to no more than what the residuals miss.
        squares = missed.copy()
        left, right = np.triu_indices(y.shape[1])
        for rows in row_slices(len(y), len(left)) if self.fourth is not None else ():
            squares[rows] = (((y[rows, left] * y[rows, right]) @ self.fourth) ** 2).sum(axis=1)
        if parts is not None:
            parts = parts * (1 / (variance + TINY))[:, None]
            missed += parts @ self.level_squares
            squares += parts**2 @ self.level_squares
        freedom = np.where(missed < 1 - 1e-6, 1 - missed, np.nan)
        return freedom, np.maximum(freedom / (squares + 1e-100), 1)


def root_of_fourth(basis: Array, by_unit: Callable[[Array], Array], units: int) -> Array | None:
    """`Freedom.fourth`, from the (P, rows) coordinates. It is None where it would cost too much."""
    left, right = np.triu_indices(len(basis))
    if len(left) * max(units * min(units, len(left)), 50 * basis.shape[1]) > _MOST_OPERATIONS:
        return None
    fourth = np.transpose(np.linalg.qr(by_unit(basis[left] * basis[right]).T, mode="r"))
    return fourth * np.where(left == right, 1, 2)[:, None]
