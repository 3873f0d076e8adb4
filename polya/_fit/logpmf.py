"""The log probability of each row under a fit."""

import numpy as np
import pandas as pd

from polya._data.counts import Counts
from polya._distributions import mass
from polya._estimation.table_estimate import TableEstimate
from polya._numerics.types import Array
from polya._tallies.block import Block


def logpmf(fitted: TableEstimate, counts: Counts) -> pd.Series:
    fitted.require("A probability", "multinomial", "all-or-none", "unidentified")
    unknown = np.isnan(fitted.theta)
    values = np.empty(len(counts.table.index))
    for rows, block, _ in counts.checked_blocks():
        if unknown and np.count_nonzero(fitted.proportions) > 1 and (block.totals > 1).any():
            fitted.require("The probability of a row with a total above 1")
        values[rows] = block_logpmf(block, fitted.proportions, np.inf if unknown else fitted.concentration)
    return pd.Series(values, index=counts.table.index, name="logpmf", copy=False)


def block_logpmf(block: Block, proportions: Array, concentration: float) -> Array:
    if block.row is None:
        return mass.logpmf(block.counts.T, block.totals, proportions, concentration)
    return mass.sparse_logpmf(block.row, block.categories, block.counts, block.totals, proportions, concentration)
