"""A regression at each of many sites, from a long table or from features by samples."""

from __future__ import annotations

import sys
from dataclasses import replace
from types import FrameType
from typing import Literal

import numpy as np
import pandas as pd

from polya._aliases import Columns, PerRow, Table, TableOrChunks, with_shared_help
from polya._blocks import checked_workers
from polya._comparison.frames import checked_rho, checked_weighting
from polya._data.counts import require_room
from polya._data.groups import groups_of, labels_of
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._data.tables import RawTable, as_frame, is_dask
from polya._fit.summary import describe_counts
from polya._inference.batches import SiteRows
from polya._inference.weights import Per
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._regression.formula import Formula, checked_design, scope_of
from polya._report import amount
from polya._sites.features import category_labels, read_features, sample_labels
from polya._sites.grouped_regression import Cells, GroupedRegression, Study
from polya._sites.sources import LongTable


@with_shared_help
def regress_by(
    data: pd.DataFrame,
    by: PerRow,
    formula: str,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    cluster: PerRow | None = None,
    rho: Literal["moderated", "own"] | float = "moderated",
    per: Per = "auto",
    progress: bool = False,
    workers: int | None = None,
) -> GroupedRegression:
    """A regression of the mean proportions at each site of a long table, as one batch. It needs the `formula` extra.

    Parameters
    ----------
    data
        A frame with a row for each site and sample. The counts must be named, and covariates may differ by site.
    by
        Each row's site: a column or index level, a list of them, or an array of labels.
    formula
        A right-hand side such as "~ batch + arm". It is Python code: never take one from a source you distrust.
    {counts}
    cluster
        Marks rows of a site that belong together, such as one animal's samples.
    rho
        "moderated" learns from all sites how much the rows of one are likely to vary. "own" tests each site alone, as
        `Regression.test` would. A number is taken as every site's known rho.
    {per}
    progress
        Show a bar.
    {workers}

    Returns
    -------
    GroupedRegression
        With `test(term)` for a p-value at each site.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> reads = pd.DataFrame({"site": [1] * 6 + [2] * 6, "dose": [0, 1, 2, 3, 4, 5] * 2})
    >>> reads["alt"] = [3, 6, 11, 17, 22, 27, 14, 9, 12, 11, 15, 10]
    >>> fits = polya.regress_by(reads, "site", "~ dose", successes="alt", trials=30)
    >>> (fits.test("dose")["qvalue"] < 0.05).tolist()
    [True, False]
    """
    selection, rho = Selection(columns, successes, trials, failures, weights), checked_rho(rho, cluster)
    table, workers = as_frame(data), checked_workers(workers)
    selection.require_named("regress_by")
    (site, sites), counts = groups_of(table, by), read_counts(table, selection, by=by, cluster=cluster)
    block, row_weights, rows = counts.filled()
    require_room(len(sites), width := block.n_categories)
    clusters = None if cluster is None else labels_of(table, cluster, "cluster", rows).codes
    # The block may be a view of the caller's frame, which can change before the next test.
    source = LongTable(
        SiteRows(replace(block, counts=block.counts.copy()), row_weights, site[rows], len(sites), clusters)
    )
    cells = Cells(*np.divmod(np.arange(len(sites) * width), width), counts.selection.categories, width == 2)
    facts = {"Rows": amount(len(block.totals) if row_weights is None else row_weights.sum())}
    facts |= {**describe_counts(counts.selection.without_rows()), "Formula": formula}
    design, clustered = (
        _design(formula, table, rows, sys._getframe(1)),
        np.bincount(site[rows]).max() * (cluster is not None),
    )
    return GroupedRegression(
        Study(source, sites, cells, *design, rho, checked_weighting(per, rho), clustered, facts, progress, workers)
    )


def regress_features(
    counts: TableOrChunks,
    samples: pd.DataFrame,
    formula: str,
    *,
    trials: Table | None = None,
    by: PerRow | None = None,
    cluster: PerRow | None = None,
    rho: Literal["moderated", "own"] | float = "moderated",
    per: Per = "auto",
    progress: bool = False,
    workers: int | None = None,
) -> GroupedRegression:
    """A regression of the mean proportions for each feature, or gene, of a table of features by samples.

    With neither `trials` nor `by`, each feature is tested against the rest of its sample, as for taxa or cell types.
    It needs the `formula` extra.

    Parameters
    ----------
    counts
        Features by samples: a frame, a Dask frame, an array or a sparse array. Estimated counts need not be whole.
    samples
        The covariates. Its index, or else a column, holds the labels of the columns of `counts`.
        An array's columns go by position.
    formula
        A right-hand side such as "~ batch + arm". It is Python code: never take one from a source you distrust.
    trials
        A table like `counts`, which then holds successes, as for methylation.
    by
        A column or index level of `counts`, or an array. The features with one key are the categories of one site, as
        for a gene's transcripts.
    cluster
        A column of `samples`, or an array, that marks samples which belong together.
    rho, per, progress, workers
        As in `polya.regress_by`.

    Returns
    -------
    GroupedRegression
        With `test(term)` for a p-value at each site.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> samples = pd.DataFrame({"arm": ["control"] * 3 + ["treated"] * 3}, index=list("abcdef"))
    >>> methylated = pd.DataFrame([[3, 5, 4, 24, 27, 22], [14, 9, 12, 11, 15, 10]], ["cg1", "cg2"], samples.index)
    >>> fits = polya.regress_features(methylated, samples, "~ arm", trials=methylated * 0 + 30)
    >>> fits.test("arm")["effect"].round(2).to_dict()
    {'cg1': 0.68, 'cg2': 0.01}
    """
    rho, table, clusters = checked_rho(rho, cluster), as_frame(samples, "samples"), None
    workers = 1 if checked_workers(workers) != 1 and is_dask(counts) else workers
    if cluster is not None:
        codes, keys = labels_of(table, cluster, "cluster", slice(None))
        clusters = Partition(codes[None, None], len(keys))
    source, layout = read_features(counts, sample_labels(table, counts), trials, by, clusters)
    kind = "successes out of trials" if trials is not None else "each against the rest of its sample"
    facts = {"Features": f"{len(layout.features):,}: {kind if by is None else 'the categories of their sites'}"}
    facts |= {
        "Samples": f"{len(table.index):,}" + (f", in {clusters.size:,} clusters" if clusters else ""),
        "Formula": formula,
    }
    design, cells = _design(formula, table, slice(None), sys._getframe(1)), Cells(*category_labels(layout), by is None)
    clustered = len(table.index) * (cluster is not None)
    return GroupedRegression(
        Study(
            source, layout.sites, cells, *design, rho, checked_weighting(per, rho), clustered, facts, progress, workers
        )
    )


def _design(text: str, table: RawTable, rows: Array | slice, caller: FrameType) -> tuple[Formula, Array]:
    formula, design = checked_design(text, table, rows, scope_of(caller), 1, None)
    if not formula.names:
        raise ValueError(f"{text!r} has no term. For one mean at each site, give '~ 1'.")
    return formula, design.basis.T @ design.triangle
