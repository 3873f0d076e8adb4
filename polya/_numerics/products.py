"""Matrix products that stay on one core.

BLAS shares a large product among threads of its own, which then spin while they wait for the next. They would take
the cores from ours, and a thin product gains nothing from them. So it is handed over in pieces that are too small.
"""

from functools import reduce

import numpy as np

from polya._blocks import slices
from polya._numerics.types import Array

# OpenBLAS uses one thread for up to this many multiplications, in a product of matrices and in one with a vector.
_ONE_CORE, _ONE_DOT = 2**18, 10_000
_LEAST_PIECE = 16


def thin_product(a: Array, b: Array) -> Array:
    """`a @ b` for two matrices, cut along the longest of the three dimensions."""
    (rows, inner), columns = a.shape, b.shape[1]
    if (work := rows * inner * columns) <= _ONE_DOT:
        return a.dot(b)
    if 1 in (rows, inner, columns):
        return np.einsum("ik,kj->ij", a, b)
    length = max(rows, inner, columns)
    size = _ONE_CORE * length // work
    if size >= length or size < _LEAST_PIECE:
        return a.dot(b)
    parts = slices(length, size)
    if length == inner:
        return reduce(np.add, (a[:, part] @ b[part] for part in parts))
    result = np.empty((rows, columns))
    for part in parts:
        if length == rows:
            np.matmul(a[part], b, out=result[part])
        else:
            np.matmul(a, b[:, part], out=result[:, part])
    return result
