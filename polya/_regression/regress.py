"""Regression: proportions and overdispersion that depend on covariates."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Unpack, overload

import numpy as np
import pandas as pd

from polya._aliases import Columns, CountArgs, PerRow, Seed, documents_counts
from polya._comparison.frames import effects_of, frame_of
from polya._comparison.mean_test import MeanTest
from polya._data.groups import labels_of
from polya._data.read import read_counts, read_counts_like
from polya._data.selection import Selection
from polya._data.tables import RawTable, as_table
from polya._diagnostics.test_result import TestResult, resamples
from polya._distributions.labels import Labels
from polya._errors import CountsError, warn_unconverged
from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._fit.criteria import Scored
from polya._information.intervals import TIDY_COLUMNS, tail_probability
from polya._numerics.least_squares import Labels as RowLabels
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._regression.coefficients import Coefficients, coefficients
from polya._regression.design import Design
from polya._regression.formula import Formula, checked_design
from polya._regression.intervals import RobustErrors
from polya._regression.likelihood import RegressionModel
from polya._regression.newton import NewtonResult, maximise
from polya._regression.summary import Checks, summarise
from polya._regression.term_tests import TermTests
from polya._report import Summary, shown


@documents_counts
def regress(
    data: pd.DataFrame,
    formula: str,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    cluster: PerRow | None = None,
    concentration: str = "~ 1",
    reference: Hashable | None = None,
) -> Regression:
    """Dirichlet-multinomial or beta-binomial regression, by maximum likelihood. It needs the `formula` extra.

    The counts must be named, so that no covariate is taken for one. A formula is Python code: never take one from a
    source you distrust.

    Parameters
    ----------
    data
        A frame with the counts and the covariates.
    formula
        A right-hand side such as "~ dose + C(litter)". The log ratio of each proportion to that of `reference` is
        linear in it.
    {counts}
    cluster
        Marks rows that belong together, such as one animal's samples, for the tests and intervals.
    concentration
        A right-hand side in which the log of the concentration is linear.
    reference
        The category that the others are compared with. The default is "failure", or else the most abundant.

    Returns
    -------
    Regression
        The coefficients, with methods for intervals, tests and predictions.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> litters = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1, 2, 2, 2], "dead": [0, 3, 0, 1, 7, 2, 11, 4, 9]})
    >>> model = polya.regress(litters, "~ dose", successes="dead", trials=12)
    >>> model.coef.round(2)
               success
    Intercept    -2.53
    dose          1.61
    """
    caller, selection = sys._getframe(1), Selection(columns, successes, trials, failures, weights)
    table = _frame(data)
    if not selection.is_named:
        raise CountsError(
            "regress needs its counts named, so that no covariate is taken for one. "
            "Pass columns=[...], or successes= with trials= or failures=."
        )
    counts = read_counts(table, selection, cluster=cluster)
    counts.require_dense()
    block, row_weights, rows = counts.filled()
    x, clusters = block.dense(), None
    if cluster is not None:
        codes, keys = labels_of(table, cluster, "cluster", rows)
        clusters = RowLabels(codes[None, None], len(keys))
    order = _order(counts.selection, x.sum(axis=1) if row_weights is None else x @ row_weights, reference)

    scope = ChainMap(dict(caller.f_locals), caller.f_globals)
    mean, mean_design = checked_design(formula, table, rows, scope, len(order) - 1, row_weights)
    spread, spread_design = checked_design(concentration, table, rows, scope, 1, row_weights)
    if not spread.names:
        raise ValueError("concentration= needs a term. For one value in all rows, give '~ 1'.")
    problem = RegressionModel(x[order], block.totals.copy(), row_weights, mean_design.basis, spread_design.basis)
    optimum = maximise(problem)
    if not optimum.converged:
        warn_unconverged(f"The regression stopped at iteration {optimum.n_iter}, short of the maximum.")
    found = coefficients(problem, optimum, mean_design.to_terms, spread_design.to_terms)
    parts = _Part(mean, mean_design), _Part(spread, spread_design)
    return Regression(counts.selection.without_rows(), order, *parts, problem, optimum, found, clusters)


class _Part(NamedTuple):
    """One of a regression's two formulas."""

    formula: Formula
    design: Design

    @property
    def matrix(self) -> Array:
        """(rows, terms) of the fitted rows."""
        return self.design.basis.T @ self.design.triangle

    def basis(self, table: RawTable) -> Array:
        """(rows, terms) for new rows, in the design's orthonormal basis."""
        return self.formula.matrix(table) @ self.design.to_terms


def _frame(data: Any) -> RawTable:
    table = as_table(data)
    if not table.labelled:
        raise TypeError("A regression needs a DataFrame, in which its formula can find the covariates by name.")
    return table


def _order(selection: Selection, sums: Array, reference: Hashable | None) -> Array:
    """The categories that occur, with the reference last."""
    categories = selection.categories
    if reference is not None:
        last = Labels(categories).position(reference, len(categories))
    else:
        last = 1 if selection.columns is None else int(sums.argmax())
    if np.count_nonzero(sums) < 2:
        raise CountsError(f"Only {shown(categories[sums.argmax()])} occurs, so there are no proportions to model.")
    if not sums[last]:
        raise ValueError(f"The reference {shown(categories[last])} never occurs. Choose a category that does.")
    return np.array([*(k for k in np.flatnonzero(sums) if k != last), last])


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Scored):
    """The result of `polya.regress`. It keeps the rows, for its tests and intervals.

    A coefficient with no finite estimate is inf or -inf, or NaN if even its sign is unknown. Its error is NaN.

    Attributes
    ----------
    coef, std_error
        Frames of terms by categories, on the scale of the log ratio to `reference`.
    concentration_coef, concentration_std_error
        Series by term, on the scale of the log of the concentration.
    unbounded
        The coefficients that have no finite estimate.
    loglik, aic, bic, nobs, converged, n_iter
        As in a `Fit`.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> litters = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1, 2, 2, 2], "dead": [0, 3, 0, 1, 7, 2, 11, 4, 9]})
    >>> model = polya.regress(litters, "~ dose", successes="dead", trials=12)
    >>> model.predict(pd.DataFrame({"dose": [0, 2]})).round(2)
       success  failure
    0     0.07     0.93
    1     0.67     0.33
    """

    _selection: Selection
    _order: Array
    _mean: _Part
    _spread: _Part
    _problem: RegressionModel
    _optimum: NewtonResult
    _found: Coefficients
    _clusters: RowLabels | None

    @property
    def coef(self) -> pd.DataFrame:
        """Terms by categories, on the scale of the log ratio to the `reference`."""
        frame = self._by_category(self._found.estimate)
        if "Intercept" in frame.index:
            frame.loc["Intercept", ~frame.columns.isin(self._selection.categories[self._order])] = -np.inf
        return frame

    @property
    def std_error(self) -> pd.DataFrame:
        """Of `coef`, from the observed information."""
        return self._by_category(self._found.std_error)

    @property
    def concentration_coef(self) -> pd.Series:
        """By term, on the scale of log A. Higher means less overdispersed."""
        return self._by_term(self._found.estimate, "coef")

    @property
    def concentration_std_error(self) -> pd.Series:
        """Of `concentration_coef`."""
        return self._by_term(self._found.std_error, "std_error")

    @property
    def reference(self) -> Hashable:
        """The category that the others are compared with."""
        return self._selection.categories[self._order[-1]]

    @property
    def unbounded(self) -> pd.DataFrame:
        """The rows of `tidy()` that have no finite estimate."""
        tidy = self._estimates()
        return tidy.loc[~np.isfinite(tidy["estimate"]), ["parameter", "category", "term", "estimate"]]

    @cached_property
    def loglik(self) -> float:
        """Multinomial coefficient included. With unbounded coefficients it is the supremum."""
        return self._problem.loglik(self._optimum.parameters)

    @property
    def nobs(self) -> float:
        """The rows that hold counts, weights included."""
        return len(self._problem.totals) if self._problem.weights is None else float(self._problem.weights.sum())

    @property
    def converged(self) -> bool:
        """False only if the iterations ran out. A supremum is converged."""
        return self._optimum.converged

    @property
    def n_iter(self) -> int:
        """Newton steps."""
        return self._optimum.n_iter

    def tidy(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """A row for each coefficient, with a robust interval and standard error. `std_error` is the model's."""
        tail_probability(confidence_level)
        low, high = self._robust.intervals(confidence_level, self._tests_of_one_column)
        columns = {"conf_low": low, "conf_high": high, "robust_std_error": self._robust.std_error}
        return self._estimates().assign(**{name: self._in_tidy_order(values) for name, values in columns.items()})

    def summary(self) -> Summary:
        """The model, its coefficients, and any that are unbounded."""
        facts = {"Formula": self._mean.formula.text, "Concentration": self._spread.formula.text}
        if self._clusters is not None:
            facts["Clusters"] = f"{self._clusters.size:,}"
        facts["Log-likelihood"] = self._scores()
        spreading = self._robust.terms_of_spread(self._mean.matrix, self._mean.formula.terms)
        single_draws = self._clusters is None and self._problem.totals.max() == 1
        checks = Checks(self.converged, single_draws, self._robust.adjusted_rho, spreading)
        return summarise(self._selection, self.nobs, self.reference, facts, self.tidy(), checks)

    @overload
    def predict(self, data: pd.DataFrame, kind: Literal["proportions", "alpha"] = ...) -> pd.DataFrame: ...
    @overload
    def predict(self, data: pd.DataFrame, kind: Literal["rho", "concentration"]) -> pd.Series: ...
    def predict(
        self, data: pd.DataFrame, kind: Literal["proportions", "rho", "concentration", "alpha"] = "proportions"
    ) -> pd.DataFrame | pd.Series:
        """For each row of covariates: a frame of rows by categories, or a Series for "rho" and "concentration".

        Where coefficients are unbounded these are their limits, and NaN where the fitted data do not determine them.
        """
        if kind not in ("proportions", "rho", "concentration", "alpha"):
            raise ValueError(f"kind must be 'proportions', 'rho', 'concentration' or 'alpha'; got {kind!r}.")
        table = _frame(data)
        if kind == "proportions":
            return pd.DataFrame(self._proportions(table).T, table.index, self._selection.categories)
        theta = self._theta(table)
        if kind == "alpha":
            return pd.DataFrame(alpha_of(self._proportions(table).T, theta), table.index, self._selection.categories)
        return pd.Series(rho_of(theta) if kind == "rho" else concentration_of(theta), table.index, name=kind)

    def posterior(self, data: pd.DataFrame, **counts: Unpack[CountArgs]) -> Posterior:
        """Each row's proportions, shrunk toward what its covariates predict. The rows may be new."""
        table = _frame(data)
        proportions, theta = self._proportions(table), self._theta(table)
        # Where only one category is possible, rho makes no difference to the mean.
        theta[np.isnan(theta) & (proportions.max(axis=0) == 1)] = 0
        if (open_rows := np.isnan(theta + proportions.sum(axis=0))).any():
            row = shown(table.index[open_rows.argmax()])
            raise ValueError(f"There is no posterior for row {row}: the fitted data leave its proportions or rho open.")
        remedy = "That holds for some or all of these rows. Leave them out, or simplify concentration=."
        picked = read_counts_like(table, self._selection, counts)
        return Posterior.of(picked, self._selection.categories, proportions, theta, remedy)

    def test(self, term: str, *, n_resamples: int | None = None, rng: Seed = None) -> TestResult:
        """Test that a term of `formula` has no effect on any mean proportion, as `polya.compare` does for groups.

        Interactions that contain the term go with it. `n_resamples` asks for a p-value from that many permutations.
        """
        return self._tests.test(self._mean.formula.columns_of(term), resamples(n_resamples), np.random.default_rng(rng))

    def test_categories(self, term: str, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """Test a term for each category against the rest, with q-values over the categories that occur.

        For a term of one column, `effect` is the mean change in the proportion for a unit of it, with its interval.
        """
        tail_probability(confidence_level)
        columns = self._mean.formula.columns_of(term)
        test = MeanTest.of(evidence := self._tests.each_category(columns))
        frame = frame_of(test, "own").assign(
            **effects_of(evidence, test, self._mean.matrix[:, columns[0]], confidence_level)
            if len(columns) == 1
            else {}
        )
        return frame.set_axis(self._order).reindex(range(len(names := self._selection.categories))).set_axis(names)

    @property
    def _tests(self) -> TermTests:
        return TermTests(self._problem, self._mean.matrix, self._clusters)

    @cached_property
    def _robust(self) -> RobustErrors:
        to_terms = self._mean.design.to_terms, self._spread.design.to_terms
        return RobustErrors(self._problem, self._optimum.parameters, self._found, *to_terms, self._clusters)

    @cached_property
    def _tests_of_one_column(self) -> dict[int, MeanTest]:
        """The tests that are each of a single coefficient, by its position."""
        formula = self._mean.formula
        tested = [formula.columns_of(term) for term in formula.terms] if len(self._order) == 2 else []
        return {columns[0]: self._tests.by_formula(columns) for columns in tested if len(columns) == 1}

    def _estimates(self) -> pd.DataFrame:
        coef, spread = self.coef, self.concentration_coef
        columns = (
            ["coef"] * coef.size + ["concentration_coef"] * len(spread),
            pd.Series([*coef.columns.repeat(len(coef)), *[None] * len(spread)], dtype=object),
            np.append(coef.to_numpy().T, spread),
            self._in_tidy_order(self._found.std_error),
        )
        frame = pd.DataFrame(dict(zip(TIDY_COLUMNS, columns, strict=False)))
        frame.insert(2, "term", list(coef.index) * coef.shape[1] + list(spread.index))
        return frame

    def _in_tidy_order(self, values: Array) -> Array:
        return np.append(self._by_category(values).to_numpy().T, self._problem.split(values)[1])

    @property
    def _n_parameters(self) -> int:
        """As in a `Fit`, a rho that the data say nothing about is not counted."""
        return len(self._found.estimate) - int(self.concentration_coef.isna().all()) * len(self.concentration_coef)

    def _proportions(self, table: RawTable) -> Array:
        proportions = np.zeros((len(self._selection.categories), len(table.index)))
        proportions[self._order] = self._found.separation.proportions(self._mean.basis(table))
        return proportions

    def _theta(self, table: RawTable) -> Array:
        return self._found.separation.theta(self._spread.basis(table))

    def _by_term(self, values: Array, name: str) -> pd.Series:
        return pd.Series(self._problem.split(values)[1], self._spread.formula.names, name=name, copy=True)

    def _by_category(self, values: Array) -> pd.DataFrame:
        full = np.full((len(self._mean.formula.names), len(self._selection.categories)), np.nan)
        full[:, self._order[:-1]] = self._problem.split(values)[0].T
        others = np.arange(full.shape[1]) != self._order[-1]
        return pd.DataFrame(full[:, others], self._mean.formula.names, self._selection.categories[others])
