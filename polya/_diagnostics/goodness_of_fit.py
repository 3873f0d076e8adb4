"""Does the fitted law describe the rows? Pearson's statistic on the frequencies of each category's share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._data.counts import Counts
from polya._diagnostics.frequencies import Rows, bins_of, expected_rows, observed_rows
from polya._diagnostics.test_result import DEFAULT_RESAMPLES, resampled_pvalue, resamples, whole_rows
from polya._distributions import sampling, tails
from polya._estimation.estimators import Estimator, estimate
from polya._estimation.scales import rho_of
from polya._estimation.table_estimate import TableEstimate
from polya._information.simulation import tally_tables
from polya._numerics.f_law import log_chi_square_tail
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array
from polya._report import MOST_ROWS, Grid, Summarised, Summary, amount, label, number
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies, tally

_FEWEST_ROWS = 5
_MOST_TESTED = 10
_MOST_BINS = 20
_EVERY_COUNT_UP_TO = 60
# The statistic's law settles as rows grow, and rare categories barely touch it, so the bootstrap's tables are bounded.
_MOST_SIMULATED_ROWS = 1000
_MOST_SIMULATED_CATEGORIES = 100
_FEWEST_SIMULATED = 200
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Summarised):
    """Pearson's `statistic` and its `pvalue`. `df` is None where the p-value is from the bootstrap."""

    statistic: float
    pvalue: float
    log_pvalue: float
    df: int | None
    method: str
    _frequencies: pd.DataFrame

    @property
    def frequencies(self) -> pd.DataFrame:
        """The `observed` and `expected` rows whose share of a `category` lies from `low` to `high`."""
        return self._frequencies.copy()

    def summary(self) -> Summary:
        """The test, and the frequencies of the first category."""
        table = self._frequencies
        first = table[table["category"].map(label) == label(table["category"].iloc[0])].head(2 * MOST_ROWS)
        rows = [
            (
                f"{row.low:.3g}" + f" to {row.high:.3g}" * (row.high > row.low),
                amount(row.observed),
                f"{row.expected:,.1f}",
            )
            for row in first.itertuples()
        ]
        caption = "`frequencies` has every cell." if len(first) < len(table) else ""
        grid = Grid((f"share of {label(table['category'].iloc[0])}", "observed", "expected"), rows, caption)
        facts = {"Pearson's statistic": f"{number(self.statistic)} over {len(table):,} cells"}
        facts["p-value"] = f"{number(self.pvalue, 3)} ({self.method})"
        verdict = "The rows depart from the fitted law." if self.pvalue < 0.05 else "There is no clear sign of misfit."
        return Summary.of("Goodness of fit", facts, [grid], [verdict])


class _Margin(NamedTuple):
    category: int
    edges: Array
    observed: Array
    expected: Array


def goodness_of_fit(fitted: TableEstimate, counts: Counts, n_resamples: int | None, rng: Any) -> GoodnessOfFit:
    fitted.require("A test of fit", "multinomial", "all-or-none")
    fitted.require_weights(counts)
    n_resamples, (block, weights, _) = resamples(n_resamples), counts.filled()
    tallies = tally(block, weights if weights is None else whole_rows(weights).astype(float))
    rows, estimated = Rows(*tallies.entries(block.n_categories)), _are_same(tallies, fitted.tallies)
    largest = np.argsort(-fitted.proportions, kind="stable")[: min(_MOST_TESTED, np.count_nonzero(fitted.proportions))]
    tested = [0] if block.n_categories == 2 else largest.tolist()

    margins = [_margin(fitted, block, weights, rows, k, 1.0) for k in tested[:1]]
    df: int | None = len(margins[0].expected) - 1 - estimated * fitted.n_parameters
    if n_resamples or not _suits_chi_square(fitted, rows, margins[0], df):
        if n_resamples == 0:
            raise ValueError("Chi-square does not hold for this table, so its test needs n_resamples above 0.")
        floor, df = max(1.0, rows.weights.sum() / _MOST_SIMULATED_ROWS), None
        margins = [_margin(fitted, block, weights, rows, k, floor) for k in tested]
    statistic = sum(float(((m.observed - m.expected) ** 2 / m.expected).sum()) for m in margins)
    if (tallies.sums[0, :-1][fitted.proportions == 0] > 0).any() or (fitted.rho == 1 and tallies.excess[0]):
        statistic, pvalue, log_pvalue, method = np.inf, 0.0, -np.inf, "some rows are impossible under the fit"
    elif rows.weights.sum() < _FEWEST_ROWS or all(len(margin.expected) == 1 for margin in margins):
        raise ValueError(
            f"There are no frequencies to test: that takes {_FEWEST_ROWS} rows or more, in which some category's share "
            "can vary. To judge single rows, use outliers()."
        )
    elif df is not None:
        log_pvalue = log_chi_square_tail(statistic, df)
        pvalue, method = math.exp(log_pvalue), f"chi-square, {df} degrees of freedom"
    else:
        count = n_resamples or DEFAULT_RESAMPLES
        resampled = _bootstrap(fitted, rows, margins, estimated, count, np.random.default_rng(rng))
        pvalue, method = resampled_pvalue(statistic, resampled), f"parametric bootstrap, {count:,} tables"
        log_pvalue = math.log(pvalue)
    return GoodnessOfFit(statistic, pvalue, log_pvalue, df, method, _table(fitted, rows, margins))


def _are_same(tallies: Tallies, other: Tallies) -> bool:
    return all(np.array_equal(getattr(tallies, name), getattr(other, name)) for name in ("cell", "value", "weight"))


def _suits_chi_square(fitted: TableEstimate, rows: Rows, margin: _Margin, df: int | None) -> bool:
    """Plain frequencies of one count, fitted by maximum likelihood, with Cochran's rule met and little pooled."""
    regular = fitted.options.method != "moments" and (fitted.status == "interior" or fitted.options.theta is not None)
    if not regular or len(fitted.proportions) > 2 or len(rows.totals) > 1 or df is None or df < 1:
        return False
    return (len(margin.edges) == rows.totals[0] or df >= 8) and float(np.mean(margin.expected >= 5)) >= 0.8


def _margin(fitted: TableEstimate, block: Block, weights: Array | None, rows: Rows, k: int, floor: float) -> _Margin:
    """A cell for every count, or for equal parts of the law; merged until each expects `floor` rows or more."""
    law = fitted.proportions[k], sum_of_others(fitted.proportions)[k], fitted.concentration
    n = rows.totals[np.searchsorted(rows.weights.cumsum(), rows.weights.sum() / 2)]
    if len(rows.totals) == 1 and n <= _EVERY_COUNT_UP_TO and rows.weights.sum() >= 5 * n:
        edges = (np.arange(n) + 0.5) / n
    else:
        bins = int(np.clip(2 * rows.weights.sum() ** 0.4, 3, _MOST_BINS))
        cuts = tails.quantile(np.arange(1, bins) / bins, n, *law, upper=False)
        # Rows with none of the category, and with nothing else, get cells of their own.
        edges = np.unique(np.append(cuts[(cuts > 0) & (cuts < n - 1)] + 0.5, [0, n]) / n)
        edges[[0, -1]] = 0.5 / rows.totals[-1], 1 - 0.5 / rows.totals[-1]
    expected = expected_rows(rows, edges, *law)
    kept = _cuts_kept(expected, floor)
    observed = observed_rows(block.column(k), block.totals, weights, edges[kept])
    return _Margin(k, edges[kept], observed, np.add.reduceat(expected, np.append(0, kept + 1)))


def _cuts_kept(expected: Array, floor: float) -> Array:
    kept, gathered, left = [], 0.0, expected.sum()
    for cut, cell in enumerate(expected[:-1]):
        gathered, left = gathered + cell, left - cell
        if gathered >= floor and left >= floor:
            kept.append(cut)
            gathered = 0.0
    return np.array(kept, np.intp)


def _bootstrap(
    fitted: TableEstimate, rows: Rows, margins: list[_Margin], estimated: bool, count: int, rng: np.random.Generator
) -> Array:
    """The statistic of each simulated table.

    A table's own estimates change what it expects. Summing those tails again for each would be slow, so the change
    is read off a quadratic regression of the simulated frequencies on the estimates.
    """
    size = int(min(rows.weights.sum(), _MOST_SIMULATED_ROWS))
    totals = rows.totals[np.searchsorted(rows.weights.cumsum(), (np.arange(size) + 0.5) * rows.weights.sum() / size)]
    thinned = Rows(*np.unique(totals, return_counts=True))
    shares = _leading_shares(fitted.proportions, margins)
    batches = _simulate(fitted, shares, totals, margins, estimated, max(count, _FEWEST_SIMULATED), rng)
    shifts, *frequencies = (np.concatenate(part) for part in zip(*batches, strict=True))
    statistic = np.zeros(len(shifts))
    for place, (margin, observed) in enumerate(zip(margins, frequencies, strict=True)):
        law = shares[place], sum_of_others(shares)[place], fitted.concentration
        expected = margin.expected if size == rows.weights.sum() else expected_rows(thinned, margin.edges, *law)
        residual = observed - expected
        if estimated:
            p, rho = (shift / (shift.std() or 1) for shift in (shifts[:, place], shifts[:, -1]))
            terms = np.column_stack([p, rho, p * p, p * rho, rho * rho, np.ones(len(p))])
            residual -= terms[:, :-1] @ np.linalg.lstsq(terms, residual, rcond=1e-8)[0][:-1]
            # The regression also fits some of the noise.
            residual /= np.sqrt(1 - terms.shape[1] / len(terms))
        statistic += (residual**2 / np.maximum(expected, 0.5)).sum(axis=1)
    return statistic[:count]


def _leading_shares(proportions: Array, margins: list[_Margin]) -> Array:
    """The tested categories, then the next largest, then the rest as one."""
    tested = [margin.category for margin in margins]
    others = np.sort(np.delete(proportions, tested))[::-1]
    cut = _MOST_SIMULATED_CATEGORIES - len(tested)
    return np.concatenate([proportions[tested], others[:cut], [others[cut:].sum()] * (len(others) > cut)])


def _simulate(
    fitted: TableEstimate,
    shares: Array,
    totals: Array,
    margins: list[_Margin],
    estimated: bool,
    count: int,
    rng: np.random.Generator,
) -> Iterator[list[Array]]:
    """For each batch of tables: how far their proportions and rho are from the truth, and each margin's frequencies."""
    given = fitted.options
    method = "moments" if given.method == "moments" else "newton"
    options = Estimator(method, None if given.proportions is None else shares, given.theta)
    batch = max(_CELLS_AT_ONCE // (len(totals) * len(shares)), 1)
    for start in range(0, count, batch):
        tables = min(batch, count - start)
        x = sampling.dirichlet_multinomial(rng, totals, shares, np.array(fitted.concentration), (tables, len(totals)))
        shifts = np.zeros((tables, len(margins) + 1))
        if estimated:
            own = estimate(tally_tables(x, squares=method == "moments"), options)
            shifts[:, :-1] = (own.proportions - shares)[:, : len(margins)]
            shifts[:, -1] = np.nan_to_num(rho_of(own.theta) - fitted.rho)
        result: list[Array] = [shifts]
        for place, margin in enumerate(margins):
            cells = len(margin.expected)
            bins = bins_of(x[:, :, place], totals, margin.edges) + cells * np.arange(tables)[:, None]
            result.append(np.bincount(bins.ravel(), minlength=tables * cells).reshape(tables, cells))
        yield result


def _table(fitted: TableEstimate, rows: Rows, margins: list[_Margin]) -> pd.DataFrame:
    parts = []
    for margin in margins:
        low, high = np.append(0, margin.edges), np.append(margin.edges, 1)
        # Show the shares that can occur, not the edges between them.
        n = rows.totals[-1]
        if len(rows.totals) == 1:
            low, high = np.ceil(low * n) / n, np.floor(high * n) / n
        low, high = (
            np.where(low > 1 - 1 / n, 1, np.where(low > 0, np.maximum(low, 1 / n), 0)),
            np.where(high < 1 / n, 0, high),
        )
        columns = {"low": low, "high": high, "observed": margin.observed.astype(np.int64), "expected": margin.expected}
        category = pd.Series([fitted.categories[margin.category]] * len(low), dtype=object)
        parts.append(pd.DataFrame({"category": category, **columns}))
    return pd.concat(parts, ignore_index=True)
