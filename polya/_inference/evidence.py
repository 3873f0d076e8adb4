"""What the rows of each site say about a hypothesis: the sums behind the test of mean proportions.

It is a score test (Boos 1992). The null model is fitted, and each category's Pearson residuals are regressed on the
full one. The sum of squares that the tested contrasts explain is set against its sandwich estimate.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from polya._blocks import each, slices
from polya._estimation.estimators import STATUSES
from polya._inference.dimensions import contrast_products, effective_categories
from polya._inference.hypotheses import Hypothesis
from polya._inference.responses import SEPARATED, Regressed, of_log_odds, of_logits, of_shares
from polya._inference.sites import occurring, weighted_mean
from polya._inference.units import Units
from polya._inference.weights import NO_RESIDUAL, WeightedSites, error_at_limit
from polya._numerics.least_squares import Partition, dot, squared_length
from polya._numerics.types import TINY, Array

# From "empty" on, a site has no test.
TEST_STATUSES = ("constant", "separated", *STATUSES, "one-group", "unreplicated")
_VALUES_AT_ONCE = 2**19
# Variance ratios below this are rounding errors.
_NEGLIGIBLE = 1e-9


class Evidence(NamedTuple):
    """The sums behind each site's test. The variances are what `explained` is expected to be under the null."""

    explained: Array  # Q: the sum of squares of the tested contrasts
    sandwich: Array  # T: the variance that the residuals give, or a known rho at the full model's means
    sampling: Array  # the variance at rho = 0
    slope: Array  # what each unit of rho adds to it
    within: Array  # p (1 − p) at the full model's means, over that at the null's
    contrasts: Array  # the number tested in each category
    dimension: Array  # the categories that occur, less one
    df_numerator: Array
    df_denominator: Array
    draws: Array  # the mean total of a row
    mean: Array  # the first category's pooled mean
    trend: Array  # what a moderated dispersion may vary along
    rho: Array  # the moment estimate
    status: Array  # positions in TEST_STATUSES
    per: Array  # as in `WeightedSites`
    nobs: Array
    # For two categories and one tested column: the first's mean change for a unit of it, and that at `explained` = 1.
    effect: Array
    effect_unit: Array
    limit_error: Array  # what a side of that change adds to its least error, if its shares are all 0 or all 1

    def take(self, sites: Array | slice) -> "Evidence":
        return Evidence._make(values[sites] for values in self)


class _Sums(NamedTuple):
    """Sums over a site's categories, in units of the variance that the weights imply."""

    explained: Array
    sandwich: Array
    sampling: Array
    slope: Array
    working: Array  # contrasts × (categories − 1)
    within: Array  # the same, with every unit at the typical p (1 − p) of the full model
    own: Array  # and with each at its own
    df: Array  # the sandwich's degrees of freedom, times `working`
    unreplicated: Array  # the part of `working` that lies in units without a residual
    trace_squared: Array  # over `square_trace`: the share of the contrasts that the variance effectively falls on
    square_trace: Array
    separated: Array  # the categories that are absent from every row in which the tested columns lower them
    mixed: Array  # 0 if every row that bears on the contrasts has one category only
    contrasts: Array  # the most in any category
    effect: Array
    effect_unit: Array
    limit_error: Array


def examine(rows: WeightedSites, hypothesis: Hypothesis) -> Evidence:
    everything = rows.sites.frequency
    if rows.sites.clusters is not None:
        hypothesis = hypothesis.with_columns()
    left_out, unreplicated = _without_replicates(rows, hypothesis.groups)
    sites = rows.sites._replace(frequency=everything * ~left_out)
    rows = rows._replace(sites=sites)
    weights = rows.weights * sites.frequency
    count, width, length = rows.shares.shape
    pooled = weighted_mean(rows.shares, weights)[..., 0]
    occurs = occurring(rows.shares, weights)
    linear = hypothesis.full.linear or hypothesis.null.is_constant
    if linear and hypothesis.tests_level:
        # A category that never occurs can still differ from its offset.
        pooled[:] = 0.5
        occurs[:] = True
    means = pooled[..., None] if linear else hypothesis.null.means(rows.shares, weights)
    dimension = occurs.sum(axis=1) - (width > 1) * occurs.any(axis=1)
    # These make the sum over the categories Pearson's chi-square.
    importance = occurs * (1 - pooled if width > 1 else 1.0)
    null_residuals = np.empty(rows.shares.shape)

    def examine_some(part: slice) -> _Sums:
        shares = rows.shares[:, part]
        if rows.log_odds is None:
            mean = np.where(occurs[:, part, None], means[:, part], 0.5)
            fit = (of_shares if linear else of_logits)(shares, mean, rows, hypothesis)
        else:
            fit = of_log_odds(rows, hypothesis)
        null_residuals[:, part] = fit.change + fit.residual
        return _sums(fit, shares, importance[:, part], rows, hypothesis)

    def join(first: _Sums, second: _Sums) -> _Sums:
        return _Sums._make(map(np.add, first, second))._replace(contrasts=np.maximum(first.contrasts, second.contrasts))

    step = _VALUES_AT_ONCE // (count * length * max(hypothesis.full.columns.shape[1], 1))
    sums = reduce(join, each(examine_some, slices(width, step)))

    contrasts = np.rint(sums.contrasts).astype(int)
    evenness = np.divide(sums.trace_squared, sums.square_trace, out=np.ones(count), where=sums.square_trace > 0)
    evenness = evenness.clip(1 / np.maximum(contrasts, 1), 1)
    categories = np.ones(count)
    if dimension.max() > 1:
        null_residuals *= np.sqrt(importance)[..., None]
        categories = np.where(dimension > 1, effective_categories(null_residuals, sites, weights, hypothesis), 1)
    if linear:
        # The groups that are compared may lack a category that others have.
        dimension *= (sums.mixed > 0) | (sums.explained + sums.sandwich > _NEGLIGIBLE) | (contrasts == 0)
    df = np.maximum(sums.df / (sums.working + TINY), 1)
    unreplicated |= (sums.unreplicated > 1e-3) | (contrasts == 0) & left_out.any(axis=(1, 2))
    status, rho = _status(rows, sums, dimension, unreplicated)
    # An interval needs the variance at the estimate, so the correction for skew is undone.
    skew = np.sqrt(np.divide(sums.own, sums.within, out=np.ones(count), where=sums.within > _NEGLIGIBLE))
    within = sums.within / (sums.working + TINY)
    # No second group cancels the skew of a level. In its long tail, this root makes the statistic nearly the deviance.
    stretch = np.cbrt(np.maximum(within, 1)) if linear and hypothesis.tests_level else 1.0
    draws = weighted_mean(rows.totals, everything).ravel()
    return Evidence(
        explained=sums.explained * (dimension > 0),
        sandwich=(sums.sampling + rows.rho * sums.slope) * within if rows.known else sums.sandwich,
        sampling=sums.sampling * stretch,
        slope=sums.slope * stretch,
        within=within / stretch,
        contrasts=contrasts,
        dimension=dimension,
        df_numerator=categories * np.maximum(contrasts * evenness, 1),
        df_denominator=categories * np.maximum(df * evenness, np.inf if rows.known else 1),
        draws=draws,
        mean=weighted_mean(rows.shares[:, :1], rows.weights * everything).ravel(),
        trend=draws if rows.log_odds is None else sums.sampling * sums.effect_unit**2,
        rho=rho,
        status=status,
        per=rows.per,
        nobs=everything.sum(axis=(1, 2)),
        effect=sums.effect * (dimension > 0) + 0.0,
        effect_unit=sums.effect_unit * skew,
        limit_error=sums.limit_error,
    )


def lone_rows(rows: WeightedSites, groups: Partition) -> Array:
    """Marks the rows of any group that is one row or one cluster. Nothing shows how much such a group varies."""
    frequency = rows.sites.frequency
    clusters = rows.sites.clusters
    if clusters is None or rows.known:
        return rows.lone
    # A group is one cluster if the codes of its rows' clusters do not vary.
    mean = groups.of_rows(groups.sums(frequency * clusters.codes) / (groups.sums(frequency) + TINY))
    varies = groups.sums(frequency * (np.abs(clusters.codes - mean) > 0.25)) > 0
    return rows.lone | ~groups.of_rows(varies) & (frequency > 0)


def _without_replicates(rows: WeightedSites, groups: Partition | None) -> tuple[Array, Array]:
    """The lone rows, which are left out so that the other groups are tested; and the sites that have no two others."""
    if groups is None or not (lone := lone_rows(rows, groups)).any():
        return np.zeros((1, 1, 1), bool), np.zeros(len(rows.rho), bool)
    present = np.count_nonzero(groups.sums(rows.sites.frequency), axis=2)
    others = np.count_nonzero(groups.sums(rows.sites.frequency * ~lone), axis=2)
    return lone & (others > 1)[..., None], ((present > 1) & (others < 2))[:, 0]


def _sums(fit: Regressed, shares: Array, importance: Array, rows: WeightedSites, hypothesis: Hypothesis) -> _Sums:
    """Sum the evidence of the categories in `shares`, each weighted by its `importance`."""
    frequency = rows.sites.frequency
    clusters = rows.sites.clusters
    full = fit.full
    tested = full.basis[:, :, fit.null.basis.shape[2] :]
    level = np.broadcast_to(fit.level, fit.change.shape)
    if clusters is None:
        units = Units.of_rows(fit.null, full, fit.share, fit.residual, frequency * (fit.share > 0))
    else:
        units = Units.of_clusters(tested, full, fit.share, fit.residual, clusters)
        level = clusters.sums(fit.share * level) / (units.share + TINY)

    # The correction for skew. A small group whose mean is low by chance also looks quiet, which would make the
    # sandwich too small. Under the null it has the others' p (1 − p).
    # So the sandwich is scaled from the p (1 − p) that its residuals show, to the typical one `within` groups.
    within = weighted_mean(level, units.copies * units.freedom)[..., 0] * units.contrasts
    shown = own = dot(units.copies * units.share, level)
    if clusters is None and not hypothesis.full.saturated:
        # Beside covariates, a row's residual also shows the variance of the rows that its fit draws on.
        factor = units.share / units.freedom
        shown = dot(units.copies * factor, level * (2 * units.freedom - 1)) + full.pair_sum(full, factor, level)
    sandwich = units.sandwich() * np.divide(within, shown, out=np.ones(own.shape), where=shown > _NEGLIGIBLE)

    noise = fit.share * fit.noise
    products = contrast_products(units) if fit.contrasts.max() > 1.5 else np.zeros((2, 1))
    effect = effect_unit = limit_error = np.full(len(shares), np.nan)
    if tested.shape[2] == 1 and rows.shares.shape[1] == 1:
        direction = tested[:, :, 0]
        length = dot(direction, hypothesis.full.columns[:, -1:] * fit.root).ravel()
        length[length <= 0] = np.nan
        effect_unit = np.ravel(fit.unit) * (importance[:, 0] > 0) / length
        effect = dot(direction, fit.change).ravel() * effect_unit
        limit_error = np.zeros(len(shares))
        if rows.log_odds is None:
            limit_error = _limit_error(direction * fit.root * (fit.share > 0), rows) / length
    return _Sums(
        explained=dot(importance, squared_length(fit.change)),
        sandwich=dot(importance, sandwich),
        sampling=dot(importance, np.einsum("skn->sk", noise)),
        slope=dot(importance, dot(noise, np.maximum(rows.totals - 1, 0))),
        working=dot(importance, units.contrasts),
        within=dot(importance, within),
        own=dot(importance, own),
        df=dot(importance, units.degrees_of_freedom() * units.contrasts),
        unreplicated=dot(units.copies * units.share, units.freedom <= NO_RESIDUAL).min(axis=1),
        trace_squared=dot(importance**2, products[0]),
        square_trace=dot(importance**2, products[1]),
        separated=(_is_separated(shares, fit.change, frequency) & (importance > 0)).sum(axis=1),
        mixed=dot(fit.share, shares * (1 - shares)).sum(axis=1),
        contrasts=fit.contrasts,
        effect=effect,
        effect_unit=effect_unit,
        limit_error=limit_error,
    )


def _limit_error(contrast: Array, rows: WeightedSites) -> Array:
    """(sites,): Wilson's error for each side of a `contrast` of the rows' shares that has only one category."""
    sides = np.maximum(contrast * [[1], [-1]], 0)
    draws = dot(rows.draws * rows.sites.frequency, sides > 0)
    at_limit = ~occurring(rows.shares, sides)
    return np.sqrt(squared_length(at_limit * sides.sum(axis=2) * error_at_limit(draws)))


def _is_separated(shares: Array, change: Array, frequency: Array) -> Array:
    least = SEPARATED * np.abs(change).max(axis=2, keepdims=True) + _NEGLIGIBLE
    lowered = frequency * (change < -least)
    raised = frequency * (change > least)
    return (dot(lowered, shares) == 0) & lowered.any(axis=2) | (dot(raised, 1 - shares) == 0) & raised.any(axis=2)


def _status(rows: WeightedSites, sums: _Sums, dimension: Array, unreplicated: Array) -> tuple[Array, Array]:
    """Each site's status, and its rho: NaN without a test, and exactly 0 or 1 at a boundary."""
    totals = rows.totals[:, 0]
    frequency = rows.sites.frequency[:, 0]
    estimated = not rows.known
    all_or_none = (dot(rows.sites.counts.max(axis=1) < totals, frequency) == 0) & estimated
    multinomial = rows.rho * totals.max(axis=1) <= _NEGLIGIBLE
    conditions = {
        "empty": ~frequency.any(axis=1),
        "unreplicated": unreplicated & estimated,
        "one-group": sums.contrasts < 0.5,
        "constant": dimension == 0,
        "separated": sums.separated > 0,
        "unidentified": np.isnan(rows.rho),
        "all-or-none": all_or_none,
        "multinomial": multinomial,
    }
    codes = [TEST_STATUSES.index(name) for name in conditions]
    status = np.select(list(conditions.values()), codes, TEST_STATUSES.index("interior"))
    unknown = np.isnan(rows.rho) | (status >= TEST_STATUSES.index("empty")) & estimated
    return status, np.select([unknown, all_or_none, multinomial & estimated], [np.nan, 1.0, 0.0], rows.rho)
