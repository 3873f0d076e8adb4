"""The picked columns of a table, read in blocks of checked counts without copying the whole.

`Dense` and `Sparse` have the same methods. `parts` gives the rows of each block, and `block` their checked counts,
in an array of their own.
`raw` gives some rows as unchecked floats, (K, rows), and `raw_column` and `raw_totals` a float for every row.
"""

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
_FIRST_ROWS = 32


@dataclass(frozen=True, eq=False)
class _Labelled:
    """What `Dense` and `Sparse` share: the labels by which an error names its place."""

    names: Sequence[Any] | pd.Index  # column labels, or an `Argument` for values that came from outside the table
    index: pd.Index

    def place(self, column: int, row: int) -> str:
        return f"{name_of(self.names[column])}, row {shown(self.index[row])},"

    def check_totals(self, totals: Array, start: int) -> None:
        if (over := totals > MAX_TOTAL).any():
            row = over.argmax()
            raise CountsError(
                f"Row {shown(self.index[start + row])} has a total of {int(totals[row]):,}, which is over the limit "
                "of 2**53. Check that every column holds counts, and name those that do with columns=."
            )


def name_of(name: Any) -> str:
    return f"{name}=" if isinstance(name, Argument) else f"Column {shown(name)}"


@dataclass(frozen=True, eq=False)
class Dense(_Labelled):
    columns: Array | list[Any]  # (K, rows), or one array of any numeric type a column
    with_trials: bool = False  # the second of two columns is the total

    def parts(self, least_rows: int = 1) -> list[slice]:
        width = len(self.columns)
        size = max(_BLOCK_CELLS // width, least_rows, min(_FEWEST_ROWS, 8 * _BLOCK_CELLS // width))
        return slices(len(self.index), size)

    def block(self, rows: slice) -> Block:
        counts = self._counts(rows)
        if self.with_trials:
            totals = counts[1].copy()
            counts[1] -= counts[0]
            if (over := counts[1] < 0).any():
                row = over.argmax()
                raise CountsError(
                    f"{self.place(0, rows.start + row)} holds {counts[0, row]} successes, but there are only "
                    f"{totals[row]} trials. If the second number counts failures, pass it as failures=."
                )
            return Block(2, counts, totals)
        if len(counts) > 512:
            # So many valid counts could wrap round in an integer sum.
            self.check_totals(counts.sum(axis=0, dtype=float), rows.start)
        totals = counts.sum(axis=0)
        self.check_totals(totals, rows.start)
        return Block(len(counts), counts, totals)

    def _counts(self, rows: slice) -> Array:
        """A row whose counts are all missing becomes zeros."""
        raw = self._slab(rows)
        counts = np.empty((len(raw), rows.stop - rows.start), np.int64)
        for target, source in [(counts, raw)] if isinstance(raw, np.ndarray) else zip(counts, raw, strict=True):
            values.copy_as_integers(target, source)
        if values.are_not_counts(counts).any():
            counts[:, np.isnan(raw).all(axis=0)] = 0
            if (bad := values.are_not_counts(counts)).any():
                row, column = np.argwhere(bad.T)[0]
                raise values.not_a_count(raw[column][row], self.place(column, rows.start + row))
        return counts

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
class Sparse(_Labelled):
    matrix: Any  # CSR without duplicate entries

    def parts(self, least_rows: int = 1) -> list[slice]:
        starts, start, parts = self.matrix.indptr, 0, []
        while True:
            stop = int(np.searchsorted(starts, int(starts[start]) + _SPARSE_BLOCK_ENTRIES))
            parts.append(slice(start, start := min(max(stop, start + least_rows), len(self.index))))
            if start == len(self.index):
                return parts

    def block(self, rows: slice) -> Block:
        starts = self.matrix.indptr[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        raw = self.matrix.data[entries]
        category = self.matrix.indices[entries]
        sizes = np.diff(starts)
        row = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
        counts = np.empty(len(raw), np.int64)
        values.copy_as_integers(counts, raw)
        if values.are_not_counts(counts).any():
            blank = np.bincount(row, np.isnan(raw)) == len(self.names)
            counts[blank[row]] = 0
            if (bad := values.are_not_counts(counts)).any():
                entry = bad.argmax()
                raise values.not_a_count(raw[entry], self.place(category[entry], rows.start + row[entry]))
        if counts.sum(dtype=float) > 2**62:
            # An integer sum could wrap round.
            self.check_totals(np.bincount(row, counts), rows.start)
        totals = np.zeros(len(sizes), np.int64)
        np.add.at(totals, row, counts)
        self.check_totals(totals, rows.start)
        if not counts.all():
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


CountStorage = Dense | Sparse


def source_of(
    table: RawTable, positions: Sequence[int], dtypes: Array | None = None, allow_gaps: bool = False
) -> CountStorage:
    """The columns at `positions`. A frame is slow to give its `dtypes`, so a caller that has them passes them on."""
    whole = list(positions) == list(range(len(table.columns)))
    names = table.columns if whole else table.columns[positions]
    if not table.is_frame:
        if table.data.dtype.kind not in "iufb":
            raise CountsError(f"The sparse matrix holds {table.data.dtype} values. Convert it to integers.")
        return Sparse(names, table.index, table.data if whole else table.data[:, positions])

    frame = table.data
    kinds = set((frame.dtypes.to_numpy() if dtypes is None else dtypes)[positions])
    # Gaps that are filled with NaN are missing counts, so a valid table with such columns is not sparse.
    fills = [dtype.fill_value for dtype in kinds if isinstance(dtype, pd.SparseDtype)]
    if fills and pd.notna(fills).all():
        return Sparse(names, table.index, _stored_entries(frame.iloc[:, positions]))
    alike = len(kinds) == 1 and values.is_plain(kinds.pop())
    cheap = whole and (frame.size <= _WHOLE_FRAME_CELLS or not table.labelled)
    if alike and (cheap or (len(positions) > 16 and len(frame) <= 4 * _FEWEST_ROWS)):
        return Dense(names, table.index, (frame if whole else frame.iloc[:, positions]).to_numpy().T)
    columns = [values.numeric(table.uncopied(position), name_of(table.columns[position])) for position in positions]
    source = Dense(names, table.index, columns)
    if fills and not allow_gaps:
        # The first rows name a gap before a whole block is made dense.
        source.block(slice(0, min(_FIRST_ROWS, len(frame))))
    return source


def _stored_entries(frame: pd.DataFrame) -> Any:
    """As CSR. A column that is dense, or whose fill value is not 0, is first made sparse about 0."""
    from scipy.sparse import csc_array

    arrays = []
    for label, column in frame.items():
        array = column.array
        if array.dtype.kind not in "iufb" or getattr(array, "fill_value", None) != 0:
            array = pd.arrays.SparseArray(values.to_numpy(values.numeric(column, name_of(label))), fill_value=0)
        arrays.append(array)
    stored = np.concatenate([array.sp_values for array in arrays])
    rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
    starts = np.cumsum([0, *(array.npoints for array in arrays)])
    return csc_array((stored, rows, starts), shape=frame.shape).tocsr()
