"""How many rows have a category's share in each of some bins: as seen, and as a law expects."""

from typing import NamedTuple

import numpy as np

from polya._blocks import slices
from polya._diagnostics.exceedance import exceedance
from polya._numerics.least_squares import dot
from polya._numerics.types import Array

_TAILS_AT_ONCE = 2**17


class RowTotals(NamedTuple):
    """The distinct totals of a table, and the rows with each."""

    totals: Array
    weights: Array

    @property
    def nobs(self) -> float:
        return self.weights.sum()


def observed_rows(counts: Array, totals: Array, weights: Array | None, edges: Array) -> Array:
    """(..., bins), from counts (..., rows). Bin i holds shares above edge i − 1, up to edge i."""
    totals = totals.astype(float)
    counts = counts.astype(float)
    beyond = (counts > edge * totals for edge in (-1, *edges, 2))
    above = np.stack([rows.sum(axis=-1) if weights is None else dot(rows, weights) for rows in beyond], axis=-1)
    return above[..., :-1] - above[..., 1:]


def expected_rows(rows: RowTotals, edges: Array, p: float, q: float, concentration: float) -> Array:
    above = np.zeros(len(edges))
    for some in slices(len(edges), _TAILS_AT_ONCE // len(rows.totals)):
        above[some] = dot(exceedance(edges[some], rows.totals, p, q, concentration), rows.weights)
    return np.maximum(-np.diff(above, prepend=rows.nobs, append=0), 0)
