"""The fit of a regression with random intercepts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from polya._numerics.types import Array
from polya._regression.fitting.coefficients import Solution
from polya._regression.fitting.design import Columns, Design
from polya._regression.fitting.information import Information
from polya._regression.fitting.likelihood import Derivatives, RegressionModel
from polya._regression.fitting.newton import NewtonResult, newton_raphson
from polya._regression.inference.likelihood_tests import converged_null, null_rows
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
    start: Array  # of the likelihood, at that peak. From a maximum on a boundary, no search could come back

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
        return cls(likelihood, likelihood.maximum(start), restricted, peak, start)

    def results(self, model: RegressionModel, mean: Design) -> tuple[Solution, LevelEffects]:
        """The other parameters' information allows for the standard deviations' errors."""
        parameters, derivatives, n_iter, converged = self.maximum
        size = model.layout.size
        whole = derivatives.information.corner
        own = np.linalg.pinv(whole[size:, size:], hermitian=True)
        matrix = whole[:size, :size] - whole[:size, size:] @ own @ whole[size:, :size]
        derivatives = Derivatives(
            derivatives.value, derivatives.gradient[:size], Information.dense(model.layout, matrix)
        )
        std = self.likelihood.std(parameters)
        std *= std > _NO_STD
        std_error = np.sqrt(np.abs(np.diag(np.linalg.pinv(whole, 1e-10, hermitian=True)))[size:])
        factor = self.likelihood.levels.factor
        modes = self.likelihood.mode(parameters).effects * std[factor] + 0.0
        effects = LevelEffects(factor, modes, std, np.where(std, std_error, np.nan))
        return Solution(model, mean, NewtonResult(parameters[:size], derivatives, n_iter, converged)), effects

    def likelihood_ratio(self, loadings: Array) -> float:
        """That these (n, parameters) combinations are 0. Each is of the mean's or of the concentration's alone."""
        likelihood, size = self.likelihood, self.likelihood.layout.dense
        count = len(likelihood.levels.codes)
        of_mean, of_spread = (null_rows(part) for part in np.split(loadings, [size], axis=1))
        null = replace(
            likelihood,
            mean=Columns(of_mean @ likelihood.mean.dense),
            concentration=np.pad(of_spread @ likelihood.concentration[:-count], ((0, count), (0, 0))),
            last=[0 * likelihood.last[0]],
        )
        start = block_diag(of_mean, of_spread, np.eye(count)) @ self.start
        return max(2 * (self.maximum.value - converged_null(null.maximum(start)).value), 0.0)

    def loglik(self) -> float:
        """With the binomial coefficients."""
        likelihood, parameters = self.likelihood, self.maximum.parameters
        mode = likelihood.mode(parameters)
        exact = likelihood.given(mode.log_odds).loglik(parameters[likelihood.layout.dense :])
        return float(self.maximum.value + exact - mode.terms.value.sum())
