"""A frame's columns as covariates, in types that a formula reads rightly."""

from typing import Any

import numpy as np
import pandas as pd

from polya._data import values
from polya._data.tables import RawTable
from polya._numerics.types import Array
from polya._report import listed, shown


def covariate(table: RawTable, name: str, rows: Array | slice, as_labels: bool, fitted: pd.Series | None) -> pd.Series:
    """`as_labels` says that the formula declares it a factor. New rows are read like the `fitted` ones."""
    if not table.has(name):
        raise ValueError(f"A covariate is missing. {table.unknown(name)}")
    column = table.column(table.position(name)).iloc[rows]
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"The covariate {name!r} is missing in row {shown(column.index[missing.argmax()])}. "
            f"Fill it in, or drop such rows with dropna(subset=[{name!r}])."
        )
    if fitted is not None and is_factor(fitted):
        return _like_factor(column.astype(object), name, fitted.dtype).reset_index(drop=True)
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.CategoricalDtype):
        if fitted is None:
            return column.cat.remove_unused_categories()
        column = column.astype(object)
    column = _by_content(column, name, as_labels)
    if fitted is not None and is_factor(column):
        raise ValueError(f"The covariate {name!r} held numbers in the fit, but holds {shown(column.iloc[0])} here.")
    return column


def require_seen(name: str, codes: Array, levels: Any, known: Any, index: pd.Index) -> None:
    """Raise for the first row whose level is not `known`. `codes` and `levels` are from `pd.factorize`."""
    # True equals 1, but as levels they differ.
    keys = {(level, isinstance(level, bool | np.bool_)) for level in known}
    for code, level in enumerate(levels):
        if (level, isinstance(level, bool | np.bool_)) not in keys:
            raise ValueError(
                f"{name} has the level {shown(level)} in row {shown(index[(codes == code).argmax()])}, "
                f"which the fit never saw. Its levels are {listed(known)}."
            )


def is_factor(column: pd.Series) -> bool:
    return column.dtype.kind == "O"


def _like_factor(column: pd.Series, name: str, dtype: Any) -> pd.Series:
    """A categorical keeps its order and its codes."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return column
    codes, levels = pd.factorize(column)
    require_seen(name, codes, levels, dtype.categories, column.index)
    return column.astype(dtype)


def _by_content(column: pd.Series, name: str, as_labels: bool) -> pd.Series:
    content = values.content(column) if len(column) else values.NUMBERS
    if content == values.NUMBERS:
        numbers = values.to_numpy(values.numeric(column, name))
        # Integers would overflow in a formula's arithmetic, so they stay only as the names of levels.
        whole = as_labels and (numbers.dtype.kind in "iu" or pd.api.types.infer_dtype(column) == "integer")
        return pd.Series(numbers.astype(np.int64 if whole else float, copy=False), copy=False)
    if content == values.NUMBERS_AS_TEXT and not as_labels:
        raise ValueError(
            f"The covariate {name!r} is text that holds mostly numbers. Convert it with pd.to_numeric if it is a "
            f"quantity, or write C({name}) if its values are labels."
        )
    if isinstance(column.dtype, pd.PeriodDtype) and not as_labels:
        return column.dt.to_timestamp()
    if content == "dates":
        return pd.to_datetime(column) if is_factor(column) and not as_labels else column
    return column.astype(bool if content == "true or false" else object)
