"""One view of what users pass as data: a pandas, Polars or Arrow table, an array, lists or a sparse matrix."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polya._data import arrow
from polya._errors import CountsError
from polya._report import listed, shown


@dataclass(frozen=True, eq=False)
class RawTable:
    """All of the caller's columns, unchecked, whatever held them."""

    data: Any  # a DataFrame, or a SciPy CSR array
    columns: pd.Index
    index: pd.Index
    labelled: bool  # whether the labels are the caller's own
    from_arrow: bool = False  # if so, `data` is Arrow-backed, and a column is converted when it is asked for

    @property
    def is_frame(self) -> bool:
        return isinstance(self.data, pd.DataFrame)

    @property
    def is_numbered(self) -> bool:
        """Whether the rows came with no index, so that `index` only counts them."""
        return not self.labelled or (self.from_arrow and isinstance(self.data.index, pd.RangeIndex))

    def copy(self) -> "RawTable":
        """It shares no memory with the caller's."""
        data = arrow.copied(self.data) if self.is_frame else self.data.copy()
        return replace(self, data=data, index=self.index.copy(deep=True))

    def has(self, label: Any) -> bool:
        # True equals 1, but it names no column 1.
        mistaken = isinstance(label, bool | np.bool_) and self.columns.inferred_type != "boolean"
        return pd.api.types.is_hashable(label) and not mistaken and label in self.columns

    def position(self, label: Any) -> int:
        if not self.has(label):
            raise CountsError(self.unknown(label))
        found = self.columns.get_loc(label)
        if isinstance(found, int | np.integer):
            return int(found)
        matches = np.arange(len(self.columns))[found]
        if len(matches) > 1 and self.columns.is_unique:
            raise CountsError(
                f"{shown(label)} is a heading over {len(matches)} columns. Fit df[{shown(label)}], or name each."
            )
        if len(matches) > 1:
            remedy = "Add a last level that tells them apart" if self.columns.nlevels > 1 else "Rename them"
            raise CountsError(f"{len(matches)} columns have the label {shown(label)}. {remedy}, or add them together.")
        return int(matches[0])

    def positions(self, labels: Iterable[Any]) -> list[int]:
        if self.columns.is_unique and self.columns.equals(labels):
            return list(range(len(self.columns)))
        return list(map(self.position, labels))

    def column(self, position: int) -> pd.Series:
        column = self.uncopied(position)
        return arrow.converted(column) if self.from_arrow else column

    def uncopied(self, position: int) -> pd.Series:
        """`column`, but Arrow's numbers stay in their chunks, to be read in blocks."""
        if not self.is_frame:
            return pd.Series(self.data[:, [position]].toarray()[:, 0])
        column = self.data.iloc[:, position]
        if self.from_arrow:
            column = pd.Series(column.array, self.index, name=column.name, copy=False)
        return arrow.readable(column, self.from_arrow)

    def unknown(self, label: Any) -> str:
        if not pd.api.types.is_hashable(label):
            return f"A column is named by its label, not by a {type(label).__name__}."
        message = f"There is no column {shown(label)}."
        if not self.labelled:
            return f"{message} The columns of an array are numbered, here 0 to {len(self.columns) - 1}."
        spellings = {str(name).strip().lower(): name for name in self.columns[:10_000]}
        close = difflib.get_close_matches(str(label).strip().lower(), spellings, 1, 0.75)
        guess = f" Did you mean {shown(spellings[close[0]])}?" if close else ""
        return f"{message}{guess} The columns are {listed(self.columns)}."


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_sparse(data: Any) -> bool:
    # Nobody can hold a sparse matrix without having imported its module, which is slow to import.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def as_table(data: Any) -> RawTable:
    if isinstance(data, RawTable):
        return data
    if isinstance(data, pd.DataFrame):
        return RawTable(data, data.columns, data.index.view(), True)
    if is_sparse(data):
        _require_two_axes(data)
        matrix = _canonical(data)
        return RawTable(matrix, pd.RangeIndex(data.shape[1]), pd.RangeIndex(data.shape[0]), False)
    if isinstance(data, Iterator) or is_dask(data):
        raise TypeError(
            "Only fit, fit_by and fit_tree take chunks, and only they and regress_features take Dask data. "
            "Pass one chunk at a time, or the whole table."
        )
    if arrow.is_arrow_table(data):
        frame = arrow.frame_of(data)
        return RawTable(frame, frame.columns, frame.index, True, from_arrow=True)
    if not (isinstance(data, np.ndarray | list | tuple | pd.Series) or arrow.is_arrow_column(data)):
        raise TypeError(_not_a_table(type(data).__name__))
    if isinstance(data, list) and data and (isinstance(data[0], pd.DataFrame) or arrow.is_arrow_table(data[0])):
        raise CountsError("A list is read as rows. Join the frames into one, or pass iter(frames) to fit.")
    values = _as_array(data)
    if values.dtype.names:
        return as_table(pd.DataFrame(values))
    _require_two_axes(values)
    frame = pd.DataFrame(values, copy=False)
    return RawTable(frame, frame.columns, frame.index, False)


def as_frame(data: Any, name: str = "data") -> RawTable:
    """For a formula."""
    if isinstance(data, pd.Series | dict) or not (table := as_table(data)).labelled:
        raise TypeError(f"{name} must be a DataFrame, in which the formula can find the covariates by name.")
    return table


def _not_a_table(kind: str) -> str:
    if kind.endswith(("GroupBy", "Resampler")):
        remedy = "For a fit of each group, pass the table itself to polya.fit_by, with the keys as by=."
    elif kind == "LazyFrame":
        remedy = "Call its collect() first, or pass its collect_batches() to fit or fit_by."
    else:
        remedy = "Read or convert the data with pandas first."
    return f"Expected a pandas, Polars or Arrow table, an array, lists or a SciPy sparse array, not {kind}. {remedy}"


def _as_array(data: Any) -> np.ndarray:
    if isinstance(data, np.ndarray):
        return data
    try:
        values = np.asarray(data)
    except ValueError:
        raise CountsError("The rows differ in length. Give each row one count for every category.") from None
    # One stray string would turn every number into text.
    return np.asarray(data, object) if values.dtype.kind in "SU" else values


def _require_two_axes(values: Any) -> None:
    if values.ndim != 2:
        raise CountsError(
            f"Expected a table of rows by categories, but the data have shape {values.shape}. For one row, write "
            "[[3, 1, 4]]. For a column of successes, pass a frame with successes= and trials=."
        )


def _canonical(data: Any) -> Any:
    """CSR with duplicate entries added together, in a type wide enough for their sum."""
    from scipy import sparse

    if data.format in ("csr", "csc"):
        # A new wrapper, so that the check leaves no mark on the caller's object.
        data = type(data)((data.data, data.indices, data.indptr), shape=data.shape)
        if data.has_canonical_format:
            return sparse.csr_array(data)
    entries = data.tocoo()
    values = entries.data.astype(np.result_type(entries.dtype, np.int64))
    if values.dtype.kind == "i" and values.max(initial=0) > 2**31:
        # A sum of duplicates must not wrap round. Counts that floats would round are refused later.
        values = values.astype(float)
    return sparse.csr_array((values, (entries.row, entries.col)), shape=data.shape)
