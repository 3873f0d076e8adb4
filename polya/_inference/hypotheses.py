"""A model of the mean proportions, and the pair of models that a test compares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from polya._inference.sites import occurring, weighted_mean
from polya._numerics.least_squares import Partition, Projection
from polya._numerics.types import TINY, Array

MOST_CLUSTERED_CELLS = 2 * 10**8
# A separated row's mean stops here, where its weight is negligible and still above the rounding error of the others.
_LEAST_MEAN = 1e-11
# The test projects the null model out again, so an error in its fit counts only at second order.
_TOLERANCE = 1e-5
_MAX_ITER = 200


class MeanModel(NamedTuple):
    """The log ratios of the means are linear in the `columns`, with a term for each of the `levels` besides."""

    columns: Array  # (sites or 1, columns, rows)
    levels: Partition | None = None
    offset: Array | None = None  # (sites or 1, k, rows), of the log of each share; of two categories, of the log odds
    # Whether each distinct row of covariates has a mean of its own, as groups do. The link then makes no difference.
    saturated: bool = False
    # Whether the response itself is linear in them, as at many sites. The offset is then on the response's scale.
    linear: bool = False

    @classmethod
    def of(
        cls, columns: Array, levels: Partition | None = None, offset: Array | None = None, linear: bool = False
    ) -> "MeanModel":
        """From a (columns, rows) design. One that spans the constant is centred, so no covariate needs scaling."""
        if levels is not None or _spans(columns, None, np.ones(columns.shape[1])):
            varying = columns[np.ptp(columns, axis=1) > 1e-13 * np.abs(columns[:, 0])]
            constant = np.ones((int(levels is None), columns.shape[1]))
            columns = np.vstack([constant, varying - varying.mean(axis=1, keepdims=True)])
        # Only a saturated model can fit an arbitrary function of its own terms.
        mixture = np.sqrt(np.arange(2, len(columns) + 2)) @ (columns / (np.abs(columns).max(axis=1)[:, None] + TINY))
        arbitrary = np.cos(100 * mixture + (0 if levels is None else levels.codes.ravel()))
        return cls(
            columns=columns[None],
            levels=levels,
            offset=offset,
            saturated=offset is None and _spans(columns, levels, arbitrary),
            linear=linear,
        )

    @property
    def is_constant(self) -> bool:
        """Whether all rows have one mean."""
        return self.saturated and self.levels is None and self.offset is None and self.columns.shape[1] == 1

    def take(self, rows: Array) -> "MeanModel":
        """The model for sites that are made of these (sites or 1, 1, rows) rows of its design."""
        columns = np.ascontiguousarray(self.columns[0][:, rows[:, 0]].swapaxes(0, 1))
        offset = None if self.offset is None else self.offset[0][:, rows[:, 0]].swapaxes(0, 1)
        return self._replace(columns=columns, levels=self.levels and self.levels.at_sites(rows), offset=offset)

    def projection(self, root: Array) -> Projection:
        return Projection.of(self.columns, self.levels, root)

    def least_squares(self, response: Array, weights: Array) -> Array:
        """The fitted values, and 0 in a row without weight."""
        root = np.sqrt(weights)
        return self.projection(root).fit(root * response) / (root + (root == 0))

    def means(self, shares: Array, weights: Array) -> Array:
        """The quasi-likelihood fit (Wedderburn 1974). One mean for all rows has an axis of rows of length 1."""
        if self.is_constant:
            return weighted_mean(shares, weights)
        if not (self.saturated or self.linear):
            return self._fit_logit(shares, weights)
        offset = 0 if self.offset is None else self.offset
        return (offset + self.least_squares(shares - offset, weights)).clip(_LEAST_MEAN, 1 - _LEAST_MEAN)

    def _fit_logit(self, shares: Array, weights: Array) -> Array:
        """The means under the logit link, by Fisher scoring.

        Of two categories, `shares` holds only the first. With more, each takes a step of its own as a log-linear
        model, and the rows are then scaled to sum to 1.
        """
        binary = shares.shape[1] == 1
        pooled = weighted_mean(shares, weights)
        present = occurring(shares, weights)[..., None]
        tolerance = _TOLERANCE * pooled * (1 - pooled) + _LEAST_MEAN
        pooled = pooled.clip(_LEAST_MEAN, 1 - _LEAST_MEAN)
        ones = np.ones((1, 1, shares.shape[2]))
        predictor = np.log(pooled / (1 - pooled) if binary else pooled) * self.least_squares(ones, ones)
        if self.offset is not None:
            predictor += self.offset - self.least_squares(self.offset, ones)
        means = _means_of(predictor, present)
        active = np.flatnonzero(present.any(axis=(1, 2)))
        for _ in range(_MAX_ITER):
            if not len(active):
                break
            mean = means[active]
            here = predictor[active]
            variance = mean * (1 - mean) if binary else mean
            step = self._of_sites(active).least_squares((shares[active] - mean) / variance, weights[active] * variance)
            step *= present[active]
            # The quasi-likelihood is flat far out, where a long step would not come back.
            step /= np.maximum((np.abs(step) / (2 + np.abs(here) / 2)).max(axis=(1, 2), keepdims=True), 1)
            predictor[active] = here + step
            means[active] = ahead = _means_of(here + step, present[active])
            active = active[(np.abs(ahead - mean) > tolerance[active]).any(axis=(1, 2))]
        return means

    def _of_sites(self, sites: Array) -> "MeanModel":
        return self._replace(columns=self.columns[sites]) if len(self.columns) > 1 else self


class Hypothesis(NamedTuple):
    """The `null` model is enough. The `full` one has its columns and then the tested ones, a factor, or both."""

    null: MeanModel
    full: MeanModel
    # The groups that are compared, unless a tested column is a quantity. A group of one cluster cannot be tested.
    groups: Partition | None
    # Whether the null model lacks the constant, so that the means themselves are tested, as by the intercept.
    tests_level: bool = False

    @classmethod
    def of_groups(cls, groups: Partition) -> "Hypothesis":
        """The hypothesis that all groups have one mean."""
        ones = np.ones((1, 1, groups.codes.shape[2]))
        return cls(MeanModel(ones, saturated=True), MeanModel(ones[:, :0], groups, saturated=True), groups)

    @classmethod
    def of_columns(cls, kept: Array, tested: Array, like: MeanModel, groups: Partition | None) -> "Hypothesis":
        """The hypothesis that the `tested` columns add nothing to those `kept`. Together they span the model `like`."""
        ones = np.ones((1, tested.shape[1]))
        # Without an intercept, a factor's columns hold the constant, and it must outlive them.
        if len(tested) > 1 and _spans(np.vstack([kept, tested]), None, ones[0]):
            kept = np.vstack([ones, kept])
        null = MeanModel.of(kept, like.levels, like.offset, like.linear)
        tests_level = not _spans(null.columns[0], null.levels, ones[0])
        if not tests_level:
            tested = tested - tested.mean(axis=1, keepdims=True)
        full = like._replace(columns=np.concatenate([null.columns, tested[None]], axis=1))
        return cls(null, full, groups, tests_level)

    @property
    def tests_columns(self) -> bool:
        return self.full.levels is self.null.levels

    def take(self, rows: Array) -> "Hypothesis":
        """As `MeanModel.take`."""
        full = self.full.take(rows)
        null = self.null.take(rows)._replace(levels=self.null.levels and full.levels)
        return self._replace(null=null, full=full, groups=self.groups and self.groups.at_sites(rows))

    def with_offset(self, offset: Array | None) -> "Hypothesis":
        return self._replace(null=self.null._replace(offset=offset), full=self.full._replace(offset=offset))

    def with_columns(self) -> "Hypothesis":
        """The same hypothesis with its tested factor as indicator columns, which clusters and permutations need."""
        if self.tests_columns:
            return self
        assert self.full.levels is not None
        codes, size = self.full.levels
        require_room_for_clusters(size, size, codes.shape[2])
        indicators = codes == np.arange(1, size)[:, None]
        kept = max(self.null.columns, self.full.columns, key=np.size)
        kept = np.broadcast_to(kept, (len(codes), *kept.shape[1:]))
        return self._replace(full=self.full._replace(columns=np.concatenate([kept, indicators], axis=1), levels=None))

    def projections(self, root: Array) -> tuple[Projection, Projection]:
        """The projections on the null and the full model, for rows with this `root` of their weight."""
        full = self.full.projection(root)
        if self.tests_columns:
            return full._replace(basis=full.basis[:, :, : self.null.columns.shape[1]]), full
        return self.null.projection(root), full


def groups_in(columns: Array) -> Partition | None:
    """The distinct rows of those (columns, rows) that stand for groups: they hold two values, or only 0 and ±1."""
    scaled = (columns - columns.min(axis=1, keepdims=True)) / (np.ptp(columns, axis=1, keepdims=True) + TINY)
    signs = np.vstack([np.rint(own).clip(-1, 1)[_holds_only(own, -1)] for own in (columns, scaled)])
    keys, codes = np.unique((np.sqrt(np.arange(len(signs)) + np.pi) @ signs).round(9), return_inverse=True)
    return Partition(codes[None, None], len(keys)) if len(keys) > 1 else None


def are_indicators(columns: Array, n_levels: int = 0) -> Array:
    """Whether each column holds only 0 and 1. The levels of an absorbed factor, which follow them, all do."""
    return np.append(_holds_only(columns, 0), np.ones(n_levels, bool))


def _holds_only(columns: Array, least: int) -> Array:
    """Whether each column holds only whole numbers from `least` to 1."""
    return np.abs(columns - np.rint(columns).clip(least, 1)).max(axis=1) < 1e-9


def with_siblings(terms: dict[str, list[int]], columns: Sequence[int]) -> list[int]:
    """All columns of the terms that these belong to."""
    return [k for own in terms.values() if set(own) & set(columns) for k in own]


def require_room_for_clusters(columns: int, contrasts: int, rows: int) -> None:
    if float(columns) * contrasts * rows > MOST_CLUSTERED_CELLS:
        raise ValueError(
            f"With cluster=, a test is limited to {MOST_CLUSTERED_CELLS:,} rows × groups × groups, or rows × columns × "
            f"tested columns. This has {rows:,} × {columns:,} × {contrasts:,}. Merge some levels."
        )


def _spans(columns: Array, levels: Partition | None, values: Array) -> bool:
    fitted = Projection.of(columns[None], levels, np.ones((1, 1, len(values)))).fit(values[None, None])
    return bool(np.abs(values - fitted).max() < 1e-7)


def _means_of(predictor: Array, present: Array) -> Array:
    means = expit(predictor) if predictor.shape[1] == 1 else softmax(np.where(present, predictor, -1 / TINY), axis=1)
    return means.clip(_LEAST_MEAN, 1 - _LEAST_MEAN)
