"""The one way in: every function of a table reads its data here.

`read_counts` serves those that need the rows, and `read_counts_like` the methods of a result. `read_tallies` serves
those that need only tallies, which can therefore take chunks and Dask data too.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from polya._blocks import threads
from polya._data import strays
from polya._data.arguments import columns_used
from polya._data.counts import Counts, TalliedTable, TallyRequest
from polya._data.pieces import partitions
from polya._data.pieces.chunks import read_chunks
from polya._data.selection import Selection, pick, settle
from polya._data.sources import Argument
from polya._data.tables import as_table, is_dask
from polya._errors import CountsError
from polya._extras import require
from polya._report import listed


def read_counts(data: Any, selection: Selection, **others: Any) -> Counts:
    """Pick the counts as the caller asks. `others` are the call's further arguments with a value a row."""
    table = as_table(data)
    selection, source = settle(table, selection, others)
    if selection.automatic:
        strays.check_columns(source)
    return Counts(table, selection, source)


def read_counts_like(data: Any, settled: Selection, named: Mapping[str, Any], *, weighted: bool = False) -> Counts:
    """Pick what an earlier call picked, unless the caller has `named` other columns."""
    if unknown := set(named) - {"columns", "successes", "trials", "failures", *["weights"] * weighted}:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    table = as_table(data)
    # New rows need not have the fit's column of weights.
    kept = weighted and not isinstance(settled.weights, Argument) and columns_used(table, {"weights": settled.weights})
    weights = named.get("weights", settled.weights if kept else None)
    override = Selection(**{**named, "weights": weights})
    if override.is_named:
        return _in_order_of(read_counts(table, override), settled)
    selection = replace(settled, weights=weights)
    return Counts(table, selection, pick(table, selection))


def read_tallies(data: Any, request: TallyRequest) -> TalliedTable:
    """In one pass over a table, chunks or Dask data."""
    if is_dask(data):
        # Dask shares out the cores itself, and its threads may inherit this context.
        with threads(1):
            return partitions.plan(data, request)[0].compute()
    if isinstance(data, Iterator):
        return read_chunks(data, request).finished()
    return TalliedTable.of(read_counts(data, request.selection, **request.others), request).finished()


def read_tallies_and_map(
    data: Any, request: TallyRequest, work: Callable[[TalliedTable, int, int], Any]
) -> tuple[TalliedTable, list[Callable[[], Any]]]:
    """For Dask data: also run `work(tallied, share, shares)` on the workers. Each function returned waits for one."""
    dask = require("dask", "dask")
    tallied, shares = partitions.plan(data, request)
    shares = min(shares, 64)
    tallied, *results = dask.persist(tallied, *(dask.delayed(work)(tallied, share, shares) for share in range(shares)))
    return tallied.compute(), [result.compute for result in results]


def _in_order_of(counts: Counts, settled: Selection) -> Counts:
    mine, wanted = counts.selection.categories, settled.categories
    if len(mine) != len(wanted):
        raise CountsError(f"The fit has {len(wanted):,} categories, but {len(mine):,} columns were named.")
    known = mine.isin(wanted)
    if counts.selection.columns is None or (wanted.get_indexer(mine) == np.arange(len(mine)))[known].all():
        return counts
    if not known.all():
        raise CountsError(
            f"The fit's categories are {listed(wanted)}, but {listed(mine)} were named: only some match by label, "
            "and not in the same places. Name them in the fit's order."
        )
    selection = replace(counts.selection, columns=wanted)
    return Counts(counts.table, selection, pick(counts.table, selection))
