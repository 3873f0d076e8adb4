"""A fit's Fisher information, Cramér-Rao bound and covariance, as labelled frames."""

import numpy as np
import pandas as pd

from polya._estimation.table_estimate import TableEstimate
from polya._information.fisher_expected import expected
from polya._information.fisher_matrix import FisherMatrix, as_matrix, check_matrix, information_matrix
from polya._information.fisher_observed import observed
from polya._information.robust import Uncertainty
from polya._numerics.types import Array


def information_of_fit(fitted: TableEstimate, kind: str, parametrization: str) -> pd.DataFrame:
    information = _at_fit(fitted, "The information", kind, parametrization)
    return _labelled(information_matrix(information, parametrization), fitted, parametrization)


def bound_of_fit(fitted: TableEstimate, parametrization: str) -> pd.DataFrame:
    information = _at_fit(fitted, "The bound", "expected", parametrization)
    bound = information.inverse(fitted.estimator.proportions is None, fitted.estimator.theta is None)
    return _labelled(as_matrix(bound, parametrization), fitted, parametrization)


def covariance_of_fit(uncertainty: Uncertainty, kind: str, parametrization: str) -> pd.DataFrame:
    fitted = uncertainty.fitted
    if kind not in ("observed", "robust"):
        raise ValueError(f"kind must be 'observed' or 'robust'; got {kind!r}.")
    if not fitted.estimator.maximises_likelihood:
        raise ValueError(
            "The method of moments and 'map' give no standard errors. Fit with the default method for those."
        )
    check_matrix(len(fitted.proportions), parametrization)
    fitted.require("The covariance")
    robust = kind == "robust"
    matrix = uncertainty.matrix(parametrization) if robust else as_matrix(uncertainty.covariance, parametrization)
    if fitted.estimator.proportions is None:
        absent = np.flatnonzero(fitted.proportions[: None if parametrization == "alpha" else -1] == 0)
        matrix[absent] = matrix[:, absent] = np.nan
    return _labelled(matrix, fitted, parametrization)


def _at_fit(fitted: TableEstimate, what: str, kind: str, parametrization: str) -> FisherMatrix:
    check_matrix(len(fitted.proportions), parametrization)
    if kind not in ("expected", "observed"):
        raise ValueError(f"kind must be 'expected' or 'observed'; got {kind!r}.")
    fitted.require(what, "multinomial")
    if kind == "observed":
        return observed(fitted.tallies, *fitted.point)
    return expected(fitted.proportions, fitted.theta, *fitted.totals)


def _labelled(matrix: Array, fitted: TableEstimate, parametrization: str) -> pd.DataFrame:
    labels = fitted.categories
    if parametrization == "rho":
        labels = pd.Index([*labels[:-1], "rho"], tupleize_cols=False)
    return pd.DataFrame(matrix, index=labels, columns=labels.view(), copy=False)
