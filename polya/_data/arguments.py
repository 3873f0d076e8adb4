"""Arguments that give one value a row: a column label, an array by position, or a Series by index."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from polya._data import arrow, values
from polya._data.sources import Argument, CountStorage, name_of
from polya._data.tables import RawTable, is_dask
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._report import shown

# Far beyond any real weight, and near enough to 1 that squares of their ratios are still floats.
_WEIGHT_LIMIT = 1e50
_FEWEST_EQUAL_ROWS = 5
WEIGHTS_ARE_TOTALS = (
    "weights= holds each row's total, as R's glm takes it. Here a weight says how many times its row occurs, and the "
    "totals are allowed for already, so they would count twice. Drop weights=."
)


def is_array(argument: Any) -> bool:
    return isinstance(argument, list | range | pd.Series | pd.Index | pd.api.extensions.ExtensionArray) or (
        argument.ndim > 0 if isinstance(argument, np.ndarray) else arrow.is_arrow_column(argument)
    )


def keys_in(table: RawTable, argument: Any, keyword: str) -> list[Any]:
    """A list holds several keys. In a wide table, the rows' own labels could pass for those of columns."""
    if not isinstance(argument, list):
        return [argument]
    most = len(table.columns) + table.index.nlevels
    labels = [key for key in argument[:most] if pd.api.types.is_scalar(key)]
    known = any(table.has(label) or label in table.index.names for label in labels)
    numbered = len(labels) > 2 and all(isinstance(label, int | np.integer) for label in labels)
    by_row = len(labels) == len(table.index) > 1 and (numbered or not known)
    if len(argument) > most or len(set(labels)) < len(labels) or by_row:
        raise CountsError(
            f"A list in {keyword}= holds column labels, each once. For one label a row, pass np.array({keyword})."
        )
    return argument


def columns_used(table: RawTable, arguments: dict[str, Any]) -> list[Any]:
    """The columns that the arguments name, or are: with `weights=df["w"]`, the column "w" is no category."""
    used = []
    for keyword, argument in _each(table, arguments):
        if is_array(argument):
            used += _own_column(table, argument, keyword)
        elif table.has(argument):
            used.append(argument)
    return used


def other_columns(table: RawTable, counts: pd.Index, **arguments: Any) -> Iterator[tuple[Any, str]]:
    """The label and the content of each column that is neither among the `counts` nor used by an argument."""
    used = columns_used(table, arguments)
    for position in np.flatnonzero(~table.columns.isin(counts)).tolist():
        if (label := table.columns[position]) not in used:
            yield label, values.content(table.uncopied(position))


def check_not_counts(table: RawTable, arguments: dict[str, Any], source: CountStorage) -> None:
    """Values taken from a column, as by `df["w"].to_numpy()`, would leave that column among the categories."""
    for keyword, argument in _each(table, arguments):
        if not is_array(argument):
            continue
        name, column = name_given(argument), _uncopied(table, argument, keyword)[1]
        found = [k for k, label in enumerate(source.names) if name is not None and label == name]
        if not found and len(column) >= _FEWEST_EQUAL_ROWS and getattr(column.dtype, "kind", "") in ("i", "u", "f"):
            own = values.to_numpy(column.array)
            suspects = np.flatnonzero(_equal(source.raw(slice(0, 32)), own[:32]).all(axis=1)).tolist()
            found = [k for k in suspects if _equal(source.raw_column(k), own).all()]
        if found:
            label = shown(source.names[found[0]])
            raise CountsError(
                f"{keyword}= seems to come from column {label}, which would also be taken for a category. "
                f"Name the counts with columns=, or pass {keyword}={label} if you mean that column as it is."
            )


def per_row(table: RawTable, argument: Any, keyword: str) -> tuple[Any, pd.Series]:
    """The argument's name for messages, and its values in the order of the table's rows."""
    name, column = _uncopied(table, argument, keyword)
    from_arrow = arrow.is_arrow_column(argument) if isinstance(name, Argument) else table.from_arrow
    return name, arrow.converted(column) if from_arrow else column


def name_given(argument: Any) -> Any:
    """The name that an array of the caller's bears, if any."""
    return arrow.name_of(argument) if arrow.is_arrow_column(argument) else getattr(argument, "name", None)


def _uncopied(table: RawTable, argument: Any, keyword: str) -> tuple[Any, pd.Series]:
    """`per_row`, but Arrow's numbers stay in their chunks."""
    argument = _unwrapped(table, argument)
    if is_dask(argument):
        raise CountsError(f"{keyword}= is a Dask collection, but the table is not. Call its compute() first.")
    if not is_array(argument):
        if not table.has(argument) and (isinstance(argument, tuple | Iterator) or not isinstance(argument, Hashable)):
            raise CountsError(
                f"{keyword}= takes a column label, an array or a Series, not a {type(argument).__name__}."
            )
        return argument, table.uncopied(table.position(argument))
    if isinstance(argument, pd.Series) and table.labelled:
        return Argument(keyword), arrow.readable(_aligned(argument, table, keyword))
    if arrow.is_arrow_column(argument):
        argument = arrow.readable(arrow.series_of(argument), from_arrow=True)
    shape = np.shape(np.asarray(argument, object) if isinstance(argument, list) else argument)
    if shape != table.index.shape:
        raise CountsError(
            f"{keyword}= has shape {shape}, but the table has {len(table.index):,} rows. "
            "Give one value a row, or the label of one column."
        )
    argument = argument.array if isinstance(argument, pd.Series) else argument
    return Argument(keyword), arrow.readable(pd.Series(argument, index=table.index, copy=False))


def numbers_per_row(table: RawTable, argument: Any, keyword: str) -> tuple[Any, Any]:
    name, column = _uncopied(table, argument, keyword)
    return name, values.numeric(column, name_of(name))


def checked_weights(given: Any, totals: Array, name: Any, index: pd.Index) -> Array:
    """A row without counts needs no weight."""
    weights = values.to_numpy(given).astype(float)
    weights[np.isnan(weights) & (totals == 0)] = 0
    bad = ~((weights == 0) | ((weights >= 1 / _WEIGHT_LIMIT) & (weights <= _WEIGHT_LIMIT)))
    if bad.any():
        row = int(bad.argmax())
        limit = (
            f" Other than 0, it must be from {1 / _WEIGHT_LIMIT:g} to {_WEIGHT_LIMIT:g}." if weights[row] > 0 else ""
        )
        raise CountsError(
            f"{name_of(name)}, row {shown(index[row])}, holds the weight {shown(weights[row])}. A weight "
            f"says how many times its row occurs: a finite number, zero or more.{limit} Correct it, or drop the row."
        )
    if len(weights) >= _FEWEST_EQUAL_ROWS and np.array_equal(weights, totals) and np.ptp(totals) > 1:
        raise CountsError(WEIGHTS_ARE_TOTALS)
    return weights


def _aligned(series: pd.Series, table: RawTable, keyword: str) -> pd.Series:
    index = table.index
    if series.index.equals(index):
        return series
    remedy = f"To go by position, pass {keyword}=series.to_numpy()."
    if table.is_numbered and not series.index.equals(pd.RangeIndex(len(series))):
        raise CountsError(f"{keyword}= is a Series, which aligns by index, but the table has no index. {remedy}")
    if not series.index.is_unique:
        raise CountsError(f"{keyword}= cannot be aligned with the table, because its index has duplicates. {remedy}")
    found = series.index.get_indexer(index) if series.index.nlevels == index.nlevels else np.full(len(index), -1)
    if (found < 0).any():
        raise CountsError(
            f"{keyword}= is a Series, which aligns by index, and it has no row {shown(index[found.argmin()])}. {remedy}"
        )
    return series.iloc[found]


def _unwrapped(table: RawTable, argument: Any) -> Any:
    """A list of one label is that label."""
    is_single = isinstance(argument, list) and len(argument) == 1
    return argument[0] if is_single and table.labelled and table.has(argument[0]) else argument


def _each(table: RawTable, arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Keys come as lists of several. Weights take one column, so a longer list is their values."""
    for keyword, argument in arguments.items():
        parts = [_unwrapped(table, argument)] if keyword == "weights" else keys_in(table, argument, keyword)
        yield from ((keyword, part) for part in parts if part is not None)


def _own_column(table: RawTable, series: Any, keyword: str) -> list[Any]:
    """The label of the column that a named series is, if it is one."""
    name = name_given(series)
    is_series = isinstance(series, pd.Series) or arrow.is_arrow_column(series)
    if not (is_series and table.labelled and table.has(name) and isinstance(table.columns.get_loc(name), int)):
        return []
    given, own = per_row(table, series, keyword)[1], table.column(table.position(name))
    return [name] if pd.Series(np.asarray(given)).equals(pd.Series(np.asarray(own))) else []


def _equal(left: Array, right: Array) -> Array:
    return (left == right) | (np.isnan(left) & np.isnan(right))
