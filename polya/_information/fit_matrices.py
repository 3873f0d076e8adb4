"""A fit's Fisher information and covariance, and the labels of those matrices."""

import numpy as np
import pandas as pd

from polya._estimation.table_estimate import TableEstimate
from polya._information.fisher_expected import expected
from polya._information.fisher_matrix import FisherMatrix
from polya._information.fisher_observed import observed
from polya._information.robust import Uncertainty
from polya._numerics.types import Array


def information(fitted: TableEstimate, kind: str, what: str) -> FisherMatrix:
    """At the estimate. `what` is the result that needs it, for an error to name."""
    if kind not in ("expected", "observed"):
        raise ValueError(f"kind must be 'expected' or 'observed'; got {kind!r}.")
    fitted.require(what, "multinomial")
    if kind == "observed":
        return observed(fitted.tallies, *fitted.point)
    return expected(fitted.proportions, fitted.theta, *fitted.totals)


def covariance(uncertainty: Uncertainty, kind: str, parametrization: str) -> pd.DataFrame:
    fitted = uncertainty.fitted
    if kind not in ("observed", "robust"):
        raise ValueError(f"kind must be 'observed' or 'robust'; got {kind!r}.")
    fitted.require_maximum("standard errors")
    fitted.require("The covariance")
    matrix = (uncertainty if kind == "robust" else uncertainty.covariance).matrix(parametrization)
    if fitted.estimator.proportions is None:
        absent = np.flatnonzero(fitted.proportions[: None if parametrization == "alpha" else -1] == 0)
        matrix[absent] = matrix[:, absent] = np.nan
    return labelled(matrix, fitted, parametrization)


def labelled(matrix: Array, fitted: TableEstimate, parametrization: str) -> pd.DataFrame:
    labels = fitted.categories
    if parametrization == "rho":
        labels = pd.Index([*labels[:-1], "rho"], tupleize_cols=False)
    return pd.DataFrame(matrix, index=labels, columns=labels.view(), copy=False)
