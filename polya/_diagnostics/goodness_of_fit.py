"""Does the fitted distribution describe the rows? Pearson's statistic on the frequencies of each category's share.

The statistic is Pearson's (1900), and chi-square gives its p-value where the rule of Cochran (1954) is met. Elsewhere a
parametric bootstrap does. The choice of cells and the bootstrap's regression are our own: see "Goodness of fit" in
docs/mathematics/checks.md.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from polya._aliases import Seed
from polya._blocks import each, slices, streams
from polya._data.counts import Counts
from polya._diagnostics.exceedance import least_counts
from polya._diagnostics.frequencies import RowTotals, bins_of, expected_rows, observed_rows
from polya._diagnostics.predictive import are_same_rows, predictive_prior
from polya._diagnostics.test_result import DEFAULT_RESAMPLES, resampled_pvalue, resamples, whole_rows
from polya._distributions import sampling, tails
from polya._estimation.estimators import Estimator, estimate
from polya._estimation.integration import integrate
from polya._estimation.scales import rho_of
from polya._estimation.table_estimate import TableEstimate
from polya._information.simulation import tally_tables
from polya._numerics.f_law import log_chi_square_tail
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._report import MOST_ROWS, Grid, Summarised, Summary, amount, label, number
from polya._tallies.tallies import tally

# Cochran's rule: every cell expects a row, and four cells in five expect 5. Fewer rows than 5 are not tested at all.
_FEWEST_ROWS = 5
_COCHRAN_SHARE = 0.8
# Estimates from the rows, not from the pooled cells, push the statistic above chi-square (Chernoff and Lehmann 1954).
# The excess is at most a degree of freedom a parameter, so we accept it only beside this many.
_FEWEST_POOLED_DF = 8
# Only the largest categories are tested: each costs a pass over every simulated table, and rare ones fill few cells.
_MOST_TESTED = 10
# N rows get 2 N^0.4 cells, the usual rule for equally likely cells, within these. More would thin out a smooth misfit.
_FEWEST_BINS = 3
_MOST_BINS = 20
# Up to this common total each count has its own cell, if there are about `_FEWEST_ROWS` rows for each.
_EVERY_COUNT_UP_TO = 60
# The statistic's law settles as rows grow, and rare categories barely touch it, so the bootstrap's tables are bounded.
_MOST_SIMULATED_ROWS = 1000
_MOST_SIMULATED_CATEGORIES = 100
# The regression on the estimates has six terms, and needs many more tables than that, however few were asked for.
_FEWEST_SIMULATED = 200
# Long tables are put together from so many drawn rows. Each still has the exact law, and two share under 1% of theirs.
_POOLED_ROWS = 2**17
# Against new rows this many times fewer than the fitted ones, the error of the fit is negligible.
_KNOWN_FROM = 100
_TYPICAL_TOTALS = 3
_CELLS_AT_ONCE = 2**19

# Where the parameters that are tested come from.
_Source = Literal["known", "these rows", "other rows"]


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Summarised):
    """Pearson's test of a fit, as `Fit.goodness_of_fit` returns it.

    Attributes
    ----------
    statistic : float
        Pearson's statistic, summed over the cells of `frequencies`.
    pvalue : float
        The chance of so large a statistic if the model holds.
    log_pvalue : float
        Its logarithm, which holds a p-value too small for a float.
    df : int or None
        The degrees of freedom of chi-square, or None where the p-value is from the bootstrap.
    method : str
        How the p-value was found.
    frequencies : DataFrame
        The observed and expected rows in each cell.

    References
    ----------
    Cochran, W. G. (1954). Some methods for strengthening the common χ² tests. Biometrics 10, 417-451.

    Examples
    --------
    >>> import polya
    >>> families = polya.datasets.saxony()
    >>> fit = polya.fit(families, successes="boys", trials=12, weights="families")
    >>> test = fit.goodness_of_fit(families)
    >>> round(test.statistic, 1), test.df, round(test.pvalue, 2)
    (14.5, 10, 0.15)
    """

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
        cells = [f"{row.low:.3g}" + f" to {row.high:.3g}" * (row.high > row.low) for row in first.itertuples()]
        rows = list(zip(cells, map(amount, first["observed"]), map("{:,.1f}".format, first["expected"]), strict=True))
        caption = "`frequencies` has every cell." if len(first) < len(table) else ""
        grid = Grid((f"share of {label(table['category'].iloc[0])}", "observed", "expected"), rows, caption)
        facts = {"Pearson's statistic": f"{number(self.statistic)} over {len(table):,} cells"}
        facts["p-value"] = f"{number(self.pvalue, 3)} ({self.method})"
        verdict = "The rows depart from the fitted law." if self.pvalue < 0.05 else "There is no clear sign of misfit."
        return Summary.of("Goodness of fit", facts, [grid], [verdict])


class _Margin(NamedTuple):
    """The cells of one category's share, and the rows that each expects."""

    category: int
    edges: Array
    expected: Array

    def merged(self, floor: float) -> "_Margin":
        """The same margin, with neighbours joined until each cell expects `floor` rows or more."""
        cuts = []
        gathered = 0.0
        left = self.expected.sum()
        for cut, cell in enumerate(self.expected[:-1]):
            gathered += cell
            left -= cell
            if gathered >= floor and left >= floor:
                cuts.append(cut)
                gathered = 0.0
        kept = np.array(cuts, np.intp)
        return _Margin(self.category, self.edges[kept], np.add.reduceat(self.expected, np.append(0, kept + 1)))


def goodness_of_fit(fitted: TableEstimate, counts: Counts, n_resamples: int | None, rng: Seed) -> GoodnessOfFit:
    fitted.require("A test of fit", "multinomial", "all-or-none")
    fitted.require_weights(counts)
    n_resamples = resamples(n_resamples)
    block, weights, _ = counts.filled()
    tallies = tally(block, weights if weights is None else whole_rows(weights).astype(float))
    rows = RowTotals(*tallies.entries(block.n_categories))
    estimated = are_same_rows(tallies, fitted.tallies)
    largest = np.argsort(-fitted.proportions, kind="stable")[: min(_MOST_TESTED, np.count_nonzero(fitted.proportions))]
    tested = [0] if block.n_categories == 2 else largest.tolist()

    unmerged = [_margin(fitted, rows, k) for k in tested]
    margins = [unmerged[0].merged(1.0)]
    df: int | None = len(margins[0].expected) - 1 - estimated * fitted.n_parameters
    known = not fitted.n_parameters or (not estimated and fitted.nobs > _KNOWN_FROM * rows.weights.sum())
    source: _Source = "known" if known else "these rows" if estimated else "other rows"
    if n_resamples or source == "other rows" or not _suits_chi_square(fitted, rows, margins[0], df):
        if n_resamples == 0:
            case = "rows other than the fitted ones" if source == "other rows" else "this table"
            raise ValueError(f"Chi-square does not hold for {case}, so the test needs n_resamples above 0.")
        # Each cell must expect a row in a simulated table too, and those may be smaller.
        floor = max(1.0, rows.weights.sum() / _MOST_SIMULATED_ROWS)
        df = None
        margins = [margin.merged(floor) for margin in unmerged]
    observed = [observed_rows(block.column(m.category), block.totals, weights, m.edges) for m in margins]
    statistic = sum(float(((o - m.expected) ** 2 / m.expected).sum()) for o, m in zip(observed, margins, strict=True))
    if (tallies.sums[0, :-1][fitted.proportions == 0] > 0).any() or (fitted.rho == 1 and tallies.excess[0]):
        statistic = np.inf
        pvalue = 0.0
        log_pvalue = -np.inf
        method = "some rows are impossible under the fit"
    elif rows.weights.sum() < _FEWEST_ROWS or all(len(margin.expected) == 1 for margin in margins):
        raise ValueError(
            f"There are no frequencies to test: that takes {_FEWEST_ROWS} rows or more, in which some category's share "
            "can vary. To judge single rows, use outliers()."
        )
    elif df is not None:
        log_pvalue = log_chi_square_tail(statistic, df)
        pvalue = math.exp(log_pvalue)
        method = f"chi-square, {df} degrees of freedom"
    else:
        count = n_resamples or DEFAULT_RESAMPLES
        resampled = _bootstrap(fitted, rows, margins, source, count, np.random.default_rng(rng))
        pvalue = resampled_pvalue(statistic, resampled)
        method = f"parametric bootstrap, {count:,} tables"
        log_pvalue = math.log(pvalue)
    return GoodnessOfFit(
        statistic=statistic,
        pvalue=pvalue,
        log_pvalue=log_pvalue,
        df=df,
        method=method,
        _frequencies=_table(fitted, rows, margins, observed),
    )


def _suits_chi_square(fitted: TableEstimate, rows: RowTotals, margin: _Margin, df: int | None) -> bool:
    """Plain frequencies of one count, fitted by maximum likelihood, with Cochran's rule met and little pooled."""
    regular = fitted.estimator.maximises_likelihood and (
        fitted.status == "interior" or fitted.estimator.theta is not None
    )
    if not regular or len(fitted.proportions) > 2 or len(rows.totals) > 1 or df is None or df < 1:
        return False
    little_pooled = len(margin.edges) == rows.totals[0] or df >= _FEWEST_POOLED_DF
    return little_pooled and float(np.mean(margin.expected >= _FEWEST_ROWS)) >= _COCHRAN_SHARE


def _margin(fitted: TableEstimate, rows: RowTotals, k: int) -> _Margin:
    """A cell for every count, or for equally likely parts of the distribution at the median total."""
    law = fitted.proportions[k], sum_of_others(fitted.proportions)[k], fitted.concentration
    n = rows.totals[np.searchsorted(rows.weights.cumsum(), rows.weights.sum() / 2)]
    if len(rows.totals) == 1 and n <= _EVERY_COUNT_UP_TO and rows.weights.sum() >= _FEWEST_ROWS * n:
        edges = (np.arange(n) + 0.5) / n
    else:
        bins = int(np.clip(2 * rows.weights.sum() ** 0.4, _FEWEST_BINS, _MOST_BINS))
        cuts = tails.quantile(np.arange(1, bins) / bins, n, *law, upper=False)
        # Rows with none of the category, and with nothing else, get cells of their own.
        edges = np.unique(np.append(cuts[(cuts > 0) & (cuts < n - 1)] + 0.5, [0, n]) / n)
        edges[[0, -1]] = 0.5 / rows.totals[-1], 1 - 0.5 / rows.totals[-1]
    return _Margin(k, edges, expected_rows(rows, edges, *law))


def _bootstrap(
    fitted: TableEstimate,
    rows: RowTotals,
    margins: list[_Margin],
    source: _Source,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """The statistic of each simulated table.

    A table's own estimates change what it expects. Summing those tails again for each would be slow, so the change
    is read off a quadratic regression of the simulated frequencies on the estimates. New rows are not expected
    to follow the fit exactly, so each table of them has parameters of its own, drawn from the fit's posterior.
    """
    totals = _thinned(rows, _MOST_SIMULATED_ROWS)
    truth = _leading_proportions(fitted.proportions, margins)
    thinned = RowTotals(*np.unique(totals, return_counts=True))
    tables = max(count, _FEWEST_SIMULATED)
    shifts, *frequencies = _simulate(fitted, truth, totals, margins, source == "these rows", tables, rng)
    if source == "other rows":
        shifts = _posterior_shifts(fitted, margins, tables, rng)
    statistic = np.zeros(tables)
    scale = rows.weights.sum() / len(totals)
    for place, (margin, observed) in enumerate(zip(margins, frequencies, strict=True)):
        law = truth[place], sum_of_others(truth)[place], fitted.concentration
        expected = margin.expected if scale == 1 else expected_rows(thinned, margin.edges, *law)
        residual = observed - expected
        if source == "these rows":
            p, rho = (shift / (shift.std() or 1) for shift in (shifts[:, place], shifts[:, -1]))
            terms = np.column_stack([p, rho, p * p, p * rho, rho * rho, np.ones(len(p))])
            # A parameter that is held fixed, or stays at a boundary, leaves collinear terms, which rcond drops.
            residual -= terms[:, :-1] @ np.linalg.lstsq(terms, residual, rcond=1e-8)[0][:-1]
            # The regression also fits some of the noise.
            residual /= np.sqrt(1 - terms.shape[1] / len(terms))
        elif source == "other rows":
            change = len(totals) * _change_in_chances(
                rows, margin.edges, truth[place], fitted.rho, shifts[:, [place, -1]]
            )
            # Beside the noise of more rows than are simulated, the same change counts for more.
            residual += change * np.sqrt(scale)
        # Cells were merged to expect a row. Thinning the totals can leave one far less, which must not rule the sum.
        statistic += (residual**2 / np.maximum(expected, 0.5)).sum(axis=1)
    return statistic[:count]


def _posterior_shifts(fitted: TableEstimate, margins: list[_Margin], tables: int, rng: np.random.Generator) -> Array:
    """(tables, margins + 1): draws of the tested proportions and of rho, less the fit's."""
    prior = predictive_prior(fitted.tallies, fitted.estimator.proportions, fitted.estimator.held_theta)
    grid = integrate(fitted.tallies, prior)
    tested = [margin.category for margin in margins]
    point = rng.choice(len(grid.log_theta), tables, p=grid.weights(prior.spread.log_density(grid.log_theta))[:, 0])
    spacing = np.ptp(grid.log_theta) / max(len(grid.log_theta) - 1, 1)
    rho = expit(grid.log_theta[point, 0] + spacing * rng.uniform(-0.5, 0.5, tables))
    shares = grid.proportions[:, tested, 0]
    shares = np.column_stack([shares, np.maximum(1 - shares.sum(axis=1), 0)])[point]
    drawn = sampling.dirichlet(rng, shares, 1 / (grid.uncertainty[point, 0] + TINY) - 1)
    return np.column_stack([drawn[:, :-1] - fitted.proportions[tested], rho - fitted.rho])


def _thinned(rows: RowTotals, most: int) -> Array:
    """The totals of so many rows, at evenly spaced quantiles."""
    size = int(np.clip(rows.weights.sum(), 1, most))
    return rows.totals[np.searchsorted(rows.weights.cumsum(), (np.arange(size) + 0.5) * rows.weights.sum() / size)]


def _change_in_chances(rows: RowTotals, edges: Array, p: float, rho: float, shifts: Array) -> Array:
    """(tables, cells), for (tables, 2) shifts of a proportion and of rho. A few typical totals stand for all."""
    totals, times = np.unique(_thinned(rows, _TYPICAL_TOTALS), return_counts=True)
    rates, rhos = np.vstack([[p, rho], np.add([p, rho], shifts)]).clip(0, 1).T[..., None, None]
    with np.errstate(divide="ignore"):
        above = np.exp(tails.log_at_least(least_counts(edges, totals), totals, rates, 1 - rates, (1 - rhos) / rhos))
    chances = -np.diff(above @ times / times.sum(), prepend=1, append=0)
    return chances[1:] - chances[0]


def _leading_proportions(proportions: Array, margins: list[_Margin]) -> Array:
    """The tested categories, then the next largest, then the rest as one."""
    tested = [margin.category for margin in margins]
    others = np.sort(np.delete(proportions, tested))[::-1]
    cut = _MOST_SIMULATED_CATEGORIES - len(tested)
    return np.concatenate([proportions[tested], others[:cut], [others[cut:].sum()] * (len(others) > cut)])


def _simulate(
    fitted: TableEstimate,
    truth: Array,
    totals: Array,
    margins: list[_Margin],
    estimated: bool,
    count: int,
    rng: np.random.Generator,
) -> list[Array]:
    """For each table: how far its proportions and rho are from the truth, and each margin's frequencies."""
    given = fitted.estimator
    method = "newton" if given.maximises_likelihood else given.method
    estimator = Estimator(method, None if given.proportions is None else truth, given.theta)

    def draw(stream: np.random.Generator, tables: int) -> Array:
        law = totals, truth, np.array(fitted.concentration)
        return sampling.dirichlet_multinomial(stream, *law, (tables, len(totals)))

    pool = draw(rng, depth) if (depth := _POOLED_ROWS // len(totals)) < count else None

    def batch(job: tuple[slice, np.random.Generator]) -> list[Array]:
        tables = job[0].stop - job[0].start
        stream = job[1]
        if pool is None:
            x = draw(stream, tables)
        else:
            chosen = stream.integers(depth, size=(tables, len(totals))) * len(totals) + np.arange(len(totals))
            x = pool.reshape(-1, len(truth)).take(chosen, axis=0)
        shifts = np.zeros((tables, len(margins) + 1))
        if estimated:
            own = estimate(tally_tables(x, squares=method == "moments"), estimator)
            shifts[:, :-1] = (own.proportions - truth)[:, : len(margins)]
            shifts[:, -1] = np.nan_to_num(rho_of(own.theta) - fitted.rho)
        result: list[Array] = [shifts]
        for place, margin in enumerate(margins):
            cells = len(margin.expected)
            bins = bins_of(x[:, :, place], totals, margin.edges) + cells * np.arange(tables)[:, None]
            result.append(np.bincount(bins.ravel(), minlength=tables * cells).reshape(tables, cells))
        return result

    parts = slices(count, _CELLS_AT_ONCE // (len(totals) * len(truth)))
    batches = each(batch, zip(parts, streams(rng), strict=False))
    return [np.concatenate(values) for values in zip(*batches, strict=True)]


def _table(fitted: TableEstimate, rows: RowTotals, margins: list[_Margin], observed: list[Array]) -> pd.DataFrame:
    parts = []
    for margin, seen in zip(margins, observed, strict=True):
        low = np.append(0, margin.edges)
        high = np.append(margin.edges, 1)
        # Show the shares that can occur, not the edges between them.
        n = rows.totals[-1]
        if len(rows.totals) == 1:
            low = np.ceil(low * n) / n
            high = np.floor(high * n) / n
        low = np.where(low > 1 - 1 / n, 1, np.where(low > 0, np.maximum(low, 1 / n), 0))
        high = np.where(high < 1 / n, 0, high)
        columns = {"low": low, "high": high, "observed": seen.astype(np.int64), "expected": margin.expected}
        category = pd.Series([fitted.categories[margin.category]] * len(low), dtype=object)
        parts.append(pd.DataFrame({"category": category, **columns}))
    return pd.concat(parts, ignore_index=True)
