"""How many rows have a category's share in each of some bins: as seen, and as a law expects."""

from typing import NamedTuple

import numpy as np

from polya._blocks import slices
from polya._diagnostics.exceedance import exceedance, least_counts
from polya._numerics.least_squares import dot
from polya._numerics.types import Array
from polya._tallies.block import distinct

_TAILS_AT_ONCE = 2**17


class RowTotals(NamedTuple):
    """The distinct totals of a table, and the rows with each."""

    totals: Array
    weights: Array


def bins_of(counts: Array, totals: Array, edges: Array) -> Array:
    """Bin i holds shares above edge i − 1, up to edge i. `totals` broadcasts with `counts`."""
    # Whole numbers in the narrowest type compare several times as fast.
    kind = np.min_scalar_type(int(totals.max()) + 1)
    distinct_totals, total = distinct(totals)
    bins = np.zeros(counts.shape, np.min_scalar_type(len(edges)))
    counts = counts.astype(kind, order="C")
    for least in least_counts(edges, distinct_totals).clip(0, totals.max() + 1).astype(kind):
        bins += counts >= least[total]
    return bins


def observed_rows(counts: Array, totals: Array, weights: Array | None, edges: Array) -> Array:
    return np.bincount(bins_of(counts, totals, edges), weights, len(edges) + 1)


def expected_rows(rows: RowTotals, edges: Array, p: float, q: float, concentration: float) -> Array:
    above = np.zeros(len(edges))
    for some in slices(len(edges), _TAILS_AT_ONCE // len(rows.totals)):
        above[some] = dot(exceedance(edges[some], rows.totals, p, q, concentration), rows.weights)
    return np.maximum(-np.diff(above, prepend=rows.weights.sum(), append=0), 0)
