"""Labels of categories and rows: taking them from arguments, and putting them on results."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from polya._data import arrow
from polya._numerics.types import Array
from polya._report import listed

# Results are labelled where the arguments were: one value a row, or one for each category of each row.
RowValues: TypeAlias = float | np.ndarray | pd.Series
CategoryValues: TypeAlias = np.ndarray | pd.Series | pd.DataFrame


class Labels(NamedTuple):
    categories: pd.Index | None = None
    rows: pd.Index | None = None

    def position(self, category: Hashable, width: int) -> int:
        """Where a category is: by label if there are labels, and else by number."""
        known = list(range(width) if self.categories is None else self.categories)
        if category not in known:
            raise ValueError(f"There is no category {category!r}. Choose from [{listed(known)}].")
        return known.index(category)

    def with_rows(self, name: str, rows: pd.Index | None) -> "Labels":
        """Take on an argument's row labels, which must be any that are already there."""
        if rows is None:
            return self
        if self.rows is not None and not self.rows.equals(rows):
            raise ValueError(
                f"The index of {name}, [{listed(rows)}], differs from the other arguments', "
                f"[{listed(self.rows)}]. Reindex it, or pass an array to go by position."
            )
        return Labels(self.categories, rows)

    def with_rows_of(self, **arguments: Any) -> "Labels":
        """The same for arguments that hold one value a row."""
        labels = self
        for name, values in arguments.items():
            if isinstance(values, pd.Series):
                labels = labels.with_rows(name, values.index)
        return labels

    def match(self, name: str, counts: Any) -> tuple[Any, "Labels"]:
        """Counts in the order of the categories, and the labels of a result."""
        values, own = split(name, counts)
        if self.categories is not None and own.categories is not None:
            values = _reorder(name, values, own.categories, self.categories)
        return values, self.with_rows(name, own.rows)

    def by_row(self, values: Array) -> Any:
        """Label an array (rows,)."""
        if self.rows is not None and values.shape == self.rows.shape:
            return pd.Series(values, index=self.rows, copy=False)
        return values[()]

    def by_category(self, values: Array) -> Any:
        """Label an array (K,) or (rows, K). One with more axes stays as it is."""
        rows = self.rows if self.rows is not None and values.shape[:-1] == self.rows.shape else None
        if values.ndim > 2 or (self.categories is None and rows is None):
            return values
        if values.ndim == 1:
            return pd.Series(values, index=self.categories, copy=False)
        return pd.DataFrame(values, index=rows, columns=self.categories, copy=False)


_NONE = Labels()


def split(name: str, values: Any) -> tuple[Any, Labels]:
    """The bare values of an argument whose last axis is categories, and its labels."""
    if isinstance(values, np.ndarray | list):
        return values, _NONE
    if arrow.is_arrow_table(values):
        values = arrow.frame_of(values)
    if isinstance(values, Mapping):
        values = pd.Series(list(values.values()), index=pd.Index(list(values), tupleize_cols=False))
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values, _NONE
    labels = Labels(values.index) if values.ndim == 1 else Labels(values.columns, values.index)
    categories = values.axes[-1]
    if categories.has_duplicates:
        raise ValueError(f"{name} has the label {categories[categories.duplicated()][0]!r} twice. Rename one.")
    return _bare(values), labels


def _bare(values: pd.Series | pd.DataFrame) -> Array:
    if values.ndim == 1 or not values.size or all(isinstance(dtype, np.dtype) for dtype in values.dtypes):
        return values.to_numpy()
    # As a whole, a nullable or Arrow frame would turn into Python objects.
    return np.array([column.to_numpy() for _, column in values.items()]).T


def _reorder(name: str, values: Array, given: pd.Index, wanted: pd.Index) -> Array:
    if given.equals(wanted):
        return values
    order = given.get_indexer(wanted)
    if len(given) != len(wanted) or (order < 0).any():
        raise ValueError(
            f"{name} must have the categories [{listed(wanted)}]; got [{listed(given)}]. "
            "Select or rename them, or pass an array to go by position."
        )
    return values[..., order]
