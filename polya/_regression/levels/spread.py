"""The standard deviations and the concentration of a model with random intercepts: their intervals and tests."""

from dataclasses import dataclass, fields, replace
from functools import cache

import numpy as np

from polya._inference.estimates import Estimate
from polya._inference.mean_test import FTest
from polya._numerics.f_law import t_quantile
from polya._numerics.types import Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Design
from polya._regression.fitting.likelihood import Derivatives
from polya._regression.fitting.newton import newton_raphson
from polya._regression.levels.effects import LevelEffects
from polya._regression.levels.fit import LevelsFit
from polya._regression.levels.laplace import Laplace

_ROUGH_TOLERANCE = 1e-2
# A standard deviation of this size counts as infinite, as does a log concentration so far past 0 or the log totals.
_FAR = 15.0
# Over so short a range of a parameter's log, the likelihood is quadratic to about 1%.
_QUADRATIC_WITHIN = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class _Held(Laplace):
    """With one parameter held where it starts."""

    place: int

    def derivatives(self, parameters: Array) -> Derivatives:
        found = super().derivatives(parameters)
        found.gradient[self.place] = 0
        found.information.corner[self.place] = found.information.corner[:, self.place] = 0
        found.information.corner[self.place, self.place] = 1
        return found


@dataclass(frozen=True, eq=False)
class LevelSpread:
    fit: LevelsFit
    design: Design  # of the concentration
    found: Coefficients

    def intervals(self, confidence_level: float, names: list[str]) -> Array:
        """(4, terms) of the concentration: the ends, the error and the log p-value."""
        estimate, error = (self.found.layout.split(own)[1] for own in (self.found.estimate, self.found.std_error))
        table = np.full((4, len(names)), np.nan)
        table[2] = error
        cutoff = float(t_quantile(np.inf, confidence_level))
        for k, name in enumerate(names):
            if not self.design.is_constant:
                test = None if name == "Intercept" or len(names) == 1 else self.test([k])[1]
                table[:2, [k]] = Estimate(estimate[[k]], error[k], np.array(np.inf), error[k]).interval(
                    confidence_level, test
                )
                table[3, [k]] = np.nan if test is None else test.log_pvalue
            elif cutoff * error[k] < _QUADRATIC_WITHIN:
                table[:2, k] = estimate[k] + np.array([-1, 1]) * cutoff * error[k]
            elif not np.isnan(estimate[k]):
                limits = np.array([-_FAR, _FAR + np.log(self.fit.likelihood.totals.max())]) * self.design.basis[0, 0]
                ends = self._profile_interval(self.found.layout.dense, cutoff, error[k], limits)
                table[:2, k] = np.sort(ends * self.design.to_terms[0, 0])
        return table

    def of_factors(self, effects: LevelEffects, confidence_level: float, df: Array) -> Array:
        """(4, F): the same for the standard deviations. Few levels make the cutoff Student's."""
        std = effects.std
        error = effects.std_error
        table = np.full((4, len(std)), np.nan)
        table[2] = error
        for k, cutoff in enumerate(t_quantile(df, confidence_level)):
            if cutoff * error[k] < _QUADRATIC_WITHIN * std[k]:
                table[:2, k] = std[k] * np.exp(np.array([-1, 1]) * cutoff * error[k] / std[k])
            else:
                ends = self._profile_interval(k - len(std), cutoff, error[k], np.array([0, _FAR]))
                table[:2, k] = ends.clip(0)
        return table

    def test(self, dropped: list[int]) -> tuple[float, FTest, int]:
        """Of the concentration's terms: the likelihood ratio, its test, and its degrees of freedom."""
        if len(dropped) == self.found.layout.spread:
            raise ValueError("Without that term the concentration has no coefficient left, so there is no test.")
        loadings = np.pad(self.design.to_terms[dropped], ((0, 0), (self.found.layout.dense, 0)))
        statistic = self.fit.likelihood_ratio(loadings)
        return statistic, FTest.of(np.array([statistic]), np.array([len(dropped)]), len(dropped), np.inf), len(dropped)

    def nodes(self) -> Array | None:
        """`Worth.nodes`: Gauss's rule of three points, on the restricted posterior of one log concentration."""
        if not self.design.is_constant:
            return None
        peak = self.fit.peak
        std = np.sqrt(abs(np.linalg.inv(peak.derivatives.information.corner)[0, 0]))
        level = (peak.parameters[0] + np.sqrt(3) * std * np.array([-1, 0, 1])) * self.design.basis[0, 0]
        return np.array([np.array([1, 4, 1]) / 6, np.exp(-level), np.ones(3)])

    def _profile_interval(self, place: int, cutoff: float, error: float, limits: Array) -> Array:
        """Where the root of the likelihood ratio reaches `cutoff` toward each limit, or ±inf if it never does."""
        from scipy.optimize import brentq

        likelihood, maximum = self.fit.likelihood, self.fit.maximum
        size = self.found.layout.dense
        parts = {field.name: getattr(likelihood, field.name) for field in fields(Laplace) if field.init}
        held = replace(_Held(**parts, place=place), last=likelihood.last.copy())
        centre = np.clip(abs(maximum.parameters[place]) if place < 0 else maximum.parameters[place], *np.sort(limits))

        @cache
        def excess(value: float) -> float:
            if value == centre:
                return -cutoff
            start = np.append(maximum.parameters[:size], self.fit.start[size:])
            start[place] = value
            return np.sqrt(2 * max(maximum.value - newton_raphson(held, start, _ROUGH_TOLERANCE).value, 0)) - cutoff

        def end(limit: float) -> float:
            near, step = centre, np.fmin(cutoff * error, 1) * np.sign(limit - limits.mean())
            while excess(far := np.clip(near + step, *np.sort(limits))) < 0:
                if far == limit:
                    return step * np.inf
                near, step = far, 2 * step
            return brentq(excess, near, far, xtol=0.002 * np.fmin(error, 1))

        return np.array([end(limit) for limit in limits])
