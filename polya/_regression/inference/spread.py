"""A regression's concentration: its intervals and tests, and a check for terms that its formula lacks."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, fdtrc, logit

from polya._estimation.integration import POINTS, refine, step_per_sd
from polya._estimation.priors import Logistic
from polya._estimation.scales import effective_draws
from polya._inference.estimates import Estimate
from polya._inference.hypotheses import Hypothesis, MeanModel
from polya._inference.mean_test import FTest
from polya._information.hyperposterior import NEGLIGIBLE, gauss_rule
from polya._numerics.f_law import t_quantile
from polya._numerics.least_squares import Projection, squared_length
from polya._numerics.types import TINY, Array
from polya._regression.fitting.coefficients import Coefficients, Solution
from polya._regression.fitting.design import Columns, Design
from polya._regression.fitting.information import Covariance
from polya._regression.fitting.likelihood import Derivatives, RegressionModel, predictions
from polya._regression.fitting.newton import NewtonResult, maximise, newton_raphson
from polya._regression.fitting.quasi import at_means
from polya._regression.inference.likelihood_tests import (
    Residual,
    converged_null,
    corrected_test,
    loadings_of,
    null_rows,
)
from polya._regression.inference.profile import QUADRATIC_WITHIN, ParameterProfile
from polya._regression.inference.rows import Rows
from polya._regression.inference.sandwich import sandwich

_TOLERANCE = 1e-9
_ROUGH_TOLERANCE = 1e-3
# A log concentration this far past 0, or past the log of every total, counts as infinite.
_FAR = 20.0
# With a standard deviation below this, the posterior of log theta is nearly normal, and a short grid will do.
_NEARLY_NORMAL, _FEW_POINTS = 0.3, 11
# The summary names a term of the spread in this share of tables that follow the model.
_FALSE_ALARMS = 0.01
# Within a level of fewer rows the residuals mirror each other, which would pass for a spread of its own.
_FEWEST_ROWS_A_LEVEL = 5


@dataclass(frozen=True, eq=False)
class _Adjusted(RegressionModel):
    """The concentration's likelihood, adjusted for what the means absorbed, as in REML (Smyth and Verbyla 1999)."""

    absorbed: Array  # degrees of freedom, by row

    def strength(self, parameters: Array) -> Array:
        """Each row's concentration."""
        return predictions(self.concentration[:0], parameters @ self.concentration)[1]

    def derivatives(self, parameters: Array) -> Derivatives:
        value, gradient, information = super().derivatives(parameters)
        z = self.concentration
        strength = self.strength(parameters)
        half = self.absorbed / 2
        deep = self.totals / (strength + self.totals)
        single = 1 / (strength + 1)
        gradient += z @ (half * (single - deep))
        information.corner[:] -= (z * half * (deep * (1 - deep) - single * (1 - single))) @ z.T
        return Derivatives(value + half @ np.log1p((self.totals - 1) * single), gradient, information)

    def profile(self, peak: NewtonResult) -> ParameterProfile:
        """Of the one parameter of a constant concentration."""
        error = max(peak.derivatives.information.corner.item(), TINY) ** -0.5
        return ParameterProfile(
            lambda value: peak.value - self.derivatives(np.array([value])).value, peak.parameters[0], error, _TOLERANCE
        )


@dataclass(frozen=True, eq=False)
class Spread:
    """Each part is worked out on first use."""

    rows: Rows
    solution: Solution  # of the whole likelihood, or of the concentration's at the quasi-likelihood's means
    found: Coefficients
    draws: Array  # what each row is worth to the means, with all its copies

    @cached_property
    def sandwich(self) -> Covariance | None:
        """None if the model is taken as true."""
        return sandwich(self.solution.model, self.found, self.rows)

    @property
    def adjusted_rho(self) -> float:
        """In the first row."""
        return float(1 / (1 + self._adjusted.strength(self._peak.parameters)[0]))

    def intervals(self, confidence_level: float, names: list[str]) -> Array:
        """(4, terms): the ends, the robust error and the log p-value. A concentration of 1 is no hypothesis."""
        table = np.full((4, len(names)), np.nan)
        for k, name in enumerate(names):
            estimate = self._estimate(k)
            table[2, k] = np.maximum(estimate.error, estimate.least_error)
            if self.rows.spread.is_constant:
                table[:2, k] = self._likelihood_interval(estimate, confidence_level)
            elif name == "Intercept" or len(names) == 1:
                table[:2, k] = estimate.interval(confidence_level)
            else:
                test = self.test([k])[1].take(0)
                table[:2, k] = estimate.interval(confidence_level, test)
                table[3, k] = test.log_pvalue
        return table

    def test(self, dropped: list[int]) -> tuple[float, FTest, int]:
        """The likelihood ratio, its test, and its degrees of freedom."""
        layout = self.found.layout
        loadings = loadings_of(self.rows.spread, dropped)
        if len(loadings) == layout.spread:
            raise ValueError("Without that term the concentration has no coefficient left, so there is no test.")
        loadings = np.pad(loadings, ((0, 0), (layout.size - layout.spread, 0)))
        statistic = self._likelihood_ratio(loadings)
        # A coefficient that is unbounded has no sandwich.
        bounded = np.isfinite(layout.split(self.found.estimate)[1][dropped]).all()
        test = corrected_test(
            statistic, loadings, self.found, self.sandwich if bounded else None, self._residual(dropped)
        )
        return statistic, test, len(loadings)

    def nodes(self) -> Array:
        """`Worth.nodes`, of a constant concentration."""
        return self._nodes(self._profile)

    def nodes_against_the_rest(self, counts: Array, means: Array) -> Array:
        """The same for one category with a rho of its own, from each row's count and fitted mean."""
        model = replace(
            self._adjusted,
            counts=np.array([counts, self._adjusted.totals - counts]),
            offset=logit(means[None]).clip(-200, 200),
            # Where a category never occurs, its mean has absorbed nothing.
            absorbed=self._adjusted.absorbed / self.found.layout.free * ((means > 0) & (means < 1)),
        )
        return self._nodes(model.profile(self._climb(model, _ROUGH_TOLERANCE)))

    def missing_terms(self, terms: dict[str, list[int]]) -> list[str]:
        """Those of the means that would improve the concentration's formula, by Koenker's (1981) score test."""
        model = self._adjusted
        x = self.rows.mean.terms
        strength = model.strength(self._peak.parameters)
        # The share of a row's variance that is overdispersion sets the scale of its score.
        reach = (model.totals - 1) * strength / ((strength + model.totals) * (strength + 1))
        root = np.sqrt(model.frequency) * (reach > 1e-6)
        scores = (root * model.row_scores(self._peak.parameters)[1] / np.maximum(reach, 1e-6))[None, None]

        def fit(added: Array, absorbed: bool) -> tuple[float, float]:
            """The residual sum of squares, and its degrees of freedom."""
            columns = np.vstack([model.concentration, added])[None]
            projection = Projection.of(columns, x.levels if absorbed else None, (root * reach)[None, None])
            return squared_length(scores - projection.fit(scores)).item(), root @ root - projection.leverage().sum()

        before, df_before = fit(x.dense[:0], False)
        found = []
        for name, places in terms.items():
            if root @ root >= _FEWEST_ROWS_A_LEVEL * (len(places) + 1):
                absorbed = places[0] >= len(x.dense)
                after, df = fit(x.dense[[] if absorbed else places], absorbed)
                tested = round(df_before - df)
                if (
                    tested
                    and fdtrc(tested, df, (before - after) / tested * df / (after + TINY)) * len(terms) < _FALSE_ALARMS
                ):
                    found.append(name)
        return found

    def _estimate(self, place: int) -> Estimate:
        found, model = self.found, self.rows.model
        value, error = found.layout.split(np.array([found.estimate, found.std_error]))[1][:, place]
        if self.sandwich is None:
            return Estimate(value, error, np.array(np.inf), error)
        variance = self.sandwich.of_spread(found.spread.to_terms.T)[place, place]
        freedom, df = self._residual([place])
        most_df = max(model.frequency.sum() - model.mean.width, 1)
        return Estimate(value, np.sqrt(variance / freedom), np.minimum(df, most_df), error)

    def _likelihood_interval(self, estimate: Estimate, confidence_level: float) -> Array:
        """Few rows leave the likelihood of one concentration far from quadratic, and often highest at rho = 0.

        As in `fit`, the interval is the adjusted likelihood's, widened by the sandwich, and it holds the estimate.
        """
        if np.isnan([estimate.value, estimate.df]).any():
            return np.full(2, np.nan)
        design, profile = self.rows.spread, self._profile
        cutoff = np.fmax(estimate.margin(confidence_level) / estimate.least_error, t_quantile(np.inf, confidence_level))
        if cutoff * profile.error < QUADRATIC_WITHIN:
            ends = profile.peak + np.array([-1, 1]) * cutoff * profile.error
        else:
            limits = np.array([-_FAR, _FAR + np.log(self.rows.model.totals.max())]) * design.constant
            ends = profile.interval(float(cutoff), *np.sort(limits))
        ends = np.append(ends * design.to_terms[0], estimate.value)
        return np.array([ends.min(), ends.max()])

    def _likelihood_ratio(self, loadings: Array) -> float:
        model, mean, optimum = self.solution
        kept = null_rows(model.layout.split(loadings)[1]) @ model.concentration
        design = Design.of(Columns(kept), model.weights)
        null = replace(model, concentration=design.basis)
        found = converged_null(maximise(null, mean, design))
        return max(2 * (model.loglik(optimum.parameters) - null.loglik(found.parameters)), 0.0)

    def _residual(self, dropped: list[int]) -> Residual:
        z = self.rows.spread.terms.dense
        hypothesis = Hypothesis.of_columns(np.delete(z, dropped, axis=0), z[dropped], MeanModel(z), None)
        return Residual.of(hypothesis, (self.rows.model.totals > 1) + 1e-10, self.rows)

    def _nodes(self, profile: ParameterProfile) -> Array:
        """The Gauss rule of this likelihood, times the weak prior of `fit`."""
        model, clusters = self.rows.model, self.rows.clusters
        to_log_theta = -self.rows.spread.basis[0, 0]
        prior = Logistic(-np.average(np.log(model.totals), weights=model.frequency))

        def log_density(grid: Array, _: Array) -> Array:
            return prior.log_density(grid) - np.vectorize(profile.drop)(grid / to_log_theta)

        log_theta, weights = np.array([[profile.peak * to_log_theta], [1.0]])
        if profile.error**2 > NEGLIGIBLE:
            centre, deviation, points = prior.location, 2.1, POINTS
            if profile.error < _NEARLY_NORMAL:
                centre, deviation, points = log_theta, 1.3 * profile.error, _FEW_POINTS
            grid = refine(log_density, centre, np.array([deviation * step_per_sd(points)]), points)
            log_theta, weights = np.array(gauss_rule(*grid))[..., 0]
        # A cluster counts as one row with all its counts, which errs on the safe side.
        copies, totals = model.frequency, model.totals
        if clusters is not None:
            totals = np.maximum(clusters.sums((copies * totals)[None, None])[0, 0], 1)
            copies = np.ones(len(totals))
        draws = np.array([copies @ effective_draws(totals, rho) for rho in expit(log_theta)])
        return np.array([weights, np.exp(log_theta), draws / self.draws.sum()])

    def _climb(self, adjusted: _Adjusted, tolerance: float) -> NewtonResult:
        model, _, optimum = self.solution
        # A climb that began at an unbounded concentration would stay there.
        moderate = model.predictors(optimum.parameters)[1].clip(-5, np.log(10.0 * model.totals.max()))
        return newton_raphson(adjusted, self.rows.spread.nearest(moderate[None])[0], tolerance)

    @cached_property
    def _adjusted(self) -> _Adjusted:
        x = self.rows.mean.columns
        leverage = Projection.of(x.dense[None], x.levels, np.sqrt(self.draws)[None, None]).leverage().ravel()
        model = at_means(self.rows.model, self.solution)
        parts = {field.name: getattr(model, field.name) for field in fields(RegressionModel)}
        return _Adjusted(**parts, absorbed=self.found.layout.free * leverage)

    @cached_property
    def _peak(self) -> NewtonResult:
        return self._climb(self._adjusted, _TOLERANCE)

    @property
    def _profile(self) -> ParameterProfile:
        return self._adjusted.profile(self._peak)
