"""The result of `regress`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, cast, overload

import numpy as np
import pandas as pd

from polya._aliases import Category, CountArgs, PerRow, Seed, with_shared_help
from polya._blocks import threads
from polya._data.read import read_counts_like
from polya._data.tables import RawTable, as_frame
from polya._diagnostics.test_result import TestResult, resamples
from polya._distributions.dirichlet_multinomial import DirichletMultinomial
from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._fit.criteria import Scored
from polya._information.intervals import tail_probability
from polya._numerics.types import Array
from polya._ranking.posterior import Interval, Posterior
from polya._regression import contrasts, records, tables
from polya._regression.checks import Observed, totals_of
from polya._regression.design_terms import check_sides
from polya._regression.estimates import Method, RegressionEstimates
from polya._regression.formula import is_intercept
from polya._regression.levels.bands import LevelBands
from polya._regression.levels.factors import find_factor
from polya._regression.predictions import Predictions
from polya._regression.state import Kept, Training
from polya._regression.summary import summarise
from polya._report import Summary
from polya._storage.files import Saved
from polya._storage.values import Record
from polya.plot import ResidualView
from polya.plot import residuals as plot_residuals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Covariates: TypeAlias = pd.DataFrame | Mapping[Hashable, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Scored, Saved):
    """The result of `polya.regress`. It keeps the rows, for its tests and intervals.

    A coefficient with no finite estimate is inf or -inf, or NaN if even its sign is unknown. Its error is NaN.
    A loaded model has no rows, so it refuses tests, `pairwise` and contrasts of dicts.

    Attributes
    ----------
    coef, std_error
        Frames of terms by categories, on the scale of the log ratio to `reference`.
    concentration_coef, concentration_std_error
        Series by term, on the scale of the log of the concentration.
    random_std
        A Series by random factor: the standard deviation of its levels' log odds.
    unbounded
        The coefficients that have no finite estimate.
    method, per
        How the means were fitted, and what they are means of.
    loglik, aic, bic, nobs, converged, n_iter
        As in a `Fit`. The first three are those of the maximum likelihood, under either method.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> litters = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1, 2, 2, 2], "dead": [0, 3, 0, 1, 7, 2, 11, 4, 9]})
    >>> model = polya.regress(litters, "~ dose", successes="dead", trials=12)
    >>> model.predict(pd.DataFrame({"dose": [0, 2]})).round(2)
       success  failure
    0     0.08     0.92
    1     0.66     0.34
    """

    _estimates: RegressionEstimates
    _of_rows: Training | Kept
    _workers: int | None = None  # for the fits that wait until they are needed

    @property
    def coef(self) -> pd.DataFrame:
        """Terms by categories, on the scale of the log ratio to the `reference`."""
        return tables.coef(self._estimates)

    @property
    def std_error(self) -> pd.DataFrame:
        """Of `coef`, if the model is true. `tidy()` has the robust error too."""
        return self._estimates.by_category(self._estimates.found.std_error)

    @property
    def concentration_coef(self) -> pd.Series:
        """By term, on the scale of log A. Higher means less overdispersed. Empty if rho was given."""
        return tables.of_spread(self._estimates, self._of_rows.concentration)["coef"]

    @property
    def concentration_std_error(self) -> pd.Series:
        """Of `concentration_coef`."""
        return tables.of_spread(self._estimates, self._of_rows.concentration)["std_error"]

    @property
    def random_std(self) -> pd.Series:
        """By random factor: the standard deviation of its levels' effects on the log odds. `tidy()` has intervals."""
        return tables.of_factors(self._estimates)["estimate"].rename("random_std")

    def random_effects(self, factor: str, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """How far each level's log odds lie from what its covariates and its other factors give it.

        Parameters
        ----------
        factor
            A name in `random_std`.
        confidence_level
            Of each interval by itself.

        Returns
        -------
        DataFrame
            A row for each level: its `effect`, which is shrunk toward 0, with `std_error`, `conf_low` and `conf_high`.
        """
        tail_probability(confidence_level)
        own = find_factor(self._estimates.factors, factor)
        return tables.of_levels(own, cast(LevelBands, self._of_rows.bands).of_effects(own.place), confidence_level)

    @property
    def reference(self) -> Hashable:
        """The category that the others are compared with."""
        return self._estimates.reference

    @property
    def method(self) -> Method:
        """How the coefficients of the means were fitted: "quasi" or "mle"."""
        return self._estimates.method

    @property
    def per(self) -> str:
        """As it was given, but "row" where "auto" found that the rows' shares depend on their totals."""
        return self._of_rows.per

    @property
    def unbounded(self) -> pd.DataFrame:
        """The rows of `tidy()` that have no finite estimate."""
        tidy = tables.tidy(self._estimates, self._of_rows.concentration)
        return tidy.loc[~np.isfinite(tidy["estimate"]), ["parameter", "category", "term", "estimate"]]

    @property
    def loglik(self) -> float:
        """The maximum, under either method, or else the supremum. The multinomial coefficient is included."""
        with threads(self._workers):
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
        with threads(self._workers):
            if confidence_level == 0.95:
                intervals = self._of_rows.intervals_at_95
            else:
                intervals = self._of_rows.training("An interval other than 95%").intervals(confidence_level)
        return tables.tidy(self._estimates, self._of_rows.concentration, intervals)

    def cov(self, kind: Literal["observed", "robust"] = "observed") -> pd.DataFrame:
        """The covariance of all coefficients, in the order of `tidy()`, so with those of the concentration last.

        "observed" takes the model as true. "robust" has the squares of `tidy()`'s `robust_std_error` on its diagonal,
        and the correlations of the sandwich. Under "quasi" the concentration is taken apart from the means.
        """
        if kind not in ("observed", "robust"):
            raise ValueError(f"kind must be 'observed' or 'robust'; got {kind!r}.")
        estimates, concentration = self._estimates, self._of_rows.concentration
        if kind == "observed":
            errors = tables.tidy(estimates, concentration).drop(columns="estimate")
            return tables.cov(estimates, concentration, estimates.found.covariance, errors)
        errors = self.tidy().query("parameter != 'random_std'")[["parameter", "category", "term", "robust_std_error"]]
        return tables.cov(estimates, concentration, self._of_rows.bands.sandwich or estimates.found.covariance, errors)

    def summary(self) -> Summary:
        """The model, its coefficients with their p-values, and any that are unbounded."""
        with threads(self._workers):
            return summarise(self._estimates, self.tidy(), self.per, self._of_rows.report, self._scores())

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
        theta = self._predictions.theta(table)
        if kind == "alpha":
            return self._by_row(alpha_of(estimates.proportions(table).T, theta).T, table)
        return pd.Series(rho_of(theta) if kind == "rho" else concentration_of(theta), table.index, name=kind)

    @with_shared_help
    def predict_interval(
        self,
        data: pd.DataFrame,
        kind: Literal["mean", "row"] = "mean",
        *,
        confidence_level: float = 0.95,
        workers: int | None = None,
    ) -> Interval:
        """An interval for each mean proportion that `predict` gives, or for a new row's own proportions.

        Parameters
        ----------
        data
            Rows of covariates.
        kind
            "mean" is a robust confidence interval. "row" is where a new row with those covariates will lie, as in
            `Fit.predict_interval`.
        confidence_level
            The coverage of each interval by itself.
        {workers}

        Returns
        -------
        low, high : DataFrame
            Each like `predict(data)`. A prediction of exactly 0 or 1 has a bound on one side.
        """
        if kind not in ("mean", "row"):
            raise ValueError(f"kind must be 'mean' or 'row'; got {kind!r}.")
        tail_probability(confidence_level)
        table = as_frame(data)
        with threads(workers):
            low, high = (self._predictions.of_means if kind == "mean" else self._predictions.of_new_rows)(
                table, confidence_level
            )
        return Interval(self._by_row(low, table), self._by_row(high, table))

    def contrast(self, baseline: Covariates, other: Covariates, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """The change in each mean proportion from one set of covariates to another, averaged over their rows.

        Parameters
        ----------
        baseline, other
            Frames of covariates with equally many rows. A dict, such as `{"arm": "B"}`, stands for the fitted rows
            with those values set, so two dicts give an average marginal effect.
        confidence_level
            Of the intervals.

        Returns
        -------
        DataFrame
            By category: the mean proportions `baseline` and `other`, their difference `effect` and their `ratio`, each
            with a robust interval, and the p-value of no change.
        """
        tail_probability(confidence_level)
        check_sides(baseline, other)
        sides = [contrasts.side_of(self._estimates, self._of_rows, side) for side in (baseline, other)]
        first, second = (len(side.fractions) for side in sides)
        if first != second or not first:
            raise ValueError(
                f"A contrast needs two frames with equally many rows, and at least one; got {first:,} and {second:,}."
            )
        return contrasts.frame_of_contrast(self._estimates, self._of_rows, sides, confidence_level)

    @with_shared_help
    def pairwise(self, factor: Hashable, *, confidence_level: float = 0.95, workers: int | None = None) -> pd.DataFrame:
        """The `contrast` of every pair of a factor's levels, averaged over the fitted rows.

        Parameters
        ----------
        factor
            A covariate's name.
        confidence_level
            Of each interval by itself.
        {workers}

        Returns
        -------
        DataFrame
            A row for each `baseline` level, `other` level and `category`. `qvalue` is over them all.
        """
        tail_probability(confidence_level)
        with threads(workers):
            return contrasts.pairwise(self._of_rows.training("pairwise()"), factor, confidence_level)

    def posterior(self, data: pd.DataFrame, **counts: Unpack[CountArgs]) -> Posterior:
        """Each row's proportions, shrunk toward what its covariates predict. The rows may be new.

        It allows for the uncertainty of each prediction, and of a constant rho.
        """
        table, selection = as_frame(data), self._estimates.selection
        prior = self._predictions.prior("posterior", table)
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
        proportions, theta = self._predictions.laws("distribution", table, totals)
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
            A term, a variable's name, or one coefficient's, such as "dose[T.high]".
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
        training = self._of_rows.training("A test")
        n_resamples = resamples(n_resamples)
        if part == "proportions":
            return contrasts.test_term(
                training, self._estimates.mean.places_of(term), n_resamples, np.random.default_rng(rng)
            )
        if training.spread is None or self._estimates.spread is None:
            raise ValueError("rho was given, so the concentration has no term to test.")
        if n_resamples:
            raise ValueError("A term of the concentration has no permutation test. Drop n_resamples=.")
        statistic, test, df = training.spread.test(self._estimates.spread.columns_of(term))
        log_pvalue = test.log_pvalue.item()
        return TestResult(statistic, float(np.exp(log_pvalue)), log_pvalue, "likelihood ratio", df)

    def test_categories(self, term: str, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """Test a term for each category against the rest, with q-values over the categories that occur.

        For a term of one column, `effect` is the mean change in the proportion for a unit of it, with its interval.
        """
        tail_probability(confidence_level)
        return contrasts.category_tests(
            self._of_rows.training("A test"), self._estimates.mean.places_of(term), confidence_level
        )

    def _record(self) -> Record:
        kept = self._of_rows if isinstance(self._of_rows, Kept) else self._of_rows.kept()
        return Record(regression=records.write(self._estimates, kept))

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Regression:
        return cls(*records.read(record))

    def _with_formulas(self, formula: str | None, concentration: str | None, caller: Mapping[str, Any]) -> Regression:
        mean, spread = self._estimates.mean.with_code("formula", formula, caller), self._estimates.spread
        if spread is not None:
            spread = spread.with_code("concentration", concentration, caller)
        elif concentration is not None and not is_intercept(concentration):
            raise ValueError("This regression was fitted with rho= fixed, so it takes no concentration=.")
        return replace(self, _estimates=replace(self._estimates, mean=mean, spread=spread))

    @property
    def _predictions(self) -> Predictions:
        return Predictions(self._estimates, self._of_rows)

    @property
    def _n_parameters(self) -> int:
        """As in a `Fit`, a rho that the data say nothing about is not counted."""
        spread = self.concentration_coef
        return self._estimates.n_mean_parameters + int(spread.notna().any()) * len(spread) + len(self.random_std)

    def _observed(self, what: str, data: Any, counts: Mapping[str, Any]) -> Observed:
        picked = read_counts_like(as_frame(data), self._estimates.selection, counts)
        picked.require_dense()
        block = picked.whole()[0]
        return Observed(picked, block.dense(), block.totals, self._predictions.laws(what, picked.table, block.totals))

    def _by_row(self, values: Array, table: RawTable) -> pd.DataFrame:
        return pd.DataFrame(values.T, table.index, self._estimates.selection.categories)
