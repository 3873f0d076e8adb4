"""Plots of results. Each takes `ax=` and returns its Axes. They need matplotlib: the `plot` extra."""

from __future__ import annotations

from collections.abc import Hashable, Sized
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Unpack

import numpy as np
import pandas as pd

from polya._aliases import ByCategory, Category, Columns, CountArgs, PerRow, Seed, Table, WeightedArgs, with_shared_help
from polya._data.counts import require_counts
from polya._data.groups import labels_of
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._distributions.labels import Labels
from polya._estimation.arguments import by_category
from polya._extras import require
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._report import label, type_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


__all__ = [
    "components",
    "composition",
    "criteria",
    "dispersion",
    "efficiency",
    "frequencies",
    "profile",
    "ranking",
    "residuals",
    "shrinkage",
    "volcano",
]

_MOST_INTERVALS = 40
_MOST_LABELS = 15
_MOST_TICKS = 6
# More points or bars than this are drawn small, and as an image.
_MANY = 500
_MOST_COLOURS = 9
_MOST_BARS = 100_000
_MOST_GROUPS = 100


class Histogram(NamedTuple):
    """The rows in each bin of one category's share: observed, and expected under the fit and the multinomial."""

    category: Hashable
    total: int | None  # of every row, if all have the same
    edges: Array
    observed: Array
    fitted: Array
    multinomial: Array


class RhoProfile(NamedTuple):
    """Profile log-likelihoods by rho, less their maxima. The `interval` ends where the last has fallen by `drop`."""

    curves: pd.DataFrame
    drop: float
    interval: tuple[float, float] | None


class ResidualView(NamedTuple):
    """One category's quantile residuals, in the rows that hold counts."""

    category: Hashable
    against: Hashable | None  # the column that `along` is; None for the predicted proportion
    along: pd.Series  # floats, or a categorical
    residuals: Array
    is_zero: Array  # whether the category's count is 0
    expected_zeros: float


class RegressionLike(Protocol):
    """What the plots need of a `Regression`."""

    def residual_view(
        self, data: pd.DataFrame, category: Category, against: Hashable, rng: Seed, **counts: Unpack[CountArgs]
    ) -> ResidualView: ...


class FitLike(Protocol):
    """What the plots need of a `Fit`."""

    @property
    def rho(self) -> float: ...
    @property
    def proportions(self) -> pd.Series: ...
    def histogram(self, data: Table, category: Category, **counts: Unpack[WeightedArgs]) -> Histogram: ...
    def rho_profile(self, *, confidence_level: float) -> RhoProfile: ...


class MixtureLike(Protocol):
    """What the plots need of a `Mixture`."""

    @property
    def weights(self) -> pd.Series: ...
    @property
    def proportions(self) -> pd.DataFrame: ...


def frequencies(
    fit: FitLike, data: Table, category: Category = None, *, ax: Axes | None = None, **counts: Unpack[WeightedArgs]
) -> Axes:
    """How many rows have each count, or share, of one category: seen, fitted, and under the plain multinomial.

    The default category is the first of two, or else the largest.

    Parameters
    ----------
    fit
        A `Fit`.
    data
        The table whose rows are counted.
    category
        The category to draw.
    ax
        The Axes to draw on. By default, those of a new figure.
    **counts
        The count arguments of `polya.fit`, to pick other counts than the fit did.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.plot.frequencies(polya.fit(plots), plots, "other").get_xlabel()
    'other: share of the row'
    """
    _expect(fit, "a Fit, from polya.fit", "histogram", "rho")
    name, total, edges, observed, own, plain = fit.histogram(data, category, **counts)
    ax, unit = _axes(ax), total or 1
    centres = unit * (edges[1:] + edges[:-1]) / 2
    ax.bar(centres, observed, 0.92 * unit * np.diff(edges), color="0.8", label="observed")
    ax.plot(centres, own, "o-", markersize=4, label=f"fitted, rho = {fit.rho:.3g}")
    ax.plot(centres, plain, "--", label="binomial" if len(fit.proportions) == 2 else "multinomial")
    # The multinomial can be so narrow that its peak would flatten the rest.
    tallest = max(observed.max(), own.max())
    ax.set_ylim(0, 1.1 * min(max(tallest, plain.max()), 2.5 * tallest))
    if observed.max() > 0.9 * observed.sum():
        # Beside so many rows in one bar, the few others would not show.
        ax.set_yscale("symlog", linthresh=1)
    ax.locator_params(axis="x", nbins=6, integer=total is not None)
    ax.set(xlabel=_text(name) + (f": count out of {total:,}" if total else ": share of the row"), ylabel="rows")
    ax.legend(frameon=False)
    return ax


def shrinkage(
    posterior: Posterior, category: Category = None, *, confidence_level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Each row's raw rate of one category against its shrunken rate.

    Up to 40 rows also show their intervals, and up to 15 their labels.

    Parameters
    ----------
    posterior
        A `Posterior`.
    category
        The category to draw. The default is the first of two, or else the largest.
    confidence_level
        The coverage of the interval.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.plot.shrinkage(polya.fit(plots).posterior(plots), "other").get_ylabel()
    'other: shrunken rate'
    """
    means, k = _means(posterior, category)
    counts = posterior.counts.to_numpy()
    totals = counts.sum(axis=1)
    rows = np.flatnonzero(totals)
    require_counts(len(rows))
    rows = rows[np.argsort(totals[rows], kind="stable")]
    raw, mean = counts[rows, k] / totals[rows], means.to_numpy()[rows, k]

    ax = _axes(ax)
    dots = ax.scatter(raw, mean, c=totals[rows], norm="log", zorder=2, **_dots(rows))
    ax.figure.colorbar(dots, ax=ax, label="row total")
    if posterior.has_intervals:
        # Spread over the range of raw rates, where a sample of rows would crowd the middle.
        order, levels = np.argsort(raw, kind="stable"), np.linspace(raw.min(), raw.max(), _MOST_INTERVALS)
        shown = order if len(rows) <= _MOST_INTERVALS else np.unique(order[np.searchsorted(raw[order], levels)])
        low, high = posterior.take(rows[shown]).interval(means.columns[k], confidence_level=confidence_level)
        some = "" if len(shown) == len(rows) else f", for {len(shown)} rows"
        ax.vlines(raw[shown], low, high, "0.45", lw=0.8, zorder=3, label=f"{100 * confidence_level:g}% interval{some}")
    ax.axline((mean.mean(), mean.mean()), slope=1, color="0.3", linestyle=":", label="no shrinkage")
    name = _text(means.columns[k])
    ax.set(xlabel=f"{name}: raw rate", ylabel=f"{name}: shrunken rate")
    if len(rows) <= _MOST_LABELS:
        _label_points(ax, raw, mean, means.index[rows])
    ax.legend(frameon=False)
    return ax


def ranking(
    posterior: Posterior,
    category: Category = None,
    *,
    values: ByCategory | None = None,
    top: int = 20,
    confidence_level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The rows with the highest posterior means, the first at the top, with their intervals and raw values.

    Parameters
    ----------
    posterior
        A `Posterior`.
    category, values
        Rank by the proportion of one category, or by the score of a value for each. The default is the first category
        of two, or else the largest.
    top
        The most rows to show.
    confidence_level
        The coverage of the intervals.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.plot.ranking(polya.fit(plots).posterior(plots), "other", top=5).get_xlabel()
    'other: proportion'
    """
    if top < 1:
        raise ValueError(f"top must be 1 or more; got {top}.")
    if values is not None and category is not None:
        raise TypeError("Give either a category or values=, not both.")
    means, k = _means(posterior, category)
    name = "score"
    if values is None:
        values = 1.0 * (np.arange(means.shape[1]) == k)
        name = f"{_text(means.columns[k])}: proportion"
    numbers = by_category("values", values, means.columns)
    best = posterior.take(np.argsort(-(means.to_numpy() @ numbers), kind="stable")[: int(top)])
    table, counts = best.score(numbers, confidence_level=confidence_level), best.counts.to_numpy()
    places, filled = np.arange(len(table)), counts.any(axis=1)

    ax = _axes(ax)
    ax.hlines(places, table["conf_low"], table["conf_high"], "C0", label=f"{100 * confidence_level:g}% interval")
    ax.plot(table["mean"].to_numpy(), places, "o", color="C0", markersize=5, label="posterior mean")
    ax.plot(counts[filled] @ numbers / counts[filled].sum(axis=1), places[filled], "x", color="0.4", label="raw")
    _list_downwards(ax, table.index)
    ax.set_xlabel(name)
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def profile(fit: FitLike, *, confidence_level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The profile log-likelihood of rho, and the adjusted one, which the dotted line cuts at `fit.rho_interval()`.

    Parameters
    ----------
    fit
        A `Fit`.
    confidence_level
        The coverage of the interval.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> polya.plot.profile(polya.fit(polya.datasets.rodents())).get_xlabel()
    'rho'
    """
    _expect(fit, "a Fit, from polya.fit", "rho_profile")
    curves, drop, interval = fit.rho_profile(confidence_level=confidence_level)
    ax = _axes(ax)
    for name, loglik in curves.items():
        ax.plot(curves.index.to_numpy(), loglik.to_numpy(), label=name)
    ax.axhline(-drop, color="0.5", linestyle=":")
    if interval is not None:
        ax.axvspan(*interval, color="0.88", zorder=0, label=f"{100 * confidence_level:g}% interval")
    ax.set(xlabel="rho", ylabel="log-likelihood, less its maximum", ylim=(-2.5 * drop, 0.15 * drop))
    ax.legend(framealpha=1, edgecolor="none")
    return ax


def efficiency(
    study: pd.DataFrame, parameter: str = "rho", category: Category = None, *, ax: Axes | None = None
) -> Axes:
    """Mean squared error against the Cramér-Rao bound, from `polya.efficiency_study`, on log axes.

    The default category is the first. Where the error is infinite, an open mark shows that of the interior fits, or
    an arrow that there were none.

    Parameters
    ----------
    study
        The result of `polya.efficiency_study`.
    parameter
        One of those in the study.
    category
        For "alpha" and "proportion", the category to draw.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> study = polya.efficiency_study([2, 5], 10, [20, 80], replicates=50, rng=0)
    >>> polya.plot.efficiency(study).get_ylabel()
    'mean squared error of rho'
    """
    _expect(study, "the frame from polya.efficiency_study", "parameter", "mse", "crlb")
    table = study[study["parameter"] == parameter]
    if table.empty:
        raise ValueError(f"parameter must be one of {', '.join(study['parameter'].unique())}; got {parameter!r}.")
    if parameter in ("alpha", "proportion"):
        names = pd.Index(table["category"].unique(), tupleize_cols=False)
        category = names[0 if category is None else Labels(names).position(category, len(names))]
        table, parameter = table[table["category"].isin([category])], f"{parameter}[{_text(category)}]"
    elif category is not None:
        raise ValueError(f"category= applies to 'alpha' and 'proportion', not to {parameter!r}.")
    values = table[["crlb", "mse", "mse_interior"]].replace(np.inf, np.nan)
    if not (values[["crlb", "mse"]] > 0).any(axis=None):
        raise ValueError(f"There is nothing to plot: {parameter} has no finite error or bound above 0 in this study.")
    whole = table["n"].dtype.kind == "i"
    by_total = whole and table["nobs"].nunique() == 1 and table["n"].nunique() > 1
    along, across = ("n", "nobs") if by_total else ("nobs", "n")
    ax = _axes(ax)
    ax.set(xscale="log", yscale="log", ylabel=f"mean squared error of {parameter}")
    ax.set_xlabel("row total" if by_total else "rows" if whole else "repeats of the totals")
    colours = {key: f"C{number}" for number, key in enumerate(table[across].unique())}
    several = len(colours) > 1
    infinite = np.isinf(table["mse"])
    lost = table[along][infinite & table["mse_interior"].isna()]
    table = table.assign(mse=values["mse"], interior=table["mse_interior"].where(infinite))
    table = table.sort_values(along, kind="stable")

    # The legend has one entry for each mark and one for each colour, not one for each curve.
    keys: dict[str, dict[str, Any]] = {}
    for place, (method, own) in enumerate(table.groupby("method", sort=False)):
        mark: dict[str, Any] = {"marker": "os^Dv"[place], "markersize": 5, "lw": 1}
        for key, curve in own.groupby(across, sort=False):
            mark["color"] = colours[key] if several else f"C{place}"
            finite = curve.dropna(subset="mse")
            ax.errorbar(finite[along], finite["mse"], finite["mse_std_error"], **mark)
            ax.plot(curve[along], curve["interior"], ls="", fillstyle="none", **mark)
        if own[["mse", "interior"]].notna().any(axis=None):
            keys[method] = mark | {"color": "0.3"} if several else mark
    if table["interior"].notna().any():
        keys["interior fits only"] = {"color": "0.3", "marker": "o", "fillstyle": "none", "ls": ""}
    if len(lost):
        arrow = keys["infinite error"] = {"color": "0.3", "marker": r"$\uparrow$", "markersize": 9, "ls": ""}
        ax.plot(lost, np.full(len(lost), 2 * values.max(axis=None)), **arrow)
    lone = table[along].nunique() == 1
    bound: dict[str, Any] = {"marker": "_", "ls": "--", "lw": 1, "markersize": 14 * lone}
    keys["Cramér-Rao bound"] = bound | {"color": "k"}
    # Every method has the same bound.
    for key, curve in table.drop_duplicates([along, across]).groupby(across, sort=False):
        ax.plot(curve[along], curve["crlb"], color=colours[key] if several else "k", **bound)
    if several:
        keys |= {f"{across} = {_text(key)}": {"color": colour, "lw": 4} for key, colour in colours.items()}
    if len(sizes := table[along].unique()) <= _MOST_TICKS:
        ax.set_xticks(sizes, [f"{size:,.12g}" for size in sizes])
        ax.set_xticks([], minor=True)
    _legend_above(ax, keys)
    return ax


def criteria(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Each criterion of `polya.select_mixture` by number of components, with its best marked. Lower is better.

    Parameters
    ----------
    table
        The result of `polya.select_mixture`, or its table.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> selection = polya.select_mixture(polya.datasets.rodents(), [1, 2], rng=0)
    >>> polya.plot.criteria(selection.table).get_xlabel()
    'components'
    """
    table = getattr(table, "table", table)
    _expect(table, "the result of polya.select_mixture, or its table", "laplace", "aic", "bic", "index")
    ax = _axes(ax)
    for name, text, factor in (
        ("laplace", "Laplace × 2", 2),
        ("aic", "AIC", 1),
        ("bic", "BIC", 1),
        ("evidence", "evidence × 2", 2),
    ):
        [line] = ax.plot(table.index, factor * table[name], "o-", markersize=4, label=text)
        ax.plot(table[name].idxmin(), factor * table[name].min(), "o", ms=11, fillstyle="none", color=line.get_color())
    ax.set(xlabel="components", ylabel="criterion (lower is better)", xticks=table.index)
    ax.legend(frameon=False)
    return ax


def components(mixture: MixtureLike, *, categories: int = 15, ax: Axes | None = None) -> Axes:
    """Each component's proportions, for the `categories` that differ most between components.

    Parameters
    ----------
    mixture
        A `Mixture`.
    categories
        The most categories to show.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> polya.plot.components(polya.fit_mixture(polya.datasets.rodents(), 2, rng=0)).get_xlabel()
    'proportion'
    """
    _expect(mixture, "a Mixture, from polya.fit_mixture", "weights", "proportions")
    if categories < 1:
        raise ValueError(f"categories must be 1 or more; got {categories}.")
    proportions = mixture.proportions
    values = proportions.to_numpy()
    shown = np.argsort(-(np.ptp(values, axis=0) + 1e-9 * values.max(axis=0)))[:categories]
    ax, places = _axes(ax), np.arange(len(shown))
    values = values[:, shown]
    ax.hlines(places, values.min(axis=0), values.max(axis=0), "0.8", zorder=1)
    for number, (weight, row) in enumerate(zip(mixture.weights, values, strict=True)):
        ax.scatter(row, places, marker="osD^vPX"[number % 7], label=f"component {number} ({weight:.0%} of rows)")
    _list_downwards(ax, proportions.columns[shown])
    ax.set_xlabel("proportion")
    ax.legend(frameon=False, loc="lower right")
    return ax


def residuals(
    model: RegressionLike,
    data: pd.DataFrame,
    category: Category = None,
    *,
    against: Hashable | None = None,
    rng: Seed = None,
    ax: Axes | None = None,
    **counts: Unpack[CountArgs],
) -> Axes:
    """A regression's quantile residuals. Under the model they are standard normal wherever they are drawn.

    A missed covariate shows as means that leave 0. Counts of 0 are marked, and the legend has the number expected.

    Parameters
    ----------
    model
        A `Regression`.
    data
        Rows with counts and covariates.
    category
        The category to draw. The default is the first of two, or else the largest.
    against
        The column for the horizontal axis. The default is the column of `data` with which the residuals change most
        clearly or, if they change with none, the predicted proportion.
    rng
        The seed of the residuals.
    ax
        The Axes to draw on. By default, those of a new figure.
    **counts
        The count arguments of `polya.fit`, to pick other counts than the fit did.

    Returns
    -------
    Axes
        Those drawn on.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> model = polya.regress(plots, "~ 1", plots.select_dtypes("number").columns)
    >>> polya.plot.residuals(model, plots, "other", against="treatment", rng=0).get_xlabel()
    'treatment'
    """
    _expect(model, "a Regression", "residual_view")
    name, against, along, values, is_zero, expected = model.residual_view(data, category, against, rng, **counts)
    ax = _axes(ax)
    levels = isinstance(along.dtype, pd.CategoricalDtype)
    x = along.cat.codes.to_numpy(float) if levels else along.to_numpy()
    # An infinite residual is of a count that the model rules out. It is drawn at the edge.
    edge = max(np.abs(values[np.isfinite(values)]).max(initial=0), 3) * 1.05
    values = values.clip(-edge, edge)
    frame = pd.DataFrame({"x": x, "value": values})
    count = min(max(len(x) // 15, 2), 10)
    bins = x if levels or frame["x"].nunique() <= 10 else np.ceil(frame["x"].rank(pct=True).to_numpy() * count)
    means, sizes = frame.groupby(bins).mean(), frame.groupby(bins).size()
    if levels:
        x = x + 0.5 * (np.arange(len(x)) * 0.618 % 1 - 0.5)
        ticks = np.arange(0, len(along.cat.categories), len(along.cat.categories) // 30 + 1)
        ax.set_xticks(ticks, [_text(level) for level in along.cat.categories[ticks]])
        if sum(len(tick.get_text()) + 2 for tick in ax.get_xticklabels()) > 70:
            ax.tick_params(axis="x", labelrotation=90)
    ax.axhspan(-1.96, 1.96, color="0.93", zorder=0, label="95% of rows, under the model")
    ax.axhline(0, color="0.5", linestyle=":")
    dots = _dots(values)
    ax.scatter(x[~is_zero], values[~is_zero], color="C0", alpha=0.6, **dots)
    zeros = f"counts of 0: {is_zero.sum():,} seen, {expected:,.1f} expected"
    ax.scatter(x[is_zero], values[is_zero], color="C3", marker="v", label=zeros, **dots)
    style, text = "ko" if levels else "ko-", "mean, with its 95% interval"
    ax.errorbar(means["x"], means["value"], 1.96 / np.sqrt(sizes), fmt=style, markersize=4, lw=1.2, label=text)
    ax.set_xlabel(f"{_text(name)}: predicted proportion" if against is None else _text(against))
    ax.set(ylabel=f"{_text(name)}: quantile residual", ylim=(-1.05 * edge, 1.05 * edge))
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return ax


def _expect(result: Any, kind: str, *needed: str) -> None:
    """Every plot starts here, with the attributes or columns that it reads. No property is computed."""
    if lacking := sorted(set(needed) - set(dir(result))):
        columns = f" without the column {lacking[0]!r}" * isinstance(result, pd.DataFrame)
        raise TypeError(f"This plot takes {kind}, not a {type_name(result)}{columns}.")


def _means(posterior: Posterior, category: Category) -> tuple[pd.DataFrame, int]:
    """The posterior means, and the position of the category to draw."""
    _expect(posterior, "a Posterior, as from fit.posterior(data)", "mean", "counts", "interval")
    means = posterior.mean
    require_counts(len(means))
    return means, position_or_largest(means.columns, means.to_numpy().sum(axis=0), category)


def _dots(points: Sized) -> dict[str, Any]:
    """The style of a scatter of so many points."""
    many = len(points) > _MANY
    return {"s": 6 if many else 24, "linewidths": 0, "rasterized": many}


def _legend_of_dots(ax: Axes, points: Sized) -> None:
    scale = 2 if len(points) > _MANY else 1
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, markerscale=scale)


def _list_downwards(ax: Axes, names: pd.Index) -> None:
    """Name the heights 0, 1, ..., with the first at the top."""
    ax.set_yticks(range(len(names)), [_text(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


def _legend_above(ax: Axes, keys: dict[str, dict[str, Any]]) -> None:
    """From each label's line style. The y axis, a log one, is stretched so that the legend covers no data."""
    line = require("matplotlib.lines", "plot").Line2D
    handles = [line([], [], label=name, **style) for name, style in keys.items()]
    legend = ax.legend(handles=handles, loc="upper center", ncols=2, frameon=False, fontsize="small")
    share = min(legend.get_window_extent().height / ax.get_window_extent().height + 0.05, 0.8)
    low, high = ax.get_ylim()
    ax.set_ylim(low, low * (high / low) ** (1 / (1 - share)))


def dispersion(sites: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Each site's own and moderated rho against its depth or, where all sites have one depth, its mean proportion.

    Parameters
    ----------
    sites
        A `GroupedRegression`'s `to_frame()`.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> species = polya.regress_features(plots.drop(columns="treatment").T, plots[["treatment"]], "~ treatment")
    >>> polya.plot.dispersion(species.to_frame()).get_xlabel()
    'mean proportion'
    """
    _expect(sites, "the frame of a GroupedRegression's to_frame()", "own_rho", "depth")
    sites = sites.dropna(subset=["own_rho", "rho"])
    if sites.empty:
        raise ValueError("There is nothing to plot: no site has an estimate of rho.")
    by_depth = np.log(sites["depth"]).std() > 0.1
    along = sites["depth" if by_depth else "mean"]
    ax = _axes(ax)
    own = sites["own_rho"]
    rho = sites["rho"]
    ax.scatter(along, own, color="0.65", label="the site's own", **_dots(sites))
    if not rho.equals(own):
        ax.scatter(along, rho, color="C0", label="moderated", **_dots(sites))
    # A logarithmic axis that still has a place for the sites at 0.
    least = rho[rho > 0].quantile(0.05) if rho.any() else 0.01
    ax.set_yscale("symlog", linthresh=(edge := 10 ** np.floor(np.log10(least))), linscale=0.5)
    ax.set(xscale="log", xlabel="depth (mean total)" if by_depth else "mean proportion", ylabel="rho")
    ax.xaxis.set_major_formatter("{x:,g}")
    decades = np.log10(along.max() / along[along > 0].min())
    if 1 <= decades < 3:
        ax.xaxis.set_major_locator(require("matplotlib.ticker", "plot").LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_minor_formatter("{x:,g}" if decades < 1 else "")
    ax.set_ylim(-0.2 * edge, 1.5 * max(own.max(), rho.max(), edge))
    _legend_of_dots(ax, sites)
    return ax


def volcano(tests: pd.DataFrame, *, level: float = 0.05, top: int = 5, ax: Axes | None = None) -> Axes:
    """Each site's p-value against its fold change or, on the scale of proportions, its effect.

    Parameters
    ----------
    tests
        From a `GroupedRegression`'s `test`, `test_categories` or `contrast`, or a `Comparison`'s `categories`.
    level
        A site is marked as a discovery if its q-value is below this.
    top
        How many of the clearest discoveries to name.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> species = polya.regress_features(plots.drop(columns="treatment").T, plots[["treatment"]], "~ treatment")
    >>> polya.plot.volcano(species.test("treatment[T.Rodent Exclosure]")).get_xlabel()
    'log₂ fold change'
    """
    _expect(tests, "a frame of tests", "log_pvalue", "qvalue")
    column = "log2_fold" if "log2_fold" in tests else "effect"
    if column not in tests:
        raise ValueError(
            "These tests have no effect to draw: no column 'effect' or 'log2_fold'. Test one coefficient or contrast. "
            "From compare_by, rename a category's column, such as 'effect_success'."
        )
    tests = tests.dropna(subset=[column, "log_pvalue"]).sort_values("log_pvalue", kind="stable")
    x = tests[column].to_numpy()
    y = -tests["log_pvalue"].to_numpy() / np.log(10)
    found = tests["qvalue"].to_numpy() < level
    ax = _axes(ax)
    style = _dots(tests)
    ax.axvline(0, color="0.85", lw=0.8, zorder=0)
    ax.scatter(x[~found], y[~found], color="0.65", label=f"others ({(~found).sum():,})", **style)
    ax.scatter(x[found], y[found], color="C3", label=f"q < {level:g} ({found.sum():,})", **style)
    ax.set(xlabel="change in proportion" if column == "effect" else "log₂ fold change", ylabel="−log₁₀ p")
    ax.set_ylim(0, 1.25 * y.max(initial=1))
    named = np.flatnonzero(found)[:top]
    _label_points(ax, x[named], y[named], tests.index[named])
    _legend_of_dots(ax, tests)
    return ax


@with_shared_help
def composition(
    data: Table,
    group: PerRow,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    categories: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """A stacked bar for each row, of its shares of the largest categories, with the rows of a group together.

    Parameters
    ----------
    data
        A table whose rows are observations and whose columns are categories.
    group
        Each row's group: a column or index level, a list of them, or an array of labels.
    {counts}
    categories
        The most to show, by their mean shares. The others are drawn as one.
    ax
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import polya
    >>> polya.plot.composition(polya.datasets.rodents(), "treatment").get_ylabel()
    'share of the row'
    """
    if not 1 <= categories <= _MOST_COLOURS:
        raise ValueError(f"categories must be from 1 to {_MOST_COLOURS}; got {categories}.")
    picked = read_counts(data, Selection(columns, successes, trials, failures, weights), group=group)
    picked.require_dense()
    block, row_weights, rows = picked.filled()
    codes, keys = labels_of(picked.table, group, "group", rows)
    if len(codes) > _MOST_BARS or len(keys) > _MOST_GROUPS:
        raise ValueError(
            f"This plot is limited to {_MOST_BARS:,} rows in {_MOST_GROUPS} groups; got {len(codes):,} in "
            f"{len(keys):,}. Pass a sample of the rows, or some of the groups."
        )
    widths = np.ones(len(codes)) if row_weights is None else row_weights
    shares = block.dense() / block.totals
    largest = np.argsort(-shares @ widths, kind="stable")[:categories]
    order = np.lexsort([-shares[largest[0]], codes])
    edges = np.append(0, widths[order].cumsum())
    tops = shares[largest][:, np.append(order, order[-1])].cumsum(axis=0)
    names = [_text(name) for name in picked.selection.categories[largest]]
    # The eighth colour of the cycle is a grey, which is kept for the others.
    layers = [(top, name, f"C{k + (k > 6)}") for k, (top, name) in enumerate(zip(tops, names, strict=True))]
    layers += [(1, f"{len(shares) - len(largest):,} more", "0.85")] * (len(shares) > len(largest))
    ax = _axes(ax)
    bands = [
        ax.fill_between(edges, top, step="post", color=colour, lw=0, rasterized=len(order) > _MANY)
        for top, _, colour in layers[::-1]
    ]
    legend = ax.legend(bands, [" "] * len(bands), frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    # Set afterwards, since older versions of matplotlib drop a label that starts with an underscore.
    for text, (_, name, _) in zip(legend.get_texts(), layers[::-1], strict=True):
        text.set_text(name)
    sizes = np.bincount(codes, widths)
    ax.vlines(sizes.cumsum()[:-1], 0, 1, "white", lw=4)
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(keys) > 3 else {}
    ax.set_xticks(sizes.cumsum() - sizes / 2, [_text(key) for key in keys], **slant)
    ax.set(xlim=(0, edges[-1]), ylim=(0, 1), ylabel="share of the row")
    return ax


def _label_points(ax: Axes, x: Array, y: Array, names: pd.Index) -> None:
    """Each label goes on the side of its point that faces the middle, and moves up to clear those below it."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    across, up = (x - left) / (right - left), (y - bottom) / (top - bottom)
    style: dict[str, Any] = {"textcoords": "axes fraction", "va": "center", "size": "small"}
    style["arrowprops"] = {"arrowstyle": "-", "color": "0.7", "lw": 0.5, "shrinkA": 0}
    placed: list[tuple[float, float, float]] = []
    for point in np.argsort(y, kind="stable"):
        text, rightward = _text(names[point]), across[point] < 0.5
        # Small type takes about these fractions of the Axes for a letter and for a line.
        length, line = 0.016 * len(text), 0.04
        start = across[point] + (0.02 if rightward else -0.02 - length)
        clear = [below + line for first, last, below in placed if first < start + length and start < last]
        height = max([up[point], *clear])
        placed.append((start, start + length, height))
        end, side = (start, "left") if rightward else (start + length, "right")
        ax.annotate(text, (x[point], y[point]), (end, height), ha=side, **style)


def _axes(ax: Axes | None) -> Axes:
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def _text(value: Any) -> str:
    """matplotlib would read text between dollar signs as mathematics."""
    return label(value).replace("$", r"\$")


def position_or_largest(categories: pd.Index, sizes: Array, category: Category) -> int:
    """Of the category to draw. The default is the first of two, or else the largest."""
    if category is None:
        return 0 if len(categories) == 2 else int(sizes.argmax())
    return Labels(categories).position(category, len(categories))
