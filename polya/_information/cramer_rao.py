"""The Cramér-Rao bound at given parameters, the Fisher information that it inverts, and the rows that a study needs.

No unbiased estimator has a covariance below the inverse of the expected information (Rao 1945; Cramér 1946).
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._aliases import ByCategory
from polya._distributions import checks
from polya._distributions.dirichlet_multinomial import DirichletMultinomial
from polya._distributions.labels import Labels
from polya._estimation.table_estimate import StandardErrors
from polya._information.fisher_expected import expected
from polya._information.fisher_matrix import FisherMatrix
from polya._numerics.types import Array
from polya._report import listed

Parametrization = Literal["alpha", "rho"]


class Truth(NamedTuple):
    """The true parameters of one distribution, as a user gives them to plan a study."""

    proportions: Array
    theta: float
    categories: pd.Index

    @classmethod
    def of(cls, alpha: ByCategory | None, proportions: ByCategory | None, rho: float | None) -> Truth:
        if (alpha is not None, proportions is not None, rho is not None) not in ((1, 0, 0), (0, 1, 1)):
            raise TypeError("Give either alpha, or both proportions= and rho=.")
        law = DirichletMultinomial(1, alpha, proportions=proportions, rho=rho)
        p = np.asarray(law.proportions)
        concentration = np.asarray(law.concentration)
        if p.ndim != 1 or concentration.ndim:
            raise ValueError("Give one set of parameters: a value for each category, and one rho.")
        if concentration == 0:
            raise ValueError("At rho = 1 the information is infinite. Give a rho below 1.")
        if not (1e-20 <= concentration <= 1e20 or concentration == np.inf):
            raise ValueError(f"The sum of alpha must be from 1e-20 to 1e20, or rho must be 0; got {concentration:g}.")
        categories = pd.RangeIndex(len(p)) if law.categories is None else law.categories
        return cls(p, float(1 / concentration), categories)

    def information(self, n: ArrayLike | None, nobs: float = 1) -> FisherMatrix:
        totals, rows = np.unique(row_totals(n), return_counts=True)
        return expected(self.proportions, self.theta, totals, rows * positive("nobs", nobs))

    def least_errors(self, n: ArrayLike | None, nobs: float = 1) -> StandardErrors:
        """The square roots of the bound's diagonal."""
        bound = self.information(n, nobs).inverse()
        return bound.variances().errors(bound.theta)


def fisher_information(
    alpha: ByCategory | None = None,
    n: ArrayLike | None = None,
    nobs: float = 1,
    *,
    parametrization: Parametrization = "alpha",
    proportions: ByCategory | None = None,
    rho: float | None = None,
) -> np.ndarray:
    """The exact expected Fisher information of Dirichlet-multinomial rows.

    Parameters
    ----------
    alpha : array_like, Series or dict, optional
        The true Dirichlet parameters, one for each of K categories.
    n : int or list of int
        The total of a row, or the totals of several rows.
    nobs : float, default 1
        How many times the row, or the list of rows, is repeated.
    parametrization : {"alpha", "rho"}, default "alpha"
        "rho" means the first K − 1 proportions, and then rho.
    proportions : array_like, Series or dict, optional
        The true mean proportions. Give them with `rho`, in place of `alpha`.
    rho : float, optional
        The true correlation of two draws in one row, from 0 to below 1.

    Returns
    -------
    ndarray of shape (K, K)
        The information in all the rows together.

    References
    ----------
    Paul, S. R., Balasooriya, U. and Banerjee, T. (2005). Fisher information matrix of the Dirichlet-multinomial
    distribution. Biometrical Journal 47, 230-236.

    Examples
    --------
    >>> import polya
    >>> polya.fisher_information([2, 6], n=10, nobs=100).round(1).tolist()
    [[25.2, -7.6], [-7.6, 2.6]]
    """
    return Truth.of(alpha, proportions, rho).information(n, nobs).matrix(parametrization)


def crlb(
    alpha: ByCategory | None = None,
    n: ArrayLike | None = None,
    nobs: float = 1,
    *,
    parametrization: Parametrization = "alpha",
    proportions: ByCategory | None = None,
    rho: float | None = None,
) -> np.ndarray:
    """The Cramér-Rao lower bound on the covariance of an unbiased estimator.

    Parameters
    ----------
    alpha : array_like, Series or dict, optional
        The true Dirichlet parameters, one for each of K categories.
    n : int or list of int
        The total of a row, or the totals of several rows.
    nobs : float, default 1
        How many times the row, or the list of rows, is repeated.
    parametrization : {"alpha", "rho"}, default "alpha"
        "rho" means the first K − 1 proportions, and then rho.
    proportions : array_like, Series or dict, optional
        The true mean proportions. Give them with `rho`, in place of `alpha`.
    rho : float, optional
        The true correlation of two draws in one row, from 0 to below 1.

    Returns
    -------
    ndarray of shape (K, K)
        The inverse of `fisher_information`, with inf for what the rows cannot identify.

    References
    ----------
    Rao, C. R. (1945). Information and the accuracy attainable in the estimation of statistical parameters. Bulletin of
    the Calcutta Mathematical Society 37, 81-91.

    Cramér, H. (1946). Mathematical Methods of Statistics. Princeton University Press.

    Examples
    --------
    >>> import polya
    >>> bound = polya.crlb(proportions=[0.25, 0.75], rho=0.1, n=10, nobs=100, parametrization="rho")
    >>> (bound.diagonal() ** 0.5).round(3).tolist()  # the least standard errors of p and rho
    [0.019, 0.026]
    """
    return Truth.of(alpha, proportions, rho).information(n, nobs).inverse().matrix(parametrization)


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
    """The fewest rows at which the Cramér-Rao bound allows a given standard error.

    Parameters
    ----------
    alpha : array_like, Series or dict, optional
        The true Dirichlet parameters, one for each of K categories.
    n : int or list of int
        The total of a row, or the totals of several rows.
    parameter : {"rho", "concentration", "alpha", "proportion"}, default "rho"
        What is to be estimated.
    std_error : float, default 0.01
        The standard error wanted.
    category : label or position, optional
        For "alpha" and "proportion", the category that must reach `std_error`. By default all must.
    proportions : array_like, Series or dict, optional
        The true mean proportions. Give them with `rho`, in place of `alpha`.
    rho : float, optional
        The true correlation of two draws in one row, from 0 to below 1.

    Returns
    -------
    int
        The number of rows. For a list `n`, such as a pilot study's totals, each row's total is drawn from the list.

    References
    ----------
    Rao, C. R. (1945). Information and the accuracy attainable in the estimation of statistical parameters. Bulletin of
    the Calcutta Mathematical Society 37, 81-91.

    Cramér, H. (1946). Mathematical Methods of Statistics. Princeton University Press.

    Examples
    --------
    >>> import polya
    >>> polya.required_nobs(proportions=[0.25, 0.75], rho=0.1, n=10, std_error=0.02)
    174
    """
    truth = Truth.of(alpha, proportions, rho)
    bounds = truth.least_errors(n)._asdict()
    if parameter not in bounds:
        raise ValueError(f"parameter must be one of {listed(list(bounds))}; got {parameter!r}.")
    error = bounds[parameter][0]
    if category is not None:
        if not error.ndim:
            raise ValueError(f"category= applies to 'alpha' and 'proportion', not to {parameter!r}.")
        error = error[Labels(truth.categories).position(category, len(error))]
    # Information adds, so one row drawn from the list has the mean of the list's.
    rows = len(row_totals(n)) * (error.max() / positive("std_error", std_error)) ** 2
    if math.isinf(rows):
        raise ValueError(
            f"No number of rows can estimate {parameter} here. That takes totals above 1 and two categories that "
            "occur; alpha and the concentration also need rho above 0."
        )
    # A bound that is a whole number but for rounding must not ask for one row more.
    return max(math.ceil(rows * (1 - 1e-12)), 1)


def row_totals(n: ArrayLike | None) -> Array:
    if n is None:
        raise TypeError("n is needed: one row total, or a list of them.")
    totals = np.atleast_1d(checks.whole("n", n))
    if totals.ndim > 1 or not totals.any():
        raise ValueError(f"n must be one row total above 0, or a list of row totals; got {n!r:.80}.")
    return totals


def positive(name: str, value: float) -> float:
    number = checks.numbers(name, value)
    if number.ndim or not 1e-30 <= number <= 1e30:
        raise ValueError(f"{name} must be one number above 0, from 1e-30 to 1e30; got {value!r:.80}.")
    return float(number)
