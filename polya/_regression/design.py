"""A design matrix in an orthonormal basis, so that no covariate needs scaling."""

from typing import Any, NamedTuple

import numpy as np

from polya._numerics.types import Array

# A column with less than this fraction of its length outside the earlier columns is a combination of them.
_COLLINEAR = 1e-11
_CELLS_AT_ONCE = 2**16


class Design(NamedTuple):
    """`basis` has rows of weighted mean square 1, and `to_terms` takes its coefficients to those of the terms."""

    basis: Array  # (terms, rows)
    to_terms: Array  # (terms, terms)
    triangle: Array  # its inverse

    @classmethod
    def of(cls, matrix: Array, weights: Array | None) -> "Design":
        """`matrix` is (rows, terms). Raises `Collinear`."""
        fractions = np.full(len(matrix), 1 / len(matrix)) if weights is None else weights / weights.sum()
        triangle = _triangle(matrix, np.sqrt(fractions))
        _require_full_rank(triangle)
        to_terms = np.linalg.inv(triangle)
        return cls(to_terms.T @ matrix.T, to_terms, triangle)


class Collinear(Exception):
    """Column `args[0]` is a combination of the earlier columns `args[1]`."""


def _triangle(matrix: Array, roots: Array) -> Array:
    """R of the weighted matrix's QR factors, a block of rows at a time."""
    width = matrix.shape[1]
    triangle: Any = np.zeros((width, width))
    step = max(_CELLS_AT_ONCE // max(width, 1), 8 * width)
    for start in range(0, len(matrix) if width else 0, step):
        rows = slice(start, start + step)
        triangle = np.linalg.qr(np.concatenate([triangle.T, matrix[rows].T * roots[rows]], axis=1).T, mode="r")
    return triangle


def _require_full_rank(triangle: Array) -> None:
    sizes = np.hypot.reduce(triangle, axis=0) if len(triangle) else np.zeros(0)
    dependent = np.abs(np.diag(triangle)) <= _COLLINEAR * sizes
    if dependent.any():
        column = int(dependent.argmax())
        parts = np.linalg.solve(triangle[:column, :column], triangle[:column, column]) * sizes[:column]
        raise Collinear(column, np.flatnonzero(np.abs(parts) > 1e-7 * sizes[column]).tolist())
