"""Dask arrays and frames: each partition is tallied on a worker, and the tallies are joined as a tree."""

import numbers
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from polya._blocks import slices
from polya._data.arguments import is_array
from polya._data.counts import TalliedTable, TallyRequest
from polya._data.pieces.chunks import OPENING_ROWS, read_piece, settle_pieces
from polya._data.tables import is_dask
from polya._errors import CountsError
from polya._extras import require
from polya._numerics.types import Array

_FAN_IN = 8


def plan(data: Any, request: TallyRequest) -> tuple[Any, int]:
    """The finished `TalliedTable` as a delayed value, and the number of partitions."""
    dask = require("dask", "dask")
    if data.ndim != 2:
        raise CountsError(f"Expected a table of rows by categories, but the Dask collection has {data.ndim} axes.")
    is_frame = hasattr(data, "columns")
    data = _needed_columns(data, request) if is_frame else data.rechunk({1: -1})
    pieces = list(np.ravel(data.to_delayed()))
    arrays = [argument for argument in request.row_arguments if is_dask(argument) or is_array(argument)]
    if not arrays:
        requests = [dask.delayed(request, traverse=False)] * len(pieces)
    elif is_frame:
        raise CountsError("With a Dask frame, name columns by their labels. Add other values to it with assign().")
    else:
        requests = _requests(dask, request, arrays, _starts(data))
    opening = _opening(dask, pieces) if is_frame and not request.selection.is_named else pieces[:1]
    selection = dask.delayed(settle_pieces)(opening, requests[0])
    level = [
        dask.delayed(read_piece)(piece, number, selection, requests[number]) for number, piece in enumerate(pieces)
    ]
    while len(level) > 1:
        level = [dask.delayed(TalliedTable.join)(level[part]).thinned() for part in slices(len(level), _FAN_IN)]
    return dask.delayed(TalliedTable.finished)(level[0]), len(pieces)


def _opening(dask: Any, pieces: list[Any]) -> list[Any]:
    """Enough of the first partitions for the checks of stray columns."""
    count = 1
    while count < len(pieces) and sum(dask.compute(*map(dask.delayed(len), pieces[:count]))) < OPENING_ROWS:
        count *= 8
    return pieces[:count]


def _needed_columns(frame: Any, request: TallyRequest) -> Any:
    """Where the counts are named, a Parquet reader can skip the other columns."""
    selection = request.selection
    if not selection.is_named or not frame.columns.is_unique:
        return frame
    named = [*request.row_arguments, *(selection.columns if np.iterable(selection.columns) else [])]
    known = [name for name in named if isinstance(name, Hashable) and name in frame.columns]
    unknown = len(named) - len(known) - (isinstance(selection.trials, numbers.Real) and selection.trials not in known)
    # A label that is not found gets its error from the whole frame.
    return frame if unknown or len(named) < 2 else frame[list(dict.fromkeys(known))]


def _starts(collection: Any) -> Array:
    """The first row of each partition, and then the number of rows. Where they are unknown, this takes a pass."""
    if not is_dask(collection):
        return np.array([0, len(collection)])
    if hasattr(collection, "map_partitions"):
        return np.cumsum([0, *collection.map_partitions(len).compute()])
    known = collection.copy().compute_chunk_sizes() if np.isnan(collection.shape[0]) else collection
    return np.cumsum([0, *known.chunks[0]])


def _requests(dask: Any, request: TallyRequest, arrays: list[Any], starts: Array) -> list[TallyRequest]:
    """A request for each partition, with its own rows of the `arrays` among the arguments."""
    parts = {id(array): _cut(dask, array, starts) for array in arrays}

    def own(number: int) -> TallyRequest:
        return request.map(lambda argument: parts[id(argument)][number] if id(argument) in parts else argument)

    return list(map(own, range(len(starts) - 1)))


def _cut(dask: Any, argument: Any, wanted: Array) -> list[Any]:
    """An argument with a value a row, in delayed pieces that have the `wanted` starts."""
    if np.ndim(argument) != 1 or (starts := _starts(argument))[-1] != wanted[-1]:
        raise CountsError(f"Each array must have one value for each of the Dask array's {wanted[-1]} rows.")
    spans = pairwise(wanted.tolist())
    if not is_dask(argument):
        return [dask.delayed(getattr(argument, "iloc", argument)[start:stop], traverse=False) for start, stop in spans]
    # As Series, since an array would lose the name and the type.
    parts = list(map(dask.delayed(pd.Series), argument.to_delayed()))
    pieces = []
    for start, stop in spans:
        first = starts[:-1].searchsorted(start, "right") - 1
        joined = dask.delayed(pd.concat)(parts[first : max(starts.searchsorted(stop), first + 1)])
        pieces.append(joined.iloc[start - starts[first] : stop - starts[first]])
    return pieces
