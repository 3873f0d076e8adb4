"""The standard deviations and the concentration of a model with random intercepts: their intervals and tests."""

from dataclasses import dataclass, fields, replace

import numpy as np

from polya._numerics.f_law import t_quantile
from polya._numerics.types import Array
from polya._regression.fitting.likelihood import Derivatives
from polya._regression.fitting.newton import newton_raphson
from polya._regression.inference.profile import QUADRATIC_WITHIN, ParameterProfile
from polya._regression.inference.spread import Spread
from polya._regression.levels.effects import LevelEffects
from polya._regression.levels.fit import LevelsFit
from polya._regression.levels.laplace import Laplace

_ROUGH_TOLERANCE = 1e-2
# What fits of that tolerance leave of the root of a likelihood ratio.
_ROOT_TOLERANCE = 3e-3
# A standard deviation of this size counts as infinite.
_FAR = 15.0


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
class LevelSpread(Spread):
    """The likelihood is Laplace's, and the model is taken as true."""

    fit: LevelsFit
    sandwich = None

    def of_factors(self, effects: LevelEffects, confidence_level: float, df: Array) -> Array:
        """(4, F): `intervals` for the standard deviations. Few levels make the cutoff Student's."""
        table = np.full((4, len(df)), np.nan)
        table[2] = effects.std_error
        for k, cutoff in enumerate(t_quantile(df, confidence_level)):
            std, error = effects.std[k], effects.std_error[k]
            if cutoff * error < QUADRATIC_WITHIN * std:
                table[:2, k] = std * np.exp(np.array([-1, 1]) * cutoff * error / std)
            else:
                table[:2, k] = self._profile_of(k - len(df), std, error).interval(cutoff, 0, _FAR).clip(0)
        return table

    def nodes(self) -> Array:
        """Gauss's rule of three points, on the restricted posterior."""
        peak = self.fit.peak
        std = np.sqrt(abs(np.linalg.inv(peak.derivatives.information.corner)[0, 0]))
        level = (peak.parameters[0] + np.sqrt(3) * std * np.array([-1, 0, 1])) * self.rows.spread.basis[0, 0]
        return np.array([np.array([1, 4, 1]) / 6, np.exp(-level), np.ones(3)])

    def _likelihood_ratio(self, loadings: Array) -> float:
        return self.fit.likelihood_ratio(loadings)

    @property
    def _profile(self) -> ParameterProfile:
        found = self.found
        error = found.std_error[-1] / abs(found.spread.to_terms.item())
        return self._profile_of(found.layout.dense, found.parameters[-1], error)

    def _profile_of(self, place: int, peak: float, error: float) -> ParameterProfile:
        likelihood, maximum = self.fit.likelihood, self.fit.maximum
        size = self.found.layout.dense
        parts = {field.name: getattr(likelihood, field.name) for field in fields(Laplace) if field.init}
        held = replace(_Held(**parts, place=place), last=likelihood.last.copy())

        def drop(value: float) -> float:
            start = np.append(maximum.parameters[:size], self.fit.start[size:])
            start[place] = value
            return maximum.value - newton_raphson(held, start, _ROUGH_TOLERANCE).value

        return ParameterProfile(drop, peak, error, _ROOT_TOLERANCE)
