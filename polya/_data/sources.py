"""The picked columns of a table, read in blocks of checked counts without copying the whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from polya._aliases import Argument
from polya._blocks import slices
from polya._data import values
from polya._data.tables import RawTable
from polya._data.values import MAX_TOTAL
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._report import shown
from polya._tallies.block import Block

_BLOCK_CELLS = 2**19
_SPARSE_BLOCK_ENTRIES = 2**23
# Taking a frame whole may copy it, and taking it by columns costs a little for each.
_WHOLE_FRAME_CELLS = 2**18
_FEWEST_ROWS = 2048


@dataclass(frozen=True, eq=False)
class CountStorage:
    """The storage behind `Counts`, dense or sparse.

    `names` are column labels, or an `Argument` for values that came from outside the table.
    """

    names: Sequence[Any] | pd.Index
    index: pd.Index

    def parts(self, least_rows: int = 1) -> list[slice]:
        """The rows of each block."""
        raise NotImplementedError

    def block(self, rows: slice) -> Block:
        """It may be a view of the caller's data."""
        raise NotImplementedError

    def raw(self, rows: slice) -> Array:
        """Unchecked floats, (K, rows)."""
        raise NotImplementedError

    def raw_column(self, column: int) -> Array:
        raise NotImplementedError

    def raw_totals(self) -> Array:
        raise NotImplementedError

    def place(self, column: int, row: int) -> str:
        return f"{name_of(self.names[column])}, row {shown(self.index[row])},"

    def check_totals(self, totals: Array, start: int) -> None:
        if totals.max(initial=0) > MAX_TOTAL:
            row = int((totals > MAX_TOTAL).argmax())
            raise CountsError(
                f"Row {shown(self.index[start + row])} has a total of {int(totals[row]):,}, which is over the limit "
                "of 2**53. Check that every column holds counts, and name those that do with columns=."
            )


def name_of(name: Any) -> str:
    return f"{name}=" if isinstance(name, Argument) else f"Column {shown(name)}"


@dataclass(frozen=True, eq=False)
class Dense(CountStorage):
    columns: Array | list[Any]  # (K, rows), or one array of any numeric type a column
    with_trials: bool = False  # the second of two columns is the total

    def parts(self, least_rows: int = 1) -> list[slice]:
        width = len(self.columns)
        size = max(_BLOCK_CELLS // width, least_rows, min(_FEWEST_ROWS, 8 * _BLOCK_CELLS // width))
        return slices(len(self.index), size)

    def block(self, rows: slice) -> Block:
        scratch = np.empty((len(self.columns) + 1, rows.stop - rows.start), np.int64)
        counts = values.whole_numbers(self._slab(rows), scratch[:-1], lambda k, row: self.place(k, rows.start + row))
        totals = scratch[-1]
        if self.with_trials:
            totals[:] = counts[1]
            counts[1] -= counts[0]
            if counts[1].min(initial=0) < 0:
                row = int((counts[1] < 0).argmax())
                raise CountsError(
                    f"{self.place(0, rows.start + row)} holds {counts[0, row]} successes, but there are only "
                    f"{totals[row]} trials. If the second number counts failures, pass it as failures=."
                )
            return Block(2, counts, totals)
        if len(counts) > 512:
            # So many valid counts could wrap round in an integer sum.
            self.check_totals(counts.sum(axis=0, dtype=float), rows.start)
        np.add.reduce(counts, out=totals)
        self.check_totals(totals, rows.start)
        return Block(len(counts), counts, totals)

    def _slab(self, rows: slice) -> Array | list[Array]:
        if isinstance(self.columns, np.ndarray):
            return self.columns[:, rows]
        return [values.to_numpy(column[rows]) for column in self.columns]

    def raw(self, rows: slice) -> Array:
        return np.array(self._slab(rows), float)

    def raw_column(self, column: int) -> Array:
        return values.to_numpy(self.columns[column]).astype(float)

    def raw_totals(self) -> Array:
        return sum(map(self.raw_column, range(len(self.columns))), np.zeros(len(self.index)))


@dataclass(frozen=True, eq=False)
class Sparse(CountStorage):
    matrix: Any  # CSR without duplicate entries

    def parts(self, least_rows: int = 1) -> list[slice]:
        starts, start, parts = self.matrix.indptr, 0, []
        while True:
            stop = int(np.searchsorted(starts, int(starts[start]) + _SPARSE_BLOCK_ENTRIES))
            parts.append(slice(start, start := min(max(stop, start + least_rows), len(self.index))))
            if start == len(self.index):
                return parts

    def block(self, rows: slice) -> Block:
        start, stop = rows.start, rows.stop
        starts = self.matrix.indptr[start : stop + 1]
        raw, category = (part[starts[0] : starts[-1]] for part in (self.matrix.data, self.matrix.indices))
        starts = starts - starts[0]
        sizes = np.diff(starts)
        row = np.repeat(np.arange(stop - start, dtype=np.int32), sizes)
        counts = raw if raw.dtype == np.int64 else np.empty(len(raw), np.int64)
        exact = counts is raw or values.copy_as_integers(counts, raw)
        least, most = int(counts.min(initial=1)), int(counts.max(initial=0))
        if not (exact and least >= 0 and most <= MAX_TOTAL):
            blank = np.bincount(row, np.isnan(raw), len(sizes)) == len(self.names)
            raw = np.where(blank[row], 0, raw)
            bad = values.are_not_counts(raw)
            if bad.any():
                entry = int(bad.argmax())
                raise values.not_a_count(raw[entry], self.place(category[entry], start + row[entry]))
            counts, least, most = raw.astype(np.int64), 0, MAX_TOTAL
        if most * len(self.names) > 2**62:
            self.check_totals(np.bincount(row, counts), start)
        totals = np.zeros(len(sizes), np.int64)
        totals[sizes > 0] = np.add.reduceat(counts, starts[:-1][sizes > 0])
        self.check_totals(totals, start)
        if not least:
            stored = counts > 0
            counts, row, category = counts[stored], row[stored], category[stored]
        return Block(len(self.names), counts, totals, row, category)

    @cached_property
    def _by_column(self) -> Any:
        return self.matrix.tocsc()

    def raw(self, rows: slice) -> Array:
        return self.matrix[rows].toarray().T.astype(float)

    def raw_column(self, column: int) -> Array:
        return self._by_column[:, [column]].toarray()[:, 0].astype(float)

    def raw_totals(self) -> Array:
        return self.matrix @ np.ones(len(self.names))


def source_of(table: RawTable, positions: Sequence[int], dtypes: Array | None = None) -> CountStorage:
    """The columns at `positions`. `dtypes` are the frame's, where the caller has them already."""
    whole = positions == (every := range(len(table.columns))) or positions == list(every)
    names = table.columns if whole else table.columns[positions]
    if not table.is_frame:
        if table.data.dtype.kind not in "iufb":
            raise CountsError(f"The sparse matrix holds {table.data.dtype} values. Convert it to integers.")
        return Sparse(names, table.index, table.data if whole else table.data[:, positions])

    frame = table.data
    dtypes = frame.dtypes.to_numpy() if dtypes is None else dtypes
    kinds = set(dtypes if whole else dtypes[positions])
    if any(isinstance(dtype, pd.SparseDtype) for dtype in kinds):
        return _from_sparse_columns(CountStorage(names, table.index), frame if whole else frame.iloc[:, positions])
    alike = len(kinds) == 1 and isinstance(dtype := kinds.pop(), np.dtype) and dtype.kind in "iufb"
    cheap = whole and (frame.size <= _WHOLE_FRAME_CELLS or not table.labelled)
    if alike and (cheap or (len(positions) > 16 and len(frame) <= 4 * _FEWEST_ROWS)):
        return Dense(names, table.index, (frame if whole else frame.iloc[:, positions]).to_numpy().T)
    columns = [values.numeric(table.uncopied(position), name_of(table.columns[position])) for position in positions]
    return Dense(names, table.index, columns)


def _from_sparse_columns(source: CountStorage, frame: pd.DataFrame) -> Sparse:
    """Gather the stored entries. Only a fill value of 0 stands for zeros, and NaN stands for missing counts."""
    from scipy.sparse import csc_array

    rows, stored, fills_missing = [], [], []
    for position, (label, column) in enumerate(frame.items()):
        array = column.array
        is_sparse = isinstance(array, pd.arrays.SparseArray) and array.dtype.kind in "iufb"
        if is_sparse and (pd.isna(array.fill_value) or array.fill_value == 0):
            rows.append(array.sp_index.indices)
            stored.append(array.sp_values)
            if pd.isna(array.fill_value):
                fills_missing.append(position)
        else:
            dense = values.to_numpy(array.to_dense() if is_sparse else values.numeric(column, name_of(label)))
            rows.append(np.flatnonzero(dense))
            stored.append(dense[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    matrix = csc_array((np.concatenate(stored), np.concatenate(rows), starts), shape=frame.shape).tocsr()
    if fills_missing:
        _clear_blank_rows(source, matrix, fills_missing)
    return Sparse(source.names, source.index, matrix)


def _clear_blank_rows(source: CountStorage, matrix: Any, fills_missing: list[int]) -> None:
    """Columns that fill with NaN may have gaps only in rows where every count is missing."""
    rows, width = matrix.shape
    row = np.repeat(np.arange(rows), np.diff(matrix.indptr))
    unfilled = np.isin(matrix.indices, fills_missing)
    missing = len(fills_missing) + np.bincount(row, np.isnan(matrix.data).astype(int) - unfilled, rows)
    gaps = (missing > 0) & (missing < width)
    if gaps.any():
        first = int(gaps.argmax())
        entries = row == first
        absent = np.isin(np.arange(width), fills_missing)
        absent[matrix.indices[entries]] = np.isnan(matrix.data[entries])
        raise CountsError(
            f"{source.place(int(absent.argmax()), first)} is missing: the sparse columns have NaN as their fill "
            "value, not 0. If missing means none, use fillna(0)."
        )
    matrix.data[missing[row] == width] = 0
