"""The sandwich of a regression's row scores (Huber 1967), in the structure of its information."""

from collections.abc import Iterator

import numpy as np

from polya._numerics.least_squares import Absorbed
from polya._numerics.types import Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.information import Covariance, row_slices
from polya._regression.fitting.likelihood import RegressionModel, by_parameter
from polya._regression.inference.rows import Rows


def unit_moves(rows: Rows, found: Coefficients) -> Iterator[tuple[slice, Array]]:
    """For some units at a time, (units, D): how far each moves the D parameters that are not absorbed levels.

    A row's move is scaled by the root of its frequency, so that its square counts each copy.
    """
    layout, covariance = found.layout, found.covariance
    dense = layout.places()[1] if layout.levels else slice(None)
    size = layout.free * layout.dense + layout.spread
    sums = np.zeros((0 if rows.clusters is None else rows.clusters.size, size))
    for part in row_slices(len(rows.model.totals), size * (layout.free if layout.levels else 1)):
        block = rows.model.rows(part)
        of_mean, of_spread = _scores(block, found, rows.clusters is None)
        if layout.levels:
            moves = _along_factor(block, covariance, of_mean, of_spread) @ covariance.factor[:, dense]
        else:
            scores = np.vstack([by_parameter(of_mean, block.mean.dense), of_spread * block.concentration]).T
            moves = covariance.times(scores)
        if rows.clusters is None:
            yield part, moves
        else:
            np.add.at(sums, rows.clusters.codes[0, 0, part], moves)
    if rows.clusters is not None:
        yield slice(None), sums


def sandwich(rows: Rows, found: Coefficients) -> Covariance:
    """Without a correction for leverage."""
    layout, model = found.layout, rows.model
    if layout.levels:
        return _with_levels(rows, found)
    moves, none = (moves for _, moves in unit_moves(rows, found)), np.zeros((0, 0, 0))
    if (units := len(model.totals) if rows.clusters is None else rows.clusters.size) <= layout.size:
        # Turned to their principal axes, so that a saved model holds no row's own score.
        each = np.vstack(list(moves))
        return Covariance(layout, none, np.linalg.eigh(each @ each.T)[1].T @ each, np.ones(units))
    values, vectors = np.linalg.eigh(sum(part.T @ part for part in moves))
    return Covariance(layout, none, vectors.T, values.clip(0))


def _with_levels(rows: Rows, found: Coefficients) -> Covariance:
    """A unit moves all parameters along the factor, and its own levels besides.

    Of a cluster that spans levels, the covariance between those own moves is left out, so that the blocks stay apart.
    """
    layout, model, covariance, x = found.layout, rows.model, found.covariance, rows.model.mean
    assert x.codes is not None
    assert x.levels is not None
    of_mean, of_spread = _scores(model, found, rows.clusters is None)
    parts = row_slices(len(of_spread), layout.free * len(covariance.factor))
    shared = np.vstack([_along_factor(model.rows(s), covariance, of_mean[:, s], of_spread[s]) for s in parts]).T
    of_cells = shared
    if rows.clusters is not None:
        cells, cluster, level = Absorbed(x.levels, of_spread).cells(rows.clusters)
        shared, of_mean, x = rows.clusters.sums(shared[None])[0], cells.sums(of_mean[None])[0], x._replace(codes=level)
        of_cells = shared[:, cluster]
    meat = np.array([x.level_sums(of_mean * score) for score in of_mean]).T
    mixed = np.array([x.level_sums(of_cells * score) for score in of_mean]).transpose(2, 0, 1)
    crossed, identity = np.zeros(covariance.factor.shape), np.eye(len(shared))
    crossed[:, layout.places()[0]] = np.moveaxis(covariance.blocks @ mixed, 2, 0)
    core = np.block([[shared @ shared.T, identity], [identity, 0 * identity]])
    blocks = covariance.blocks @ meat @ covariance.blocks
    return Covariance(layout, blocks, np.vstack([covariance.factor, crossed]), core)


def _scores(model: RegressionModel, found: Coefficients, independent: bool) -> tuple[Array, Array]:
    times = np.sqrt(model.frequency) if independent else model.frequency
    of_mean, of_spread = model.row_scores(found.parameters)
    return of_mean * times, of_spread * times


def _along_factor(model: RegressionModel, covariance: Covariance, of_mean: Array, of_spread: Array) -> Array:
    """(rows, r): each row's move, in multiples of the covariance's factor."""
    mean, spread = covariance.layout.split(covariance.factor)
    loadings = np.einsum("rkn,kn->nr", model.mean.times(mean), of_mean) + (spread @ model.concentration * of_spread).T
    return covariance.cored(loadings)
