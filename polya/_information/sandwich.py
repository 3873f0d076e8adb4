"""The sandwich variance (Huber 1967; White 1982): the sum over rows of each row's squared influence on an estimate.

A row's influence is the inverse information times its score. With g_k its score in p_k, and s_k that proportion's
inverse information, its influence on theta is t = var(theta) (its score in theta + Σ d_k g_k), where d = dp/dtheta.
Its influence on p_k is

    s_k (g_k − Σ s g / Σ s) + d_k t.

g_k is 0 where the count is, so the work goes by the entries that are not, and needs no K by K matrix.

Shapes: G groups are worked at once, and a table is one group. A *cell* is one category of one group, in G · K.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polya._estimation.scales import effective_draws, is_interior, rho_of
from polya._estimation.table_estimate import Variances
from polya._information.fisher_matrix import InverseFisher
from polya._numerics.rising import rising_terms
from polya._numerics.types import TINY, Array
from polya._tallies.block import distinct
from polya._tallies.row_sample import RowSample
from polya._tallies.tallies import Tallies

# A row with this leverage decides the estimate, and leaves no residuals.
FULL_LEVERAGE = 1 - 1e-12
# Below this x·theta / p, three terms of a series are more exact than a difference of digammas.
_SERIES_BELOW = 1e-4
_CELLS_AT_ONCE = 2**18
_DENSE_CELLS = 2**20


class Influences(NamedTuple):
    """The parts of the influence of each row of one sparse block."""

    row: Array  # (entries,)
    cell: Array  # (entries,)
    own: Array  # (entries,): s g
    mean: Array  # (rows,): Σ s g / Σ s
    on_theta: Array  # (rows,): t
    weights: Array  # (rows,): over one less the leverage, since a row pulls the estimate toward itself (HC2)


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The sandwich of a sample of rows. A `slope` is the derivative in theta of the K estimates in question."""

    sample: RowSample
    tallies: Tallies
    covariance: InverseFisher

    def variances(self) -> Variances:
        """The variances. They are 0 where one row decides the estimate, and for alpha and theta at a boundary."""
        covariance = self.covariance
        s = covariance.inverse_information
        inside = is_interior(covariance.theta)[:, None]
        slopes = np.where(inside, covariance.slopes(), 0)
        # The sums over the rows in which a category occurs, and over the others.
        present, absent = np.zeros((2, *slopes.shape))
        own_squares = np.zeros(s.shape)
        of_theta = np.zeros(len(s))

        def by_cell(cell: Array, terms: Array | None) -> Array:
            return np.bincount(cell, terms, s.size).reshape(s.shape)

        for part in self.sample.parts(max(s.size, _CELLS_AT_ONCE) // self.sample.block.width):
            row, cell, own, mean, on_theta, weights = self._influences(part)
            own_squares += by_cell(cell, part.weights[row] * own**2)
            of_theta += np.bincount(part.group, weights * on_theta**2, len(s))
            # The rows that lack a category are all the rows, less those that have it.
            lacking = by_cell(cell, None) < np.bincount(part.group, minlength=len(s))[:, None]
            means, mixed, thetas = (
                lacking * (np.bincount(part.group, terms, len(s))[:, None] - by_cell(cell, terms[row]))
                for terms in (weights * mean**2, weights * mean * on_theta, weights * on_theta**2)
            )
            absent += np.maximum(s**2 * means - 2 * s * slopes * mixed + slopes**2 * thetas, 0)
            at_known_theta = own - s.take(cell) * mean[row]
            for total, slope in zip(present, slopes, strict=True):
                total += by_cell(cell, weights[row] * (at_known_theta + slope.take(cell) * on_theta[row]) ** 2)
        if not self.sample.whole.all():
            # A ratio estimate. A sample says little of a rare category, but nearly all of its variance is its own
            # squared score, whose sum the tallies give exactly.
            ratio = np.divide(present, own_squares, out=np.ones(slopes.shape), where=own_squares > 0)
            present = np.where(self.sample.whole[:, None], present, ratio * self._own_squares())
        alpha, proportions = present + absent
        return Variances(alpha / np.where(inside, covariance.theta[:, None] ** 2, np.inf), proportions, of_theta)

    def matrix(self, slope: Array) -> Array:
        """(K + 1, K + 1), with theta last, for one group."""
        matrix = np.zeros((len(slope) + 1,) * 2)
        for part in self.sample.parts(_DENSE_CELLS // len(slope)):
            row, cell, own, mean, on_theta, weights = self._influences(part)
            influence = np.outer(on_theta, np.append(slope, 1))
            influence[:, :-1] -= np.outer(mean, self.covariance.inverse_information)
            influence[row, cell] += own
            influence *= np.sqrt(weights)[:, None]
            matrix += influence.T @ influence
        return matrix

    def _influences(self, part: RowSample) -> Influences:
        covariance = self.covariance
        block = part.block
        row = block.row
        assert row is not None
        group = part.group.astype(np.intp)
        cell = group[row] * block.n_categories + block.categories
        p = covariance.proportions
        s = covariance.inverse_information
        theta = covariance.theta[group]

        # Special functions are dear, and most entries are repeats.
        values, rank = distinct(block.counts)
        pairs, pair = distinct(cell * len(values) + rank)
        cells, ranks = np.divmod(pairs, len(values))
        sums = _step_sums(p.take(cells), values[ranks], covariance.theta[cells // block.n_categories])
        score, theta_score = (own[pair] for own in sums)
        total_score, total_theta_score = _step_sums(np.ones(len(group)), block.totals, theta)

        # The two forms are equal. The first cancels where totals far exceed 1 / theta, and the second elsewhere.
        in_theta = np.bincount(row, theta_score) - total_theta_score
        far = block.totals * theta >= 1
        np.divide(total_score - np.bincount(row, p.take(cell) * score), theta, out=in_theta, where=far)
        along_profile = in_theta + np.bincount(row, covariance.dp_dtheta.take(cell) * score)
        own = s.take(cell) * score
        # It is 0 in a group that leaves no residuals, whose rows then get no weight.
        leverage = effective_draws(block.totals, rho_of(theta)) / self._draws[group]
        return Influences(
            row=row,
            cell=cell,
            own=own,
            mean=np.bincount(row, own) / (s.sum(axis=1) + TINY)[group],
            on_theta=np.nan_to_num(covariance.of_theta, posinf=0)[group] * along_profile,
            weights=part.weights * (leverage > 0) / (1 - leverage),
        )

    @cached_property
    def _draws(self) -> Array:
        """(G,): the sum of the rows' weights by Williams (1982). It is inf where one row decides the estimate."""
        tallies = self.tallies
        rho = rho_of(self.covariance.theta)
        of_entries = effective_draws(tallies.value, rho[tallies.cell // (tallies.n_categories + 1)])
        draws = tallies.by_cell(tallies.weight * of_entries)[:, -1]
        deepest = effective_draws(np.maximum(tallies.largest[:, -1], 1), rho)
        return np.where(deepest < FULL_LEVERAGE * draws, draws, np.inf)

    def _own_squares(self) -> Array:
        """(G, K): Σ (s g)² over all the table's rows."""
        tallies = self.tallies
        covariance = self.covariance
        # The tallies' cells include the totals.
        p = np.insert(covariance.proportions, tallies.n_categories, 1, axis=1).take(tallies.cell)
        score = _step_sums(p, tallies.value, covariance.theta[tallies.cell // (tallies.n_categories + 1)])[0]
        return tallies.by_cell(tallies.weight * score**2)[:, :-1] * covariance.inverse_information**2


def _step_sums(p: Array, counts: Array, theta: Array) -> tuple[Array, Array]:
    """Σ 1 / (p + j·theta) and Σ j / (p + j·theta), over j below each count. At rho = 1 a row is a single draw."""
    x = np.where(theta < np.inf, counts, 1.0)
    theta = np.where(theta < np.inf, theta, 0)
    ratio = theta / p
    pairs = x * (x - 1) / 2
    theta_score = pairs * (1 - ratio * (2 * x - 1) / 3 + ratio**2 * pairs) / p
    score = (x - theta * theta_score) / p
    far = x * ratio >= _SERIES_BELOW
    if far.any():
        first = rising_terms(1 / ratio[far], x[far])[1]
        score[far] = first / p[far]
        theta_score[far] = (x[far] - first) / theta[far]
    return score, theta_score
