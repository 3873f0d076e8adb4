"""Henderson's (1975) equations for the levels' effects, in the standardised form of lme4 (Bates et al. 2015).

With each effect in units of its factor's standard deviation, the matrix is I + ΛZᵀWZΛ, which stays regular where a
standard deviation is 0. The factor with the most levels is absorbed: its block is diagonal, so only the levels of the
others are solved for together. Rows that share all their levels are one *cell*.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from polya._numerics.types import Array
from polya._regression.fitting.design import Columns

# A matrix of fewer entries costs less dense than sparse.
_FEW_ENTRIES = 2**16


class Levels(NamedTuple):
    """The levels of all F factors are numbered together, those of the largest factor first."""

    codes: Array  # (F, n): each one's level of each factor. `size` stands for a level that the fit never saw
    factor: Array  # (size,): each level's factor

    @classmethod
    def of(cls, x: Columns, factor: Array) -> "Levels":
        assert x.random is not None
        return cls(x.random, factor)

    @property
    def size(self) -> int:
        return len(self.factor)

    @property
    def are_new(self) -> Array:
        return self.codes == self.size

    def by_factor(self, values: Array) -> Array:
        """(..., size) to (..., F, n), with 0 for a new level."""
        return np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1).take(self.codes, axis=-1)

    def times(self, effects: Array) -> Array:
        """(..., size) to (..., n)."""
        return self.by_factor(effects).sum(axis=-2)

    def sums(self, values: Array) -> Array:
        """(k, n) to (k, size): the transpose of `times`."""
        sums = np.zeros((len(values), self.size + 1))
        for k, codes in product(range(len(values)), self.codes):
            sums[k] += np.bincount(codes, values[k], self.size + 1)
        return sums[:, :-1]

    def cells(self) -> tuple["Levels", Array]:
        """The distinct sets of levels, and each row's."""
        cell = np.zeros(self.codes.shape[1], np.intp)
        for codes in self.codes:
            _, first, cell = np.unique(cell * self.size + codes, return_index=True, return_inverse=True)
        return self._replace(codes=self.codes[:, first]), cell


@dataclass(frozen=True, eq=False)
class Equations:
    cells: Levels
    weights: Array  # (cells,): the information in each one's log odds
    std: Array  # (F,)

    @cached_property
    def scale(self) -> Array:
        """(levels,): from standardised effects to log odds."""
        return self.std[self.cells.factor]

    def factorise(self) -> float:
        """Gives the log determinant. Raises `LinAlgError` unless the matrix is positive definite."""
        root, _, cholesky = self._factors
        return 2 * float(np.log(root).sum() + np.log(np.diag(cholesky)).sum())

    def solve(self, values: Array) -> Array:
        """For (k, levels)."""
        root, cross, cholesky = self._factors
        own = values[:, : len(root)] / root
        others = values[:, len(root) :].T - cross.T @ own.T
        if others.size:
            others = cho_solve((cholesky, True), others, check_finite=False)
        return np.hstack([(own - (cross @ others).T) / root, others.T])

    @cached_property
    def shrinkage(self) -> Array:
        """(levels,): the inverse's diagonal, which is the part of each effect's variance that the data leave."""
        root, cross, _ = self._factors
        inverse, mixed = self._inverse
        return np.append((1 + (cross * mixed).sum(axis=1)) / root**2, np.diag(inverse))

    def variance(self, rows: Levels) -> Array:
        """(n,): of the sum of each one's effects. A new level adds nothing."""
        root = self._factors[0]
        inverse, mixed = self._inverse
        scale = rows.by_factor(self.scale)
        first, others = rows.codes[0] % len(root), (rows.codes[1:] - len(root)) % max(len(inverse), 1)
        variance = scale[0] ** 2 * self.shrinkage[first]
        variance -= 2 * scale[0] / root[first] * (scale[1:] * mixed[first, others]).sum(axis=0)
        return variance + (scale[1:] * scale[1:, None] * inverse[others, others[:, None]]).sum(axis=(0, 1))

    @cached_property
    def _factors(self) -> tuple[Array, Any, Array]:
        """The Cholesky factor, by blocks: (L,) of the absorbed levels, (L, M) across, and (M, M) of the others."""
        count = int(self.cells.factor.searchsorted(1))
        width = self.cells.size - count
        first, others = self.cells.codes[0], self.cells.codes[1:] - count
        diagonal = 1 + self.std[0] ** 2 * np.bincount(first, self.weights, count)
        if not diagonal.min() > 0:
            raise np.linalg.LinAlgError
        root = np.sqrt(diagonal)
        values = (self.std[0] * self.std[1:, None] * self.weights / root[first]).ravel()
        places = np.broadcast_to(first, others.shape).ravel(), others.ravel()
        corner = np.eye(width)
        for (one, std), (other, other_std) in product(zip(others, self.std[1:], strict=True), repeat=2):
            np.add.at(corner, (one, other), std * other_std * self.weights)
        if count * width <= _FEW_ENTRIES:
            cross: Any = np.bincount(places[0] * width + places[1], values, count * width).reshape(count, width)
        else:
            from scipy.sparse import csr_array

            cross = csr_array((values, places), shape=(count, width))
        corner -= cross.T @ cross
        return root, cross, cho_factor(corner, lower=True, check_finite=False)[0] if width else corner

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        """Its block of the other levels, and the factor's block across times that."""
        _, cross, cholesky = self._factors
        inverse = cho_solve((cholesky, True), np.eye(len(cholesky)), check_finite=False) if len(cholesky) else cholesky
        return inverse, cross @ inverse
