"""A design matrix in an orthogonal basis, so that no covariate needs scaling.

A factor of many levels is *absorbed*, as in fixest (Bergé 2018): each row has the code of its level, and the other
columns are centred within the levels.
"""

from typing import Any, NamedTuple

import numpy as np

from polya._blocks import slices
from polya._numerics.least_squares import Partition
from polya._numerics.products import thin_product
from polya._numerics.types import Array

MOST_COEFFICIENTS = 5 * 10**6
MOST_DENSE_COLUMNS = 5000
MOST_DESIGN_CELLS = 3 * 10**8
# A column with less than this fraction of its length outside the earlier columns is a combination of them.
_COLLINEAR = 1e-11
_CELLS_AT_ONCE = 2**16


class Columns(NamedTuple):
    """P dense columns, followed by an indicator for each of L absorbed levels."""

    dense: Array  # (P, rows)
    codes: Array | None = None  # each row's level, and L for one that has no indicator
    n_levels: int = 0
    random: Array | None = None  # (F, rows): each row's level of each random factor. They have no columns

    @property
    def width(self) -> int:
        return len(self.dense) + self.n_levels

    @property
    def levels(self) -> Partition | None:
        return None if self.codes is None else Partition(self.codes[None, None], self.n_levels + 1)

    def rows(self, rows: slice | Array) -> "Columns":
        codes, random = (None if part is None else part[..., rows] for part in (self.codes, self.random))
        return Columns(self.dense[:, rows], codes, self.n_levels, random)

    def times(self, coefficients: Array) -> Array:
        """(..., P + L) to (..., rows)."""
        size = len(self.dense)
        dense = coefficients[..., :size]
        product = thin_product(dense, self.dense) if dense.ndim == 2 else dense @ self.dense
        if self.codes is not None:
            product += coefficients[..., size + self.codes % self.n_levels] * (self.codes < self.n_levels)
        return product

    def sums(self, values: Array) -> Array:
        """(k, rows) to (k, P + L): the transpose of `times`."""
        dense = thin_product(values, self.dense.T)
        return dense if self.codes is None else np.hstack([dense, self.level_sums(values)])

    def level_sums(self, values: Array) -> Array:
        """(k, rows) to (k, L)."""
        assert self.levels is not None
        return self.levels.sums(values[None])[0, :, :-1]

    def indicators(self) -> Any:
        """Sparse (rows, L), or None."""
        if self.codes is None:
            return None
        from scipy.sparse import csr_array

        rows = np.flatnonzero(self.codes < self.n_levels)
        return csr_array((np.ones(len(rows)), (rows, self.codes[rows])), shape=(len(self.codes), self.n_levels))


class Scaling(NamedTuple):
    """Between the terms of a formula and the basis of its design."""

    to_terms: Array  # (P, P): takes coefficients of the basis to those of the dense terms
    centres: Array  # (P, L): the dense terms' means in each absorbed level

    def basis(self, columns: Columns) -> Columns:
        dense = columns.dense
        if columns.codes is not None:
            dense = dense - np.pad(self.centres, ((0, 0), (0, 1)))[:, columns.codes]
        return columns._replace(dense=self.to_terms.T @ dense)

    @property
    def terms(self) -> Columns:
        """A row for each term, whose predictor is that term's coefficient."""
        size, levels = self.centres.shape
        dense = np.hstack([self.to_terms.T, -self.to_terms.T @ self.centres])
        return Columns(dense, np.append(np.full(size, levels), np.arange(levels)) if levels else None, levels)


class Design(NamedTuple):
    """The rows of `basis` are orthogonal to each other and to the absorbed levels, under the weights `fractions`."""

    terms: Columns  # the formula's own
    columns: Columns  # in the basis
    scaling: Scaling
    fractions: Array

    @classmethod
    def of(cls, columns: Columns, weights: Array | None) -> "Design":
        """Raises `Collinear`."""
        (size, rows), dense = columns.dense.shape, columns.dense
        fractions = np.full(rows, 1 / rows) if weights is None else weights / weights.sum()
        centres, between = np.zeros((size, 0)), np.zeros(size)
        if columns.codes is not None:
            shares = columns.level_sums(fractions[None])
            if not shares.all():
                raise Collinear(size + int(shares.argmin()), [], False)
            centres = columns.level_sums(dense * fractions) / shares
            between = np.hypot.reduce(centres * np.sqrt(shares), axis=1)
            dense = Scaling(np.eye(size), centres).basis(columns).dense
        triangle = _triangle(dense.T, np.sqrt(fractions))
        _require_full_rank(triangle, between)
        if columns.codes is not None and size:
            # What is left of the intercept marks the first level, which should have the same scale as the others.
            triangle *= np.abs(np.linalg.solve(triangle.T, dense)).max(axis=1)[:, None]
        to_terms = np.linalg.inv(triangle)
        in_basis = columns._replace(dense=thin_product(to_terms.T, dense))
        return cls(columns, in_basis, Scaling(to_terms, centres), fractions)

    @property
    def basis(self) -> Array:
        """(P, rows). Without absorbed levels, each has a weighted mean square of 1."""
        return self.columns.dense

    @property
    def to_terms(self) -> Array:
        return self.scaling.to_terms

    def nearest(self, predictors: Array) -> Array:
        """The (k, P + L) coefficients that come nearest to (k, rows) predictors."""
        sums = self.columns.sums(predictors * self.fractions)
        if self.columns.codes is None:
            return sums
        return sums / self.columns._replace(dense=self.basis**2).sums(self.fractions[None])

    @property
    def constant(self) -> Array:
        return self.nearest(np.ones((1, len(self.fractions))))[0]

    @property
    def is_constant(self) -> bool:
        return self.columns.width == 1 and bool(np.ptp(self.basis) < 1e-9)


class Collinear(Exception):
    """Column `args[0]` is a combination of the earlier columns `args[1]` and, if `args[2]`, of the absorbed levels."""


def require_room(what: str, columns: int, rows: int, copies: int) -> None:
    if columns > MOST_DENSE_COLUMNS or columns * copies > MOST_COEFFICIENTS or columns * rows > MOST_DESIGN_CELLS:
        raise ValueError(
            f"The model is too large: {what} needs about {columns:,} columns, for {rows:,} rows and "
            f"{columns * copies:,} coefficients. The limits are {MOST_DENSE_COLUMNS:,} columns, {MOST_COEFFICIENTS:,} "
            f"coefficients and {MOST_DESIGN_CELLS:,} rows × columns. Merge rare levels or categories, or see fit_by."
        )


def _triangle(matrix: Array, roots: Array) -> Array:
    """R of the weighted matrix's QR factors, a block of rows at a time."""
    width = matrix.shape[1]
    triangle: Any = np.zeros((width, width))
    for rows in slices(len(matrix), max(_CELLS_AT_ONCE // width, 8 * width)) if width else ():
        triangle = np.linalg.qr(np.concatenate([triangle.T, matrix[rows].T * roots[rows]], axis=1).T, mode="r")
    return triangle


def _require_full_rank(triangle: Array, between: Array) -> None:
    """`between` is the length that centring within levels took from each column."""
    sizes = np.hypot(np.hypot.reduce(triangle, axis=0, initial=0), between)
    dependent = np.abs(np.diag(triangle)) <= _COLLINEAR * sizes
    if dependent.any():
        column = int(dependent.argmax())
        parts = np.linalg.solve(triangle[:column, :column], triangle[:column, column]) * sizes[:column]
        raise Collinear(column, np.flatnonzero(np.abs(parts) > 1e-7 * sizes[column]).tolist(), bool(between[column]))
