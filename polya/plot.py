"""Plots of results. Each takes `ax=` and returns its Axes. They need matplotlib: the `plot` extra."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from polya._data.counts import require_counts
from polya._diagnostics.frequencies import Rows, expected_rows, observed_rows
from polya._distributions.labels import Labels
from polya._estimation.scales import rho_of
from polya._extras import require
from polya._information import intervals
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array
from polya._report import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from polya._fit.fit import Fit
    from polya._mixture.mixture import Mixture
    from polya._ranking.posterior import Posterior

__all__ = ["components", "criteria", "efficiency", "frequencies", "profile", "shrinkage"]

_MOST_BARS = 40
_MOST_INTERVALS = 40


def frequencies(
    fit: Fit, data: Any, category: Hashable | None = None, *, ax: Axes | None = None, **counts: Any
) -> Axes:
    """How many rows have each count, or share, of one category: seen, fitted, and under the plain multinomial.

    The default category is the first of two, or else the largest.
    """
    fitted = fit._fitted
    fitted.require("A plot", "multinomial", "all-or-none")
    k = _position(fitted.categories, fitted.proportions, category)
    fitted.require_weights(picked := fit._counts(data, counts, True))
    block, weights, _ = picked.filled()
    totals, inverse = np.unique(block.totals, return_inverse=True)
    rows, x = Rows(totals, np.bincount(inverse, weights)), block.column(k)
    edges = _bar_edges(x / block.totals, rows)
    unit = totals[0] if len(totals) == 1 else 1

    ax, centres = _axes(ax), unit * (edges[1:] + edges[:-1]) / 2
    observed = observed_rows(x, block.totals, weights, edges)[1:-1]
    ax.bar(centres, observed, 0.92 * unit * np.diff(edges), color="0.8", label="observed")
    p, q = fitted.proportions[k], sum_of_others(fitted.proportions)[k]
    own, plain = (expected_rows(rows, edges, p, q, strength)[1:-1] for strength in (fitted.concentration, np.inf))
    ax.plot(centres, own, "o-", markersize=4, label=f"fitted, rho = {fitted.rho:.3g}")
    ax.plot(centres, plain, "--", label="binomial" if block.n_categories == 2 else "multinomial")
    # The multinomial can be so narrow that its peak would flatten the rest.
    tallest = max(observed.max(), own.max())
    ax.set_ylim(0, 1.1 * min(max(tallest, plain.max()), 2.5 * tallest))
    if observed.max() > 0.9 * observed.sum():
        # Beside so many rows in one bar, the few others would not show.
        ax.set_yscale("symlog", linthresh=1)
    ax.locator_params(axis="x", nbins=6, integer=len(totals) == 1)
    name = _text(fitted.categories[k])
    ax.set(xlabel=f"{name}: count out of {unit:,}" if len(totals) == 1 else f"{name}: share of the row", ylabel="rows")
    ax.legend(frameon=False)
    return ax


def shrinkage(
    posterior: Posterior, category: Hashable | None = None, *, confidence_level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Each row's raw rate of one category against its shrunken rate. Up to 40 rows also show their intervals."""
    k = _position(posterior._categories, posterior._mean.sum(axis=1), category)
    totals = posterior._raw.sum(axis=0)
    rows = np.flatnonzero(totals)
    require_counts(len(rows))
    rows = rows[np.argsort(totals[rows], kind="stable")]
    raw, mean = posterior._raw[k, rows] / totals[rows], posterior._mean[k, rows]

    ax, many = _axes(ax), len(rows) > 500
    dots = ax.scatter(raw, mean, 5 if many else 24, totals[rows], norm="log", linewidths=0, rasterized=many, zorder=2)
    ax.figure.colorbar(dots, ax=ax, label="row total")
    if not posterior._certain:
        # Spread over the range of raw rates, where a sample of rows would crowd the middle.
        order, levels = np.argsort(raw, kind="stable"), np.linspace(raw.min(), raw.max(), _MOST_INTERVALS)
        shown = order if len(rows) <= _MOST_INTERVALS else np.unique(order[np.searchsorted(raw[order], levels)])
        low, high = posterior._take(rows[shown]).interval(posterior._categories[k], confidence_level=confidence_level)
        some = "" if len(shown) == len(rows) else f", for {len(shown)} rows"
        ax.vlines(raw[shown], low, high, "0.45", lw=0.8, zorder=3, label=f"{100 * confidence_level:g}% interval{some}")
    ax.axline((mean.mean(), mean.mean()), slope=1, color="0.3", linestyle=":", label="no shrinkage")
    name = _text(posterior._categories[k])
    ax.set(xlabel=f"{name}: raw rate", ylabel=f"{name}: shrunken rate")
    ax.legend(frameon=False)
    return ax


def profile(fit: Fit, *, confidence_level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The profile log-likelihood of rho, and the adjusted one, which the dotted line cuts at `fit.rho_interval()`."""
    drop = intervals.profile_drop(fit._uncertainty, confidence_level)
    plain, adjusted = (intervals.rho_profile(fit._fitted, adjusted) for adjusted in (False, True))
    if plain is None or adjusted is None:
        raise ValueError("There is no profile to plot: these data say nothing about rho.")
    curves = {"profile": plain} | ({"adjusted (Cox-Reid)": adjusted} if fit._fitted.options.proportions is None else {})
    ends = [plain.v_of(min(theta, 1e3)) for curve in curves.values() for theta in curve.interval(2.5 * drop)]
    grid = np.linspace(min(ends), max(*ends, min(ends) + 1e-9), 80)
    ax, rho = _axes(ax), rho_of(np.array([plain.theta_of(v) for v in grid]))
    for name, curve in curves.items():
        ax.plot(rho, [curve.loglik(v) for v in grid] - np.max([loglik for _, loglik in curve.peaks()]), label=name)
    ax.axhline(-drop, color="0.5", linestyle=":")
    if fit._fitted.options.theta is None and fit.method != "moments":
        low, high = fit.rho_interval(confidence_level=confidence_level)
        ax.axvspan(low, high, color="0.88", zorder=0, label=f"{100 * confidence_level:g}% interval")
    ax.set(xlabel="rho", ylabel="log-likelihood, less its maximum", ylim=(-2.5 * drop, 0.15 * drop))
    ax.legend(framealpha=1, edgecolor="none")
    return ax


def efficiency(
    study: pd.DataFrame, parameter: str = "rho", category: Hashable | None = None, *, ax: Axes | None = None
) -> Axes:
    """Mean squared error against the Cramér-Rao bound, from `polya.efficiency_study`, on log axes.

    The default category is the first. Where the error is infinite, an open mark shows that of the interior fits.
    """
    table = study[study["parameter"] == parameter]
    if table.empty:
        raise ValueError(f"parameter must be one of {', '.join(study['parameter'].unique())}; got {parameter!r}.")
    if parameter in ("alpha", "proportion"):
        names = pd.Index(table["category"].unique(), tupleize_cols=False)
        category = names[0 if category is None else Labels(names).position(category, len(names))]
        table, parameter = table[table["category"].isin([category])], f"{parameter}[{_text(category)}]"
    elif category is not None:
        raise ValueError(f"category= applies to 'alpha' and 'proportion', not to {parameter!r}.")
    if not ((table[["crlb", "mse"]] > 0) & np.isfinite(table[["crlb", "mse"]])).any(axis=None):
        raise ValueError(f"There is nothing to plot: {parameter} has no finite error or bound above 0 in this study.")
    by_total = table["nobs"].nunique() == 1 and table["n"].nunique() > 1 and table["n"].dtype.kind == "i"
    along, across = ("n", "nobs") if by_total else ("nobs", "n")
    ax, panels = _axes(ax), table.groupby(across, sort=False)
    for number, (key, panel) in enumerate(panels):
        suffix = f", {across} = {_text(key)}" if panels.ngroups > 1 else ""
        for place, (method, part) in enumerate(panel.sort_values(along).groupby("method", sort=False)):
            style: dict[str, Any] = {
                "color": f"C{place if panels.ngroups == 1 else number}",
                "marker": "os^"[place],
                "markersize": 5,
            }
            finite, infinite = part[np.isfinite(part["mse"])], part[np.isinf(part["mse"])]
            ax.errorbar(finite[along], finite["mse"], finite["mse_std_error"], lw=1, label=f"{method}{suffix}", **style)
            if infinite["mse_interior"].notna().any():
                name = f"{method}{suffix}, interior fits only"
                ax.plot(infinite[along], infinite["mse_interior"], ls="", fillstyle="none", label=name, **style)
        colour, name = "k" if panels.ngroups == 1 else f"C{number}", f"Cramér-Rao bound{suffix}"
        ax.plot(part[along], part["crlb"], "_--", color=colour, lw=1, markersize=14 * (len(part) == 1), label=name)
    ax.set(xscale="log", yscale="log", ylabel=f"mean squared error of {parameter}")
    ax.set_xlabel("row total" if by_total else "rows" if table["n"].dtype.kind == "i" else "repeats of the totals")
    ax.legend(frameon=False, fontsize="small")
    return ax


def criteria(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Each criterion of `polya.select_mixture` by number of components, with its best marked. Lower is better."""
    ax, table = _axes(ax), getattr(table, "table", table)
    for name, text, factor in (("laplace", "Laplace × 2", 2), ("aic", "AIC", 1), ("bic", "BIC", 1)):
        [line] = ax.plot(table.index, factor * table[name], "o-", markersize=4, label=text)
        ax.plot(table[name].idxmin(), factor * table[name].min(), "o", ms=11, fillstyle="none", color=line.get_color())
    ax.set(xlabel="components", ylabel="criterion (lower is better)", xticks=table.index)
    ax.legend(frameon=False)
    return ax


def components(mixture: Mixture, *, categories: int = 15, ax: Axes | None = None) -> Axes:
    """Each component's proportions, for the `categories` that differ most between components."""
    if categories < 1:
        raise ValueError(f"categories must be 1 or more; got {categories}.")
    proportions = mixture.proportions
    shown = np.argsort(-(proportions.max() - proportions.min() + 1e-9 * proportions.max()).to_numpy())[:categories]
    ax, places = _axes(ax), np.arange(len(shown))
    values = proportions.to_numpy()[:, shown]
    ax.hlines(places, values.min(axis=0), values.max(axis=0), "0.8", zorder=1)
    for number, (weight, row) in enumerate(zip(mixture.weights, values, strict=True)):
        ax.scatter(row, places, marker="osD^vPX"[number % 7], label=f"component {number} ({weight:.0%} of rows)")
    ax.set_yticks(places, [_text(name) for name in proportions.columns[shown]])
    ax.set(xlabel="proportion", ylim=(len(shown) - 0.5, -0.5))
    ax.legend(frameon=False, loc="lower right")
    return ax


def _axes(ax: Axes | None) -> Axes:
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def _text(value: Any) -> str:
    """matplotlib would read text between dollar signs as mathematics."""
    return label(value).replace("$", r"\$")


def _position(categories: pd.Index, sizes: Array, category: Hashable | None) -> int:
    if category is None:
        return 0 if len(categories) == 2 else int(sizes.argmax())
    return Labels(categories).position(category, len(categories))


def _bar_edges(shares: Array, rows: Rows) -> Array:
    """Of equal bins that hold all the shares. With equal totals they fall between whole counts."""
    bars = int(np.clip(2 * rows.weights.sum() ** 0.45, 8, _MOST_BARS))
    if len(rows.totals) > 1:
        margin = 0.1 * np.ptp(shares) or 0.05
        return np.linspace(max(shares.min() - margin, -1e-12), min(shares.max() + margin, 1), bars + 1)
    n = rows.totals[0]
    low, high = (0, n) if n <= _MOST_BARS else (round(shares.min() * n), round(shares.max() * n))
    width = 1 if n <= _MOST_BARS else (high - low) // bars + 1
    return (np.arange(low, high + width + 1, width) - 0.5) / n
