"""Robust errors and intervals of a regression's coefficients, and a check of its spread.

The sandwich is Huber's (1967), with the leverage correction and degrees of freedom of Bell and McCaffrey (2002). It
cannot mend a bias, so each interval also holds the same margin about a second estimate that is free of it. That is our
own, and docs/mathematics.md has it.
"""

from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from polya._comparison.effects import agreeing_interval
from polya._comparison.hypotheses import fit_logit
from polya._comparison.mean_test import MeanTest
from polya._estimation.scales import effective_draws
from polya._numerics.f_law import t_quantile
from polya._numerics.least_squares import Absorbed, dot, leverages, orthonormal, project, units_of
from polya._numerics.types import TINY, Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.fitting.information import Layout
from polya._regression.fitting.likelihood import Derivatives, RegressionModel, predictions
from polya._regression.fitting.newton import newton_raphson
from polya._regression.inference.bands import Bands, Freedom
from polya._regression.inference.margins import Errors
from polya._regression.inference.rows import Rows
from polya._regression.inference.sandwich import sandwich, unit_moves
from polya._regression.inference.worth import Worth, row_draws, theta_nodes

# Past this many rows × columns³, each coefficient's degrees of freedom are a lower bound that costs less.
_MOST_OPERATIONS = 10**10
_TOLERANCE = 1e-9
# A log concentration this far past 0, or past the log of every total, counts as infinite.
_FAR = 20.0
# Over so short a range of the log concentration, the likelihood is quadratic to about 1%.
_QUADRATIC_WITHIN = 0.05
# The summary names a term of the spread in this share of tables that follow the model.
_FALSE_ALARMS = 0.01
# Within a level of fewer rows the residuals mirror each other, which would pass for a spread of its own.
_FEWEST_ROWS_A_LEVEL = 5


class Intervals(NamedTuple):
    """In the order of the parameters, on the scale of the terms."""

    low: Array
    high: Array
    std_error: Array  # the sandwich's, or the model's where that is larger
    log_pvalue: Array


class _Working(NamedTuple):
    """The weighted least squares that stands in for one of the two formulas."""

    root: Array  # of each row's weight, with all its copies
    basis: Array  # (P, rows), orthonormal
    levels: Absorbed | None

    @classmethod
    def of(cls, x: Columns, weights: Array) -> "_Working":
        root = np.sqrt(weights)
        levels = None if x.codes is None else Absorbed.of(x.levels, (root * (x.codes < x.n_levels))[None, None])
        return cls(root, orthonormal((x.dense * root)[None, None], levels)[0, 0], levels)

    @property
    def leverage(self) -> Array:
        return leverages(self.basis[None, None], self.levels)[0, 0]


class _Leverage(NamedTuple):
    """For the dense terms of one of the two formulas."""

    freedom: Array  # (terms, units): 1 − leverage
    df: Array  # (terms,)
    borrowed: Array  # (terms,): the share of the variance that lies in units without a residual


@dataclass(frozen=True, eq=False)
class _Adjusted(RegressionModel):
    """The likelihood adjusted for what the means absorbed, as in REML (Smyth and Verbyla 1999)."""

    absorbed: Array  # degrees of freedom, by row

    def derivatives(self, parameters: Array) -> Derivatives:
        value, gradient, information = super().derivatives(parameters)
        z, strength, half = self.concentration, predictions(*self.predictors(parameters))[1], self.absorbed / 2
        deep, single = self.totals / (strength + self.totals), 1 / (strength + 1)
        gradient[-len(z) :] += z @ (half * (single - deep))
        information.corner[-len(z) :, -len(z) :] -= (z * half * (deep * (1 - deep) - single * (1 - single))) @ z.T
        return Derivatives(value + half @ np.log1p((self.totals - 1) * single), gradient, information)


@dataclass(frozen=True, eq=False)
class RobustErrors:
    """Each part is worked out on first use."""

    rows: Rows
    found: Coefficients

    @property
    def adjusted_rho(self) -> float:
        """In the first row."""
        return float(1 / (1 + predictions(*self.rows.model.rows(slice(1)).predictors(self._adjusted))[1][0]))

    @cached_property
    def errors(self) -> Errors:
        """Of the terms' coefficients."""
        model, layout = self.found.std_error, self.found.layout
        if self.rows.known_rho is not None:
            return Errors(model, 0 * model, np.full(len(model), np.inf), np.zeros(len(model)), 1.0)
        parts, (mean, spread) = np.empty((3, len(model))), self._leverage
        of_mean, of_spread = layout.split(parts)
        of_mean[0, :, : layout.dense], of_spread[0] = self._dense_layout.split(self._sandwich)
        of_mean[1:, :, : layout.dense], of_spread[1:] = np.array(mean[1:])[:, None], spread[1:]
        if layout.levels:
            levels = self.found.mean.terms.rows(slice(layout.dense, None))
            of_mean[:, :, layout.dense :] = self.bands.errors_of_rows(self.found, levels)[1:4]
        # The model's error takes rows as independent, so it cannot stand in for a cluster without a residual.
        parts[0, (parts[2] > 1e-6) & (self.rows.clusters is not None)] = np.nan
        return Errors(model, parts[0], parts[1], parts[2], self._inflation)

    @cached_property
    def bands(self) -> Bands:
        rows, (root, basis, levels) = self.rows, self._working
        if rows.known_rho is not None:
            return Bands(self.found.parameters, None, None, np.inf, 1.0, False)
        freedom = Freedom.of(rows.model.mean, root, basis, levels, rows.model.frequency, rows.clusters)
        df = self._residual_df if self._residual_df > 1e-6 else np.nan
        return Bands(self.unbiased, sandwich(rows, self.found), freedom, df, self._inflation, bool(rows.clusters))

    @cached_property
    def worth(self) -> Worth:
        model, peak, nodes = self.rows.model, self._adjusted, None
        if len(model.concentration) and self.rows.spread.is_constant:
            unit = model.concentration[0, 0]
            information = self._adjusted_model.derivatives(peak).information.corner[-1, -1] / unit**2
            log_theta = float(np.clip(-peak[-1] * unit, -60, 60))
            nodes = theta_nodes(self.rows, lambda point: self._adjusted_loglik(-point), log_theta, information)
        draws = row_draws(self.rows, 1 / (1 + predictions(*model.predictors(peak))[1]))
        return Worth.of(self.found, model.mean, model.offset, draws, nodes)

    def intervals(self, confidence_level: float, tests: dict[int, MeanTest]) -> Intervals:
        """The interval of a coefficient that has one of the `tests` holds 0 exactly if that test accepts it."""
        errors, estimate, other = self.errors, self.found.estimate, self.found.to_terms(self.unbiased)
        margin, log_pvalue = errors.margin(confidence_level), errors.log_pvalue(estimate, other)
        low, high = errors.interval(estimate, other, confidence_level)
        if self.rows.spread.is_constant and np.isfinite(errors.df[-1]) and not margin[-1] < _QUADRATIC_WITHIN:
            # Few rows leave the likelihood of one concentration far from quadratic, and often highest at rho = 0.
            cutoff = np.fmax(margin[-1] / errors.model[-1], t_quantile(np.inf, confidence_level))
            ends = np.append(self._likelihood_interval(float(cutoff)), estimate[-1])
            low[-1], high[-1] = ends.min(), ends.max()
        for k, test in tests.items():
            near = agreeing_interval(estimate[k], margin[k], np.sign(other[k]) * test.reach(confidence_level)[0])
            if np.isfinite(estimate[k] + test.statistic[0]):
                low[k], high[k] = (low[k], near[1]) if estimate[k] < 0 else (near[0], high[k])
            log_pvalue[k] = test.log_pvalue[0]
        return Intervals(low, high, np.maximum(errors.sandwich, errors.model), log_pvalue)

    def terms_of_spread(self, terms: dict[str, Array]) -> list[str]:
        """Those that would improve the concentration's formula, by Koenker's (1981) studentised score test."""
        model, x = self.rows.model, self.rows.mean.terms
        if not len(model.concentration):
            return []
        strength = predictions(*model.predictors(self._adjusted))[1]
        # The share of a row's variance that is overdispersion sets the scale of its score.
        reach = (model.totals - 1) * strength / ((strength + model.totals) * (strength + 1))
        rows, root = model.frequency @ (reach > 1e-6), np.sqrt(model.frequency) * (reach > 1e-6)
        scores = np.concatenate([block.row_scores(self._adjusted)[1] for block in model.blocks()])
        scores, root = root * scores / np.maximum(reach, 1e-6), root * reach

        def fit(columns: Columns) -> tuple[float, float]:
            """The residual sum of squares, and the rank."""
            _, basis, levels = working = _Working.of(columns, root**2)
            residual = scores - project(basis, scores) - (levels.project(scores[None, None])[0, 0] if levels else 0)
            return residual @ residual, round(working.leverage.sum())

        (before, null_rank), found = fit(Columns(model.concentration)), []
        for name, places in terms.items():
            if rows < _FEWEST_ROWS_A_LEVEL * (len(places) + 1):
                continue
            if places[0] < len(x.dense):
                after, rank = fit(Columns(np.vstack([model.concentration, x.dense[places]])))
            else:
                after, rank = fit(x._replace(dense=model.concentration))
            tested, df = rank - null_rank, rows - rank
            if tested and fdtrc(tested, df, (before - after) / tested * df / (after + TINY)) < _FALSE_ALARMS / len(
                terms
            ):
                found.append(name)
        return found

    def _likelihood_interval(self, cutoff: float) -> Array:
        """Where the root of a constant concentration's adjusted likelihood ratio is `cutoff`, at the same means."""
        from scipy.optimize import brentq

        peak, unit, loglik = self._adjusted, self.rows.model.concentration[0, 0], cache(self._adjusted_loglik)

        def excess(level: float) -> float:
            return np.sqrt(2 * max(loglik(centre) - loglik(level), 0)) - cutoff

        limits = -_FAR, _FAR + np.log(self.rows.model.totals.max())
        centre = float(np.clip(peak[-1] * unit, *limits))
        ends = [brentq(excess, centre, limit, xtol=1e-9) if excess(limit) > 0 else limit * np.inf for limit in limits]
        return np.array(ends) / unit * self.found.spread.to_terms[0, 0]

    def _adjusted_loglik(self, level: float) -> float:
        """At the fitted means, and this log of a constant concentration."""
        unit = self.rows.model.concentration[0, 0]
        return self._adjusted_model.derivatives(np.append(self._adjusted[:-1], level / unit)).value

    @property
    def _dense_layout(self) -> Layout:
        return self.found.layout._replace(levels=0)

    @property
    def _residual_df(self) -> float:
        return float(self.rows.model.frequency.sum() - self.rows.model.mean.width)

    @property
    def _inflation(self) -> float:
        return float(np.sqrt(self.rows.model.frequency.sum() / max(self._residual_df, 1)))

    @cached_property
    def _working(self) -> _Working:
        model = self.rows.model
        p, strength = predictions(*model.predictors(self.found.parameters))
        weights = effective_draws(model.totals, 1 / (1 + strength)) * (1 - (p * p).sum(axis=0))
        return _Working.of(model.mean, np.maximum(weights, 0) * model.frequency)

    @cached_property
    def _leverage(self) -> tuple[_Leverage, _Leverage]:
        model = self.rows.model
        working = _Working.of(Columns(model.concentration), ((model.totals > 1) + 1e-10) * model.frequency)
        spread = self._leverage_of(model.concentration, working, self.found.spread.to_terms)
        mean = self._leverage_of(model.mean.dense, self._working, self.found.mean.to_terms)
        return mean, spread._replace(df=np.minimum(spread.df, max(self._residual_df, 1)))

    def _leverage_of(self, columns: Array, working: _Working, to_terms: Array) -> _Leverage:
        (root, basis, levels), frequency, clusters = working, self.rows.model.frequency[None, None], self.rows.clusters
        contrasts = to_terms @ np.linalg.pinv(basis @ (columns * root).T, 1e-9) @ basis
        contrasts /= np.abs(contrasts).max(axis=1, keepdims=True, initial=TINY)
        contrasts /= np.sqrt(dot(contrasts, contrasts) + TINY)[:, None]
        df, borrowed = [], []
        freedom: list[Array] = []
        for contrast in contrasts:
            units = units_of(basis[None, None], contrast[None, None, None], frequency, clusters, levels)
            df.append(units.degrees_of_freedom(basis.size * len(basis) ** 2 <= _MOST_OPERATIONS)[0, 0])
            borrowed.append(dot(units.copies * units.share, units.freedom == 0)[0, 0])
            freedom.append(units.freedom[0, 0] if clusters or not freedom else freedom[0])
        size = len(root) if clusters is None else clusters.size
        return _Leverage(
            np.reshape(freedom, (-1, size)), np.where(np.greater(df, 1e-6), df, np.nan), np.array(borrowed)
        )

    @property
    def _sandwich(self) -> Array:
        """The errors of the coefficients that are not absorbed levels."""
        layout, found, (mean, spread) = self._dense_layout, self.found, self._leverage
        variance = np.zeros(layout.size)
        for units, moves in unit_moves(self.rows, found):
            parts = zip(
                layout.split(moves), layout.split(variance), (found.mean, found.spread), (mean, spread), strict=True
            )
            for own, total, scaling, leverage in parts:
                freedom = leverage.freedom[:, units].T
                inverse = np.divide(1, freedom, out=np.zeros(freedom.shape), where=freedom > 0)
                total += np.einsum("u...p,up->...p", np.tensordot(own, scaling.to_terms.T, 1) ** 2, inverse)
        return np.sqrt(variance)

    @cached_property
    def _adjusted_model(self) -> _Adjusted:
        parts = {field.name: getattr(self.rows.model, field.name) for field in fields(RegressionModel)}
        return _Adjusted(**parts, absorbed=self.found.layout.free * self._working.leverage)

    @cached_property
    def _adjusted(self) -> Array:
        """The parameters, in the bases of the designs, at the peak of the adjusted likelihood."""
        model, parameters = self.rows.model, self.found.parameters
        if not len(model.concentration):
            return parameters
        # A climb that began at an unbounded concentration would stay there.
        moderate = model.predictors(parameters)[1].clip(-5, np.log(10.0 * model.totals.max()))
        start = np.append(model.layout.split(parameters)[0], self.rows.spread.nearest(moderate[None]))
        return newton_raphson(self._adjusted_model, start, _TOLERANCE).parameters

    @cached_property
    def unbiased(self) -> Array:
        """The quasi-likelihood estimates, which need only the mean to be right, then the adjusted concentration's."""
        model = self.rows.model
        if self.rows.known_rho is not None:
            return self.found.parameters
        ratios, log_concentration = model.predictors(self._adjusted)
        weights = model.frequency * effective_draws(model.totals, 1 / (1 + predictions(ratios, log_concentration)[1]))
        start = ratios if len(ratios) == 1 else np.pad(ratios, ((0, 1), (0, 0)))
        shares, x = model.counts[: len(start)] / model.totals, model.mean
        predictor = fit_logit(x.dense[None], shares[None], weights[None, None], start[None], x.levels).predictor
        assert predictor is not None
        ratios = predictor[0] if len(start) == 1 else predictor[0, :-1] - predictor[0, -1]
        mean = self.rows.mean.nearest(ratios if model.offset is None else ratios - model.offset)
        return np.append(mean, model.layout.split(self._adjusted)[1])
