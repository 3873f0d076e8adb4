"""Dask arrays and frames: each partition is tallied on a worker, and the tallies are joined as a tree."""

import numbers
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from polya._blocks import slices
from polya._data.arguments import is_array
from polya._data.counts import TalliedTable, TallyRequest
from polya._data.pieces.chunks import OPENING_ROWS, read_piece, settle_pieces
from polya._data.selection import Selection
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
    data = _needed_columns(data, request) if hasattr(data, "columns") else data.rechunk({1: -1})
    if not hasattr(data, "columns") and any(map(_has_rows, request.row_arguments)):
        data = _with_lengths(data)
    pieces = list(np.ravel(data.to_delayed()))
    requests = _requests(dask, data, request, len(pieces))
    selection = _settle(dask, pieces, requests, request)
    level = [
        dask.delayed(_read)(piece, number, selection, own)
        for number, (piece, own) in enumerate(zip(pieces, requests, strict=True))
    ]
    while len(level) > 1:
        level = [dask.delayed(TalliedTable.join)(level[part]).thinned() for part in slices(len(level), _FAN_IN)]
    return dask.delayed(TalliedTable.finished)(level[0]), len(pieces)


def _settle(dask: Any, pieces: list[Any], requests: list[Any], request: TallyRequest) -> Any:
    """As a delayed value. Unless columns are to be checked, it needs no pass of its own."""
    if request.selection.is_named:
        return dask.delayed(_settled)(pieces[:1], requests[:1], True)
    count = 1
    while (
        selection := dask.delayed(_settled)(pieces[:count], requests[:count], count >= len(pieces)).compute()
    ) is None:
        count *= 8
    return dask.delayed(selection, traverse=False)


def _settled(pieces: list[Any], requests: list[TallyRequest], final: bool) -> Selection | None:
    sizes = [piece.shape[0] for piece in pieces]
    if sum(sizes) < OPENING_ROWS and not final:
        return None
    return settle_pieces(pieces, requests[int(np.argmax(np.array(sizes) > 0))]).without_rows()


def _read(piece: Any, number: int, selection: Selection, request: TallyRequest) -> TalliedTable:
    return read_piece(piece, number, replace(selection, **request.selection.arguments), request)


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


def _has_rows(argument: Any) -> bool:
    return is_dask(argument) or is_array(argument)


def _with_lengths(array: Any) -> Any:
    """An array that was made from a frame takes a pass to find the lengths of its chunks."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _cut(dask: Any, argument: Any, lengths: tuple[int, ...]) -> list[Any]:
    """An argument with a value a row, in delayed pieces of the given lengths."""
    is_series = hasattr(argument, "map_partitions")
    if is_series:
        starts = np.cumsum([0, *argument.map_partitions(len).compute()])
    elif is_dask(argument):
        argument = _with_lengths(argument)
    if ((starts[-1], *argument.shape[1:]) if is_series else np.shape(argument)) != (sum(lengths),):
        raise CountsError(f"Each array must have one value for each of the Dask array's {sum(lengths)} rows.")
    spans = pairwise(np.cumsum([0, *lengths]).tolist())
    if is_series:
        parts = argument.to_delayed()
        return [_rows_of(dask, parts, starts, start, stop) for start, stop in spans]
    if is_dask(argument):
        return list(argument.rechunk((lengths,)).to_delayed())
    return [dask.delayed(getattr(argument, "iloc", argument)[start:stop], traverse=False) for start, stop in spans]


def _rows_of(dask: Any, parts: list[Any], starts: Array, start: int, stop: int) -> Any:
    """From the partitions of a Series, which keeps its name and its type as an array would not."""
    first = min(int(starts.searchsorted(start, "right")), len(parts)) - 1
    joined = dask.delayed(pd.concat)(parts[first : max(int(starts.searchsorted(stop)), first + 1)])
    return joined.iloc[start - int(starts[first]) : stop - int(starts[first])]


def _requests(dask: Any, data: Any, request: TallyRequest, count: int) -> list[Any]:
    """A request for each partition, with its own part of any argument that has a value a row."""
    arrays = [argument for argument in request.row_arguments if _has_rows(argument)]
    if not arrays:
        return [dask.delayed(request, traverse=False)] * count
    if hasattr(data, "columns"):
        raise CountsError("With a Dask frame, name columns by their labels. Add other values to it with assign().")
    parts = {id(array): _cut(dask, array, data.chunks[0]) for array in arrays}

    def own(number: int) -> TallyRequest:
        return request.map(lambda argument: parts[id(argument)][number] if id(argument) in parts else argument)

    return [own(number) for number in range(count)]
