"""What a regression with random intercepts learns from its rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polya._inference.mean_test import FTest
from polya._numerics.least_squares import column_squares
from polya._numerics.types import Array
from polya._regression.estimates import Direction
from polya._regression.fitting.information import Covariance
from polya._regression.inference.freedom import Freedom, LeastSquares, root_of_fourth
from polya._regression.inference.likelihood_tests import Residual, corrected_test
from polya._regression.levels.bands import LevelBands, LevelErrors
from polya._regression.levels.effects import LevelEffects
from polya._regression.levels.fit import LevelsFit
from polya._regression.levels.laplace import STEP
from polya._regression.levels.spread import LevelSpread
from polya._regression.state import Report, Training


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelsTraining(Training):
    fit: LevelsFit
    effects: LevelEffects

    @cached_property
    def loglik(self) -> float:
        return self.fit.loglik()

    @cached_property
    def bands(self) -> LevelBands:
        """The sandwich of Henderson's equations, in which each row and each level is one independent unit.

        A unit's square is divided by what the effects leave of its variance. `Freedom` allows for the coefficients.
        """
        restricted, peak, found = self.fit.restricted, self.fit.peak, self.estimates.found
        effects, _, terms, joint = restricted.mode(peak.parameters)
        # A row far out has negative information, and so no leverage. It gets none, and the others keep the total.
        weights = terms.information.clip(0)
        weights *= np.clip(terms.information.sum() / weights.sum(), 0.5, 1)
        equations, absorbed, rest, information = restricted.joint_at(weights, joint.equations)
        cells, cell = restricted.cells
        size = len(rest)
        copies = np.append(restricted.frequency, np.ones(cells.size))
        leverage = np.append(weights * equations.variance(cells)[cell], equations.shrinkage) / copies.clip(1)
        left = (1 - leverage).clip(1e-9)
        whiten = np.linalg.inv(np.linalg.cholesky(information)).T
        basis = whiten.T @ np.hstack([rest * np.sqrt(weights), absorbed])
        scores = whiten.T @ np.hstack([rest * terms.score[0], absorbed * effects[size:]]) / np.sqrt(copies * left)
        factor = np.pad(whiten.T, ((0, 0), (0, found.layout.spread)))
        sandwich = Covariance(found.layout, np.zeros((0, 0, 0)), factor, scores @ scores.T)

        taken = (column_squares(basis) / (copies.clip(1) * left)).clip(max=1)
        # A level's square also sets its factor's variance, which magnifies its say in the degrees of freedom.
        say = np.append(np.sqrt(restricted.frequency), left[len(weights) :])
        fourth = root_of_fourth(basis / np.sqrt(say), lambda values: values, len(left))
        fit = LeastSquares(whiten, np.zeros((0, size)), np.zeros(0))
        freedom = Freedom(fit, (basis * taken) @ basis.T, np.zeros(0), fourth)
        df = np.bincount(cells.factor, 1 - taken[len(weights) :]).clip(1)
        errors = LevelErrors(cells, equations.weights, equations.std, absorbed * equations.scale, self._shifts(), df)
        return LevelBands(found, sandwich, freedom, 1.0, self.effects, errors)

    @cached_property
    def spread(self) -> LevelSpread:
        return LevelSpread(self.rows, self.solution, self.estimates.found, self.draws, self.fit)

    @cached_property
    def draws(self) -> Array:
        """They serve only for a prediction of 0 or 1, and allow for each row's levels at the pooled share."""
        model, restricted = self.rows.model, self.fit.restricted
        levels = restricted.levels
        draws = self.weighted.draws.ravel() * model.frequency
        pooled = np.prod(model.counts @ model.frequency / (model.totals @ model.frequency))
        shared = levels.sums(draws[None])[0] * restricted.std(self.fit.peak.parameters)[levels.factor] ** 2
        return draws / (1 + pooled * levels.times(shared))

    @cached_property
    def report(self) -> Report:
        return Report(None, False, np.nan, [], [], {})

    def intervals(self, confidence_level: float) -> Array:
        of_factors = self.spread.of_factors(self.effects, confidence_level, self.bands.errors.df)
        places = [factor.place for factor in self.estimates.factors]
        return np.hstack([super().intervals(confidence_level), of_factors[:, places]])

    def tests_along(self, directions: list[Direction]) -> FTest:
        for direction in set(directions) - set(self.tests):
            self.tests[direction] = np.array(self._ratio_test(self.bands.gradient(direction)))
        return super().tests_along(directions)

    def joint_test(self, places: list[int], loadings: Array) -> FTest:
        """Its freedom and degrees of freedom are means over contrasts whose estimates are uncorrelated."""
        if not self.estimates.are_bounded(places):
            return self._ratio_test(loadings)
        freedom = self.bands.freedom
        assert freedom is not None
        whiten = freedom.fit.whiten
        own = np.linalg.qr((loadings[:, : len(whiten)] @ whiten).T)[0].T @ np.linalg.inv(whiten)
        shares, df = freedom.of_functions(own, None)
        residual = Residual(float(shares.mean()), float(1 / np.mean(1 / df)))
        return corrected_test(None, loadings, self.estimates.found, self.bands.sandwich, residual)

    def _ratio_test(self, loadings: Array) -> FTest:
        """For unbounded coefficients, which have no error. It takes the degrees of freedom of the fewest levels."""
        statistic = np.array([self.fit.likelihood_ratio(loadings)])
        return FTest.of(statistic, np.array(len(loadings)), len(loadings), self.bands.errors.df.min())

    def _shifts(self) -> Array:
        """One for each parameter of the restricted posterior, and last the distance from its mode to the estimate."""
        restricted, peak, found = self.fit.restricted, self.fit.peak, self.estimates.found

        def effects_at(parameters: Array) -> Array:
            mode = restricted.mode(parameters)
            return mode.effects * np.append(np.ones(found.layout.dense), mode.joint.equations.scale)

        values, vectors = np.linalg.eigh(peak.derivatives.information.corner)
        moved = np.array([effects_at(peak.parameters + STEP * vector) for vector in vectors.T])
        mode = effects_at(peak.parameters)
        estimate = np.append(found.parameters[: found.layout.dense], self.effects.effects)
        return np.vstack([(moved - mode) / (STEP * np.sqrt(np.abs(values))[:, None]), mode - estimate])
