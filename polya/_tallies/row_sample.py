"""A bounded sample of each group's rows, which rides along with its tallies. The sandwich needs rows.

A table is one group. A short group is kept whole. The rows of a long one are put in strata, by their total and by
their Pearson chi-square about the group's pooled proportions. Those two bound a row's influence whatever rho is, so an
influential row is either in a small stratum, which is kept whole, or has many others like it. The rows that are drawn
share their stratum's weight (post-stratification; Holt and Smith 1979), so sums over them estimate sums over the group.

The draws are seeded, and depend on neither the order of the columns nor the other groups' names.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polya._blocks import slices
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies

# A group has room for _CELLS values, within these numbers of rows.
_FEWEST_ROWS = 6000
_MOST_ROWS = 2**15
_CELLS = 2**22
# This part of the room is shared among the strata by their weights, and as much again equally.
_QUOTA = 0.45
_CACHE_CELLS = 2**17
# This keeps every chi-square within the range of single precision.
_LEAST_SHARE = 1e-18
# Random numbers are dear, so a run of them is repeated. Its length is a prime, which no period of the rows shares.
_RANDOM_RUN = 16_381


@dataclass(frozen=True, eq=False)
class RowSample:
    """Rows in the narrowest integers that hold them, and in memory of their own."""

    block: Block
    weights: Array  # (rows,): how many of the table's rows each stands for; 0 for one without counts
    group: Array  # (rows,)
    whole: Array  # (groups,): no row was left out

    @classmethod
    def of(cls, block: Block, weights: Array | None, group: Array | None, n_groups: int) -> "RowSample":
        """A copy of every row."""
        filled = (block.totals > 0).view(np.uint8)
        return cls(
            block=block.copy(np.min_scalar_type(block.totals.max(initial=0))),
            weights=filled if weights is None else filled * weights,
            group=np.zeros_like(filled) if group is None else group.astype(np.min_scalar_type(n_groups)),
            whole=np.ones(n_groups, bool),
        )

    @classmethod
    def join(cls, pieces: list["RowSample"], targets: list[Array], n_groups: int) -> "RowSample":
        """All the pieces' rows, with the groups of each moved to its targets among `n_groups`."""
        whole = np.ones(n_groups, bool)
        groups = []
        for piece, target in zip(pieces, targets, strict=True):
            whole[target] &= piece.whole
            codes = target.astype(np.min_scalar_type(n_groups))
            groups.append(piece.group if n_groups == 1 else codes.take(piece.group))
        return cls(
            block=Block.concatenate([piece.block for piece in pieces]),
            weights=np.concatenate([piece.weights for piece in pieces]),
            group=np.concatenate(groups),
            whole=whole,
        )

    def thinned(self, tallies: Tallies) -> "RowSample":
        """With every group within its room. The `tallies` are of all the rows that the sample stands for."""
        room = min(max(_CELLS // self.block.width, _FEWEST_ROWS), _MOST_ROWS)
        if tallies.n_groups == 1:
            return self._drawn(tallies.sums[0], room)
        long = self._sizes > room
        if not long.any():
            return self
        groups = np.flatnonzero(long).tolist()
        drawn = [self.of_group(group)._drawn(tallies.sums[group], room) for group in groups]
        short = self.take(np.flatnonzero(~long[self.group]))
        return self.join([short, *drawn], [np.arange(len(long)), *np.c_[groups]], len(long))

    def of_group(self, group: int) -> "RowSample":
        order, ends = self._by_group
        own = self.take(order[ends[group] - self._sizes[group] : ends[group]])
        return replace(own, group=np.zeros(len(own.group), np.uint8), whole=self.whole[[group]])

    def parts(self, size: int) -> Iterator["RowSample"]:
        """The rows that have some weight, `size` at a time, as sparse blocks of int64."""
        filled = np.flatnonzero(self.weights)
        for part in slices(len(filled), size):
            own = self.take(filled[part])
            yield replace(own, block=own.block.sparse().copy(np.int64))

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.group, minlength=len(self.whole))

    @cached_property
    def _by_group(self) -> tuple[Array, Array]:
        """The rows in order of group, and where each group ends."""
        return np.argsort(self.group, kind="stable"), self._sizes.cumsum()

    def take(self, rows: Array) -> "RowSample":
        return RowSample(self.block.take(rows), self.weights[rows], self.group[rows], self.whole)

    def _drawn(self, sums: Array, room: int) -> "RowSample":
        """Of one group, whose tallies have these `sums`. Within a stratum, a row's chance follows its weight."""
        weights = self.weights
        if np.count_nonzero(weights > 0) <= room:
            return self.take(np.flatnonzero(weights))
        stratum = _strata(self.block, sums)
        mass = np.bincount(stratum, weights)
        # The weight that a drawn row is to stand for.
        step = np.minimum(mass.sum(), np.count_nonzero(mass) * mass) / (_QUOTA * room)
        rng = np.random.default_rng([len(weights), *self.block.totals[:16].tolist()])
        # A row is drawn if its weight is over a random part of that.
        least = step.take(stratum, mode="wrap")
        random = rng.random(_RANDOM_RUN)
        for part in slices(len(least), _RANDOM_RUN):
            least[part] *= random[: part.stop - part.start]
        rows = np.flatnonzero(weights > least)

        # A row that was certain stands for itself. The others share the rest of their stratum.
        stratum = stratum[rows]
        by_luck = weights[rows] < step[stratum]
        own = np.where(by_luck, 0.0, weights[rows])
        rest = mass[stratum] - np.bincount(stratum, own)[stratum]
        own[by_luck] = rest[by_luck] / np.bincount(stratum, by_luck)[stratum[by_luck]]
        return replace(self.take(rows), weights=own, whole=np.zeros(1, bool))


def _strata(block: Block, sums: Array) -> Array:
    """A code for each row, from the octave of its total and the half octave of its chi-square."""
    inverse_shares = 1 / (sums[: block.n_categories] / sums[-1] + _LEAST_SHARE)
    # Single precision is enough for totals that fit in two bytes, and twice as fast.
    kind = np.result_type(block.totals, np.float32)
    if block.row is None:
        # In order of share, so that the order of the columns does not change even the rounding.
        order = inverse_shares.argsort()
        factors = inverse_shares[order].astype(kind)
        parts = slices(len(block.totals), _CACHE_CELLS // block.n_categories)
        squares = (np.square(block.counts[order, part], dtype=kind) for part in parts)
        chi_square = np.concatenate([np.einsum("k,kn->n", factors, own) for own in squares])
    else:
        terms = inverse_shares.take(block.categories)
        terms *= np.square(block.counts, dtype=kind)
        chi_square = np.bincount(block.row, terms, len(block.totals))
    totals = np.add(block.totals, block.totals == 0, dtype=kind)
    chi_square /= totals
    chi_square -= totals
    # Small values share a stratum. An irrational shift keeps round ones off the edges, where rounding would decide.
    chi_square += np.pi / 3
    # The leading bits of a float are its logarithm, at a tenth of the cost of np.log.
    of_total, of_spread = (part.astype(np.float32, copy=False).view(np.int32) for part in (totals, chi_square))
    return ((of_total >> 16 & 63 << 7) | (of_spread >> 22 & 127)).astype(np.intp)
