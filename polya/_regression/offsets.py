"""Offsets: known amounts that are added to the log of a category's proportion, before the row is scaled to sum to 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from polya._data import values
from polya._data.arguments import is_array, numbers_per_row
from polya._data.tables import RawTable
from polya._distributions.labels import Labels
from polya._numerics.types import Array
from polya._report import shown


def by_position(offset: Any, categories: pd.Index) -> dict[int, Any]:
    """The caller's argument, as a label or an array for each category that has one."""
    if isinstance(offset, Mapping):
        return {Labels(categories).position(name, len(categories)): value for name, value in offset.items()}
    if offset is not None and len(categories) > 2:
        raise ValueError(
            "With more than two categories, say which each offset belongs to, as in "
            f"offset={{{shown(categories[0])}: 'a column'}}. One that all categories share would cancel."
        )
    return {} if offset is None else {0: offset}


def labels_only(offsets: dict[int, Any]) -> list[tuple[int, Any]]:
    """For keeping in a result: None stands for an array of the caller's."""
    return [(k, None if is_array(value) else value) for k, value in offsets.items()]


def of_ratios(offsets: dict[int, Any], table: RawTable, rows: Array | slice, order: Array) -> Array | None:
    """(K − 1, rows), for the categories in `order` against its last."""
    if not offsets:
        return None
    index = table.index[rows]
    logs = np.zeros((len(order), len(index)))
    for k, argument in offsets.items():
        if argument is None:
            raise ValueError(
                "The fit took offset= from an array, so it cannot find it in other data. "
                "Put the offset in a column, and fit with offset= its label."
            )
        column = values.to_numpy(numbers_per_row(table, argument, "offset")[1]).astype(float)[rows]
        if not (finite := np.isfinite(column)).all():
            row = finite.argmin()
            raise ValueError(f"The offset is {column[row]} in row {shown(index[row])}. Correct it, or drop the row.")
        logs[order == k] = column
    return logs[:-1] - logs[-1]
