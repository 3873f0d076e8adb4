"""The log mass of the Dirichlet-multinomial.

Only the ratios of `proportions` count here. Passing alpha itself saves a rounding, which
matters from totals of about 1e8. `concentration` is inf for rho = 0 and 0 for rho = 1.

Where log gammas would cancel, the mass takes the saddle-point form of Loader (2000).
"""

import numpy as np
from scipy.special import gammaln

from polya._blocks import slices
from polya._numerics.special import HALF_LOG_TWO_PI, deviance, stirling_remainder
from polya._numerics.types import Array
from polya._tallies.block import distinct

_BLOCK_CELLS = 16_384
_TABLE_BLOCK_ROWS = 8_192
_TABLE_FROM_ROWS = 512
_MOST_TABULATED = 64
# A quick formula is trusted while its terms are at most this many times the size of its answer.
_MOST_CANCELLATION = 400.0
# Stands in for inf: the mass differs from the multinomial's by about n² / alpha.
_HUGE_CONCENTRATION = 1e300


def logpmf(counts: Array, totals: Array, proportions: Array, concentration: Array | float) -> Array:
    """The log mass of each row, given its own total.

    `counts` (..., K), in any memory order, has the row sums `totals` (...). The rows broadcast
    with `proportions` (..., K) and `concentration` (...).
    """
    concentration = np.asarray(concentration)
    with np.errstate(all="ignore"):
        quick = _by_tables if _suits_tables(counts, proportions, concentration) else _by_log_gamma
        value, trusted = quick(counts, totals, proportions, concentration)
        if np.count_nonzero(trusted) < trusted.size:
            _redo_exactly(value, ~trusted, counts, totals, proportions, concentration)
    return value


def sparse_logpmf(
    rows: Array, columns: Array, values: Array, totals: Array, proportions: Array, concentration: float
) -> Array:
    """`logpmf` under one set of parameters, from the entries that are not zero.

    `rows`, `columns` and `values` are (entries,), in any order but with no cell twice.
    `totals` is (rows,) and `proportions` (K,).
    """
    with np.errstate(all="ignore"):
        alpha = proportions * (concentration / proportions.sum())
        # Most of a sparse table's counts are small, and a long table has each many times.
        depth = min(1 + len(values) // (8 * len(alpha)), _MOST_TABULATED)
        table = np.append(np.log(alpha), _log_ways(alpha, np.arange(2, depth + 1)[:, None]))
        terms = table.take((np.minimum(values, depth) - 1) * len(alpha) + columns)
        more = np.flatnonzero(values > depth)
        terms[more] = _log_ways(alpha[columns[more]], values[more])
        value = np.bincount(rows, terms, len(totals)) - _log_ways(concentration, totals)
    if (redo := ~_is_trusted(value, gammaln(concentration + totals))).any():
        entries = redo[rows]
        own = (redo.cumsum() - 1)[rows[entries]], columns[entries], values[entries]
        value[redo] = _sparse_exactly(*own, totals[redo], proportions, concentration)
    return value


def _sparse_exactly(
    rows: Array, columns: Array, values: Array, totals: Array, proportions: Array, concentration: float
) -> Array:
    whole, strength = proportions.sum(), np.full(1, concentration, dtype=float)
    terms = np.empty(len(values))
    with np.errstate(all="ignore"):
        for part in slices(len(values), _BLOCK_CELLS):
            terms[part] = _log_factor(values[part], proportions[columns[part]], whole, strength, totals[rows[part]])
        absent = _absent_share(rows, columns, proportions, len(totals))
        value = _log_factor(np.zeros(1), absent, whole, strength, totals) - _log_divisor(totals, strength)
    return np.minimum(value + np.bincount(rows, terms, len(totals)), 0.0)


def pair_logpmf(x: Array, rest: Array, n: Array, p: Array, q: Array, concentration: Array) -> Array:
    """The beta-binomial's log mass at real `x`, with `rest` = n − x. All broadcast, in one or more axes."""
    with np.errstate(all="ignore"):
        whole = p + q
        value = _log_factor(x, p, whole, concentration, n) + _log_factor(rest, q, whole, concentration, n)
        return np.minimum(value - _log_divisor(n, concentration), 0.0)


def _log_factor(x: Array, share: Array, whole: Array | float, concentration: Array, centre: Array) -> Array:
    """The log mass of a negative binomial of shape alpha and mean `centre` × share / whole.

    A row's mass is the product of these over its categories, divided by that of its total, whatever
    the centre. At the row's own total nothing cancels: this is Loader's saddle-point form.
    """
    strength = np.minimum(concentration, _HUGE_CONCENTRATION)
    alpha = share / whole * strength
    prior_part, data_part = strength / (strength + centre), centre / (strength + centre)
    pooled = alpha + x
    excess = (x - share * (centre / whole)) * prior_part
    value = (
        _log_peak(x, alpha) - deviance(x, pooled * data_part, excess) - deviance(alpha, pooled * prior_part, -excess)
    )
    if not alpha.all():
        all_or_none = np.where((x == centre) & (concentration == 0), np.log(share / whole), -np.inf)
        value = np.where(alpha == 0, all_or_none, value)
    at_zero = np.where(alpha == 0, 0.0, -alpha * np.log1p(centre / strength))
    return np.where(x == 0, at_zero, value)


def _log_divisor(totals: Array, concentration: Array) -> Array:
    """`_log_factor` of a total that is its own centre."""
    value = _log_peak(totals, np.minimum(concentration, _HUGE_CONCENTRATION))
    return np.where((totals == 0) | (concentration == 0), 0.0, value)


def _log_peak(x: Array, alpha: Array) -> Array:
    """The log mass at `x` of the negative binomial whose mean is `x`."""
    pooled = alpha + x
    remainders = stirling_remainder(pooled) - (stirling_remainder(alpha) + HALF_LOG_TWO_PI)
    return remainders - stirling_remainder(x) + 0.5 * np.log(alpha / pooled / x)


def _by_log_gamma(counts: Array, totals: Array, proportions: Array, concentration: Array) -> tuple[Array, Array]:
    """The textbook formula, and where it can be trusted."""
    alpha = proportions * (concentration / np.add.reduce(proportions, -1))[..., None]
    value = np.add.reduce(_log_ways(alpha, counts), -1) - _log_ways(concentration, totals)
    return np.asarray(value), _is_trusted(value, gammaln(concentration + totals))


def _log_ways(alpha: Array | float, x: Array) -> Array:
    """log[Γ(alpha + x) / (Γ(alpha) x!)]"""
    return gammaln(alpha + x) - gammaln(alpha) - gammaln(x + 1.0)


def _is_trusted(value: Array, largest_term: Array) -> Array:
    # Near certainty, rounding could push the mass over 1. NaN fails both tests.
    return (abs(largest_term) < -_MOST_CANCELLATION * value) & (value < -1e-9)


def _suits_tables(counts: Array, proportions: Array, concentration: Array) -> bool:
    many_rows = counts.ndim == 2 and len(counts) >= _TABLE_FROM_ROWS and counts.dtype.kind == "i"
    return many_rows and proportions.ndim == 1 and concentration.ndim == 0 and bool(concentration > 0)


def _by_tables(counts: Array, totals: Array, proportions: Array, concentration: Array) -> tuple[Array, Array]:
    """Look up each category's factor, all about one centre; and where that can be trusted."""
    strength = concentration.reshape(1)
    centre = np.full(1, max(np.median(totals[:: len(totals) // 64]), 1.0))
    largest = counts.max()
    grid = np.arange(min(largest + 1.0, len(totals) // 4))
    value = _sum_look_ups(_log_factor(grid, proportions[:, None], proportions.sum(), strength, centre), counts)
    sizes, size = distinct(totals.astype(np.int64, copy=False))
    divisor = _log_factor(sizes.astype(float), np.ones(1), 1.0, strength, centre)[size]
    value -= divisor
    # The tables' entries are a few times less exact than a log gamma.
    trusted = _is_trusted(value, 8 * divisor)
    return value, trusted if largest < len(grid) else trusted & (counts.max(axis=1) < len(grid))


def _sum_look_ups(tables: Array, counts: Array) -> Array:
    """Σ_k tables[k, counts[:, k]], for tables (K, width) and counts (rows, K)."""
    value = np.zeros(len(counts))
    for part in slices(len(counts), _TABLE_BLOCK_ROWS):
        running = value[part]
        for table, column in zip(tables, counts[part].T, strict=True):
            running += table.take(column, mode="clip")
    return value


def _redo_exactly(
    value: Array, redo: Array, counts: Array, totals: Array, proportions: Array, concentration: Array
) -> None:
    """Overwrite `value` where `redo` holds, with each row about its own centre."""
    shape, width = value.shape or (1,), counts.shape[-1]
    flagged = np.flatnonzero(redo)

    def pick(array: Array, rows: tuple[Array, ...], *cell_shape: int) -> Array:
        """(cells, rows), or (cells, 1) for what all rows share."""
        if array.ndim > len(cell_shape):
            array = np.broadcast_to(array, shape + cell_shape)[rows].T
        return np.ascontiguousarray(array, dtype=float).reshape(*cell_shape, -1)

    for part in slices(len(flagged), _BLOCK_CELLS // width):
        rows = np.unravel_index(flagged[part], shape)
        n, shares, strength = pick(totals, rows), pick(proportions, rows, width), pick(concentration, rows)
        factors = _log_factor(pick(counts, rows, width), shares, shares.sum(axis=0), strength, n)
        np.atleast_1d(value)[rows] = np.minimum(factors.sum(axis=0) - _log_divisor(n, strength), 0.0)


def _absent_share(rows: Array, columns: Array, proportions: Array, n_rows: int) -> Array:
    """The sum of `proportions` over each row's empty categories."""
    # The coarse parts add without rounding, so taking those present from the whole loses nothing.
    unit = 4 * np.spacing(proportions.sum())
    coarse = np.round(proportions / unit) * unit
    absent = [part.sum() - np.bincount(rows, part[columns], n_rows) for part in (coarse, proportions - coarse)]
    return np.maximum(absent[0] + absent[1], 0.0)
