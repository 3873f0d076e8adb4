"""A regression's coefficients on the scale of its terms."""

from typing import NamedTuple

import numpy as np

from polya._numerics.types import Array
from polya._regression.likelihood import RegressionModel
from polya._regression.newton import NewtonResult, flat_directions
from polya._regression.separation import Separation


class Coefficients(NamedTuple):
    """The arrays are in the order of the parameters."""

    estimate: Array  # ±inf where unbounded, and NaN where the data do not determine even the sign
    std_error: Array
    separation: Separation
    influence: Array  # what the score in the designs' bases moves each estimate by


def coefficients(
    model: RegressionModel, optimum: NewtonResult, mean_to_terms: Array, concentration_to_terms: Array
) -> Coefficients:
    free = len(model.counts) - 1

    def to_terms(columns: Array) -> Array:
        size = free * len(mean_to_terms)
        mean = mean_to_terms @ columns[:size].reshape(free, len(mean_to_terms), columns.shape[1])
        return np.concatenate([mean.reshape(size, columns.shape[1]), concentration_to_terms @ columns[size:]])

    def norms(matrix: Array) -> Array:
        return np.hypot.reduce(matrix, axis=1, initial=0)

    root, flat = flat_directions(model, optimum)
    separation = Separation.of(model, optimum.parameters, flat)
    lengths = np.append(np.tile(norms(mean_to_terms), free), norms(concentration_to_terms))
    limit = separation.limit(to_terms(flat) / lengths[:, None], np.ones(len(lengths)))
    root_of_terms = to_terms(root)
    std_error = np.where(limit == 0, norms(root_of_terms), np.nan)
    if not optimum.converged:
        # Short of convergence, little information is no proof of a limit.
        limit, separation = np.zeros(len(limit)), Separation.of(model, optimum.parameters, flat[:, :0])
    estimate = to_terms(optimum.parameters[:, None])[:, 0] + limit
    return Coefficients(estimate, std_error, separation, root_of_terms @ root.T)
