"""The fit of a regression with random intercepts."""

from typing import NamedTuple

import numpy as np

from polya._regression.fitting.coefficients import Solution
from polya._regression.fitting.design import Design
from polya._regression.fitting.information import Information
from polya._regression.fitting.likelihood import RegressionModel
from polya._regression.fitting.newton import TOLERANCE, NewtonResult, newton_raphson
from polya._regression.levels.effects import LevelEffects
from polya._regression.levels.equations import Levels
from polya._regression.levels.laplace import Laplace, Restricted

# The restricted fit serves only the errors.
_ROUGH_TOLERANCE = 1e-3
# The search ends within this of a standard deviation of 0.
_NO_STD = 1e-5


class LevelsFit(NamedTuple):
    likelihood: Laplace
    maximum: NewtonResult
    restricted: Restricted
    peak: NewtonResult

    @classmethod
    def of(cls, model: RegressionModel, mean: Design, spread: Design, levels: Levels) -> "LevelsFit":
        """The restricted posterior peaks inside every boundary, so it is climbed first and gives the start."""
        count, size = len(levels.codes), len(mean.basis)
        shared = {
            "counts": model.counts,
            "totals": model.totals,
            "weights": model.weights,
            "concentration": np.pad(model.concentration, ((0, count), (0, 0))),
            "offset": model.offset,
            "fixed": model.fixed,
            "levels": levels,
            "cells": levels.cells(),
        }
        pooled = np.log(np.divide(*model.counts @ model.frequency))
        start = mean.nearest(pooled - (0 * mean.fractions[None] if model.offset is None else model.offset))[0]
        restricted = Restricted(
            mean=model.mean._replace(dense=mean.basis[:0]),
            inner=mean.basis,
            last=[np.pad(start, (0, levels.size))],
            **shared,  # type: ignore[arg-type]
        )
        start = np.append(spread.constant * np.log(2.0 * np.median(model.totals)), np.full(count, np.log(0.5)))
        peak = newton_raphson(restricted, start, _ROUGH_TOLERANCE)
        coefficients, effects = np.split(restricted.last[0], [size])
        likelihood = Laplace(mean=model.mean, inner=mean.basis[:0], last=[effects], **shared)  # type: ignore[arg-type]
        start = np.concatenate([coefficients, peak.parameters[:-count], restricted.std(peak.parameters)])
        return cls(likelihood, newton_raphson(likelihood, start, TOLERANCE), restricted, peak)

    def results(self, model: RegressionModel, mean: Design) -> tuple[Solution, LevelEffects]:
        """The other parameters' information allows for the standard deviations' errors."""
        likelihood, (parameters, near, n_iter, converged) = self.likelihood, self.maximum
        size = model.layout.size
        matrix = likelihood.information(parameters, near)
        std = likelihood.std(parameters)
        std *= std > _NO_STD
        inverse = np.linalg.pinv(matrix[size:, size:], hermitian=True)
        matrix, own = matrix[:size, :size] - matrix[:size, size:] @ inverse @ matrix[size:, :size], matrix
        derivatives = near._replace(gradient=near.gradient[:size], information=Information.dense(model.layout, matrix))
        std_error = np.sqrt(np.abs(np.diag(np.linalg.pinv(own, 1e-10, hermitian=True)))[size:])
        factor = likelihood.levels.factor
        effects = LevelEffects(factor, likelihood.last[0] * std[factor] + 0.0, std, np.where(std, std_error, np.nan))
        return Solution(model, mean, NewtonResult(parameters[:size], derivatives, n_iter, converged)), effects

    def loglik(self) -> float:
        """With the binomial coefficients."""
        likelihood, parameters = self.likelihood, self.maximum.parameters
        mode = likelihood.mode(parameters)
        exact = likelihood.given(mode.log_odds).loglik(parameters[likelihood.layout.dense :])
        return float(self.maximum.value + exact - mode.terms.value.sum())
