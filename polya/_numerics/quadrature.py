"""Sums over the steps j = 0, 1, ..., x − 1 of a count, from a few fixed nodes.

The likelihood and all its derivatives are such sums, of terms like log(a + j) and j / (a + j)². These are
analytic in log j whatever a is. So one set of nodes t, with weights that depend on the counts alone, gives
Σ f(j) = Σ weight · f(t) to rounding error for every a.

The first 16 steps are their own nodes. Each later panel spans a factor of 16 and has 24 nodes. The rule is our
own: see "The likelihood on nodes" in docs/mathematics/fitting.md.
"""

from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from polya._blocks import slices
from polya._numerics.products import thin_product
from polya._numerics.types import Array

_RATIO = 16
_PANEL_NODES = 24
_EDGES = float(_RATIO) ** np.arange(1, 15)
_SCALE = 2 / np.log(_RATIO)
# Up to here, a node for every step is no dearer than a panel.
_STEP_BY_STEP = _RATIO + _PANEL_NODES
_TABULATED = _RATIO**2
_BLOCK = 2560
_MOST_DENSE_BINS = 2**16


def node_powers(largest: int) -> Array:
    """1, t and t², as (3, nodes), for the nodes t that serve counts up to `largest`."""
    if largest <= _STEP_BY_STEP:
        return _powers(largest, 0)
    return _powers(_RATIO, _panels_for(largest))


def step_weights(cell: Array, value: Array, weight: Array, cells: int, largest: int) -> Array:
    """Node weights, (cells, nodes), for the sum of each cell's weighted values.

    Entries of one cell must be adjacent, and in order of value.
    """
    width = min(largest, _TABULATED) + 1
    capped = value if largest <= _TABULATED else np.minimum(value, _TABULATED)
    table = _table()[0][:width, :largest] if largest <= _STEP_BY_STEP else _table()[1][:width]
    if cells * width > _MOST_DENSE_BINS:
        from scipy.sparse import csr_array

        weights = csr_array((weight, (cell, capped)), (cells, width)) @ table
    else:
        weights = thin_product(np.bincount(cell * width + capped, weight, cells * width).reshape(cells, width), table)
    if largest <= _TABULATED:
        return weights
    large = np.flatnonzero(value > _TABULATED)
    upper = _upper_weights(cell[large], value[large], weight[large], cells, _panels_for(largest) - 1)
    return np.hstack([weights, upper])


def _panels_for(largest: int) -> int:
    return ((int(largest) - 1).bit_length() - 1) // 4


def _upper_weights(cell: Array, value: Array, weight: Array, cells: int, panels: int) -> Array:
    """Weights on the panels above the table. A value fills the panels below it and part of its own."""
    panel = np.searchsorted(_EDGES[2:], value)
    slot = cell * panels + panel
    moments = np.zeros((cells * panels, _PANEL_NODES))
    for part in slices(len(slot), _BLOCK) if len(slot) else ():
        runs = np.append(0, (slot[part][1:] != slot[part][:-1]).nonzero()[0] + 1)
        basis = _basis(value[part], _EDGES[1:][panel[part]], weight[part])
        moments[slot[part][runs]] += np.add.reduceat(basis, runs, axis=1).T
    ending = np.bincount(slot, weight, cells * panels).reshape(cells, panels)
    passing = ending @ np.tri(panels, k=-1)
    # At a panel's top, every Chebyshev polynomial is 1.
    moments += (passing * (_RATIO - 1) * _EDGES[1 : panels + 1]).reshape(-1, 1)
    return np.hstack([thin_product(moments[index::panels], _panel(index + 1)[1]) for index in range(panels)])


def _basis(value: Array, low: Array, weight: Array | float) -> Array:
    """weight · (x − low) · T_i(s), (nodes, values), where s runs from −1 to 1 with log x over the panel."""
    twice = 2 * _SCALE * np.log(value / low) - 2
    basis = np.empty((_PANEL_NODES, len(value)))
    basis[0] = weight * (value - low)
    basis[1] = basis[0] * twice / 2
    for before, last, row in zip(basis, basis[1:], basis[2:], strict=False):
        np.multiply(twice, last, out=row)
        row -= before
    return basis


@cache
def _panel(index: int) -> tuple[Array, Array]:
    """A panel's nodes, and the matrix that takes `_basis` to their weights.

    The partial sum F(x) is expanded in that basis, and F(t + 1) − F(t) = f(t) is solved at the nodes.
    """
    low = _EDGES[index]
    position = chebpts1(_PANEL_NODES)
    nodes = low * np.exp((position + 1) / _SCALE)
    shift = _SCALE * np.log1p(1 / nodes)
    here = chebvander(position, _PANEL_NODES - 1).T
    # T_i(s + shift) − T_i(s) has its own recurrence, which does not cancel when the shift is tiny.
    rise = np.zeros_like(here)
    rise[1] = shift
    for i in range(2, _PANEL_NODES):
        rise[i] = 2 * (position + shift) * rise[i - 1] + 2 * shift * here[i - 1] - rise[i - 2]
    differences = (here + (nodes + 1 - low) * rise).T
    inverse = np.linalg.inv(differences)
    # LAPACK's error depends on the processor. A step of iterative refinement gains a digit on any.
    return nodes, inverse + inverse @ (np.eye(_PANEL_NODES) - differences @ inverse)


@cache
def _powers(steps: int, panels: int) -> Array:
    nodes = np.concatenate([np.arange(float(steps)), *(_panel(index)[0] for index in range(panels))])
    return nodes ** np.arange(3.0)[:, None]


@cache
def _table() -> tuple[Array, Array]:
    """The weights of each small value: with a node for every step, and with the first panel."""
    step_by_step = np.tri(_TABULATED + 1, _STEP_BY_STEP, k=-1)
    values = np.maximum(np.arange(_TABULATED + 1.0), _RATIO)
    panel = _basis(values, _EDGES[0], 1.0).T @ _panel(0)[1]
    return step_by_step, np.hstack([step_by_step[:, :_RATIO], panel])
