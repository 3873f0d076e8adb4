"""How many rows have a category's share in each of some bins: as seen, and as a law expects."""

from typing import NamedTuple

import numpy as np

from polya._distributions import tails
from polya._numerics.types import Array

_TAILS_AT_ONCE = 2**18


class Rows(NamedTuple):
    """The distinct totals of a table, and the rows with each."""

    totals: Array
    weights: Array


def least_counts(edges: Array, totals: Array) -> Array:
    """(edges, ...): the least count whose share of each total is above each edge."""
    return np.floor(np.multiply.outer(edges, totals)) + 1


def bins_of(counts: Array, totals: Array, edges: Array) -> Array:
    """Bin i holds shares above edge i − 1, up to edge i. `totals` broadcasts with `counts`."""
    bins = np.zeros(counts.shape, np.intp)
    for least in least_counts(edges, totals):
        bins += counts >= least
    return bins


def observed_rows(counts: Array, totals: Array, weights: Array | None, edges: Array) -> Array:
    return np.bincount(bins_of(counts, totals, edges), weights, len(edges) + 1)


def expected_rows(rows: Rows, edges: Array, p: float, q: float, concentration: float) -> Array:
    above = np.zeros(len(edges))
    step = max(_TAILS_AT_ONCE // max(len(edges), 1), 1)
    for start in range(0, len(rows.totals), step):
        totals, weights = (part[start : start + step] for part in rows)
        above += np.exp(tails.log_at_least(least_counts(edges, totals), totals, p, q, concentration)) @ weights
    return np.maximum(-np.diff(above, prepend=rows.weights.sum(), append=0), 0)
