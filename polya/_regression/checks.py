"""A regression's law for each row of a table, and the check of the table's counts against it."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from polya._data import values
from polya._data.arguments import is_array, numbers_per_row
from polya._data.counts import Counts, require_counts
from polya._data.groups import groups_of
from polya._data.read import read_counts_like
from polya._data.selection import Selection
from polya._data.sources import Argument
from polya._data.tables import RawTable
from polya._distributions import mass
from polya._distributions.checks import whole
from polya._distributions.laws import Laws
from polya._errors import CountsError
from polya._estimation.scales import concentration_of
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.inference.residuals import quantile_residuals
from polya._report import shown
from polya.plot import ResidualView, position_or_largest

# A plot turns to a column by itself in this share of tables that follow the model.
_FALSE_ALARMS = 0.01
_MOST_COLUMNS_SEARCHED = 200
_MOST_LEVELS = 30
_BINS = 5


class RowLaws(NamedTuple):
    proportions: Array  # (K, rows)
    theta: Array

    @classmethod
    def of(cls, what: str, proportions: Array, theta: Array, index: pd.Index, totals: Array | None) -> "RowLaws":
        # With one possible category, or one draw, rho makes no difference.
        idle = (proportions.max(axis=0) == 1) | (False if totals is None else totals <= 1)
        theta = np.where(np.isnan(theta) & idle, 0, theta)
        if (open_rows := np.isnan(theta + proportions.sum(axis=0))).any():
            row = shown(index[open_rows.argmax()])
            raise ValueError(
                f"There is no {what} for row {row}: the fitted data leave its proportions or rho open. Rows of a "
                "single draw tell nothing of rho, so for those fit with rho=0."
            )
        return cls(proportions, theta)


class Observed(NamedTuple):
    """A table's counts, with their laws."""

    picked: Counts
    counts: Array  # (K, rows)
    totals: Array
    laws: RowLaws

    def logpmf(self) -> Array:
        return mass.logpmf(self.counts.T, self.totals, self.laws.proportions.T, concentration_of(self.laws.theta))

    def residuals(self, rng: np.random.Generator) -> Array:
        """(K, rows), and NaN in a row without counts. Of two categories, the second mirrors the first."""
        if len(self.counts) == 2:
            return self._residuals(slice(1), rng) * [[1], [-1]]
        return self._residuals(slice(None), rng)

    def view(self, names: pd.Index, category: Hashable, against: Hashable, rng: np.random.Generator) -> ResidualView:
        k, rows = position_or_largest(names, self.counts.sum(axis=1), category), np.flatnonzero(self.totals)
        require_counts(len(rows))
        residuals, table = self._residuals(slice(k, k + 1), rng)[0, rows], self.picked.table
        against = self._clearest(residuals, rows) if against is None else against
        along = pd.Series(self.laws.proportions[k, rows]) if against is None else _column(table, against, rows)
        zeros = np.exp(self._marginals(slice(k, k + 1))[rows].logpmf(np.zeros(len(rows)))).sum()
        return ResidualView(names[k], against, along, residuals, self.counts[k, rows] == 0, float(zeros))

    def _marginals(self, categories: slice) -> Laws:
        p, theta = self.laws
        return Laws.flat(self.totals, p[categories], sum_of_others(p, axis=0)[categories], concentration_of(theta))

    def _residuals(self, categories: slice, rng: np.random.Generator) -> Array:
        counts, laws = self.counts[categories], self._marginals(categories)
        residuals = quantile_residuals(counts.ravel(), laws, rng).reshape(counts.shape)
        return np.where(self.totals > 0, residuals, np.nan)

    def _clearest(self, residuals: Array, rows: Array) -> Hashable:
        """The column, other than a count, with which the residuals change most clearly. None if there is none."""
        table, selection = self.picked.table, self.picked.selection
        counts = [name for name in (selection.successes, selection.failures) if table.has(name)]
        others = ~table.columns.isin(counts if selection.columns is None else selection.columns)
        names = list(table.columns[others & ~table.columns.duplicated(keep=False)][:_MOST_COLUMNS_SEARCHED])
        names += [name for name in table.index.names if name is not None and not table.has(name)]
        pvalues, residuals = {}, residuals.clip(-4, 4) - residuals.clip(-4, 4).mean()
        for name in names:
            try:
                column = _column(table, name, rows)
            except TypeError:
                continue
            if isinstance(column.dtype, pd.CategoricalDtype):
                bins = column.cat.codes.to_numpy(np.intp)
            else:
                bins = (column.rank(pct=True).fillna(0).to_numpy() * _BINS * (1 - 1e-12)).astype(np.intp)
            sizes = np.bincount(bins)
            between, df = (np.bincount(bins, residuals) ** 2 / (sizes + TINY)).sum(), np.count_nonzero(sizes) - 1
            if 0 < df < _MOST_LEVELS and df < (left := len(rows) - df - 1):
                pvalues[name] = fdtrc(df, left, between / df * left / max(residuals @ residuals - between, 1e-9))
        best = min(pvalues, key=pvalues.__getitem__, default=None)
        return best if pvalues and pvalues[best] < _FALSE_ALARMS / len(pvalues) else None


def totals_of(table: RawTable, selection: Selection, n: Any) -> Array:
    """Each row's total: as the caller gives it, or else as the fit found it. Trials need no successes beside them."""
    n = selection.trials if n is None and not isinstance(selection.trials, Argument) else n
    if n is None:
        try:
            return read_counts_like(table, selection, {}).whole()[0].totals
        except CountsError as error:
            raise CountsError(f"{error} For rows without counts, pass their totals as n=.") from None
    if not (table.has(n) or is_array(n) or isinstance(n, str)):
        return np.broadcast_to(whole("n", n), len(table.index))
    return whole("n", values.to_numpy(numbers_per_row(table, n, "n")[1]))


def _column(table: RawTable, name: Hashable, rows: Array) -> pd.Series:
    """Floats, or a categorical."""
    codes, keys = groups_of(table, name, "against")
    if keys.dtype.kind in "iuf":
        return pd.Series(keys.to_numpy(float, na_value=np.nan)[codes[rows]])
    names = pd.Series([str(key) for key in keys])
    return pd.Series(pd.Categorical(names.to_numpy(object)[codes[rows]], names.unique())).cat.remove_unused_categories()
