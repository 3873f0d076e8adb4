"""The likelihood when the proportions' log ratios and log A are linear in covariates, with exact derivatives.

The last category is the reference. `Layout` gives the order of the parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from polya._blocks import each, slices
from polya._distributions import mass
from polya._numerics.least_squares import Partition, dot
from polya._numerics.products import thin_product
from polya._numerics.rising import rising_terms
from polya._numerics.types import Array
from polya._regression.fitting.design import MOST_DENSE_COLUMNS, Columns
from polya._regression.fitting.information import Information, Layout

MOST_INFORMATION_CELLS = 10**8
_CELLS_AT_ONCE = 2**17
_FEWEST_ROWS = 256
# Up to this many coefficients, a dense solve costs less than the likelihood does.
_FEW_COEFFICIENTS = 100
# Beyond these the law is at its limit to rounding error, and within them no term overflows.
_LEAST_LOG_RATIO = -200.0
_LOG_CONCENTRATION_LIMIT = 65.0


class Derivatives(NamedTuple):
    value: float  # without the multinomial coefficient
    gradient: Array
    information: Information


class RowTerms(NamedTuple):
    """Each row's derivatives, weights included. In its log ratios, its Hessian is diag(own) + p·vᵀ + v·pᵀ."""

    value: Array
    score: Array  # (K − 1, rows), as are the next four
    p: Array
    v: Array
    own: Array
    mixed: Array  # in a log ratio and log A
    spread_score: Array
    spread_second: Array

    @property
    def information(self) -> Array:
        """(rows,): in the log odds of two categories."""
        return -self.own[0] - 2 * self.p[0] * self.v[0]


def predictions(mean: Array, log_concentration: Array) -> tuple[Array, Array]:
    """(K, rows) proportions and (rows,) A, from (K − 1, rows) log ratios and log A."""
    ratios = np.zeros((len(mean) + 1, mean.shape[1]))
    ratios[:-1] = mean
    ratios -= ratios.max(axis=0)
    proportions = np.exp(np.maximum(ratios, _LEAST_LOG_RATIO))
    proportions /= proportions.sum(axis=0)
    return proportions, np.exp(np.clip(log_concentration, -_LOG_CONCENTRATION_LIMIT, _LOG_CONCENTRATION_LIMIT))


@dataclass(frozen=True, eq=False)
class RegressionModel:
    counts: Array  # (K, rows)
    totals: Array
    weights: Array | None
    mean: Columns
    concentration: Array  # (Q, rows)
    offset: Array | None  # (K − 1, rows), of the log ratios
    fixed: float  # log A, where Q is 0; inf for the multinomial

    @cached_property
    def layout(self) -> Layout:
        layout = Layout(len(self.counts) - 1, len(self.mean.dense), self.mean.n_levels, len(self.concentration))
        size = layout.free * layout.dense
        wide = not layout.levels and size > _FEW_COEFFICIENTS and layout.free > layout.dense
        return layout._replace(by_category=wide and 4 * len(self._patterns[0]) + 2 * layout.spread < size)

    def require_room(self) -> None:
        free, dense, levels, spread, by_category = self.layout
        border = spread + (2 * len(self._patterns[0]) if by_category else free * dense)
        cells = free * dense * (dense + border) if by_category else free * levels * (free + border)
        if border > MOST_DENSE_COLUMNS or cells > MOST_INFORMATION_CELLS:
            raise ValueError(
                f"The model is too large: it has {free + 1:,} categories, {dense + levels:,} columns and "
                f"{len(self.totals):,} rows, so a step would solve for {border:,} numbers at once and hold {cells:,}. "
                f"The limits are {MOST_DENSE_COLUMNS:,} and {MOST_INFORMATION_CELLS:,}. Merge rare levels or "
                "categories, or round a covariate so that more rows share its values."
            )

    @property
    def frequency(self) -> Array:
        return np.ones(len(self.totals)) if self.weights is None else self.weights

    @cached_property
    def mean_weight(self) -> float:
        return float(self.frequency.mean())

    @cached_property
    def noise(self) -> float:
        """The rounding error of the log-likelihood."""
        return 1e-13 * float((self.totals * self.frequency).sum())

    def rows(self, rows: slice | Array) -> "RegressionModel":
        weights, offset = (None if part is None else part[..., rows] for part in (self.weights, self.offset))
        designs = self.mean.rows(rows), self.concentration[:, rows]
        return RegressionModel(self.counts[:, rows], self.totals[rows], weights, *designs, offset, self.fixed)

    def blocks(self) -> list["RegressionModel"]:
        step = max(_CELLS_AT_ONCE // len(self.counts), 1 if self.layout.by_category else _FEWEST_ROWS)
        return [self.rows(part) for part in slices(len(self.totals), step)]

    def changes(self, step: Array) -> tuple[Array, Array]:
        """What a step in the parameters adds to the (K − 1, rows) log ratios and to log A."""
        size = len(step) - len(self.concentration)
        mean = step[:size].reshape(len(self.counts) - 1, self.mean.width)
        return self.mean.times(mean), thin_product(step[None, size:], self.concentration)[0]

    def predictors(self, parameters: Array) -> tuple[Array, Array]:
        mean, spread = self.changes(parameters)
        return mean if self.offset is None else mean + self.offset, spread + self.fixed if self.fixed else spread

    def loglik(self, parameters: Array) -> float:
        """Multinomial coefficient included, and exact for any totals."""
        proportions, concentration = predictions(*self.predictors(parameters))
        return float(dot(self.frequency, mass.logpmf(self.counts.T, self.totals, proportions.T, concentration)))

    def derivatives(self, parameters: Array) -> Derivatives:
        layout = self.layout
        if layout.levels or layout.by_category:
            terms = self.row_terms(parameters)
            information = self._by_level(terms) if layout.levels else self._by_category(terms)
            return Derivatives(float(terms.value.sum()), self._gradient(terms), information)

        def of(block: RegressionModel) -> tuple[float, Array, Array]:
            terms = block._row_terms(parameters)
            return float(terms.value.sum()), block._gradient(terms), block._half_hessian(terms)

        value, gradient, half = reduce(lambda sums, more: tuple(map(add, sums, more)), each(of, self.blocks()))
        return Derivatives(value, gradient, Information.dense(layout, -(half + half.T)))

    def row_terms(self, parameters: Array) -> RowTerms:
        if self.counts.size <= _CELLS_AT_ONCE:
            return self._row_terms(parameters)
        parts = zip(*each(lambda block: block._row_terms(parameters), self.blocks()), strict=True)
        return RowTerms(*(np.concatenate(part, axis=-1) for part in parts))

    def row_scores(self, parameters: Array) -> tuple[Array, Array]:
        """The derivatives of one copy of each row in its (K − 1, rows) log ratios, and in its log A."""
        terms = replace(self, weights=None).row_terms(parameters)
        return terms.score, terms.spread_score

    def _row_terms(self, parameters: Array) -> RowTerms:
        p, concentration = predictions(*self.predictors(parameters))
        weights = self.frequency
        if p.max() == 1:
            # A row that is fitted with certainty has only rounding errors to add, which a far covariate would magnify.
            weights = ((p * self.counts).sum(axis=0) < self.totals) * weights
        if self.fixed == np.inf:
            return _multinomial_terms(p, self.counts, self.totals, weights)
        of_cells, first, second = _cell_terms(p * concentration, self.counts)
        of_total, total_first, total_second = rising_terms(concentration, self.totals.astype(float))
        first *= weights
        second *= weights
        firsts = first.sum(axis=0)
        seconds = second.sum(axis=0)
        p = p[:-1]
        second = second[:-1]
        expected = p * firsts
        return RowTerms(
            value=(of_cells.sum(axis=0) - of_total) * weights,
            score=first[:-1] - expected,
            p=p,
            v=p * ((seconds + firsts) / 2) - second,
            own=second - expected,
            mixed=second - p * seconds,
            spread_score=firsts - total_first * weights,
            spread_second=seconds - total_second * weights,
        )

    def _gradient(self, terms: RowTerms) -> Array:
        return np.concatenate([self.mean.sums(terms.score).ravel(), dot(self.concentration, terms.spread_score)])

    def _half_hessian(self, terms: RowTerms) -> Array:
        """Of the dense columns and log A. The Hessian is this plus its transpose."""
        x, z, free = self.mean.dense, self.concentration, len(terms.p)
        size, places = free * len(x), np.arange(free * len(x)).reshape(free, len(x))
        half = np.zeros((size + len(z),) * 2)
        half[:size, :size] += thin_product(by_parameter(terms.p, x), by_parameter(terms.v, x).T)
        within = thin_product(by_parameter(terms.own, x), x.T).reshape(free, len(x), len(x))
        half[places[:, :, None], places[:, None, :]] += within / 2
        half[:size, size:] += thin_product(by_parameter(terms.mixed, x), z.T)
        half[size:, size:] += thin_product(z * (terms.spread_second / 2), z.T)
        return half

    def _by_level(self, terms: RowTerms) -> Information:
        free, levels, x, half = self.layout.free, self.layout.levels, self.mean, self._half_hessian(terms)
        blocks, cross = np.empty((levels, free, free)), np.empty((levels, free, len(half)))
        for k in range(free):
            second = terms.p[k] * terms.v + terms.v[k] * terms.p
            second[k] += terms.own[k]
            with_border = np.vstack([by_parameter(second, x.dense), terms.mixed[k] * self.concentration])
            blocks[:, k], cross[:, k] = -x.level_sums(second).T, -x.level_sums(with_border).T
        return Information(self.layout, -(half + half.T), blocks, cross, np.zeros((2, levels, free, 0)))

    def _by_category(self, terms: RowTerms) -> Information:
        """Rows with the same covariates have the same p, so together they add only 2 to the rank."""
        (first, patterns), x, z = self._patterns, self.mean.dense, self.concentration
        own, v = (patterns.sums(part[None])[0] for part in (terms.own, terms.v))
        pair = np.array([terms.p[:, first], -v])[:, :, None] * x[:, first]
        cross = (terms.mixed @ by_parameter(x, z).T).reshape(len(v), len(x), len(z))
        blocks = (own[:, None] * x[:, first]) @ x[:, first].T
        return Information(self.layout, -(z * terms.spread_second) @ z.T, -blocks, -cross, pair)

    @cached_property
    def _patterns(self) -> tuple[Array, Partition]:
        """The first row with each distinct set of covariates, and each row's set."""
        keys = self.mean.dense if self.offset is None else np.vstack([self.mean.dense, self.offset])
        # A product of matrices may round equal rows differently.
        _, first, codes = np.unique(keys.round(12) + 0.0, return_index=True, return_inverse=True, axis=1)
        return first, Partition(codes.reshape(1, 1, -1), len(first))


def _multinomial_terms(p: Array, counts: Array, totals: Array, weights: Array) -> RowTerms:
    expected = p[:-1] * (totals * weights)
    none = np.zeros(expected.shape)
    value = np.einsum("kn,kn->n", counts, np.log(p)) * weights
    return RowTerms(value, counts[:-1] * weights - expected, p[:-1], expected / 2, -expected, none, none[0], none[0])


def _cell_terms(alpha: Array, counts: Array) -> list[Array]:
    """The three `rising_terms`, which are 0 where the count is."""
    filled = np.flatnonzero(counts)
    terms = rising_terms(alpha.take(filled), counts.take(filled).astype(float))
    return [np.bincount(filled, term, counts.size).reshape(counts.shape) for term in terms]


def by_parameter(by_category: Array, by_term: Array) -> Array:
    """Every product of a row of each, in the order of the parameters."""
    return (by_category[:, None] * by_term).reshape(-1, by_term.shape[1])
