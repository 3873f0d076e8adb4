"""Fisher information, the Cramér-Rao bound, and the rows that a wanted precision takes."""

import math
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._distributions import checks
from polya._distributions.dirichlet_multinomial import ByCategory, DirichletMultinomial
from polya._distributions.labels import Labels
from polya._estimation.table_estimate import TableEstimate
from polya._information.fisher_expected import expected
from polya._information.fisher_matrix import Covariance, Information, observed
from polya._information.robust import Uncertainty
from polya._numerics.types import Array

Parametrization = Literal["alpha", "rho"]


class Truth(NamedTuple):
    """The parameters of one law."""

    proportions: Array
    theta: float
    categories: pd.Index

    @classmethod
    def of(cls, alpha: Any, proportions: Any, rho: Any) -> "Truth":
        if (alpha is not None, proportions is not None, rho is not None) not in ((1, 0, 0), (0, 1, 1)):
            raise TypeError("Give either alpha, or both proportions= and rho=.")
        law = DirichletMultinomial(1, alpha, proportions=proportions, rho=rho)
        shares, concentration = np.asarray(law.proportions), np.asarray(law.concentration)
        if shares.ndim != 1 or concentration.ndim:
            raise ValueError("Give one set of parameters: a value for each category, and one rho.")
        if concentration == 0:
            raise ValueError("At rho = 1 the information is infinite. Give a rho below 1.")
        if not (1e-20 <= concentration <= 1e20 or concentration == np.inf):
            raise ValueError(f"The sum of alpha must be from 1e-20 to 1e20, or rho must be 0; got {concentration:g}.")
        categories = pd.RangeIndex(len(shares)) if law.categories is None else law.categories
        return cls(shares, float(1 / concentration), categories)

    def information(self, n: Any, nobs: Any = 1) -> Information:
        totals, rows = np.unique(row_totals(n), return_counts=True)
        return expected(self.proportions, self.theta, totals, rows * positive("nobs", nobs))


def fisher_information(
    alpha: ByCategory | None = None,
    n: ArrayLike | None = None,
    nobs: float = 1,
    *,
    parametrization: Parametrization = "alpha",
    proportions: ByCategory | None = None,
    rho: float | None = None,
) -> Array:
    """The exact expected information, (K, K), in `nobs` repeats of the row total or list of totals `n`.

    Give `alpha`, or `proportions` and `rho`. `parametrization="rho"` means the first K − 1 proportions and rho.
    """
    truth = Truth.of(alpha, proportions, rho)
    _check_matrix(len(truth.proportions), parametrization)
    return _information_matrix(truth.information(n, nobs), parametrization)


def crlb(
    alpha: ByCategory | None = None,
    n: ArrayLike | None = None,
    nobs: float = 1,
    *,
    parametrization: Parametrization = "alpha",
    proportions: ByCategory | None = None,
    rho: float | None = None,
) -> Array:
    """The Cramér-Rao bound, (K, K): the inverse of `fisher_information`, and inf for what cannot be identified."""
    truth = Truth.of(alpha, proportions, rho)
    _check_matrix(len(truth.proportions), parametrization)
    return _matrix(truth.information(n, nobs).inverse(), parametrization)


def required_nobs(
    alpha: ByCategory | None = None,
    n: ArrayLike | None = None,
    *,
    parameter: Literal["rho", "concentration", "alpha", "proportion"] = "rho",
    std_error: float = 0.01,
    category: Hashable | None = None,
    proportions: ByCategory | None = None,
    rho: float | None = None,
) -> int:
    """The fewest rows at which the Cramér-Rao bound allows `std_error`. For a list `n`, whole repeats of it.

    For "alpha" and "proportion" every category must reach it, unless `category` names one.
    """
    truth = Truth.of(alpha, proportions, rho)
    bounds = variances(truth.information(n).inverse())
    if parameter not in bounds:
        raise ValueError(f"parameter must be one of {', '.join(map(repr, bounds))}; got {parameter!r}.")
    variance = bounds[parameter]
    if category is not None:
        if len(variance) == 1:
            raise ValueError(f"category= applies to 'alpha' and 'proportion', not to {parameter!r}.")
        variance = variance[Labels(truth.categories).position(category, len(variance))]
    repeats = float(variance.max()) / positive("std_error", std_error) ** 2
    if math.isinf(repeats):
        raise ValueError(
            f"No number of rows can estimate {parameter} here. That takes totals above 1 and two categories that "
            "occur; alpha and the concentration also need rho above 0."
        )
    # A bound that is a whole number but for rounding must not ask for one row more.
    return max(math.ceil(repeats * (1 - 1e-12)), 1) * len(row_totals(n))


def variances(covariance: Covariance) -> dict[str, Array]:
    """Of the first group's parameters, by their names in `tidy()`."""
    with np.errstate(divide="ignore"):
        of_concentration = covariance.of_theta / covariance.theta**4
    return {
        "alpha": covariance.of_alpha()[0],
        "proportion": covariance.of_proportions()[0],
        "concentration": of_concentration,
        "rho": covariance.of_rho(),
    }


def information_of_fit(fitted: TableEstimate, kind: str, parametrization: str) -> pd.DataFrame:
    information = _at_fit(fitted, "The information", kind, parametrization, "multinomial")
    matrix = _information_matrix(information, parametrization)
    return _labelled(matrix, fitted, parametrization)


def bound_of_fit(fitted: TableEstimate, parametrization: str) -> pd.DataFrame:
    information = _at_fit(fitted, "The bound", "expected", parametrization, "multinomial")
    return _labelled(_matrix(_within_model(information, fitted), parametrization), fitted, parametrization)


def covariance_of_fit(uncertainty: Uncertainty, kind: str, parametrization: str) -> pd.DataFrame:
    fitted = uncertainty.fitted
    if kind not in ("observed", "robust"):
        raise ValueError(f"kind must be 'observed' or 'robust'; got {kind!r}.")
    if fitted.options.method == "moments":
        raise ValueError("The method of moments gives no standard errors. Fit with the default method for those.")
    _check_matrix(len(fitted.proportions), parametrization)
    fitted.require("The covariance")
    matrix = (
        uncertainty.matrix(parametrization) if kind == "robust" else _matrix(uncertainty.covariance, parametrization)
    )
    if fitted.options.proportions is None:
        absent = np.flatnonzero(fitted.proportions[: None if parametrization == "alpha" else -1] == 0)
        matrix[absent] = matrix[:, absent] = np.nan
    return _labelled(matrix, fitted, parametrization)


def row_totals(n: Any) -> Array:
    if n is None:
        raise TypeError("n is needed: one row total, or a list of them.")
    totals = np.atleast_1d(checks.whole("n", n))
    if totals.ndim > 1 or not totals.any():
        raise ValueError(f"n must be one row total above 0, or a list of row totals; got {n!r:.80}.")
    return totals


def positive(name: str, value: Any) -> float:
    number = checks.numbers(name, value)
    if number.ndim or not 1e-30 <= number <= 1e30:
        raise ValueError(f"{name} must be one number above 0, from 1e-30 to 1e30; got {value!r:.80}.")
    return float(number)


def _at_fit(fitted: TableEstimate, what: str, kind: str, parametrization: str, *boundaries: str) -> Information:
    _check_matrix(len(fitted.proportions), parametrization)
    if kind not in ("expected", "observed"):
        raise ValueError(f"kind must be 'expected' or 'observed'; got {kind!r}.")
    fitted.require(what, *boundaries)
    if kind == "observed":
        return observed(fitted.tallies, *fitted.point)
    return expected(fitted.proportions, fitted.theta, *fitted.totals)


def _within_model(information: Information, fitted: TableEstimate) -> Covariance:
    return information.inverse(fitted.options.proportions is None, fitted.options.theta is None)


def _check_matrix(width: int, parametrization: str) -> None:
    if parametrization not in ("alpha", "rho"):
        raise ValueError(f"parametrization must be 'alpha' or 'rho'; got {parametrization!r}.")
    checks.require_matrix(width, "A fit's std_error and tidy() need no matrix.")


def _matrix(held: Information | Covariance, parametrization: str) -> Array:
    return held.in_alpha() if parametrization == "alpha" else held.in_rho()


def _information_matrix(information: Information, parametrization: str) -> Array:
    """A proportion of 0 is known exactly. Its information is infinite, and what it shares with others is undefined."""
    matrix, absent = _matrix(information, parametrization), information.proportions[0] == 0
    places = np.flatnonzero(absent if parametrization == "alpha" else absent[:-1] | absent[-1])
    if parametrization == "rho":
        matrix[places, -1] = matrix[-1, places] = np.nan
        if absent[-1]:
            matrix[:-1, :-1] = np.inf
    matrix[places, places] = np.inf
    return matrix


def _labelled(matrix: Array, fitted: TableEstimate, parametrization: str) -> pd.DataFrame:
    labels = fitted.categories
    if parametrization == "rho":
        labels = pd.Index([*labels[:-1], "rho"], tupleize_cols=False)
    return pd.DataFrame(matrix, index=labels, columns=labels.view(), copy=False)
