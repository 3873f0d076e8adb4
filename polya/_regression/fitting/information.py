"""A regression's information matrix and its inverse, in forms that grow linearly with the categories or the levels.

Both are block diagonal, plus a term of low rank. There is a block for each absorbed level, or for each category of a
wide table, or there is none and the matrix is dense. docs/mathematics/regression.md derives the reduction.
"""

from typing import NamedTuple

import numpy as np

from polya._blocks import slices
from polya._numerics.least_squares import dot
from polya._numerics.types import Array
from polya._regression.fitting.design import Columns

_CELLS_AT_ONCE = 2**20


class Layout(NamedTuple):
    """The parameters are the P + L coefficients of each category but the reference in turn, and then log A's."""

    free: int  # K − 1
    dense: int  # P
    levels: int  # L
    spread: int  # Q
    by_category: bool = False  # whether each category has a block

    @property
    def size(self) -> int:
        return self.free * (self.dense + self.levels) + self.spread

    def split(self, values: Array) -> tuple[Array, Array]:
        """(..., parameters) to (..., K − 1, P + L) and (..., Q)."""
        size = self.size - self.spread
        return values[..., :size].reshape(*values.shape[:-1], self.free, self.dense + self.levels), values[..., size:]

    def places(self) -> tuple[Array, Array]:
        """The (blocks, b) parameters in the blocks, and the others, which are the border."""
        mean, spread = self.split(np.arange(self.size))
        if self.by_category:
            return mean, spread
        return mean[:, self.dense :].T if self.levels else mean[:0, :0], np.append(mean[:, : self.dense], spread)


def row_slices(rows: int, cells_a_row: int) -> list[slice]:
    return slices(rows, _CELLS_AT_ONCE // max(cells_a_row, 1))


class Reduced(NamedTuple):
    """The information's inverse is G Gᵀ − `counted`ᵀ `counted` + `directions`ᵀ `matrix`⁻¹ `directions`."""

    directions: Array  # (r, parameters)
    matrix: Array  # (r, r): the information along them
    counted: Array  # (r′, parameters): what of them the blocks' G Gᵀ holds too

    def eigen(self) -> tuple[Array, Array]:
        """The information's eigenvalues within the span of the directions, and (r, parameters) unit vectors."""
        basis, triangle = np.linalg.qr(self.directions.T)
        inverse = np.linalg.inv(triangle)
        values, vectors = np.linalg.eigh(inverse.T @ self.matrix @ inverse)
        return values, (basis @ vectors).T


class Information(NamedTuple):
    """A dense matrix is all corner, with B = 0. Only blocks by category have a `pair`, and otherwise u = 0."""

    layout: Layout
    corner: Array  # (m, m), among the border's parameters
    blocks: Array  # (B, b, b)
    cross: Array  # (B, b, m)
    pair: Array  # U and V, each (B, b, u): the blocks' parameters also have U Vᵀ + V Uᵀ

    @classmethod
    def dense(cls, layout: Layout, matrix: Array) -> "Information":
        none = np.zeros((0, 0, 0))
        return cls(layout, matrix, none, np.zeros((0, 0, len(matrix))), np.array([none, none]))

    def diagonal(self) -> Array:
        inner, border = self.layout.places()
        diagonal = np.empty(self.layout.size)
        diagonal[border] = np.diag(self.corner)
        diagonal[inner] = np.einsum("bii->bi", self.blocks) + 2 * dot(*self.pair)
        return diagonal

    def scaled(self, scale: Array, ridge: float = 0.0) -> "Information":
        """Times `scale` on both sides, plus `ridge` on the diagonal."""
        inner, border = (scale[part] for part in self.layout.places())
        left = inner[:, :, None]
        return Information(
            layout=self.layout,
            corner=self.corner * border * border[:, None] + ridge * np.eye(len(border)),
            blocks=self.blocks * inner[:, None] * left + ridge * np.eye(inner.shape[1]),
            cross=self.cross * left * border,
            pair=self.pair * left,
        )

    def along(self, directions: Array) -> Array:
        """The information in each of (n, parameters) directions."""
        inner, border = (directions[:, part] for part in self.layout.places())
        total = dot(border @ self.corner + 2 * np.tensordot(inner, self.cross), border)
        total += np.einsum("nbi,bij,nbj->n", inner, self.blocks, inner)
        return total + 2 * dot(*(np.tensordot(inner, part) for part in self.pair))

    def reduced(self, roots: Array, negative: Array | None = None) -> Reduced:
        """`roots` are G: (B, b, b) eigenvectors of the blocks, each over the root of its eigenvalue's size, or 0.

        `negative` marks the (B, b) eigenvalues that are to count as below 0.
        """
        size = self.layout.size
        width = len(self.corner)
        inner, border = self.layout.places()
        whiten = roots.swapaxes(1, 2)
        own = np.zeros((width, size))
        own[np.arange(width), border] = 1
        cross = whiten @ self.cross
        if not self.pair.size:
            own[:, inner] = -np.moveaxis(roots @ cross, 2, 0)
            return Reduced(own, self.corner - np.tensordot(cross, cross, ([0, 1], [0, 1])), own[:0])

        kept, rank = roots.any(axis=1), self.pair.shape[3]
        below = np.flatnonzero(negative[kept]) if negative is not None else np.zeros(0, np.intp)
        columns = [*(part[kept] for part in (*(whiten @ self.pair), cross)), np.arange(kept.sum())[:, None] == below]
        basis, triangle = np.linalg.qr(np.hstack(columns))
        left, right, cross, flipped = np.split(triangle, [rank, 2 * rank, 2 * rank + width], axis=1)
        within = np.eye(len(triangle)) + left @ right.T + right @ left.T - 2 * flipped @ flipped.T
        whitened, counted = np.zeros((*kept.shape, len(triangle))), np.zeros((len(triangle), size))
        whitened[kept] = basis
        counted[:, inner] = np.moveaxis(roots @ whitened, 2, 0)
        return Reduced(np.vstack([counted, own]), np.block([[within, cross], [cross.T, self.corner]]), counted)


class Covariance(NamedTuple):
    """Of the parameters, in the bases of the designs: `blocks` on the diagonal, plus `factor`ᵀ `core` `factor`."""

    layout: Layout
    blocks: Array  # (B, b, b)
    factor: Array  # (r, parameters)
    core: Array  # (r, r), or (r,) for a diagonal

    def times(self, vectors: Array) -> Array:
        """For (n, parameters)."""
        product = self.cored(vectors @ self.factor.T) @ self.factor
        if len(self.blocks):
            inner = self.layout.places()[0]
            product[:, inner] += np.einsum("nbi,bij->nbj", vectors[:, inner], self.blocks)
        return product

    def cored(self, values: Array) -> Array:
        return values * self.core if self.core.ndim == 1 else values @ self.core

    def of_spread(self, z: Array) -> Array:
        """The covariance of log A among (Q, n) rows."""
        loadings = z.T @ self.layout.split(self.factor)[1].T
        return self.cored(loadings) @ loadings.T

    def of_ratios(self, x: Columns, p: Array | None = None) -> Array:
        """The variance of each row's (K − 1, rows) log ratios or, given its proportions, of their (K, rows) logs."""
        mean, parts = self.layout.split(self.factor)[0], []
        for rows in row_slices(x.dense.shape[1], (self.layout.free + 1) * max(len(mean), self.blocks.shape[1])):
            loadings, shares = np.moveaxis(x.rows(rows).times(mean), 0, 2), None if p is None else p[:-1, rows]
            if shares is not None:
                loadings = np.pad(loadings, ((0, 1), (0, 0), (0, 0))) - np.einsum("kn,knr->nr", shares, loadings)
            parts.append(dot(self.cored(loadings), loadings) + self._in_blocks(x.rows(rows), shares))
        return np.maximum(np.hstack(parts), 0)

    def _in_blocks(self, x: Columns, p: Array | None) -> Array | float:
        if not len(self.blocks):
            return 0.0
        if x.codes is None:
            own = np.einsum("kpn,pn->kn", self.blocks @ x.dense, x.dense)
            shared = own if p is None else own * p
        else:
            blocks = self.blocks[x.codes % x.n_levels] * (x.codes < x.n_levels)[:, None, None]
            own = np.einsum("nkk->kn", blocks)
            shared = own if p is None else np.einsum("nkj,jn->kn", blocks, p)
        return own if p is None else np.pad(own - 2 * shared, ((0, 1), (0, 0))) + (p * shared).sum(axis=0)
