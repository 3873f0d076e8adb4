"""Robust errors and intervals of a regression's coefficients, and a check of its spread.

The sandwich is Huber's (1967), with the leverage correction and degrees of freedom of Bell and McCaffrey (2002). It
cannot mend a bias, so each interval also holds the same margin about a second estimate that is free of it. That is our
own, and docs/mathematics.md has it.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from polya._comparison.effects import agreeing_interval
from polya._comparison.hypotheses import fit_logit
from polya._comparison.mean_test import MeanTest
from polya._estimation.scales import effective_draws
from polya._numerics.f_law import t_quantile
from polya._numerics.least_squares import Labels, dot, orthonormal, project, units_of
from polya._numerics.types import TINY, Array
from polya._regression.coefficients import Coefficients
from polya._regression.likelihood import Derivatives, RegressionModel, by_parameter, predictions
from polya._regression.newton import newton_raphson

_CELLS_AT_ONCE = 2**20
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


class _Leverage(NamedTuple):
    """For one of the two formulas."""

    of_rows: Array  # with all copies of each
    freedom: Array  # (terms or 1, units): 1 − leverage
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
        information[-len(z) :, -len(z) :] -= (z * half * (deep * (1 - deep) - single * (1 - single))) @ z.T
        return Derivatives(value + half @ np.log1p((self.totals - 1) * single), gradient, information)


@dataclass(frozen=True, eq=False)
class RobustErrors:
    """Arrays are in the order of the parameters, on the scale of the terms."""

    problem: RegressionModel
    parameters: Array
    found: Coefficients
    mean_to_terms: Array
    concentration_to_terms: Array
    clusters: Labels | None

    @property
    def std_error(self) -> Array:
        """The sandwich's, or the model's where that is larger."""
        # The model's error takes rows as independent, so it cannot stand in for a cluster without a residual.
        unknown = (self._by_parameter("borrowed") > 1e-6) & (self.clusters is not None)
        return np.where(unknown, np.nan, np.maximum(self._sandwich, self.found.std_error))

    @property
    def adjusted_rho(self) -> float:
        """In the first row."""
        return float(1 / (1 + predictions(*self.problem.predictors(self._adjusted))[1][0]))

    def intervals(self, confidence_level: float, tests: dict[int, MeanTest]) -> tuple[Array, Array]:
        """The interval of a coefficient that has one of the `tests` holds 0 exactly if that test accepts it."""
        df, rows = self._by_parameter("df"), self._frequency.sum()
        student, normal = t_quantile(df, confidence_level), t_quantile(np.inf, confidence_level)
        # The sandwich misses rows without a residual. For them the model's error must allow for its own estimated rho.
        widened = student * np.sqrt(rows / max(rows - len(self.problem.mean), 1))
        least = (normal + self._by_parameter("borrowed") * (widened - normal)) * self.found.std_error
        margin = np.where(np.isnan(self.std_error), np.nan, np.maximum(student * self._sandwich, least))
        estimate, other = self.found.estimate, self._unbiased
        low, high = np.minimum(estimate, other) - margin, np.maximum(estimate, other) + margin
        constant = len(self.problem.concentration) == 1 and self.problem.spans_constant(self.problem.concentration)
        if constant and np.isfinite(df[-1]) and not margin[-1] < _QUADRATIC_WITHIN:
            # Few rows leave the likelihood of one concentration far from quadratic, and often highest at rho = 0.
            cutoff = np.fmax(margin[-1] / self.found.std_error[-1], normal)
            ends = np.append(self._likelihood_interval(float(cutoff)), estimate[-1])
            low[-1], high[-1] = ends.min(), ends.max()
        for k, test in tests.items():
            near = agreeing_interval(estimate[k], margin[k], np.sign(other[k]) * test.reach(confidence_level)[0])
            if np.isfinite(estimate[k] + test.statistic[0]):
                low[k], high[k] = (low[k], near[1]) if estimate[k] < 0 else (near[0], high[k])
        return low, high

    def terms_of_spread(self, matrix: Array, terms: dict[str, list[int]]) -> list[str]:
        """Those that would improve the concentration's formula, by Koenker's (1981) studentised score test."""
        problem, weights = self.problem, self._frequency
        strength = predictions(*problem.predictors(self._adjusted))[1]
        # The share of a row's variance that is overdispersion sets the scale of its score.
        reach = (problem.totals - 1) * strength / ((strength + problem.totals) * (strength + 1))
        rows, root = weights @ (reach > 1e-6), np.sqrt(weights) * (reach > 1e-6)
        scores = np.concatenate([block.row_scores(self._adjusted)[1] for block in problem.blocks()])
        scores = root * scores / np.maximum(reach, 1e-6)
        null, found = problem.concentration * root * reach, []
        for name, columns in terms.items():
            if rows < _FEWEST_ROWS_A_LEVEL * (len(columns) + 1):
                continue
            basis = orthonormal(np.vstack([null, matrix[:, columns].T * root * reach]))
            added, residual = basis[len(null) :], scores - project(basis, scores)
            tested, df = np.count_nonzero(added.any(axis=1)), rows - len(basis)
            ratio = ((added @ scores) ** 2).sum() / max(tested, 1) * df / (residual @ residual + TINY)
            if tested and fdtrc(tested, df, ratio) < _FALSE_ALARMS / len(terms):
                found.append(name)
        return found

    def _likelihood_interval(self, cutoff: float) -> Array:
        """Where the root of a constant concentration's adjusted likelihood ratio is `cutoff`, at the same means."""
        from scipy.optimize import brentq

        peak, unit = self._adjusted, self.problem.concentration[0, 0]

        @cache
        def loglik(level: float) -> float:
            return self._adjusted_problem.derivatives(np.append(peak[:-1], level / unit)).value

        def excess(level: float) -> float:
            return np.sqrt(2 * max(loglik(centre) - loglik(level), 0)) - cutoff

        limits = -_FAR, _FAR + np.log(self.problem.totals.max())
        centre = float(np.clip(peak[-1] * unit, *limits))
        ends = [brentq(excess, centre, limit, xtol=1e-9) if excess(limit) > 0 else limit * np.inf for limit in limits]
        return np.array(ends) / unit * self.concentration_to_terms[0, 0]

    def _by_parameter(self, field: str) -> Array:
        mean, spread = (getattr(part, field) for part in self._leverage)
        return np.append(np.tile(mean, len(self.problem.counts) - 1), spread)

    @property
    def _frequency(self) -> Array:
        return np.ones(len(self.problem.totals)) if self.problem.weights is None else self.problem.weights

    @cached_property
    def _leverage(self) -> tuple[_Leverage, _Leverage]:
        problem = self.problem
        p, strength = predictions(*problem.predictors(self.parameters))
        weights = effective_draws(problem.totals, 1 / (1 + strength)) * (1 - (p * p).sum(axis=0))
        mean = self._leverage_of(problem.mean, np.maximum(weights, 0), self.mean_to_terms)
        spread = self._leverage_of(problem.concentration, (problem.totals > 1) + 1e-10, self.concentration_to_terms)
        return mean, spread._replace(df=np.minimum(spread.df, max(self._frequency.sum() - len(problem.mean), 1)))

    def _leverage_of(self, columns: Array, weights: Array, to_terms: Array) -> _Leverage:
        frequency = self._frequency[None, None]
        columns = columns * np.sqrt(weights * self._frequency)
        basis = orthonormal(columns)
        contrasts = to_terms @ np.linalg.pinv(basis @ columns.T, 1e-9) @ basis
        contrasts /= np.abs(contrasts).max(axis=1, keepdims=True, initial=TINY)
        contrasts /= np.sqrt(dot(contrasts, contrasts) + TINY)[:, None]
        of_rows, df, borrowed = dot(basis.T, basis.T), [], []
        freedom: list[Array] = []
        for contrast in contrasts:
            units = units_of(basis[None, None], contrast[None, None, None], frequency, self.clusters)
            df.append(units.degrees_of_freedom(basis.size * len(basis) ** 2 <= _MOST_OPERATIONS)[0, 0])
            borrowed.append(dot(units.copies * units.share, units.freedom == 0)[0, 0])
            freedom.append(units.freedom[0, 0] if self.clusters or not freedom else freedom[0])
        size = len(of_rows) if self.clusters is None else self.clusters.size
        return _Leverage(
            of_rows, np.reshape(freedom, (-1, size)), np.where(np.greater(df, 1e-6), df, np.nan), np.array(borrowed)
        )

    @cached_property
    def _sandwich(self) -> Array:
        problem, influence, (mean, spread) = self.problem, self.found.influence, self._leverage

        def corrected(squares: Array, units: slice) -> Array:
            freedom = np.vstack([*[mean.freedom[:, units]] * (len(problem.counts) - 1), spread.freedom[:, units]])
            return np.divide(squares, freedom, out=np.zeros(squares.shape), where=freedom > 0).sum(axis=1)

        variance, step = np.zeros(len(influence)), max(_CELLS_AT_ONCE // len(influence), 1)
        sums = np.zeros((0 if self.clusters is None else self.clusters.size, len(influence)))
        for rows in (slice(start, start + step) for start in range(0, len(problem.totals), step)):
            block = problem.rows(rows)
            of_mean, of_spread = block.row_scores(self.parameters)
            moves = influence @ np.vstack([by_parameter(of_mean, block.mean), of_spread * block.concentration])
            if self.clusters is None:
                variance += corrected(self._frequency[rows] * moves**2, rows)
            else:
                np.add.at(sums, self.clusters.codes[0, 0, rows], (self._frequency[rows] * moves).T)
        return np.sqrt(variance if self.clusters is None else corrected(sums.T**2, slice(None)))

    @cached_property
    def _adjusted_problem(self) -> _Adjusted:
        problem, absorbed = self.problem, (len(self.problem.counts) - 1) * self._leverage[0].of_rows
        return _Adjusted(problem.counts, problem.totals, problem.weights, problem.mean, problem.concentration, absorbed)

    @cached_property
    def _adjusted(self) -> Array:
        """The parameters, in the bases of the designs, at the peak of the adjusted likelihood."""
        problem = self.problem
        # A climb that began at an unbounded concentration would stay there.
        moderate = problem.predictors(self.parameters)[1].clip(-5, np.log(10.0 * problem.totals.max()))
        start = np.append(problem.split(self.parameters)[0], self._in_basis(moderate, problem.concentration))
        return newton_raphson(self._adjusted_problem, start, _TOLERANCE).parameters

    @cached_property
    def _unbiased(self) -> Array:
        """The quasi-likelihood estimates, which need only the mean to be right, then the adjusted concentration's."""
        problem = self.problem
        ratios, log_concentration = problem.predictors(self._adjusted)
        weights = self._frequency * effective_draws(problem.totals, 1 / (1 + predictions(ratios, log_concentration)[1]))
        start = ratios if len(ratios) == 1 else np.pad(ratios, ((0, 1), (0, 0)))
        shares = problem.counts[: len(start)] / problem.totals
        predictor = fit_logit(problem.mean[None], shares[None], weights[None, None], start[None]).predictor
        assert predictor is not None
        mean = self._in_basis(predictor[0] if len(start) == 1 else predictor[0, :-1] - predictor[0, -1], problem.mean)
        return np.append(mean @ self.mean_to_terms.T, self.concentration_to_terms @ problem.split(self._adjusted)[1])

    def _in_basis(self, predictor: Array, basis: Array) -> Array:
        return (predictor * self._frequency / self._frequency.sum()) @ basis.T
