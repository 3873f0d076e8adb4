"""The one test of whether mean proportions differ, for any design and many sites at once.

It is a quasi-score test of the rows' shares, weighted as by Williams (1982), with a sandwich variance. Categories are
joined in the ANOVA-type statistic of Brunner, Dette and Munk (1997). docs/mathematics.md derives each step, and says
which are our own.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from polya._comparison.hypotheses import Hypothesis, pooled_means
from polya._estimation.estimators import STATUSES
from polya._estimation.scales import effective_draws
from polya._numerics.f_law import log_f_tail, t_quantile
from polya._numerics.least_squares import Labels, Solution, dot
from polya._numerics.types import TINY, Array

TEST_STATUSES = (*STATUSES, "one-group", "unreplicated")
_VALUES_AT_ONCE = 2**20
# Sums of squares and degrees of freedom below this are rounding errors.
_NEGLIGIBLE = 1e-9


class Sites(NamedTuple):
    """Sites with equally many categories. One with fewer rows is padded with rows of frequency 0."""

    counts: Array  # (sites, K, rows)
    frequency: Array  # (sites, 1, rows): how often each row occurs; 0 for one without counts
    clusters: Labels | None = None

    @property
    def totals(self) -> Array:
        """(sites, 1, rows), and 1 for a row without counts."""
        totals = np.einsum("skn->sn", self.counts)[:, None].astype(float)
        return totals + (totals == 0)


class MeanTest(NamedTuple):
    """Each has one value a site. `statistic` is F on `df_numerator` and `df_denominator` degrees of freedom."""

    statistic: Array
    df: Array  # the number of proportions that the null hypothesis ties
    df_numerator: Array
    df_denominator: Array
    log_pvalue: Array
    status: Array  # positions in TEST_STATUSES
    rho: Array

    @classmethod
    def join(cls, parts: Iterable["MeanTest"]) -> "MeanTest":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def reach(self, confidence_level: float) -> Array:
        """For one contrast of two categories: its t statistic over the critical value, and so 1 where p = 1 − level."""
        return np.sqrt(self.statistic) / t_quantile(self.df_denominator, confidence_level)


_Weights = tuple[Array, Array | None, Array]


class _Table(NamedTuple):
    shares: Array  # (sites, k, rows); of two categories, only the first
    totals: Array
    frequency: Array
    hypothesis: Hypothesis


class _Evidence(NamedTuple):
    """Sums over a site's categories. Variances are in units of the working variance, which the weights imply."""

    explained: Array  # the sum of squares of the tested contrasts
    sandwich: Array  # its expectation under the null, from the residuals
    working: Array  # the same under the working variance: contrasts × (categories − 1)
    within: Array  # the same at the full model's means
    df: Array  # the sandwich's degrees of freedom, times `working`
    even: Array  # over `uneven`: the share of the contrasts that the variance effectively falls on
    uneven: Array
    row_share: Array  # (sites, rows): each row's part of `working`
    share: Array  # (sites, units), and so on: as in `Units` and `Solution`, times `working` over the contrasts
    null_leverage: Array
    copies: Array

    def expected(self, variance: Array) -> Array:
        """`explained` under the null, if rows have this (sites, 1, rows) variance."""
        return dot(self.row_share, variance[:, 0])


class _Fit(NamedTuple):
    evidence: _Evidence
    null_residuals: Array  # (sites, k, units)
    contrasts: Array
    residual_df: Array
    predictor: Array | None  # of the null model

    def correlation(self, weights: Array, draws: Array) -> Array:
        """The moment estimate of rho for rows of these `draws`, which may lie outside its range."""
        evidence = self.evidence
        variance = evidence.sandwich * evidence.working / (evidence.within + TINY)
        slope = evidence.expected(weights * np.maximum(1 - 1 / draws, 0))
        return (variance - evidence.expected(weights / draws)) * (slope > 0) / (slope + (slope <= 0))

    @property
    def df(self) -> Array:
        return np.maximum(self.evidence.df / (self.evidence.working + TINY), _NEGLIGIBLE)


def compare_means(sites: Sites, hypothesis: Hypothesis, rho: float | None = None) -> tuple[MeanTest, Array]:
    """The test at each site, and the (sites, 1, rows) weight that it gave each row. `rho` is taken as known."""
    totals, frequency = sites.totals, sites.frequency
    table = _Table(sites.counts[:, : 1 if sites.counts.shape[1] == 2 else None] / totals, totals, frequency, hypothesis)
    if rho is None:
        weights, start, estimate = _estimate_weights(table, sites.clusters)
    else:
        weights, start, estimate = effective_draws(totals, rho), None, np.full(len(totals), rho)
    fit = _fit(table, weights, sites.clusters, start)
    evidence, dimension = fit.evidence, np.maximum((dot(sites.counts, frequency) > 0).sum(axis=1) - 1, 0)
    df = fit.contrasts * dimension

    model = evidence.expected(weights / effective_draws(totals, rho or 0))
    law = [evidence.explained / (model + TINY), np.maximum(df, 1.0), np.full(len(df), np.inf)]
    log_pvalue = log_f_tail(*law)
    if rho is None:
        # Rows cannot vary less than multinomial counts do, so the test at rho = 0 bounds the p-value.
        robust = _sandwich_law(fit, dimension)
        log_robust = log_f_tail(*robust)
        law = [np.where(log_robust >= log_pvalue, own, other) for own, other in zip(robust, law, strict=True)]
        log_pvalue = np.maximum(log_robust, log_pvalue)
        estimate = fit.correlation(weights, totals).clip(0, 1) if sites.clusters is None else estimate

    status, estimate = _status(sites, fit, dimension, estimate, rho is not None)
    for values in (*law, log_pvalue):
        values[status >= TEST_STATUSES.index("empty")] = np.nan
    return MeanTest(law[0], df, law[1], law[2], log_pvalue, status, estimate), weights


def _estimate_weights(table: _Table, clusters: Labels | None) -> _Weights:
    """Also gives the null model's predictor on the way, and the moment estimate of rho."""

    def discount(draws: Array, part: Array | float, clusters: Labels | None, start: Array | None) -> _Weights:
        """Each row has a `part` of its unit's `draws`."""
        typical = np.exp(
            pooled_means(np.log(np.maximum(draws, 1)), table.frequency / (1 if clusters is None else draws))
        )
        weights = part * effective_draws(draws, 1 / (1 + typical))
        fit = _fit(table, weights, clusters, start)
        rho = fit.correlation(weights / part, draws).clip(0, 1)
        # At rho = 0 the deepest row would take all the weight. This is the mean of rho for rows that do not vary at
        # all, under a uniform prior on the share of a typical row's variance that is sampling error (Daniels 1999).
        least = 2 / (fit.df[:, None, None] * typical)
        return part * effective_draws(draws, np.minimum(rho[:, None, None] + least, 1)), fit.predictor, rho

    weights, start, rho = discount(table.totals, 1.0, None, None)
    if clusters is not None:
        # The same again, with a cluster's rows as its draws. Kish's formula counts rows of unequal weight.
        first, second = (clusters.sums(weights**power * table.frequency) for power in (1, 2))
        rows = clusters.of_rows(np.maximum(first**2 / (second + TINY), 1))
        weights, start, _ = discount(rows, weights / rows, clusters, start)
    return weights, start, rho


def _fit(table: _Table, weights: Array, clusters: Labels | None, start: Array | None) -> _Fit:
    """Fit both models to each category's Pearson residuals about the null's means, a few categories at a time."""
    (count, width, rows), weights = table.shares.shape, weights * table.frequency
    pooled = pooled_means(table.shares, weights)[..., 0]
    means, predictor = table.hypothesis.null_means(table.shares, weights, start)
    occurs = (dot(table.shares > 0, table.frequency) > 0) & (dot(table.shares < 1, table.frequency) > 0)
    # These make the sum over categories Pearson's chi-square.
    importance = occurs * (1 - pooled if width > 1 else 1.0)
    step = max(_VALUES_AT_ONCE // (count * rows * table.hypothesis.width), 1)
    total, residuals = None, []
    for part in (slice(start, start + step) for start in range(0, width, step)):
        mean = np.where(occurs[:, part, None], means[:, part], 0.5)
        variance = np.maximum(mean * (1 - mean), TINY)
        scale = np.sqrt(weights / variance)
        z = (table.shares[:, part] - mean) * scale * occurs[:, part, None]
        solution = table.hypothesis.solve(weights, variance, table.frequency, clusters, z)
        full = (mean + solution.fitted / (scale + (scale == 0))).clip(0, 1)
        evidence = _weigh(solution, full * (1 - full) / variance, clusters, importance[:, part])
        total = evidence if total is None else _Evidence(*map(np.add, total, evidence))
        residuals.append(solution.null_residual * np.sqrt(importance[:, part, None]))
    units = solution.units
    contrasts, residual_df = np.rint(dot(units.copies, units.share)[:, 0]), dot(units.copies, units.freedom)[:, 0]
    assert total is not None
    return _Fit(total, np.concatenate(residuals, axis=1), contrasts.astype(int), residual_df, predictor)


def _weigh(solution: Solution, level: Array, clusters: Labels | None, importance: Array) -> _Evidence:
    """`level` is each row's variance function at the full model's mean, over that at the null's."""
    units = solution.units
    freedom, share = units.freedom, units.copies * units.share
    lone, residual_df, contrasts = freedom == 0, dot(units.copies, freedom) + TINY, dot(units.copies, units.share)
    variances = solution.squares / (freedom + lone)
    if lone.any():
        variances = np.where(lone, (dot(units.copies, solution.squares * ~lone) / residual_df)[..., None], variances)
    if clusters is not None:
        level = clusters.sums(solution.row_share * level) / (units.share + TINY)
    # A small group whose mean is low by chance also looks quiet. Under the null it has the others' variance function.
    typical, own = dot(units.copies * freedom, level) / residual_df, dot(share, level)
    sandwich = dot(share, variances) * np.divide(typical * contrasts, own, out=np.ones(own.shape), where=own > TINY)

    even = uneven = np.zeros(1)
    if contrasts.max() > 1.5:
        # Products of two different units estimate the squares of variances without regard to kurtosis.
        own_squares, same = dot(share * units.share, (variances * ~lone) ** 2), dot(share, units.share)
        even = (dot(share, variances * ~lone) ** 2 - own_squares) / (contrasts**2 - same + TINY)
        uneven = (solution.score_squares(~lone / (freedom + lone)) - own_squares) / np.maximum(
            contrasts - same, _NEGLIGIBLE
        )
    sums = solution.explained, sandwich, contrasts, typical * contrasts, units.degrees_of_freedom() * contrasts
    by_unit = solution.row_share, units.share, solution.null_leverage, units.copies
    return _Evidence(
        *(dot(importance, values) for values in sums),
        *(dot(importance**2, values) for values in (even, uneven)),
        *(dot(importance[:, None], values.swapaxes(1, 2)) for values in by_unit),
    )


def _sandwich_law(fit: _Fit, dimension: Array) -> list[Array]:
    """The F statistic and its degrees of freedom."""
    evidence, contrasts = fit.evidence, np.maximum(fit.contrasts, 1)
    evenness = np.divide(evidence.even, evidence.uneven, out=np.ones(len(dimension)), where=evidence.uneven > 0)
    evenness = evenness.clip(1 / contrasts, 1)
    effective = _effective_dimension(fit, dimension) if dimension.max() > 1 else 1.0
    statistic = evidence.explained / np.maximum(evidence.sandwich, _NEGLIGIBLE * evidence.explained + TINY)
    return [
        statistic,
        effective * contrasts * evenness,
        effective * np.maximum(fit.df * evenness, np.minimum(fit.df, 1)),
    ]


def _effective_dimension(fit: _Fit, dimension: Array) -> Array:
    """Box's (tr S)² / tr S² for the covariance S of the categories, from the residuals under the null."""
    scale = np.maximum(dimension, 1)[:, None]
    copies, share, freedom = (
        fit.evidence.copies / scale,
        fit.evidence.share / scale,
        1 - fit.evidence.null_leverage / scale,
    )
    lengths = np.einsum("sku,sku->su", fit.null_residuals, fit.null_residuals)
    residuals = fit.null_residuals * np.sqrt(copies)[:, None]
    residuals = residuals if residuals.shape[1] < residuals.shape[2] else residuals.swapaxes(1, 2)
    gram = residuals @ residuals.swapaxes(1, 2)

    # Over pairs of different units: the squared products, the products of squares, and the same for the design.
    trace, own = dot(copies, lengths), dot(copies, lengths**2)
    products, squares = np.einsum("sij,sij->s", gram, gram) - own, trace**2 - own
    df, same = dot(copies, freedom), dot(copies, freedom**2)
    linked, pairs = df - same, df**2 - same
    top, bottom = (linked + pairs) * squares - 2 * linked * products, pairs * products - linked * squares
    inverse = np.divide(bottom, top, out=np.ones(len(top)), where=top > _NEGLIGIBLE * pairs * trace**2)
    inverse = inverse.clip(1 / (scale[:, 0] * np.maximum(df, 1)), 1)

    # Where some units count for more than others, it matters which of them hold the extreme rows.
    count, contrasts = copies.sum(axis=1) + TINY, np.maximum(fit.contrasts, 1)
    imbalance = np.maximum(dot(copies, share**2) - contrasts**2 / count, 0) / contrasts
    excess = np.maximum(own * count / (trace**2 + TINY) - 1 - 2 * inverse, 0)
    return np.where(dimension > 1, np.maximum(1 / (inverse + imbalance * excess / 2), 1), 1)


def _status(sites: Sites, fit: _Fit, dimension: Array, rho: Array, known: bool) -> tuple[Array, Array]:
    """With rho made to suit it."""
    totals, frequency = sites.totals[:, 0], sites.frequency[:, 0]
    unidentified = ((dimension == 0) | (dot(totals > 1, frequency) == 0)) & (not known)
    mixed = dot(sites.counts.max(axis=1) < totals, frequency) > 0
    conditions = {
        "empty": ~frequency.any(axis=1),
        "one-group": fit.contrasts == 0,
        "unreplicated": (fit.residual_df < _NEGLIGIBLE) & (not known),
        "unidentified": unidentified,
        "all-or-none": ~mixed & (not known),
        "multinomial": rho <= _NEGLIGIBLE / totals.max(axis=1),
    }
    status = np.select(list(conditions.values()), [TEST_STATUSES.index(name) for name in conditions], 0)
    values = [np.nan] * 4 + [1.0, 0.0]
    return status, rho if known else np.select(list(conditions.values()), values, rho)


def method_name(df_denominator: Array) -> Array:
    names = np.array(["none", "robust F test", "chi-square"], object)
    return names[np.select([np.isfinite(df_denominator), np.isinf(df_denominator)], [1, 2])]
