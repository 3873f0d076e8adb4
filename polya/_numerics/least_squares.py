"""Weighted least squares for many sites at once.

Arrays are (sites, categories, rows), and an axis of length 1 broadcasts. Rows arrive scaled by the roots of their
weights.
"""

from typing import NamedTuple

import numpy as np

from polya._numerics.types import TINY, Array

# A column with less than this share of its squared length left is a combination of the earlier ones.
_DEPENDENT = 1e-14


class Partition(NamedTuple):
    """Each row's group, level or cluster at each site."""

    codes: Array  # (sites or 1, 1, rows)
    size: int

    def sums(self, values: Array) -> Array:
        """(sites, k, ..., rows) to (sites, k, ..., size)."""
        flat = values.reshape(len(values), np.prod(values.shape[1:-1]), values.shape[-1])
        index, flat = np.broadcast_arrays(self._flat(flat), flat)
        sums = np.bincount(index.ravel(), flat.ravel(), len(flat) * flat.shape[1] * self.size)
        # Of no values, as for a model without columns, bincount gives integers.
        return sums.astype(float, copy=False).reshape(len(flat), *values.shape[1:-1], self.size)

    def of_rows(self, values: Array) -> Array:
        """(sites, k, size) to (sites, k, rows)."""
        return values.take(self._flat(values))

    def take(self, rows: Array) -> "Partition":
        return Partition(self.codes[..., rows], self.size)

    def at_sites(self, rows: Array) -> "Partition":
        """For sites made of these (sites or 1, 1, rows) rows of one site. No site has more codes than rows."""
        codes = self.codes[0, 0, rows]
        if self.size <= rows.shape[2]:
            return Partition(codes, self.size)
        order = codes.argsort()
        ranks = (np.diff(np.take_along_axis(codes, order, 2), prepend=-1) > 0).cumsum(axis=2) - 1
        np.put_along_axis(codes, order, ranks, 2)
        return Partition(codes, max(int(ranks.max()) + 1, 2))

    def crossed(self, other: "Partition") -> tuple["Partition", Array, Array]:
        """For one site: the cells of rows that share a code of both, and each cell's two codes."""
        keys, codes = np.unique(self.codes * other.size + other.codes, return_inverse=True)
        return Partition(codes.reshape(1, 1, -1), len(keys)), *np.divmod(keys, other.size)

    def _flat(self, values: Array) -> Array:
        sites = max(len(values), len(self.codes))
        width = values.shape[1]
        if sites * width == 1:
            return self.codes
        return self.codes + self.size * np.arange(sites * width).reshape(sites, width, 1)


class Projection(NamedTuple):
    """The hat matrix of some columns and of a factor, whose indicators are never formed (Frisch and Waugh 1933)."""

    basis: Array  # (sites, k, columns, rows): orthonormal, and orthogonal to the levels
    levels: Partition | None
    unit: Array  # (sites, k, rows): each row's entry in the unit vector of its own level; 0 without levels

    @classmethod
    def of(cls, columns: Array, levels: Partition | None, root: Array) -> "Projection":
        """For (sites or 1, columns, rows) `columns` that are not yet scaled by the `root` of each row's weight."""
        basis = columns[:, None] * root[:, :, None]
        lengths = squared_length(basis)
        unit = np.zeros((1, 1, 1))
        if levels is not None:
            unit = root / np.sqrt(levels.of_rows(levels.sums(root * root)) + TINY)
            for column in np.moveaxis(basis, 2, 0):
                column -= unit * levels.of_rows(levels.sums(unit * column))
        orthonormalise(basis, lengths)
        return cls(basis, levels, unit)

    def fit(self, z: Array) -> Array:
        fitted = np.einsum("...p,...pn->...n", dot(self.basis, z[:, :, None]), self.basis)
        if self.levels is not None:
            fitted += self.unit * self.levels.of_rows(self.levels.sums(self.unit * z))
        return fitted

    def leverage(self) -> Array:
        return column_squares(self.basis) + self.unit**2

    def pair_sum(self, other: "Projection", left: Array, right: Array | None = None) -> Array:
        """Σ c_i d_j A_ij B_ij over all pairs of rows, for the two hat matrices and two factors, by default the same.

        If the `other` has levels, they must be those of this one.
        """

        def products(factor: Array) -> list[Array]:
            """Of each column of one basis with each of the other, the levels' columns included."""
            found = [(self.basis * factor[:, :, None]) @ other.basis.swapaxes(2, 3)]
            for first, second in ((self, other), (other, self)):
                if first.levels is not None:
                    found.append(first.levels.sums(second.basis * (first.unit * factor)[:, :, None]))
            if other.levels is not None:
                found.append(other.levels.sums(other.unit**2 * factor)[:, :, None])
            return found

        lefts = products(left)
        rights = lefts if right is None else products(right)
        return sum((np.einsum("...ij,...ij->...", *pair) for pair in zip(lefts, rights, strict=True)), np.zeros(1))


def orthonormalise(basis: Array, lengths: Array) -> None:
    """Gram-Schmidt by halves, in place. A dependent column becomes 0, so sites may differ in rank."""
    count = basis.shape[-2]
    if count == 1:
        left = squared_length(basis)
        basis *= ((left > _DEPENDENT * lengths) / np.sqrt(left + TINY))[..., None]
    elif count:
        done = basis[..., : count // 2, :]
        rest = basis[..., count // 2 :, :]
        orthonormalise(done, lengths[..., : count // 2])
        rest -= rest @ done.swapaxes(-1, -2) @ done
        orthonormalise(rest, lengths[..., count // 2 :])


def dot(left: Array, right: Array) -> Array:
    """Along the last axis. For short rows this is several times quicker than `sum`."""
    return np.einsum("...n,...n->...", left, right)


def squared_length(values: Array) -> Array:
    return dot(values, values)


def column_squares(columns: Array) -> Array:
    """(..., columns, rows) to each row's sum of squares."""
    return np.einsum("...pn,...pn->...n", columns, columns)


def gram_squares(left: Array, right: Array) -> Array:
    """The sum of the squared inner products of each column of one with each of the other."""
    gram = left @ right.swapaxes(-1, -2)
    return np.einsum("...ij,...ij->...", gram, gram)
