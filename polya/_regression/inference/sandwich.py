"""The sandwich of a regression's row scores (Huber 1967), in the structure of its information."""

import numpy as np

from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.information import Covariance, row_slices
from polya._regression.fitting.likelihood import RegressionModel, by_parameter
from polya._regression.inference.rows import Rows


def sandwich(model: RegressionModel, found: Coefficients, rows: Rows) -> Covariance:
    """The sum over units of the square of how far each moves the estimate. It is not yet corrected for leverage."""
    layout, clusters = found.layout, rows.clusters
    # The model's weights hold each row's `frequency`. Without clusters, its square counts once for each copy.
    scale = model.frequency / np.sqrt(rows.model.frequency) if clusters is None else model.frequency
    of_mean, of_spread = (scores * scale for scores in model.row_scores(found.parameters))
    if layout.levels:
        return _with_levels(model, found.covariance, clusters, of_mean, of_spread)

    def scores(rows: slice) -> Array:
        own = by_parameter(of_mean[:, rows], model.mean.dense[:, rows])
        return np.vstack([own, of_spread[rows] * model.concentration[:, rows]])

    parts = row_slices(len(scale), layout.size)
    by_unit = map(scores, parts)
    if clusters is not None:
        by_unit = iter([sum(clusters.take(rows).sums(scores(rows)[None])[0] for rows in parts)])  # type: ignore
    moves = (found.covariance.times(part.T) for part in by_unit)
    none = np.zeros((0, 0, 0))
    if (units := len(scale) if clusters is None else clusters.size) <= layout.size:
        # Turned to their principal axes, so that a saved model holds no row's own score.
        each = np.vstack(list(moves))
        return Covariance(layout, none, np.linalg.eigh(each @ each.T)[1].T @ each, np.ones(units))
    values, vectors = np.linalg.eigh(sum(part.T @ part for part in moves))
    return Covariance(layout, none, vectors.T, values.clip(0))


def _with_levels(
    model: RegressionModel, covariance: Covariance, clusters: Partition | None, of_mean: Array, of_spread: Array
) -> Covariance:
    """A unit moves all parameters along the covariance's factor, and its own levels besides.

    Of a cluster that spans levels, the covariance between those own moves is left out, so that the blocks stay apart.
    """
    layout = covariance.layout
    x = model.mean
    assert x.levels is not None
    mean, spread = layout.split(covariance.factor)
    parts = row_slices(len(of_spread), layout.free * len(covariance.factor))
    loadings = np.hstack([np.einsum("rkn,kn->rn", x.rows(rows).times(mean), of_mean[:, rows]) for rows in parts])
    shared = of_cells = covariance.cored((loadings + spread @ model.concentration * of_spread).T).T
    if clusters is not None:
        cells, cluster, level = clusters.crossed(x.levels)
        shared = clusters.sums(shared[None])[0]
        of_cells = shared[:, cluster]
        of_mean = cells.sums(of_mean[None])[0]
        x = x._replace(codes=level)
    meat = np.array([x.level_sums(of_mean * score) for score in of_mean]).T
    mixed = np.array([x.level_sums(of_cells * score) for score in of_mean]).transpose(2, 0, 1)
    crossed = np.zeros(covariance.factor.shape)
    crossed[:, layout.places()[0]] = np.moveaxis(covariance.blocks @ mixed, 2, 0)
    identity = np.eye(len(shared))
    core = np.block([[shared @ shared.T, identity], [identity, 0 * identity]])
    blocks = covariance.blocks @ meat @ covariance.blocks
    return Covariance(layout, blocks, np.vstack([covariance.factor, crossed]), core)
