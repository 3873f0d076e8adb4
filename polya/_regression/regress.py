"""Regression: proportions and overdispersion that depend on covariates."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np
import pandas as pd

from polya._aliases import Category, Columns, CountArgs, PerRow, Seed, with_shared_help
from polya._blocks import threads
from polya._data.groups import labels_of
from polya._data.read import read_counts, read_counts_like
from polya._data.selection import Selection
from polya._data.tables import RawTable, as_frame
from polya._diagnostics.test_result import TestResult, resamples
from polya._distributions.dirichlet_multinomial import DirichletMultinomial
from polya._distributions.labels import Labels
from polya._errors import CountsError, warn_unconverged
from polya._estimation.arguments import fixed_theta
from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._fit.criteria import Scored
from polya._information.hyperposterior import Hyperposterior
from polya._information.intervals import tail_probability
from polya._numerics.least_squares import Labels as RowLabels
from polya._numerics.types import Array
from polya._ranking.posterior import Interval, Posterior
from polya._regression import offsets, tables
from polya._regression.checks import Observed, RowLaws, totals_of
from polya._regression.fitting import design
from polya._regression.fitting.coefficients import Coefficients, best_fit
from polya._regression.fitting.likelihood import RegressionModel
from polya._regression.formula import Formula, checked_design, is_intercept, scope_of
from polya._regression.inference.rows import Rows
from polya._regression.inference.worth import Worth
from polya._regression.state import Estimates, Kept, Training
from polya._regression.summary import summarise
from polya._report import Summary, shown
from polya._storage.files import Saved
from polya.plot import ResidualView
from polya.plot import residuals as plot_residuals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWS_AT_A_LIMIT = 5e12


@with_shared_help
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
    offset: PerRow | Mapping[Hashable, PerRow] | None = None,
    concentration: str = "~ 1",
    rho: float | None = None,
    reference: Hashable | None = None,
    workers: int | None = None,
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
    offset
        A known amount that is added to the log odds of the first of two categories. For more categories, a dict from
        category to what is added to the log of its proportion. Name a column, so that predictions can find it.
    concentration
        A right-hand side in which the log of the concentration is linear.
    rho
        Fixes rho, in place of `concentration`. 0 is the binomial or multinomial model. Unless `cluster` is given, the
        tests and intervals then take the model as true.
    reference
        The category that the others are compared with. The default is "failure", or else the most abundant.
    {workers}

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
    table = as_frame(data)
    selection.require_named("regress")
    if rho is not None and not is_intercept(concentration):
        raise ValueError("rho= fixes the concentration. Give either rho= or concentration=, not both.")
    if rho is not None and fixed_theta(rho) == np.inf:
        raise ValueError("rho must be below 1 in a regression.")
    counts = read_counts(table, selection, cluster=cluster)
    counts.require_dense()
    block, row_weights, rows = counts.filled()
    x, clusters = block.dense(), None
    if cluster is not None:
        codes, keys = labels_of(table, cluster, "cluster", rows)
        clusters = RowLabels(codes[None, None], len(keys))
    order = _order(counts.selection, x.sum(axis=1) if row_weights is None else x @ row_weights, reference)

    scope, rho = scope_of(caller), None if rho is None else abs(float(rho))
    mean, terms = Formula.fit(formula, table, rows, scope, len(order) - 1, absorb=True)
    mean_design, fixed = mean.design(terms, row_weights), 0.0
    if rho is None:
        spread, spread_design = checked_design(concentration, table, rows, scope, 1, row_weights)
        if not spread.names:
            raise ValueError("concentration= needs a term. For one value in all rows, give '~ 1'.")
    else:
        spread, spread_design = None, design.Design.of(design.Columns(np.zeros((0, x.shape[1]))), row_weights)
        fixed = math.log((1 - rho) / max(rho, 1e-300))
    given = offsets.by_position(offset, counts.selection.categories)
    parts = mean_design.columns, spread_design.basis, offsets.of_ratios(given, table, rows, order), fixed
    model = RegressionModel(x[order], block.totals.copy(), row_weights, *parts)
    model.require_room()
    with threads(workers):
        model, mean_design, optimum = best_fit(model, mean_design, spread_design)
    if not optimum.converged:
        warn_unconverged(f"The regression stopped at iteration {optimum.n_iter}, short of the maximum.")
    estimates = Estimates(
        selection=counts.selection.without_rows(),
        order=order,
        mean=mean,
        spread=spread,
        rho=rho,
        offsets=offsets.labels_only(given),
        found=Coefficients.of(model, optimum, mean_design.scaling, spread_design.scaling),
        nobs=x.shape[1] if row_weights is None else float(row_weights.sum()),
        converged=bool(optimum.converged),
        n_iter=optimum.n_iter,
    )
    if estimates.found.separation.exists and model.totals.sum(dtype=float) > _MOST_DRAWS_AT_A_LIMIT:
        raise ValueError(
            f"Some coefficients seem unbounded, and past {_MOST_DRAWS_AT_A_LIMIT:.0e} counts rounding hides which. "
            "Drop the groups that lack a category, or fit each group with fit_by."
        )
    fitted = Rows(model, mean_design, spread_design, clusters, rho if clusters is None else None)
    return Regression(estimates, Training(fitted, estimates))


def _order(selection: Selection, sums: Array, reference: Hashable | None) -> Array:
    """The categories that occur, with the reference last."""
    categories = selection.categories
    if reference is not None:
        try:
            last = Labels(categories).position(reference, len(categories))
        except ValueError as error:
            raise ValueError(
                f"{error} For the baseline level of a factor, write C(name, Treatment({shown(reference)}))."
            ) from None
    else:
        last = 1 if selection.columns is None else int(sums.argmax())
    if np.count_nonzero(sums) < 2:
        raise CountsError(f"Only {shown(categories[sums.argmax()])} occurs, so there are no proportions to model.")
    if not sums[last]:
        raise ValueError(f"The reference {shown(categories[last])} never occurs. Choose a category that does.")
    return np.array([*(k for k in np.flatnonzero(sums) if k != last), last])


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Scored, Saved):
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

    _estimates: Estimates
    _of_rows: Training | Kept

    @property
    def coef(self) -> pd.DataFrame:
        """Terms by categories, on the scale of the log ratio to the `reference`."""
        return tables.coef(self._estimates)

    @property
    def std_error(self) -> pd.DataFrame:
        """Of `coef`, from the observed information."""
        return self._estimates.by_category(self._estimates.found.std_error)

    @property
    def concentration_coef(self) -> pd.Series:
        """By term, on the scale of log A. Higher means less overdispersed. Empty if rho was given."""
        return self._estimates.by_term(self._estimates.found.estimate, "coef")

    @property
    def concentration_std_error(self) -> pd.Series:
        """Of `concentration_coef`."""
        return self._estimates.by_term(self._estimates.found.std_error, "std_error")

    @property
    def reference(self) -> Hashable:
        """The category that the others are compared with."""
        return self._estimates.reference

    @property
    def unbounded(self) -> pd.DataFrame:
        """The rows of `tidy()` that have no finite estimate."""
        tidy = tables.tidy(self._estimates)
        return tidy.loc[~np.isfinite(tidy["estimate"]), ["parameter", "category", "term", "estimate"]]

    @property
    def loglik(self) -> float:
        """Multinomial coefficient included. With unbounded coefficients it is the supremum."""
        return self._of_rows.loglik

    @property
    def nobs(self) -> float:
        """The rows that hold counts, weights included."""
        return self._estimates.nobs

    @property
    def converged(self) -> bool:
        """False only if the iterations ran out. A supremum is converged."""
        return self._estimates.converged

    @property
    def n_iter(self) -> int:
        """Newton steps."""
        return self._estimates.n_iter

    def tidy(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """A row for each coefficient, with a robust interval, error and p-value. `std_error` is the model's."""
        tail_probability(confidence_level)
        if confidence_level == 0.95:
            return tables.tidy(self._estimates, self._of_rows.report.intervals)
        return tables.tidy(self._estimates, self._training("An interval other than 95%").intervals(confidence_level))

    def cov(self, kind: Literal["observed", "robust"] = "observed") -> pd.DataFrame:
        """The covariance of all coefficients, in the order of `tidy()`, so with those of the concentration last.

        "observed" is the inverse of the observed information. "robust" has the squares of `tidy()`'s
        `robust_std_error` on its diagonal, and the correlations of the sandwich.
        """
        if kind not in ("observed", "robust"):
            raise ValueError(f"kind must be 'observed' or 'robust'; got {kind!r}.")
        found = self._estimates.found
        if kind == "observed":
            return tables.cov(self._estimates, found.covariance, found.std_error)
        sandwich = self._of_rows.bands.sandwich or found.covariance
        return tables.cov(self._estimates, sandwich, self._of_rows.report.intervals.std_error)

    def summary(self) -> Summary:
        """The model, its coefficients with their p-values, and any that are unbounded."""
        return summarise(self._estimates, self._of_rows.report, self._of_rows.unbiased, self._scores())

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
        table, estimates = as_frame(data), self._estimates
        if kind == "proportions":
            return self._by_row(estimates.proportions(table), table)
        theta = estimates.theta(table)
        if kind == "alpha":
            return self._by_row(alpha_of(estimates.proportions(table).T, theta).T, table)
        return pd.Series(rho_of(theta) if kind == "rho" else concentration_of(theta), table.index, name=kind)

    def predict_interval(self, data: pd.DataFrame, *, confidence_level: float = 0.95) -> Interval:
        """A robust confidence interval for each mean proportion that `predict` gives.

        Parameters
        ----------
        data
            Rows of covariates.
        confidence_level
            The coverage of each interval by itself.

        Returns
        -------
        low, high : DataFrame
            Each like `predict(data)`. A prediction of exactly 0 or 1 has a bound on one side.
        """
        tail_probability(confidence_level)
        table, estimates = as_frame(data), self._estimates
        low, high = self._of_rows.bands.of_predictions(
            estimates.found, *estimates.covariates(table), confidence_level, self._worth
        )
        return Interval(self._by_row(estimates.of_all(low), table), self._by_row(estimates.of_all(high), table))

    def contrast(self, baseline: pd.DataFrame, other: pd.DataFrame, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """The change in each mean proportion from one set of covariates to another, averaged over their rows.

        Parameters
        ----------
        baseline, other
            Frames of covariates with equally many rows. With `df.assign(arm=...)` twice, the result is an average
            marginal effect.
        confidence_level
            Of the intervals.

        Returns
        -------
        DataFrame
            By category: the mean proportions `baseline` and `other`, their difference `effect` and their `ratio`, each
            with a robust interval, and the p-value of no change.
        """
        tail_probability(confidence_level)
        first, second, estimates = as_frame(baseline), as_frame(other), self._estimates
        if len(first.index) != len(second.index) or not len(first.index):
            raise ValueError(
                "A contrast needs two frames with equally many rows, and at least one; "
                f"got {len(first.index):,} and {len(second.index):,}."
            )
        sides = [estimates.covariates(first), estimates.covariates(second)]
        return tables.contrast(
            estimates, self._of_rows.bands.contrast(estimates.found, sides, confidence_level, self._worth)
        )

    def posterior(self, data: pd.DataFrame, **counts: Unpack[CountArgs]) -> Posterior:
        """Each row's proportions, shrunk toward what its covariates predict. The rows may be new.

        It allows for the uncertainty of each prediction, and of a constant rho.
        """
        table, selection = as_frame(data), self._estimates.selection
        laws, worth, estimates = self._laws("posterior", table, None), self._worth(), self._estimates
        prior = Hyperposterior.known(*laws)
        if worth is not None:
            draws = worth.of_rows(estimates.found, *estimates.covariates(table))
            prior = worth.prior(draws, laws[0][estimates.order], laws[1])
            prior = prior._replace(proportions=estimates.of_all(prior.proportions.swapaxes(0, 1)).swapaxes(0, 1))
        remedy = "That holds for some or all of these rows. Leave them out, or simplify concentration=."
        remedy = remedy if self._estimates.rho is None else "Fit without rho=, or with one above 0."
        return Posterior.of(read_counts_like(table, selection, counts), selection.categories, prior, remedy)

    def logpmf(self, data: pd.DataFrame, **counts: Unpack[CountArgs]) -> pd.Series:
        """The log probability of each row's counts, given its total and covariates. The rows may be new."""
        observed = self._observed("probability", data, counts)
        return pd.Series(observed.logpmf(), observed.picked.table.index, name="logpmf")

    def distribution(self, data: pd.DataFrame, n: PerRow | None = None) -> DirichletMultinomial:
        """The fitted law of each row, to simulate from. `n` is its total: by default, that of its counts in `data`."""
        table = as_frame(data)
        totals = totals_of(table, self._estimates.selection, n)
        proportions, theta = self._laws("distribution", table, totals)
        shares = self._by_row(proportions, table)
        return DirichletMultinomial(totals, proportions=shares, concentration=concentration_of(theta))

    @with_shared_help
    def residuals(
        self, data: pd.DataFrame, *, rng: Seed = None, workers: int | None = None, **counts: Unpack[CountArgs]
    ) -> pd.DataFrame:
        """Randomised quantile residuals (Dunn and Smyth 1996). Under the model, each column is standard normal.

        Parameters
        ----------
        data
            Rows with counts and covariates. They may be new.
        rng
            The seed of the draws that make a count's residual continuous.
        {workers}
        **counts
            The count arguments of `polya.fit`, to pick other counts than the fit did.

        Returns
        -------
        DataFrame
            Rows by categories, each category against the rest. A row without counts has NaN.
        """
        observed = self._observed("residual", data, counts)
        with threads(workers):
            return self._by_row(observed.residuals(np.random.default_rng(rng)), observed.picked.table)

    def residual_view(
        self, data: pd.DataFrame, category: Category, against: Hashable, rng: Seed, **counts: Unpack[CountArgs]
    ) -> ResidualView:
        """The numbers behind `plot`."""
        names, observed = self._estimates.selection.categories, self._observed("residual", data, counts)
        return observed.view(names, category, against, np.random.default_rng(rng))

    def plot(
        self,
        data: pd.DataFrame,
        category: Category = None,
        *,
        against: Hashable | None = None,
        rng: Seed = None,
        ax: Axes | None = None,
        **counts: Unpack[CountArgs],
    ) -> Axes:
        """One category's residuals, against a column or the prediction. See `polya.plot.residuals`."""
        return plot_residuals(self, data, category, against=against, rng=rng, ax=ax, **counts)

    def test(
        self,
        term: str,
        *,
        part: Literal["proportions", "concentration"] = "proportions",
        n_resamples: int | None = None,
        rng: Seed = None,
    ) -> TestResult:
        """Test that a term has no effect. Interactions that contain it go with it.

        Parameters
        ----------
        term
            A term, or a variable's name.
        part
            "proportions" tests a term of `formula`, as `polya.compare` tests groups. "concentration" tests a term of
            that formula, by its likelihood ratio.
        n_resamples, rng
            For the proportions: ask for a p-value from that many permutations, with that seed.

        Returns
        -------
        TestResult
            The statistic, its p-value, and how that was found.
        """
        if part not in ("proportions", "concentration"):
            raise ValueError(f"part must be 'proportions' or 'concentration'; got {part!r}.")
        training, spread, n_resamples = self._training("A test"), self._estimates.spread, resamples(n_resamples)
        if part == "proportions":
            return training.tests.test(training.places_of(term), n_resamples, np.random.default_rng(rng))
        if spread is None:
            raise ValueError("rho was given, so the concentration has no term to test.")
        if n_resamples:
            raise ValueError("A term of the concentration has no permutation test. Drop n_resamples=.")
        return training.tests.of_spread(spread.columns_of(term), self.loglik, training.robust.errors)

    def test_categories(self, term: str, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """Test a term for each category against the rest, with q-values over the categories that occur.

        For a term of one column, `effect` is the mean change in the proportion for a unit of it, with its interval.
        """
        tail_probability(confidence_level)
        return tables.category_tests(self._training("A test"), term, confidence_level)

    def _without_rows(self) -> Regression:
        mean, spread = self._estimates.mean, self._estimates.spread
        estimates = self._estimates._replace(mean=mean.without_code(), spread=spread and spread.without_code())
        return Regression(estimates, Kept(self.loglik, self._of_rows.bands, self._of_rows.report, self._worth()))

    def _with_formulas(self, formula: str | None, concentration: str | None, caller: Mapping[str, Any]) -> Regression:
        mean, spread = self._estimates.mean.with_code("formula", formula, caller), self._estimates.spread
        if spread is not None:
            spread = spread.with_code("concentration", concentration, caller)
        elif concentration is not None and not is_intercept(concentration):
            raise ValueError("This regression was fitted with rho= fixed, so it takes no concentration=.")
        return Regression(self._estimates._replace(mean=mean, spread=spread), self._of_rows)

    def _worth(self) -> Worth | None:
        return self._of_rows.worth

    def _training(self, what: str) -> Training:
        if isinstance(self._of_rows, Kept):
            raise ValueError(f"{what} needs the fitted rows, which a saved model does not hold. Fit them again.")
        return self._of_rows

    @property
    def _n_parameters(self) -> int:
        """As in a `Fit`, a rho that the data say nothing about is not counted."""
        spread = self.concentration_coef
        return len(self._estimates.found.estimate) - int(spread.isna().all()) * len(spread)

    def _laws(self, what: str, table: RawTable, totals: Array | None) -> RowLaws:
        return RowLaws.of(what, self._estimates.proportions(table), self._estimates.theta(table), table.index, totals)

    def _observed(self, what: str, data: Any, counts: Mapping[str, Any]) -> Observed:
        picked = read_counts_like(as_frame(data), self._estimates.selection, counts)
        picked.require_dense()
        block = picked.whole()[0]
        return Observed(picked, block.dense(), block.totals, self._laws(what, picked.table, block.totals))

    def _by_row(self, values: Array, table: RawTable) -> pd.DataFrame:
        return pd.DataFrame(values.T, table.index, self._estimates.selection.categories)
