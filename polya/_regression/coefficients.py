"""A regression's coefficients on the scale of its terms."""

from typing import NamedTuple

import numpy as np

from polya._numerics.types import Array
from polya._regression.likelihood import Problem
from polya._regression.newton import NewtonResult, flat_directions
from polya._regression.separation import Limits


class Coefficients(NamedTuple):
    """The arrays are in the order of the parameters."""

    estimate: Array  # ±inf where unbounded, and NaN where even the sign is open
    std_error: Array
    limits: Limits
    influence: Array  # what the score in the designs' bases moves each estimate by


def coefficients(
    problem: Problem, optimum: NewtonResult, mean_to_terms: Array, concentration_to_terms: Array
) -> Coefficients:
    free = len(problem.counts) - 1

    def to_terms(columns: Array) -> Array:
        size = free * len(mean_to_terms)
        mean = mean_to_terms @ columns[:size].reshape(free, len(mean_to_terms), columns.shape[1])
        return np.concatenate([mean.reshape(size, columns.shape[1]), concentration_to_terms @ columns[size:]])

    def norms(matrix: Array) -> Array:
        return np.hypot.reduce(matrix, axis=1, initial=0)

    root, flat = flat_directions(problem, optimum)
    limits = Limits.of(problem, optimum.parameters, flat)
    lengths = np.append(np.tile(norms(mean_to_terms), free), norms(concentration_to_terms))
    heading = limits.heading(to_terms(flat) / lengths[:, None], np.ones(len(lengths)))
    std_error = np.where(heading == 0, norms(to_terms(root)), np.nan)
    if not optimum.converged:
        # Short of the top, little information is no proof of a limit.
        heading, limits = np.zeros(len(heading)), Limits.of(problem, optimum.parameters, flat[:, :0])
    return Coefficients(
        to_terms(optimum.parameters[:, None])[:, 0] + heading, std_error, limits, to_terms(root) @ root.T
    )
