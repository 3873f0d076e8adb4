"""One view of what users pass as data: a frame, an array, nested lists or a sparse matrix."""

import difflib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polya._errors import CountsError
from polya._report import listed, shown


@dataclass(frozen=True, eq=False)
class RawTable:
    """All of the caller's columns, unchecked, whatever held them."""

    data: Any  # a DataFrame, or a SciPy CSR array
    columns: pd.Index
    index: pd.Index
    labelled: bool  # whether the labels are the caller's own

    @property
    def is_frame(self) -> bool:
        return isinstance(self.data, pd.DataFrame)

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
            raise CountsError(
                f"{len(matches)} columns have the label {shown(label)}. Rename them, or add them together."
            )
        return int(matches[0])

    def positions(self, labels: pd.Index) -> list[int]:
        if self.columns.is_unique and labels.equals(self.columns):
            return list(range(len(labels)))
        return [self.position(label) for label in labels]

    def column(self, position: int) -> pd.Series:
        if self.is_frame:
            return self.data.iloc[:, position]
        return pd.Series(self.data[:, [position]].toarray()[:, 0])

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


def as_table(data: Any) -> RawTable:
    if isinstance(data, RawTable):
        return data
    if isinstance(data, pd.DataFrame):
        return RawTable(data, data.columns, data.index.view(), True)
    # Nobody can hold a sparse matrix without having imported its module, which is slow to import.
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(data):
        _require_two_axes(data)
        matrix = _canonical(sparse, data)
        return RawTable(matrix, pd.RangeIndex(data.shape[1]), pd.RangeIndex(data.shape[0]), False)
    if isinstance(data, Iterator) or is_dask(data):
        raise TypeError("Only fit and fit_by take chunks and Dask data. Pass one chunk at a time, or the whole table.")
    if not isinstance(data, np.ndarray | list | tuple | pd.Series):
        raise TypeError(
            f"Expected a DataFrame, an array, nested lists or a SciPy sparse array, not {type(data).__name__}. "
            "Read or convert the data with pandas first."
        )
    if isinstance(data, list) and data and isinstance(data[0], pd.DataFrame):
        raise CountsError("A list is read as rows. Join the frames with pd.concat, or pass iter(frames) to fit.")
    values = _as_array(data)
    if values.dtype.names:
        return as_table(pd.DataFrame(values))
    _require_two_axes(values)
    frame = pd.DataFrame(values, copy=False)
    return RawTable(frame, frame.columns, frame.index, False)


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


def _canonical(sparse: Any, data: Any) -> Any:
    """CSR with duplicate entries added together, in a type wide enough for their sum."""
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
