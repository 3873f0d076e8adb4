"""Repeated cases, so that a slow function sees each only once."""

import numpy as np

from polya._numerics.types import Array


def distinct_columns(values: Array) -> tuple[Array, Array]:
    """One of each, and which of those every column is, by a hash of 64 bits."""
    hashes = np.zeros(values.shape[1], np.uint64)
    for row in np.ascontiguousarray(values, float).view(np.uint64):
        hashes ^= row
        # Whole numbers differ only in a float's high bits, which a product alone would not spread downward.
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    which = np.unique(hashes, return_inverse=True)[1]
    example = np.empty(which.max(initial=-1) + 1, np.intp)
    example[which] = np.arange(len(which))
    return example, which
