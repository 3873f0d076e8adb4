"""Read any kind of data into tallies."""

from collections.abc import Iterator
from typing import Any

from polya._data import partitions
from polya._data.chunks import read_chunks
from polya._data.counts import Counts
from polya._data.reading import Reading, Request
from polya._data.tables import as_table, is_dask


def read(data: Any, request: Request) -> Reading:
    if is_dask(data):
        return partitions.plan(data, request)[0].compute()
    if isinstance(data, Iterator):
        return read_chunks(data, request).finished()
    table = as_table(data)
    return Reading.of(Counts.first(table, request.selection, request.others), request).finished()
