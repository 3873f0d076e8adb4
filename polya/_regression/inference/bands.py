"""Intervals for predicted proportions, and contrasts between them, by the delta method.

They have the margins of the coefficients' intervals. The sandwich's leverage correction and degrees of freedom are
found for each prediction from sums over the design, so no row is needed. That form is our own, and
docs/mathematics.md derives it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from polya._comparison.effects import EFFECTS, agreeing_interval
from polya._numerics.f_law import t_quantile
from polya._numerics.least_squares import Absorbed, Labels, dot
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.fitting.information import Covariance, row_slices
from polya._regression.inference.margins import Errors, nearest_to_zero
from polya._regression.inference.worth import Worth, at_limit

# Past this many operations, the degrees of freedom are a lower bound that costs less.
_MOST_OPERATIONS = 2 * 10**9
# With less than this share of its variance in the residuals, an estimate has no sandwich.
_NO_RESIDUAL = 1e-6


class Freedom(NamedTuple):
    """Sums over the units, in coordinates where the working covariance is I. M is a unit's part of that I."""

    whiten: Array  # (P, P): from the design's basis to those coordinates
    centres: Array  # (L, P): the basis's weighted mean in each absorbed level
    level_variance: Array  # (L,)
    level_squares: Array  # (L,): the sum of the units' squared shares of the level
    absorbed: Array  # (P, P): the sum of M², which is the variance that the residuals miss
    fourth: Array | None  # a root of the sum of M ⊗ M, over the entries of a triangle

    @classmethod
    def of(
        cls, x: Columns, root: Array, basis: Array, levels: Absorbed | None, frequency: Array, clusters: Labels | None
    ) -> "Freedom":
        """`basis` is orthonormal, and spans `root` × x within the `levels`."""
        size, rows = basis.shape
        whiten, by_level = (
            np.linalg.pinv(basis @ (x.dense * root).T, 1e-9),
            (np.zeros((0, size)), np.zeros(0), np.zeros(0)),
        )
        # Without clusters, each copy of a row is a unit.
        single = basis / np.sqrt(frequency) if clusters is None else basis
        absorbed = np.zeros((size, size)) if clusters else (single * dot(basis.T, basis.T)) @ single.T
        for column in basis if clusters else ():
            assert clusters is not None
            loadings = clusters.sums((basis * column)[None])[0]
            absorbed += loadings @ loadings.T
        if levels is not None:
            unit, weight = levels.unit[0, 0], x.level_sums(root[None] ** 2)[0] + TINY
            loadings, shares, level = single * unit, unit**2 / np.sqrt(frequency), levels.levels
            if clusters is not None:
                cells, _, codes = levels.cells(clusters)
                loadings, shares = cells.sums(loadings[None])[0], cells.sums(levels.unit**2)[0, 0]
                level = Labels(codes[None, None], level.size)
            absorbed += loadings @ loadings.T
            squares = level.sums(shares[None, None] ** 2)[0, 0, :-1]
            by_level = (x.level_sums(x.dense * root**2) / weight).T, 1 / weight, squares

        (left, right), fourth = np.triu_indices(size), None
        units = rows if clusters is None else clusters.size
        if len(left) * max(units * min(units, len(left)), 50 * rows) <= _MOST_OPERATIONS:
            fourth = (
                basis[left] * single[right]
                if clusters is None
                else clusters.sums((basis[left] * basis[right])[None])[0]
            )
            fourth = np.transpose(np.linalg.qr(fourth.T, mode="r")) * np.where(left == right, 1, 2)[:, None]
        return cls(whiten, *by_level, absorbed, fourth)

    def of_functions(self, dense: Array, levels: Any) -> tuple[Array, Array]:
        """For (n, P) and perhaps sparse (n, L) loadings: the share of the variance in the residuals, and its df."""
        own, missed, fourth = np.zeros((3, len(dense)))
        if len(self.centres):
            dense, parts = dense - levels @ self.centres, levels**2 * self.level_variance
            own = parts.sum(axis=1)
        y = dense @ self.whiten
        variance = dot(y, y) + own + TINY
        if len(self.centres):
            parts = parts * (1 / variance)[:, None]
            missed, fourth = parts @ self.level_squares, parts**2 @ self.level_squares
        y /= np.sqrt(variance)[:, None]
        of_dense, (left, right) = dot(y @ self.absorbed, y), np.triu_indices(y.shape[1])
        # By the Cauchy-Schwarz inequality, the squared shares sum to no more than what the residuals miss.
        squares = of_dense.copy()
        for rows in row_slices(len(y), len(left)) if self.fourth is not None else ():
            squares[rows] = (((y[rows, left] * y[rows, right]) @ self.fourth) ** 2).sum(axis=1)
        freedom = np.maximum(1 - missed - of_dense, 0)
        return freedom, np.maximum(freedom / (fourth + squares + TINY), 1)


class Bands(NamedTuple):
    """What the intervals of predictions need, as plain arrays."""

    unbiased: Array  # a second estimate of the parameters, in the bases of the designs
    sandwich: Covariance | None  # not yet corrected for leverage; None if the model is taken as true
    freedom: Freedom | None
    residual_df: float
    inflation: float
    clustered: bool

    def errors(self, model: Array, sandwich: Array, dense: Array, levels: Any) -> Errors:
        """From the two (..., n) variances of functions that have these loadings on the design."""
        if self.freedom is None:
            return Errors(np.sqrt(model), 0 * model, np.full(model.shape, np.inf), 0 * model, 1.0)
        freedom, df = (np.broadcast_to(part, model.shape) for part in self.freedom.of_functions(dense, levels))
        lone = freedom < _NO_RESIDUAL
        # The model's error takes rows as independent, so it cannot stand in for a cluster without a residual.
        sandwich = np.where(lone, np.nan if self.clustered else 0, np.sqrt(sandwich / (freedom + lone)))
        return Errors(np.sqrt(model), sandwich, np.where(lone, self.residual_df, df), lone * 1.0, self.inflation)

    def errors_of_rows(self, found: Coefficients, x: Columns, p: Array | None = None) -> Errors:
        """Of what `Covariance.of_ratios` gives."""
        levels = None
        if x.codes is not None:
            from scipy.sparse import csr_array

            rows = np.flatnonzero(x.codes < x.n_levels)
            levels = csr_array((np.ones(len(rows)), (rows, x.codes[rows])), shape=(len(x.codes), x.n_levels))
        model = found.covariance.of_ratios(x, p)
        return self.errors(model, model if self.sandwich is None else self.sandwich.of_ratios(x, p), x.dense.T, levels)

    def of_predictions(
        self,
        found: Coefficients,
        x: Columns,
        offset: Array | None,
        confidence_level: float,
        worth: Callable[[], Worth | None],
    ) -> tuple[Array, Array]:
        """Each (K, rows). They are symmetric in the log odds of a category against the rest."""
        p, other = found.proportions(x, offset), found.proportions(x, offset, self.unbiased)
        rest, errors = sum_of_others(p, axis=0), self.errors_of_rows(found, x, p)
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = np.log(p) - np.log(rest), np.log(other) - np.log(sum_of_others(other, axis=0))
            errors = errors._replace(model=errors.model / rest, sandwich=errors.sandwich / rest)
            low, high = expit(errors.interval(*odds, confidence_level))
        if not (limits := at_limit(p)).any():
            return low, high
        # Wilson's (1927) bound for a count of 0.
        square, known = t_quantile(np.inf, confidence_level) ** 2, worth()
        room = np.nan if known is None else square / (square + known.of_rows(found, x, offset))
        return np.where(limits, p * (1 - room), low), np.where(limits, p + rest * room, high)

    def contrast(
        self,
        found: Coefficients,
        sides: list[tuple[Columns, Array | None]],
        confidence_level: float,
        worth: Callable[[], Worth | None],
    ) -> dict[str, Array]:
        """By category, from the mean proportions of the first side's rows to those of the second's."""
        shares = [found.proportions(*side) for side in sides]
        before, after = means = np.array([p.mean(axis=1) for p in shares])
        others = np.array([found.proportions(*side, self.unbiased).mean(axis=1) for side in sides])
        signs = np.array([[-1.0], [1.0]]) * np.ones(means.shape)
        of_effect, of_ratio = (self._errors_of_means(found, sides, shares, s) for s in (signs, signs / (means + TINY)))
        limits = np.array([at_limit(p).all(axis=1) for p in shares])
        if limits.any():
            # A limit has no error of its own. As in a score test, both sides get that of their pooled proportion.
            known = worth()
            draws = np.nan * means if known is None else np.array([known.of_mean(found, *side) for side in sides])
            pooled, square = (draws * means).sum(axis=0) / draws.sum(axis=0), t_quantile(np.inf, confidence_level) ** 2
            least = np.sqrt(pooled * (1 - pooled) * (1 / draws).sum(axis=0))
            least = np.where(before == after, np.sqrt(square) / (square + draws.min(axis=0)), least)
            of_effect = of_effect._replace(
                model=np.where(limits.any(axis=0), np.maximum(of_effect.model, least), of_effect.model)
            )
        effects = after - before, others[1] - others[0]
        low, high = np.clip(of_effect.interval(*effects, confidence_level), -1, 1)
        reach = nearest_to_zero(*effects) / (of_effect.margin(confidence_level) + TINY)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            logs = np.log(after / before), np.log(others[1] / others[0])
            least, most = of_ratio.interval(*logs, confidence_level)
            # The ratio's interval holds 1 exactly if the effect's holds 0.
            near = agreeing_interval(nearest_to_zero(*logs), of_ratio.margin(confidence_level), reach)
            ends = np.where(logs[0] < 0, [least, near[1]], [near[0], most])
            ends = np.where(nearest_to_zero(*logs) == 0, [least, most], ends)
            # The score bound of a ratio to a count of 0.
            bound = np.sign(logs[0]) * 2 * np.log(np.abs(reach))
            unbounded = np.where(logs[0] < 0, [logs[0], bound], [bound, logs[0]])
            ratios = np.exp([logs[0], *np.where(np.isfinite(logs[0]), ends, unbounded)])
        # From 0 to 1, no row shows how much rows vary.
        log_pvalue = np.where(limits.all(axis=0) & (before != after), np.nan, of_effect.log_pvalue(*effects))
        columns = dict(zip(EFFECTS, (effects[0], low, high, *ratios), strict=True))
        return {"baseline": before, "other": after, **columns, "pvalue": np.exp(log_pvalue), "log_pvalue": log_pvalue}

    def _errors_of_means(
        self, found: Coefficients, sides: list[tuple[Columns, Array | None]], shares: list[Array], slopes: Array
    ) -> Errors:
        """Of the sum over the sides of each category's mean proportion times its (sides, K) slope."""
        layout, parts, count = found.layout, [], len(shares[0])
        for some in row_slices(count, max(layout.size, shares[0].shape[1] * layout.dense)):
            chosen = np.arange(count)[some]
            gradient, own = np.zeros((len(chosen), layout.size)), np.zeros((len(chosen), layout.dense + layout.levels))
            of_mean, free = layout.split(gradient)[0], np.flatnonzero(chosen < layout.free)
            for (x, _), p, slope in zip(sides, shares, slopes, strict=True):
                weights = p[some] * (slope[some, None] / p.shape[1])
                of_mean[free, chosen[free]] += x.sums(weights[free])
                of_mean[:, :, : layout.dense] -= np.moveaxis(weights * x.dense[:, None] @ p[:-1].T, 0, 2)
                for k in range(len(chosen) if layout.levels else 0):
                    of_mean[k, :, layout.dense :] -= x.level_sums(weights[k] * p[:-1])
                own += x.sums(weights * (1 - p[some]))
            model, robust = (
                dot(c.times(gradient), gradient).clip(0) for c in (found.covariance, self.sandwich or found.covariance)
            )
            parts.append(self.errors(model, robust, np.nan_to_num(own[:, : layout.dense]), own[:, layout.dense :]))
        model, sandwich, df, borrowed = (np.concatenate([part[field] for part in parts]) for field in range(4))
        return Errors(model, sandwich, df, borrowed, parts[0].inflation)
