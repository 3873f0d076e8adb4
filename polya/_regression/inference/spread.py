"""A regression's concentration: its intervals and tests, and a check for terms that its formula lacks."""

from dataclasses import dataclass, fields, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import fdtrc, logit

from polya._errors import warn_unconverged
from polya._inference.estimates import Estimate
from polya._inference.hypotheses import Hypothesis, MeanModel
from polya._inference.mean_test import FTest
from polya._numerics.f_law import t_quantile
from polya._numerics.least_squares import Projection, squared_length
from polya._numerics.types import TINY, Array
from polya._regression.fitting.coefficients import Coefficients, Solution
from polya._regression.fitting.design import Columns, Design
from polya._regression.fitting.information import Covariance
from polya._regression.fitting.likelihood import Derivatives, RegressionModel, predictions
from polya._regression.fitting.newton import NewtonResult, maximise, newton_raphson
from polya._regression.fitting.quasi import at_means
from polya._regression.inference.likelihood_tests import Residual, corrected_test
from polya._regression.inference.rows import Rows
from polya._regression.inference.sandwich import sandwich
from polya._regression.inference.worth import theta_nodes

_TOLERANCE = 1e-9
# A log concentration this far past 0, or past the log of every total, counts as infinite.
_FAR = 20.0
# Over so short a range of the log concentration, the likelihood is quadratic to about 1%.
_QUADRATIC_WITHIN = 0.05
# The summary names a term of the spread in this share of tables that follow the model.
_FALSE_ALARMS = 0.01
# Within a level of fewer rows the residuals mirror each other, which would pass for a spread of its own.
_FEWEST_ROWS_A_LEVEL = 5


@dataclass(frozen=True, eq=False)
class _Adjusted(RegressionModel):
    """The concentration's likelihood, adjusted for what the means absorbed, as in REML (Smyth and Verbyla 1999)."""

    absorbed: Array  # degrees of freedom, by row

    def derivatives(self, parameters: Array) -> Derivatives:
        value, gradient, information = super().derivatives(parameters)
        z = self.concentration
        strength = predictions(z[:0], parameters @ z)[1]
        half = self.absorbed / 2
        deep = self.totals / (strength + self.totals)
        single = 1 / (strength + 1)
        gradient += z @ (half * (single - deep))
        information.corner[:] -= (z * half * (deep * (1 - deep) - single * (1 - single))) @ z.T
        return Derivatives(value + half @ np.log1p((self.totals - 1) * single), gradient, information)


@dataclass(frozen=True, eq=False)
class Spread:
    """Each part is worked out on first use."""

    rows: Rows
    solution: Solution  # of the whole likelihood, or of the concentration's at the quasi-likelihood's means
    found: Coefficients
    leverage: Array  # each row's, in the fit of the means

    @cached_property
    def sandwich(self) -> Covariance:
        return sandwich(self.solution.model, self.found, self.rows.model.frequency, self.rows.clusters)

    @property
    def adjusted_rho(self) -> float:
        """In the first row."""
        z = self.rows.spread.basis
        return float(1 / (1 + predictions(z[:0, :1], self._peak.parameters @ z[:, :1])[1][0]))

    def intervals(self, confidence_level: float, names: list[str]) -> Array:
        """(4, terms): the ends, the robust error and the log p-value. A concentration of 1 is no hypothesis."""
        estimate, model = (self.found.layout.split(values)[1] for values in (self.found.estimate, self.found.std_error))
        variance = np.diag(self.sandwich.of_spread(self.found.spread.to_terms.T))
        table = np.full((4, len(names)), np.nan)
        for k, name in enumerate(names):
            freedom, df = self._residual([k])
            df = np.minimum(df, max(self.rows.model.frequency.sum() - self.rows.model.mean.width, 1))
            own = Estimate(estimate[[k]], np.sqrt(variance[k] / freedom), np.array(df), model[k])
            table[2, k] = np.maximum(own.error, own.least_error)
            if self.rows.spread.is_constant:
                table[:2, k] = self._likelihood_interval(own, confidence_level)
            else:
                test = None if name == "Intercept" or len(names) == 1 else self.test([k])[1]
                table[:2, [k]] = own.interval(confidence_level, test)
                table[3, [k]] = np.nan if test is None else test.log_pvalue
        return table

    def test(self, dropped: list[int]) -> tuple[float, FTest, int]:
        """The likelihood ratio, its test, and its degrees of freedom."""
        model, mean, optimum = self.solution
        null = self._hypothesis(dropped).null.projection(np.ones((1, 1, len(model.totals)))).basis[0, 0]
        if not null.any():
            raise ValueError("Without that term the concentration has no coefficient left, so there is no test.")
        design = Design.of(Columns(null[null.any(axis=1)]), model.weights)
        restricted = replace(model, concentration=design.basis)
        found = maximise(restricted, mean, design)
        if not found.converged:
            warn_unconverged("The regression without that term stopped short of its maximum.")
        statistic = max(2 * (model.loglik(optimum.parameters) - restricted.loglik(found.parameters)), 0.0)
        # The combinations of the coefficients that vanish under the null.
        loadings = np.linalg.svd(self.rows.spread.nearest(design.basis))[2][len(design.basis) :]
        loadings = np.pad(loadings, ((0, 0), (len(optimum.parameters) - loadings.shape[1], 0)))
        # A coefficient that is unbounded has no sandwich.
        bounded = np.isfinite(self.found.layout.split(self.found.estimate)[1][dropped]).all()
        test = corrected_test(
            statistic, loadings, self.found, self.sandwich if bounded else None, self._residual(dropped)
        )
        return statistic, test, len(loadings)

    def nodes(self) -> Array | None:
        """`Worth.nodes`, but for the draws."""
        if not self.rows.spread.is_constant:
            return None
        return theta_nodes(self.rows.model, lambda log_theta: self._loglik(-log_theta), -self._level, self._information)

    def nodes_against_the_rest(self, counts: Array, means: Array) -> Array:
        """The same for one category with a rho of its own, from each row's count and fitted mean."""
        model = replace(
            self._adjusted,
            counts=np.array([counts, self._adjusted.totals - counts]),
            concentration=np.ones((1, len(counts))),
            offset=logit(means[None]).clip(-200, 200),
            # Where a category never occurs, its mean has absorbed nothing.
            absorbed=self.leverage * ((means > 0) & (means < 1)),
        )
        peak = newton_raphson(model, np.clip([self._level], -5, np.log(10.0 * model.totals.max())), 1e-3)
        information = peak.derivatives.information.corner.item()
        return theta_nodes(
            model, lambda own: model.derivatives(np.array([-own])).value, -peak.parameters[0], information
        )

    def missing_terms(self, terms: dict[str, list[int]]) -> list[str]:
        """Those of the means that would improve the concentration's formula, by Koenker's (1981) score test."""
        model = self._adjusted
        x = self.rows.mean.terms
        strength = predictions(x.dense[:0], self._peak.parameters @ model.concentration)[1]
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

    def _likelihood_interval(self, estimate: Estimate, confidence_level: float) -> Array:
        """Few rows leave the likelihood of one concentration far from quadratic, and often highest at rho = 0.

        As in `fit`, the interval is the adjusted likelihood's, widened by the sandwich, and it holds the estimate.
        """
        from scipy.optimize import brentq

        cutoff = np.fmax(
            estimate.margin(confidence_level) / estimate.least_error, t_quantile(np.inf, confidence_level)
        ).item()
        loglik = cache(self._loglik)
        limits = -_FAR, _FAR + np.log(self.rows.model.totals.max())
        centre = float(np.clip(self._level, *limits))

        def end(limit: float) -> float:
            def excess(level: float) -> float:
                return np.sqrt(2 * max(loglik(centre) - loglik(level), 0)) - cutoff

            if cutoff**2 < _QUADRATIC_WITHIN**2 * self._information:
                return centre + np.sign(limit) * cutoff / np.sqrt(self._information)
            return brentq(excess, centre, limit, xtol=1e-9) if excess(limit) > 0 else limit * np.inf

        to_term = self.found.spread.to_terms[0, 0] / self.rows.spread.basis[0, 0]
        ends = np.append([end(limit) * to_term for limit in limits], estimate.value)
        return np.array([ends.min(), ends.max()]) + 0 * estimate.df

    def _hypothesis(self, dropped: list[int]) -> Hypothesis:
        z = self.rows.spread.terms.dense
        return Hypothesis.of_columns(np.delete(z, dropped, axis=0), z[dropped], MeanModel(z), None)

    def _residual(self, dropped: list[int]) -> Residual:
        model = self.rows.model
        return Residual.of(self._hypothesis(dropped), (model.totals > 1) + 1e-10, model.frequency, self.rows.clusters)

    def _loglik(self, level: float) -> float:
        """The adjusted one, at this log of a constant concentration."""
        return self._adjusted.derivatives(level / self.rows.spread.basis[0, :1]).value

    @property
    def _level(self) -> float:
        """Where that peaks."""
        return float(np.clip(self._peak.parameters[0] * self.rows.spread.basis[0, 0], -60, 60))

    @property
    def _information(self) -> float:
        return self._peak.derivatives.information.corner.item()

    @cached_property
    def _adjusted(self) -> _Adjusted:
        model = at_means(self.rows.model, self.solution)
        parts = {field.name: getattr(model, field.name) for field in fields(RegressionModel)}
        return _Adjusted(**parts, absorbed=self.found.layout.free * self.leverage)

    @cached_property
    def _peak(self) -> NewtonResult:
        model, _, optimum = self.solution
        # A climb that began at an unbounded concentration would stay there.
        moderate = model.predictors(optimum.parameters)[1].clip(-5, np.log(10.0 * model.totals.max()))
        return newton_raphson(self._adjusted, self.rows.spread.nearest(moderate[None])[0], _TOLERANCE)
