"""The two halves of a regression's state.

`Estimates` and `Report` hold no row: only arrays, labels and formulas, which is all that predictions, bands and
printing need. `Training` holds the rows, and makes the `Report` and the `Bands` from them.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._comparison.mean_test import MeanTest
from polya._data.selection import Selection
from polya._data.tables import RawTable
from polya._estimation.scales import theta_of
from polya._numerics.types import Array
from polya._regression import offsets
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.formula import Formula
from polya._regression.inference.bands import Bands
from polya._regression.inference.intervals import Intervals, RobustErrors
from polya._regression.inference.rows import Rows
from polya._regression.inference.term_tests import TermTests
from polya._regression.inference.worth import Worth


class Estimates(NamedTuple):
    selection: Selection
    order: Array  # of the categories that occur, with the reference last
    mean: Formula
    spread: Formula | None  # None where rho was given
    rho: float | None
    offsets: list[tuple[int, Any]]  # a category's position, and the column of its offset
    found: Coefficients
    nobs: float
    converged: bool
    n_iter: int

    @property
    def reference(self) -> Hashable:
        return self.selection.categories[self.order[-1]]

    def covariates(self, table: RawTable) -> tuple[Columns, Array | None]:
        """In the design's basis, and the offset."""
        x = self.found.mean.basis(self.mean.columns(table))
        return x, offsets.of_ratios(dict(self.offsets), table, slice(None), self.order)

    def proportions(self, table: RawTable) -> Array:
        return self.of_all(self.found.proportions(*self.covariates(table)))

    def theta(self, table: RawTable) -> Array:
        if self.spread is None:
            return np.full(len(table.index), theta_of(self.rho or 0.0))
        return self.found.theta(self.found.spread.basis(self.spread.columns(table)).dense)

    def of_all(self, values: Array, absent: float = 0.0) -> Array:
        """From the model's categories on the first axis, to the caller's."""
        full = np.full((len(self.selection.categories), *values.shape[1:]), absent)
        full[self.order[: len(values)]] = values
        return full

    def by_category(self, values: Array) -> pd.DataFrame:
        """Terms by categories, from the order of the parameters."""
        others = np.arange(len(self.selection.categories)) != self.order[-1]
        return pd.DataFrame(self._of_mean(values).T, self._names, self.selection.categories[others])

    def by_term(self, values: Array, name: str) -> pd.Series:
        names = self.spread.names if self.spread else []
        return pd.Series(self.found.layout.split(values)[1], names, name=name, copy=True)

    def in_tidy_order(self, values: Array) -> Array:
        return np.append(self._of_mean(values), self.found.layout.split(values)[1])

    @property
    def _names(self) -> pd.Index:
        return pd.Index(self.mean.names)

    def _of_mean(self, values: Array) -> Array:
        full = self.of_all(self.found.layout.split(values)[0][:, self.mean.places], np.nan)
        return np.delete(full, self.order[-1], axis=0)


class Report(NamedTuple):
    """What the summary says of the rows."""

    intervals: Intervals  # at 95%
    n_clusters: int | None
    single_draws: bool  # and no clusters
    adjusted_rho: float
    terms_of_spread: list[str]


class Kept(NamedTuple):
    """What a regression without its rows has of `Training`, under the same names."""

    loglik: float
    bands: Bands
    report: Report
    worth: Worth | None  # None in a file of version 1

    @property
    def unbiased(self) -> Array:
        return self.bands.unbiased


@dataclass(frozen=True, eq=False)
class Training:
    rows: Rows
    estimates: Estimates

    @cached_property
    def loglik(self) -> float:
        return self.rows.model.loglik(self.estimates.found.parameters)

    @property
    def bands(self) -> Bands:
        return self.robust.bands

    @property
    def worth(self) -> Worth:
        return self.robust.worth

    @property
    def unbiased(self) -> Array:
        return self.robust.unbiased

    @cached_property
    def report(self) -> Report:
        formula, clusters = self.estimates.mean, self.rows.clusters
        spreading = self.robust.terms_of_spread({term: formula.places[own] for term, own in formula.terms.items()})
        single_draws = clusters is None and bool(self.rows.model.totals.max() == 1)
        return Report(
            self.intervals(0.95), clusters and clusters.size, single_draws, self.robust.adjusted_rho, spreading
        )

    @cached_property
    def robust(self) -> RobustErrors:
        return RobustErrors(self.rows, self.estimates.found)

    @property
    def tests(self) -> TermTests:
        return TermTests(self.rows)

    def places_of(self, term: str) -> list[int]:
        """In the design, of what the test of a term drops."""
        return self.estimates.mean.places[self.estimates.mean.columns_of(term)].tolist()

    def intervals(self, confidence_level: float) -> Intervals:
        return self.robust.intervals(confidence_level, self._tests_of_one_column)

    @cached_property
    def _tests_of_one_column(self) -> dict[int, MeanTest]:
        """The tests that are each of a single coefficient, by its position."""
        tested = map(self.places_of, self.estimates.mean.terms if len(self.estimates.order) == 2 else ())
        return {places[0]: self.tests.by_formula(places) for places in tested if len(places) == 1}
