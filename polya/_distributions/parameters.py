"""Checked parameters, and what both distributions do with them."""

from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from polya._aliases import Seed
from polya._data.values import MAX_TOTAL
from polya._distributions import checks, mass, sampling
from polya._distributions.labels import Labels
from polya._distributions.moments import variance_scale
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array

# What a distribution gives for its counts: a value a row, or one for each category.
Values = TypeVar("Values")


class Parameters(NamedTuple):
    """`n` (...), `weights` (..., K) and `concentration` (...), which broadcast.

    The weights are proportional to alpha, and are kept as given since dividing would round them.
    """

    n: Array
    weights: Array
    concentration: Array

    @classmethod
    def from_alpha(cls, n: Any, alpha: Array, *, name: str) -> "Parameters":
        total = np.add.reduce(alpha, -1)
        checks.require(name, total, total > 0, "positive (for the limit at 0, give rho=1)")
        return cls.checked(n, alpha, total)

    @classmethod
    def checked(cls, n: Any, weights: Array, concentration: Array) -> "Parameters":
        parameters = cls(checks.whole("n", n), weights, concentration)
        parameters.shape()
        return parameters

    def shape(self, **others: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the rows, broadcast with any others."""
        return checks.common_shape(
            n=self.n.shape, parameters=self.weights.shape[:-1], concentration=self.concentration.shape, **others
        )

    def proportions(self) -> Array:
        return self.weights / self.weights.sum(axis=-1, keepdims=True)

    def alpha(self) -> Array:
        scale = self.concentration / self.weights.sum(axis=-1)
        return self.weights * np.where(self.weights > 0, scale[..., None], 0)

    def variance(self) -> Array:
        proportions = self.proportions()
        return variance_scale(self.n, self.concentration)[..., None] * proportions * sum_of_others(proportions)

    def logpmf(self, counts: Array) -> Array:
        """For int64 or float64 counts (..., K): −inf outside the support, and NaN where one is missing."""
        # Read as unsigned, a negative count is huge, so one pass checks both ends.
        if counts.dtype.kind == "i" and counts.view(np.uint64).max(initial=0) < 2**40:
            return self._logpmf_of_counts(counts)
        valid = checks.is_count(counts)
        value = self._logpmf_of_counts(np.where(valid, counts, 0).astype(np.int64))
        possible = valid.all(axis=-1) & (counts.sum(axis=-1, where=valid, dtype=float) <= MAX_TOTAL)
        return np.where(possible, value, np.where(np.isnan(counts).any(axis=-1), np.nan, -np.inf))

    def sparse_logpmf(self, matrix: Any) -> Array:
        """`logpmf` of a CSR array without duplicates, where the rows share all parameters but `n`."""
        height = matrix.shape[0]
        self.shape(counts=(height,))
        rows, counts = np.repeat(np.arange(height), np.diff(matrix.indptr)), checks.numbers("counts", matrix.data)
        valid = checks.is_count(counts)
        kept = valid & (counts > 0)
        entries = rows[kept], matrix.indices[kept], counts[kept].astype(np.int64)
        totals = np.zeros(height, np.int64)
        np.add.at(totals, entries[0], entries[2])
        possible = (np.bincount(rows, ~valid, height) == 0) & (np.bincount(rows, counts, height) <= MAX_TOTAL)
        value = mass.sparse_logpmf(*entries, totals, self.proportions(), float(self.concentration))
        impossible = np.where(np.bincount(rows, np.isnan(counts), height), np.nan, -np.inf)
        return np.where(possible & (totals == self.n), value, impossible)

    def _logpmf_of_counts(self, counts: Array) -> Array:
        totals = np.add.reduce(counts, -1) if counts.ndim == 1 else np.einsum("...k->...", counts)
        return np.where(totals == self.n, mass.logpmf(counts, totals, *self[1:]), -np.inf)

    def updated(self, counts: Array, n: Any) -> "Parameters":
        """Add counts (..., K) to alpha. At rho = 0 nothing is learnt."""
        self.shape(counts=counts.shape[:-1])
        concentration = self.concentration + counts.sum(axis=-1, dtype=float)
        unchanged = np.isinf(concentration) | (concentration == 0)
        weights = np.where(unchanged[..., None], self.weights, self.alpha() + counts)
        return Parameters.checked(self.n if n is None else n, weights, concentration)


class Distribution(Generic[Values]):
    """What both distributions share: checked parameters, the labels that results carry, moments and draws."""

    __slots__ = ("_labels", "_parameters")
    _labels: Labels
    _parameters: Parameters

    @classmethod
    def _of(cls, parameters: Parameters, labels: Labels) -> Self:
        distribution = cls.__new__(cls)
        distribution._parameters, distribution._labels = parameters, labels
        return distribution

    def rvs(self, size: checks.Size = None, *, rng: Seed = None) -> Values:
        """Random counts, each row with chances of its own. `size` is the shape of the rows.

        `rng` is a seed or a Generator.
        """
        shape = checks.sample_shape(size, self._parameters.shape())
        return self._of_counts(sampling.dirichlet_multinomial(np.random.default_rng(rng), *self._parameters, shape))

    def mean(self) -> Values:
        """The mean of each count, n p for its proportion p."""
        n = np.broadcast_to(self._parameters.n, self._parameters.shape())
        return self._of_counts(n[..., None] * self._parameters.proportions())

    def var(self) -> Values:
        """The variance of each count, n p (1 − p) [1 + (n − 1) rho] for its proportion p."""
        return self._of_counts(self._parameters.variance())

    def std(self) -> Values:
        """The standard deviation of each count."""
        return self._of_counts(np.sqrt(self._parameters.variance()))

    def _of_counts(self, values: Array) -> Any:
        """The result for an array (..., K)."""
        return self._labels.by_category(values)


def show(values: Array | float) -> str:
    """A parameter on one line, shortened if it is long."""
    text = np.array2string(np.asarray(values), separator=", ", threshold=12, formatter={"float_kind": "{:.6g}".format})
    return " ".join(text.split())
