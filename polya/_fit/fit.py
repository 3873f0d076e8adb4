"""Fit one Dirichlet-multinomial to a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._aliases import (
    ByCategory,
    Category,
    Columns,
    CountArgs,
    PerRow,
    Proportions,
    Seed,
    Table,
    TableOrChunks,
    WeightedArgs,
    with_shared_help,
)
from polya._blocks import threads
from polya._data.counts import Counts, TallyRequest
from polya._data.read import read_counts_like, read_tallies
from polya._data.selection import Selection
from polya._diagnostics import goodness_of_fit as goodness
from polya._diagnostics import misfit, outliers, overdispersion
from polya._diagnostics.predictive import predictive_margins
from polya._distributions import checks
from polya._distributions.dirichlet_multinomial import DirichletMultinomial
from polya._estimation.arguments import FitArguments, Method
from polya._estimation.table_estimate import Findings, TableEstimate, estimate_table
from polya._fit import curves, records
from polya._fit.criteria import Scored
from polya._fit.logpmf import logpmf_by_group
from polya._fit.summary import summarise
from polya._information import fit_matrices, intervals
from polya._information.cramer_rao import Parametrization
from polya._information.hyperposterior import Hyperposterior
from polya._information.robust import Uncertainty
from polya._ranking.learned import LearnedPrior
from polya._ranking.posterior import Interval, Posterior
from polya._report import Summary
from polya._storage.files import Saved
from polya._storage.values import Record
from polya.plot import Histogram, RhoProfile, frequencies

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each category's law for a new row takes a fit of its own, so a wider table's are not saved.
_MOST_SAVED_MARGINS = 1000


@with_shared_help
def fit(
    data: TableOrChunks,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    method: Method = "newton",
    proportions: Proportions | None = None,
    rho: float | None = None,
    start: ByCategory | None = None,
    accelerate: bool = True,
    max_iter: int | None = None,
    workers: int | None = None,
) -> Fit:
    """Fit a Dirichlet-multinomial to a table whose rows are observations and whose columns are categories.

    Parameters
    ----------
    data
        A frame, an array, nested lists, a SciPy sparse array, an iterator of chunks, or a Dask array or frame.
    {counts}
    method
        "newton" and "fixed-point" (Minka's) find the global maximum of the likelihood; "moments" matches the variance.
        "map" is the posterior mode under a weak prior: always interior, with every alpha above 0.
    proportions, rho
        Hold that part fixed. `proportions="uniform"` is the symmetric Dirichlet.
    start
        An alpha to iterate from. None is needed, and a higher peak elsewhere still wins.
    accelerate
        False makes "fixed-point" the textbook iteration.
    max_iter
        The most iterations before a `ConvergenceWarning`.
    {workers}

    Returns
    -------
    Fit
        The estimates, with methods for intervals, posteriors and checks of the model.

    Raises
    ------
    CountsError
        If the data are not counts, or it is not clear which columns are.

    References
    ----------
    Mosimann (1962). On the compound multinomial distribution, the multivariate β-distribution, and correlations among
    proportions. Biometrika 49, 65-82.

    Minka (2000). Estimating a Dirichlet distribution. Technical report.

    Examples
    --------
    >>> import polya
    >>> saxony = polya.datasets.saxony()
    >>> fit = polya.fit(saxony, successes="boys", trials=12, weights="families")
    >>> round(fit.rho, 4)
    0.015
    """
    arguments = FitArguments(method, proportions, rho, start, accelerate, max_iter)
    selection = Selection(columns, successes, trials, failures, weights)
    request = TallyRequest(selection, squares=method == "moments", sample=True)
    with threads(workers):
        return Fit(estimate_table(read_tallies(data, request), arguments))


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Scored, Saved):
    """The result of `polya.fit`. It keeps tallies of the data, and a bounded sample of the rows.

    Methods that take `data` pick the columns that the fit did, by label, and keep the index. To pick others,
    give them `columns=`, or `successes=` with `trials=` or `failures=`.

    Attributes
    ----------
    alpha, proportions, std_error
        Series by category. `std_error` is that of alpha.
    concentration, rho, design_effect
        Three measures of how much the rows vary.
    loglik, aic, bic, nobs
        For comparing models.
    status, converged, n_iter, method
        How the fit ended.

    Examples
    --------
    >>> import polya
    >>> fit = polya.fit(polya.datasets.rodents())
    >>> fit.status, fit.nobs
    ('interior', 24)
    >>> [round(end, 2) for end in fit.rho_interval()]
    [0.07, 0.12]
    """

    _fitted: TableEstimate
    _saved_margins: Hyperposterior | None = None

    @property
    def alpha(self) -> pd.Series:
        """The Dirichlet parameters, by category."""
        return self._fitted.by_category(self._fitted.alpha, "alpha")

    @property
    def proportions(self) -> pd.Series:
        """alpha over its sum: the mean share of each category."""
        return self._fitted.by_category(self._fitted.proportions, "proportion")

    @property
    def std_error(self) -> pd.Series:
        """Of alpha, from the observed information. NaN at a boundary, and for the method of moments."""
        return self._fitted.by_category(self._uncertainty.errors.alpha[0], "std_error")

    @property
    def concentration(self) -> float:
        """The sum of alpha."""
        return self._fitted.concentration

    @property
    def rho(self) -> float:
        """1 / (1 + concentration): the correlation of two draws in one row. 0 is the multinomial."""
        return self._fitted.rho

    @property
    def design_effect(self) -> float:
        """The variance of the pooled proportions under the fitted model, over that under the multinomial."""
        return self._fitted.design_effect

    @property
    def loglik(self) -> float:
        """The log-likelihood, multinomial coefficient included."""
        return float(self._fitted.loglik[0])

    @property
    def nobs(self) -> float:
        """The rows that hold counts, weights included."""
        return self._fitted.tallies.nobs

    @property
    def status(self) -> str:
        """One of "interior", "multinomial" (rho = 0), "all-or-none" (rho = 1), "unidentified" and "empty"."""
        return self._fitted.status

    @property
    def converged(self) -> bool:
        """False only if the iterations ran out. A boundary is converged."""
        return self._fitted.converged

    @property
    def n_iter(self) -> int:
        """The iterations that reached the peak, from `start` or from the scan for peaks."""
        return self._fitted.n_iter

    @property
    def method(self) -> str:
        """As given to `fit`."""
        return self._fitted.estimator.method

    def summary(self) -> Summary:
        """What was fitted, the estimates, and what they mean: text that a notebook shows as HTML."""
        return summarise(self._uncertainty, self.tidy(), self._scores())

    def tidy(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """A row for each alpha and proportion, the concentration and rho, with standard errors and intervals.

        `std_error` is from the observed information. `robust_std_error` and the intervals also hold where the rows
        are no Dirichlet-multinomial, so long as they are independent.
        """
        return intervals.tidy(self._uncertainty, confidence_level)

    def rho_interval(self, *, confidence_level: float = 0.95) -> tuple[float, float]:
        """(low, high) from the profile likelihood, adjusted for the proportions and widened by the sandwich."""
        return intervals.rho_interval(self._uncertainty, confidence_level)

    def cov(
        self, kind: Literal["observed", "robust"] = "observed", *, parametrization: Parametrization = "alpha"
    ) -> pd.DataFrame:
        """The covariance of the estimates.

        "observed" is the inverse of the observed information. "robust" has the squares of `tidy()`'s
        `robust_std_error` on its diagonal, and the correlations of the sandwich.
        """
        return fit_matrices.covariance(self._uncertainty, kind, parametrization)

    def fisher_information(
        self, kind: Literal["expected", "observed"] = "expected", *, parametrization: Parametrization = "alpha"
    ) -> pd.DataFrame:
        """At the estimate, for the data's own totals. "rho" means the first K − 1 proportions and rho."""
        information = fit_matrices.information(self._fitted, kind, "The information")
        return fit_matrices.labelled(information.matrix(parametrization), self._fitted, parametrization)

    def crlb(self, *, parametrization: Parametrization = "alpha") -> pd.DataFrame:
        """The Cramér-Rao bound at the estimate, for the data's own totals. What was held fixed counts as known."""
        fitted = self._fitted
        information = fit_matrices.information(fitted, "expected", "The bound")
        bound = information.inverse(fitted.estimator.proportions is None, fitted.estimator.theta is None)
        return fit_matrices.labelled(bound.matrix(parametrization), fitted, parametrization)

    def distribution(self, n: ArrayLike) -> DirichletMultinomial:
        """The fitted law of a row with total `n`."""
        self._fitted.require("A distribution", "multinomial", "all-or-none")
        return DirichletMultinomial(n, proportions=self.proportions, concentration=self.concentration)

    def logpmf(self, data: Table, **counts: Unpack[CountArgs]) -> pd.Series:
        """The log probability of each row, given its total."""
        picked = self._counts(data, counts)
        self._fitted.require("A probability", "multinomial", "all-or-none", "unidentified")
        [values] = logpmf_by_group(*self._fitted.point, picked)
        if np.isnan(values).any():
            self._fitted.require("The probability of a row with a total above 1")
        return pd.Series(values, index=picked.table.index, name="logpmf", copy=False)

    def posterior(self, data: Table, **counts: Unpack[CountArgs]) -> Posterior:
        """What each row's own proportions are likely to be, allowing for the uncertainty of this fit as their prior.

        The rows may be new. What the fit held fixed is taken as known.
        """
        return Posterior.under(self._learned, self._counts(data, counts, weighted=True), self._fitted.categories)

    def predict_interval(self, n: ArrayLike | None = None, *, confidence_level: float = 0.95) -> Interval:
        """Where a new row will lie, allowing for the error of this fit. What the fit held fixed is taken as known.

        Parameters
        ----------
        n
            The new row's total, or a list of totals. The interval is then for its share of that many draws, with both
            ends included. Without `n` it is for the row's own proportion.
        confidence_level
            The coverage of each category's interval by itself.

        Returns
        -------
        low, high : Series
            By category. For a list of totals they are frames with a row for each, which keep a Series's index.
        """
        tail = intervals.tail_probability(confidence_level)
        totals = None
        if n is not None:
            totals = checks.whole("n", n)
            if totals.ndim > 1:
                raise ValueError(f"n must be one total or a list of them; got shape {totals.shape}.")
            checks.require("n", totals, totals > 0, "1 or more")
        ends = np.array(self._predictive.interval(tail, None if totals is None else totals.reshape(-1, 1, 1)))
        # To (2, totals, K). Two categories are the sides of one group, and more are each the first of its own.
        ends = ends.reshape(2, -1, *self._predictive.proportions.shape[1:])
        ends = ends[..., 0] if ends.shape[3] == 1 else ends[:, :, 0]
        if totals is None or not totals.ndim:
            return Interval(*map(self._fitted.by_category, ends[:, 0], Interval._fields))
        index = n.index if isinstance(n, pd.Series) else None
        return Interval(*(pd.DataFrame(end, index, self._fitted.categories) for end in ends))

    def outliers(
        self,
        data: Table,
        *,
        alternative: Literal["two-sided", "greater", "less"] = "two-sided",
        workers: int | None = None,
        **counts: Unpack[WeightedArgs],
    ) -> pd.DataFrame:
        """P-values of each count. `expected`, `pvalue`, `log_pvalue` and `qvalue` are each rows by categories.

        Each category is judged by its own spread, whose uncertainty is allowed for, and a fitted row by the others.
        A tail includes the count seen, and "two-sided" sums all counts that are no more likely. The Benjamini-Hochberg
        q-values are over all rows and categories; with two categories, over the rows of each. Weights count as rows.
        """
        with threads(workers):
            return outliers.outliers(self._fitted, self._counts(data, counts, weighted=True), alternative)

    def test_overdispersion(self, *, n_resamples: int | None = None, rng: Seed = None) -> overdispersion.TestResult:
        """Test rho = 0 by the likelihood ratio. `n_resamples` asks for a bootstrap p-value in place of the formula."""
        return overdispersion.test_overdispersion(self._fitted, n_resamples, rng)

    def goodness_of_fit(
        self,
        data: Table,
        *,
        n_resamples: int | None = None,
        rng: Seed = None,
        workers: int | None = None,
        **counts: Unpack[WeightedArgs],
    ) -> goodness.GoodnessOfFit:
        """Observed against expected frequencies of the ten largest categories' shares, with a p-value.

        That is from chi-square where it holds, and otherwise from a parametric bootstrap of 999 tables.
        """
        with threads(workers):
            return goodness.goodness_of_fit(self._fitted, self._counts(data, counts, weighted=True), n_resamples, rng)

    def histogram(self, data: Table, category: Category = None, **counts: Unpack[WeightedArgs]) -> Histogram:
        """The numbers that `plot` draws: rows by their share of one category, as observed and as expected."""
        self._fitted.require("A plot", "multinomial", "all-or-none")
        return curves.histogram(self._fitted, self._counts(data, counts, weighted=True), category)

    def rho_profile(self, *, confidence_level: float = 0.95) -> RhoProfile:
        """The numbers that `polya.plot.profile` draws: the profile log-likelihood of rho, plain and adjusted."""
        return curves.rho_profile(self._uncertainty, confidence_level)

    def plot(
        self, data: Table, category: Category = None, *, ax: Axes | None = None, **counts: Unpack[WeightedArgs]
    ) -> Axes:
        """Observed frequencies against the fitted law and the multinomial. See `polya.plot.frequencies`."""
        return frequencies(self, data, category, ax=ax, **counts)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self._fitted)

    @cached_property
    def _learned(self) -> LearnedPrior:
        self._fitted.require("A posterior", "multinomial", "all-or-none", "unidentified")
        return LearnedPrior.of(self._fitted.tallies, self._fitted.estimator)

    @cached_property
    def _predictive(self) -> Hyperposterior:
        self._fitted.require("A prediction", "multinomial", "all-or-none", "unidentified")
        return self._saved_margins or predictive_margins(self._fitted)

    @property
    def _selection(self) -> Selection:
        return self._fitted.selection

    def _record(self) -> Record:
        fitted = self._fitted
        margins = self._saved_margins
        if fitted.sample and fitted.nobs and 2 < len(fitted.proportions) <= _MOST_SAVED_MARGINS:
            margins = self._predictive
        record = Record(
            records.write_groups(fitted, self._uncertainty.sandwich if fitted.has_intervals else None),
            rows=fitted.rows,
            findings=records.write(misfit.findings(self._uncertainty)),
            margins=records.write(margins),
        )
        return Record(fit=record)

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Fit:
        findings = records.read(Findings, record["findings"])
        fitted = records.read_groups(record, TableEstimate, rows=record["rows"], findings=findings)
        return cls(fitted, records.read(Hyperposterior, record.get("margins")))

    def _counts(self, data: Any, named: Mapping[str, Any], weighted: bool = False) -> Counts:
        return read_counts_like(data, self._fitted.selection, named, weighted=weighted)

    @property
    def _n_parameters(self) -> int:
        return self._fitted.n_parameters
