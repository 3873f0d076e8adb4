"""The log probability of each row under a fit."""

import numpy as np

from polya._data.counts import MOST_DENSE_CELLS, Counts
from polya._distributions import mass
from polya._estimation.scales import concentration_of
from polya._numerics.types import Array
from polya._tallies.block import Block


def logpmf_by_group(proportions: Array, theta: Array, counts: Counts) -> Array:
    """(G, rows), under (G, K) proportions. NaN where a group has no counts, or a row needs a rho that is unknown."""
    shape = len(theta), len(counts.table.index)
    if len(theta) > 1 and shape[0] * shape[1] > MOST_DENSE_CELLS:
        raise ValueError(
            f"{shape[1]:,} rows by {shape[0]:,} groups is over the limit of {MOST_DENSE_CELLS:,} "
            "values. Pass some of the rows at a time."
        )
    values = np.full(shape, np.nan)
    concentration = concentration_of(np.nan_to_num(theta, posinf=np.inf))
    unknown = np.isnan(theta) & (np.count_nonzero(proportions, axis=1) > 1)

    def fill(rows: slice, block: Block, _: object) -> None:
        for group in np.flatnonzero(~np.isnan(proportions[:, 0])):
            values[group, rows] = block_logpmf(block, proportions[group], concentration[group])
        values[unknown, rows] += np.where(block.totals > 1, np.nan, 0)

    counts.map_whole(fill)
    return values


def block_logpmf(block: Block, proportions: Array, concentration: float) -> Array:
    if block.row is None:
        return mass.logpmf(block.counts.T, block.totals, proportions, concentration)
    return mass.sparse_logpmf(block.row, block.categories, block.counts, block.totals, proportions, concentration)
