"""The summary of a comparison."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from polya._comparison.frames import FOLDS
from polya._diagnostics.test_result import TestResult, describe_test
from polya._inference.weights import PERS, WeightedSites, Weighting
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._report import MOST_ROWS, Grid, Summary, label, labels, number, span

SINGLE_DRAWS = (
    "Every row is a single draw, and single draws show no overdispersion, so the rows were taken as independent. If "
    "several come from one patient, animal or plot, say which with cluster=."
)
UNEVEN = (
    "A row's share depends on its total, so the rate per row (the mean of the rows' shares) is not the rate per draw "
    "(the pooled share). The effects and tests are per row. For those per draw, give per='draw'."
)
MANY_FOLD = (
    "Some proportions differ over tenfold, but not clearly. A test of proportions can miss so large a change. For a "
    "test of fold changes, give scale='log odds'."
)
MEANS = {"row": "per row: the mean of the rows' shares", "draw": "per draw: the pooled share"}
_MOST_GROUPS = 4
_LEVEL = 0.05


class About(NamedTuple):
    """What was compared."""

    facts: dict[str, str]
    keys: pd.Index  # of the groups
    reference: int | None
    pairs: Array  # (2, K): the groups that each category's effect runs from and to
    lone: pd.Index  # the groups of one row or cluster
    weighting: Weighting
    confidence_level: float


def summarise(
    about: About,
    test: TestResult,
    status: str,
    rho: float,
    rows: WeightedSites,
    groups: Partition,
    categories: pd.DataFrame,
) -> Summary:
    facts = about.facts.copy()
    if (per := PERS[rows.per[0]]) in MEANS:
        facts["Means"] = MEANS[per]
    facts |= {"rho, taken as known" if rows.known else "rho within groups": number(rho, 3), **describe_test(test)}
    order = np.lexsort((-categories["effect"].abs().round(12), categories["log_pvalue"].round(6)))[: MOST_ROWS - 2]
    grids = [_effects(about, categories, order, "permutations" in test.method)]
    unit = "row" if rows.sites.clusters is None else "cluster"
    single_draws = unit == "row" and bool(rows.totals.max() == 1)
    notes = [_verdict(test, rows, unit, single_draws, categories)]
    if about.weighting.scale == "log odds":
        facts["Scale"] = "log odds, of each category against the rest"
    elif ((categories["ratio"] > 10) | (categories["ratio"] < 0.1))[categories["qvalue"] > _LEVEL].any():
        notes.append(MANY_FOLD)
    if len(about.lone) and status != "unreplicated":
        left_out = "The q-values and intervals leave" if "permutations" in test.method else "The tests leave"
        notes.append(
            f"{left_out} out {labels(about.lone, len(about.lone))}: nothing shows how much a group of one {unit} "
            "varies. Permutations, by n_resamples=, can test it."
        )
    if per != about.weighting.per:
        grids.append(
            pooled_grid(pooled_shares(rows, groups)[order], list(map(label, about.keys)), categories.index[order])
        )
        notes.append(UNEVEN)
    return Summary.of("Comparison of mean proportions", facts, grids, notes + [SINGLE_DRAWS] * single_draws)


def pooled_shares(rows: WeightedSites, groups: Partition) -> Array:
    """(K, groups), for the first few."""
    counts = groups.sums(rows.sites.counts * rows.sites.frequency)[0, :, :_MOST_GROUPS]
    return counts / counts.sum(axis=0)


def pooled_grid(shares: Array, groups: list[str], categories: pd.Index) -> Grid:
    lines = [(label(name), *(number(share, 3) for share in own)) for name, own in zip(categories, shares, strict=True)]
    return Grid(("category", *groups[: shares.shape[1]]), lines, "The pooled shares: the rates per draw.")


def _effects(about: About, categories: pd.DataFrame, order: Array, permuted: bool) -> Grid:
    count = len(about.keys)
    shown = min(count, _MOST_GROUPS)
    folds = about.weighting.scale == "log odds"
    # Folds are of pairs, and the interval of a difference of proportions would not go with the q-value.
    has_effect = count == 2 or not folds
    has_pair = count > 2 and has_effect
    effect, low, high = FOLDS if folds else ("effect", "conf_low", "conf_high")
    lines = []
    for k in order:
        row = categories.iloc[k]
        pair = f"{label(about.keys[about.pairs[1, k]])} less {label(about.keys[about.pairs[0, k]])}"
        means = (number(value, 3) for value in row.iloc[:shown])
        change = [number(row[effect], 3), span(row[low], row[high])] if has_effect else []
        lines.append((label(row.name), *[pair] * has_pair, *means, *change, number(row["qvalue"], 2)))
    what = "log2_fold is the log odds of" if folds else "the effect is"
    caption = f"Mean proportions by group; {what} {pair if count == 2 else 'that of the two groups furthest apart'}"
    caption += ", in base 2" * folds
    caption += ", of which one is the reference." if count > 2 and (about.pairs[0] == about.reference).all() else "."
    if not has_effect:
        caption = "Mean proportions by group. `effects` has each group's fold change from the reference."
    caption += f" `proportions` has all {count:,} groups." * (shown < count)
    caption += f" `categories` has all {len(categories):,}." * (len(order) < len(categories))
    caption += " The intervals and q-values are not from permutations." * permuted
    change = [effect, f"{100 * about.confidence_level:g}% interval"] * has_effect
    header = "category", *["effect of"] * has_pair, *map(label, about.keys[:shown]), *change, "q-value"
    return Grid(header, lines, caption, 1 + has_pair)


def _verdict(test: TestResult, rows: WeightedSites, unit: str, single_draws: bool, categories: pd.DataFrame) -> str:
    if np.isnan(test.pvalue):
        remedy = " Give rho=, or n_resamples= for permutations." if unit == "row" else ""
        if 0 < rows.sites.frequency.min() < 1:
            remedy = " Weights count rows, so scale them up."
        return (
            f"There is no test, since no two groups have a second {unit}: a difference of groups cannot be told from "
            f"one of {unit}s.{remedy}"
        )
    cause = "chance" if single_draws else "that rho" if rows.known else f"the variation between {unit}s"
    known = " rho was taken as known, so the p-value is too small if the rows vary more." * rows.known
    if test.pvalue < _LEVEL:
        return f"The groups differ by more than {cause} explains.{known}"
    clear = categories.index[categories["qvalue"] < _LEVEL]
    if len(clear) and "permutations" not in test.method:
        return (
            f"The groups differ in {labels(clear, len(clear))}, at q < {_LEVEL}. The joint test, which the most "
            f"variable categories dominate, does not show it.{known}"
        )
    return f"There is no clear difference between the groups.{known}"
