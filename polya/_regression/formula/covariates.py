"""A frame's columns as covariates, in types that a formula reads rightly."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._data import arrow, values
from polya._data.spelling import check_single
from polya._data.tables import RawTable
from polya._numerics.types import Array
from polya._report import listed, shown


class Kind(NamedTuple):
    """What a covariate was in the fit, so that new rows are read alike."""

    is_factor: bool
    categories: list[Any] | None  # of a categorical, which keeps its order and its codes
    ordered: bool

    @classmethod
    def of(cls, column: pd.Series) -> "Kind":
        if isinstance(column.dtype, pd.CategoricalDtype):
            return cls(True, list(column.cat.categories), bool(column.cat.ordered))
        return cls(_is_factor(column), None, False)


def has_covariate(table: RawTable, name: str) -> bool:
    return table.has(name) or name in table.index.names


def covariate(table: RawTable, name: str, rows: Array | slice, as_labels: bool, fitted: Kind | None) -> pd.Series:
    """A column or a level of the index. `as_labels` says that the formula declares it a factor."""
    if table.has(name):
        column = table.column(table.position(name))
    elif name in table.index.names:
        column = arrow.readable(pd.Series(table.index.get_level_values(name), table.index))
    else:
        raise ValueError(f"A covariate is missing. {table.unknown(name)}")
    column = column.iloc[rows]
    check_single(column, f"The covariate {name!r}")
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"The covariate {name!r} is missing in row {shown(column.index[missing.argmax()])}. "
            f"Fill it in, or drop such rows with dropna(subset=[{name!r}])."
        )
    index, column = column.index, column.reset_index(drop=True)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if fitted is None:
        return column.cat.remove_unused_categories() if is_categorical else _by_content(column, name, as_labels)
    if fitted.categories is not None:
        codes, levels = pd.factorize(column)
        codes = codes_among(name, codes, levels, fitted.categories, index)
        return categorical(codes, fitted.categories, fitted.ordered)
    if fitted.is_factor:
        return column.astype(object)
    column = _by_content(column.astype(object) if is_categorical else column, name, as_labels)
    if _is_factor(column):
        raise ValueError(f"The covariate {name!r} held numbers in the fit, but holds {shown(column.iloc[0])} here.")
    return column


def codes_among(name: str, codes: Array, levels: Any, known: list[Any], index: pd.Index) -> Array:
    """Each row's position among the `known` levels. `codes` and `levels` are from `pd.factorize`."""
    # True equals 1, but as levels they differ.
    places = {(level, isinstance(level, bool | np.bool_)): place for place, level in enumerate(known)}
    found = np.array([places.get((level, isinstance(level, bool | np.bool_)), -1) for level in levels], np.intp)[codes]
    if (found < 0).any():
        raise ValueError(
            f"{name} has the level {shown(levels[codes[found.argmin()]])} in row {shown(index[found.argmin()])}, "
            f"which the fit never saw. Its levels are {listed(known)}."
        )
    return found


def categorical(codes: Array, levels: list[Any], ordered: bool = False) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels, tupleize_cols=False), ordered))


def _is_factor(column: pd.Series) -> bool:
    return column.dtype.kind == "O"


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
        return pd.to_datetime(column) if _is_factor(column) and not as_labels else column
    return column.astype(bool if content == "true or false" else object)
