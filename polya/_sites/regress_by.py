"""A regression at each of many sites, from a long table or from features by samples."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from types import FrameType
from typing import Any, Literal

import numpy as np
import pandas as pd

from polya._aliases import Columns, PerRow, Table, TableOrChunks, with_shared_help
from polya._blocks import checked_workers
from polya._comparison.frames import checked_rho, checked_weighting
from polya._data.arguments import numbers_per_row
from polya._data.counts import require_room
from polya._data.groups import groups_of, labels_of
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._data.tables import RawTable, as_frame, is_dask
from polya._data.values import to_numpy
from polya._fit.summary import describe_counts
from polya._inference.many_sites.batches import SiteRows
from polya._inference.weights import Per, Scale
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._regression.design_terms import DesignTerms
from polya._regression.formula import Formula, scope_of, split_random
from polya._report import amount, shown
from polya._sites.features import category_labels, checked_expected, read_features, sample_labels
from polya._sites.grouped_regression import GroupedRegression
from polya._sites.reference import reference_of
from polya._sites.study import Cells, Study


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
    scale: Scale = "proportion",
    expected: float | PerRow | None = None,
    progress: bool = False,
    workers: int | None = None,
) -> GroupedRegression:
    """A linear regression of the proportions, or their log odds, at each site of a long table.

    It needs the `formula` extra.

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
        "moderated" learns from all sites how much the rows of one are likely to vary. "own" tests each site alone. A
        number is taken as every site's known rho.
    {per}
    scale
        "proportion" tests a change in the mean proportion. "log odds" tests one in the mean log odds, a fold change.
    expected
        For two categories, the first's share under no effect: a number or a column. The formula "~ 1" with
        `test("Intercept")` tests against it. The default is a half.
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
    selection = Selection(columns, successes, trials, failures, weights)
    rho = checked_rho(rho, cluster)
    weighting = checked_weighting(per, rho, scale)
    table = as_frame(data)
    selection.require_named("regress_by")
    site, sites = groups_of(table, by)
    counts = read_counts(table, selection, by=by, cluster=cluster)
    block, row_weights, rows = counts.filled()
    require_room(len(sites), width := block.n_categories)
    source = SiteRows(
        block=block,
        weights=row_weights,
        site=site[rows],
        n_sites=len(sites),
        cluster=None if cluster is None else labels_of(table, cluster, "cluster", rows).codes,
        expected=None if expected is None else _expected(table, expected, rows, width),
    )
    facts = {"Rows": amount(len(block.totals) if row_weights is None else row_weights.sum())}
    clustered = np.bincount(site[rows]).max() * (cluster is not None)
    study = Study(
        source=source,
        sites=sites,
        cells=Cells(*np.divmod(np.arange(len(sites) * width), width), counts.selection.categories, width == 2),
        design=_design(formula, table, rows, sys._getframe(1), clustered),
        rho=rho,
        weighting=weighting,
        reference=None,
        facts=facts | describe_counts(counts.selection.without_rows()),
        progress=progress,
        workers=checked_workers(workers),
    )
    return GroupedRegression.of(study)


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
    scale: Scale | None = None,
    against: Literal["typical", "rest"] | Sequence[Hashable] | None = None,
    expected: float | pd.Series | Table | None = None,
    progress: bool = False,
    workers: int | None = None,
) -> GroupedRegression:
    """A linear regression for each feature, or gene, of a table of features by samples.

    With neither `trials` nor `by`, each feature is a part of its sample, as taxa, cell types and guides are.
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
    scale
        "proportion" tests a change in the mean proportion. It is the default with `trials`, `by`, `per` or a known
        rho. Otherwise the default is "log odds", which tests a fold change.
    against
        What a part of a sample has its odds against. "typical", the default, assumes that most features do not change.
        "rest" is the rest of the sample. A list of features, such as controls, stands for their sum.
    expected
        With `trials`, the share under no effect: a number, a Series by feature, or a table like `counts`. The formula
        "~ 1" with `test("Intercept")` tests against it. The default is a half.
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
    rho = checked_rho(rho, cluster)
    of_sample = trials is None and by is None
    if scale is None:
        scale = "log odds" if of_sample and per == "auto" and isinstance(rho, str) else "proportion"
    weighting = checked_weighting(per, rho, scale)
    if against is not None and not (of_sample and scale == "log odds"):
        raise ValueError("against= is for scale='log odds', with neither trials= nor by=.")
    table = as_frame(samples, "samples")
    clusters = None
    if cluster is not None:
        codes, keys = labels_of(table, cluster, "cluster", slice(None))
        clusters = Partition(codes[None, None], len(keys))
    names = sample_labels(table, counts)
    source, margins = read_features(counts, names, trials, expected, by, clusters)
    features = margins.features
    design = _design(formula, table, slice(None), sys._getframe(1), len(table.index) * (cluster is not None))
    kind = "the categories of their sites" if trials is None else "successes out of trials"
    reference = None
    if of_sample:
        default = "typical" if scale == "log odds" else "rest"
        reference, words = reference_of(default if against is None else against, source, margins, names, design.model)
        kind = f"each against {words}"
    study = Study(
        source=source,
        sites=features if margins.sites is None else margins.sites,
        cells=Cells(*category_labels(margins, features), by is None),
        design=design,
        rho=rho,
        weighting=weighting,
        reference=reference,
        facts={
            "Features": f"{len(features):,}: {kind}",
            "Samples": f"{len(table.index):,}" + (f", in {clusters.size:,} clusters" if clusters else ""),
        },
        progress=progress,
        workers=1 if checked_workers(workers) != 1 and is_dask(counts) else workers,
    )
    return GroupedRegression.of(study)


def _design(text: str, table: RawTable, rows: Array | slice, caller: FrameType, clustered_rows: int) -> DesignTerms:
    if random := split_random(text)[1]:
        name = next(iter(random))
        raise ValueError(
            f"Many sites are tested without random intercepts. For a term that varies between the levels of {name}, "
            f"pass cluster={name!r}. For one that varies within them, add C({name}) to the formula."
        )
    formula, x = Formula.fit(text, table, rows, scope_of(caller), 1, absorb=not clustered_rows)
    if not formula.names:
        raise ValueError(f"{text!r} has no term. For one mean at each site, give '~ 1'.")
    formula.design(x, None)
    return DesignTerms(formula, formula.covariates(table, rows).copy(), x, clustered_rows, linear=True)


def _expected(table: RawTable, given: Any, rows: Array | slice, width: int) -> Array:
    if width != 2:
        raise ValueError("expected= is the share of the first of two categories. Name two, as successes= does.")
    column = np.full(len(table.index), given) if isinstance(given, float | np.floating) else given
    shares = to_numpy(numbers_per_row(table, column, "expected")[1]).astype(float)[rows]
    index = table.index[rows]
    return checked_expected(shares[:, None], np.ones(1), lambda place: f"Row {shown(index[place[0]])}")[:, 0]
