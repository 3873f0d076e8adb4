"""Tests that rest on the likelihood: of the concentration's terms, and of the means' under `method="mle"`.

Each statistic would be chi-square if the model were true. It is divided by its design effect, which the sandwich gives,
and referred to an F law (Rao and Scott 1984), unless that makes the p-value smaller.
"""

from typing import NamedTuple

import numpy as np

from polya._errors import warn_unconverged
from polya._inference.hypotheses import Hypothesis
from polya._inference.mean_test import FTest
from polya._inference.units import Units
from polya._inference.weights import NO_RESIDUAL
from polya._numerics.least_squares import dot
from polya._numerics.types import Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Design
from polya._regression.fitting.information import Covariance
from polya._regression.fitting.newton import NewtonResult
from polya._regression.inference.rows import Rows


class Residual(NamedTuple):
    """What the residuals know of some contrasts."""

    freedom: float  # the share of their variance that the sandwich holds; NaN if some rest on a lone unit
    df: float

    @classmethod
    def of(cls, hypothesis: Hypothesis, weights: Array, rows: Rows) -> "Residual":
        frequency, clusters = rows.model.frequency, rows.clusters
        hypothesis = hypothesis if clusters is None else hypothesis.with_columns()
        null, full = hypothesis.projections(np.sqrt(weights * frequency)[None, None])
        share = full.leverage() - null.leverage()
        if clusters is None:
            units = Units.of_rows(null, full, share, share, frequency[None, None])
        else:
            units = Units.of_clusters(full.basis[:, :, null.basis.shape[2] :], full, share, share, clusters)
        share = units.copies * units.share
        if dot(share, units.freedom <= NO_RESIDUAL) > 1e-3:
            return cls(np.nan, np.nan)
        return cls((dot(share, units.freedom) / units.contrasts).item(), units.degrees_of_freedom().item())


def loadings_of(design: Design, places: list[int]) -> Array:
    """(n, P + L): the combinations of a design's parameters that are 0 where these terms have no effect."""
    loadings = design.scaling.terms.rows(np.array(places)).sums(np.eye(len(places)))
    loadings /= np.abs(loadings).max(axis=1, keepdims=True)
    # Without an intercept, a factor's columns hold the constant, and it outlives them.
    if len(places) > 1 and np.allclose(design.columns.times(design.constant), 1):
        return null_rows((loadings @ design.constant)[None].round(6)) @ loadings
    return loadings


def null_rows(matrix: Array) -> Array:
    """A basis of the null space of a matrix that is 0 or has independent rows. SciPy refuses one without columns."""
    _, values, vectors = np.linalg.svd(matrix)
    return vectors[np.count_nonzero(values) :]


def converged_null(found: NewtonResult) -> NewtonResult:
    if not found.converged:
        warn_unconverged("The regression without that term stopped short of its maximum.")
    return found


def corrected_test(
    statistic: float | None, loadings: Array, found: Coefficients, sandwich: Covariance | None, residual: Residual
) -> FTest:
    """That some (n, parameters) combinations are 0. Without a likelihood ratio `statistic`, Wald's is taken."""
    count = len(loadings)
    model = found.covariance.times(loadings) @ loadings.T
    scale = np.sqrt(np.abs(np.diag(model))) + 1e-150
    inverse = np.linalg.pinv(model / scale / scale[:, None], hermitian=True) / scale / scale[:, None]
    if statistic is None:
        statistic = loadings @ found.parameters @ inverse @ loadings @ found.parameters
    test = FTest.of(np.array([statistic]), np.array([count]), count, np.inf)
    if sandwich is None:
        return test
    effects = inverse @ sandwich.times(loadings) @ loadings.T / residual.freedom
    total = np.maximum(np.trace(effects), 1e-100)
    dimension = np.clip(total**2 / (np.sum(effects * effects.T) + 1e-200), 1, count)
    return FTest.of(np.array([statistic]), total[None], dimension, residual.df).or_weaker(test)
