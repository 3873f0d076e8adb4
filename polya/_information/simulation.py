"""Tallies of simulated tables, many at a time."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import comb

from polya._blocks import slices
from polya._distributions import mass, sampling
from polya._estimation.scales import concentration_of
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies, add, tally

_CELLS_AT_ONCE = 2**20
_LIST_FROM_ROWS = 32


def simulate(
    rng: np.random.Generator,
    proportions: Array,
    theta: float,
    totals: Array,
    rows: Array,
    replicates: int,
    squares: bool = False,
) -> Iterator[Tallies]:
    """Tables with a whole number of `rows` for each of the distinct `totals`, one a group, in bounded batches.

    Where a total has fewer possible outcomes than rows, it is quicker to draw how often each outcome occurs.
    """
    width = len(proportions)
    concentration = concentration_of(theta)
    possible = comb(totals + (width - 1.0), width - 1)
    listed = (rows >= _LIST_FROM_ROWS) & (possible <= np.minimum(rows, _CELLS_AT_ONCE / width))
    outcomes = [_outcomes(int(n), width) for n in totals[listed]]
    masses = [np.exp(mass.logpmf(x, x.sum(axis=1), proportions, concentration)) for x in outcomes]
    ends = np.cumsum(rows[~listed])
    drawn = int(rows[~listed].sum())
    batch = _CELLS_AT_ONCE // (width * (drawn + sum(map(len, outcomes))))

    def pieces(count: int) -> Iterator[Tallies]:
        for x, chances, times in zip(outcomes, masses, rows[listed], strict=True):
            weights = rng.multinomial(times, chances / chances.sum(), count)
            yield tally_tables(np.broadcast_to(x, (count, *x.shape)), weights.ravel().astype(float), squares)
        for part in slices(drawn, _CELLS_AT_ONCE // width) if drawn else ():
            n = totals[~listed][np.searchsorted(ends, np.arange(part.start, part.stop), side="right")]
            counts = sampling.dirichlet_multinomial(rng, n, proportions, concentration, (count, len(n)))
            yield tally_tables(counts, None, squares)

    for tables in slices(replicates, batch):
        yield add(pieces(tables.stop - tables.start))


def tally_tables(counts: Array, weights: Array | None = None, squares: bool = False) -> Tallies:
    """One group for each of (tables, rows, K) counts."""
    tables, rows, width = counts.shape
    columns = np.ascontiguousarray(np.moveaxis(counts, 2, 0)).reshape(width, -1)
    block = Block(width, columns, np.add.reduce(columns))
    return tally(block, weights, np.repeat(np.arange(tables), rows), tables, squares)


def _outcomes(n: int, width: int) -> Array:
    """Every row with this total, (outcomes, K), by stars and bars."""
    bars = np.array(list(combinations(range(n + width - 1), width - 1)))
    return np.diff(bars, axis=1, prepend=-1, append=n + width - 1) - 1
