"""Which of a table's columns are the counts."""

import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from polya._data import arrow, values
from polya._data.arguments import WEIGHTS_ARE_TOTALS, check_not_counts, columns_used, is_array, numbers_per_row
from polya._data.sources import Argument, CountStorage, Dense, source_of
from polya._data.tables import RawTable
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._report import listed, shown

OUTCOMES = pd.Index(["success", "failure"])


@dataclass(frozen=True, eq=False)
class Selection:
    """The caller's choice of counts. Once settled on a table, it picks the same from any other."""

    columns: Any = None
    successes: Any = None
    trials: Any = None
    failures: Any = None
    weights: Any = None
    left_out: dict[Any, str] = field(default_factory=dict)  # label to content, of columns not picked unasked
    automatic: bool = False
    from_array: int | None = None  # the width of the array on which it was settled

    def __post_init__(self) -> None:
        if isinstance(self.columns, Iterator):
            # Chunks and Dask read the labels more than once.
            object.__setattr__(self, "columns", list(self.columns))
        elif arrow.is_arrow_column(self.columns):
            object.__setattr__(self, "columns", arrow.converted(arrow.series_of(self.columns)).tolist())
        paired = self.trials is not None or self.failures is not None
        if self.columns is not None and (paired or self.successes is not None):
            raise CountsError("Pass either columns=, or successes= with trials= or failures=, not both.")
        if (self.successes is not None) != paired or (self.trials is not None and self.failures is not None):
            raise CountsError("Pass successes= together with exactly one of trials= and failures=.")

    @property
    def categories(self) -> pd.Index:
        # A view, so that renaming the axis of one result touches no other.
        return (OUTCOMES if self.columns is None else self.columns).view()

    @property
    def is_named(self) -> bool:
        return self.columns is not None or self.successes is not None

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that give one value a row."""
        given = {name: getattr(self, name) for name in ("successes", "trials", "failures", "weights")}
        return {name: value for name, value in given.items() if value is not None}

    def require_named(self, call: str) -> None:
        if not self.is_named:
            raise CountsError(
                f"{call} needs its counts named, so that no covariate is taken for one. "
                "Pass columns=[...], or successes= with trials= or failures=."
            )

    def without_rows(self) -> "Selection":
        """For keeping in a result: an array of the caller's is replaced by a mark that there was one."""
        marks: dict[str, Any] = {name: Argument(name) for name, value in self.arguments.items() if is_array(value)}
        return replace(self, **marks)


def settle(table: RawTable, selection: Selection, others: dict[str, Any]) -> tuple[Selection, CountStorage]:
    """Resolve the choice on its first table. `others` are the call's further arguments with a value a row."""
    width = None if table.labelled else len(table.columns)
    if selection.successes is not None:
        return replace(selection, from_array=width), _outcomes(table, selection)
    if selection.weights is not None:
        numbers_per_row(table, selection.weights, "weights")
    others = {**others, "weights": selection.weights}
    taken = {table.position(label) for label in columns_used(table, others)}

    dtypes = None
    left_out: dict[Any, str] = {}
    if selection.columns is not None:
        positions = _named(table, selection.columns)
        if both := taken.intersection(positions):
            raise CountsError(
                f"Column {shown(table.columns[min(both)])} is named as counts and used for something else too. "
                "Take it out of columns=; if you mean both, pass its values with to_numpy()."
            )
    elif table.labelled:
        dtypes = table.data.dtypes.to_numpy()
        positions, left_out = _numeric(table, dtypes, taken)
    else:
        positions = [position for position in range(len(table.columns)) if position not in taken]
    if len(positions) < 2:
        raise CountsError(_too_few(table, positions, left_out))
    source = source_of(table, positions, dtypes)
    labels = source.names
    assert isinstance(labels, pd.Index)
    if not labels.is_unique:
        label = labels[labels.duplicated()][0]
        table.position(label)
        raise CountsError(f"columns= names {shown(label)} twice. Name each category once.")
    automatic = selection.columns is None and table.labelled
    if automatic:
        check_not_counts(table, others, source)
    return replace(selection, columns=labels.view(), left_out=left_out, automatic=automatic, from_array=width), source


def pick(table: RawTable, selection: Selection) -> CountStorage:
    """Apply a settled choice to another table."""
    for keyword, value in selection.arguments.items():
        if isinstance(value, Argument) and keyword != "weights":
            raise CountsError(
                f"The fit took {keyword}= from an array, so it cannot find them in other data. "
                "Pass successes= with trials= or failures= to this call too."
            )
    width = len(table.columns)
    if not table.labelled and width != selection.from_array:
        if selection.columns is None:
            raise CountsError(
                "An array has no labels. Say which are its counts with successes= and trials= or failures=."
            )
        if width != len(selection.columns):
            raise CountsError(
                f"Expected {len(selection.columns):,} columns, one for each of {listed(selection.columns)}, "
                f"but the array has {width:,}."
            )
        return source_of(table, range(width))
    if selection.columns is None:
        return _outcomes(table, selection)
    return source_of(table, table.positions(selection.columns))


def _named(table: RawTable, columns: Any) -> list[int]:
    if isinstance(columns, set | frozenset):
        raise CountsError("columns= is a set, which has no order. Pass a list.")
    if isinstance(columns, np.ndarray) and columns.dtype == bool and table.columns.dtype != bool:
        raise CountsError("columns= takes labels, not a mask. Pass df.columns[mask].")
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    return table.positions(columns)


def _numeric(table: RawTable, dtypes: Array, taken: set[int]) -> tuple[list[int], dict[Any, str]]:
    """The columns of numbers, and what each of the others holds."""
    positions, left_out = [], {}
    opens = cache(lambda: pd.notna(table.data.iloc[:1].to_numpy()).any(axis=0))
    for position, dtype in enumerate(dtypes):
        if position in taken:
            continue
        # Taking out a column is slow, so it is done only where its type and its first value leave a doubt.
        if isinstance(dtype, np.dtype):
            certain = dtype.kind in "iu" or (dtype.kind == "f" and opens()[position])
        else:
            certain = isinstance(dtype, pd.SparseDtype) and dtype.kind in "iuf" and pd.notna(dtype.fill_value)
        content = values.NUMBERS if certain else values.content(table.uncopied(position))
        if content == values.NUMBERS_AS_TEXT:
            raise CountsError(_numbers_as_text(table, position))
        if content == values.NUMBERS:
            positions.append(position)
        else:
            left_out[table.columns[position]] = content
    return positions, left_out


def _numbers_as_text(table: RawTable, position: int) -> str:
    label, column = shown(table.columns[position]), table.column(position)
    row = values.first_text_row(column)
    name, value = shown(table.index[row]), shown(column.iloc[row])
    found = f"Column {label} is text that holds mostly numbers; row {name} has {value}."
    across = pd.Series(
        [table.uncopied(k).iloc[row] for k in range(min(len(table.columns), 200))], dtype=object
    ).dropna()
    if len(across) > 1 and all(isinstance(word, str) and not values.is_numeral(word) for word in across):
        return f"{found} That whole row is text: drop it, or read the file again with header= or skiprows=."
    return (
        f"{found} {values.how_to_convert(column)} If they are no counts, leave the column out with "
        f"df.drop(columns=[{label}]) or with columns=."
    )


def _too_few(table: RawTable, positions: Sequence[int], left_out: dict[Any, str]) -> str:
    if not len(table.index):
        return "There are no counts: the table has no rows."
    found = f"only {shown(table.columns[positions[0]])}" if positions else "none"
    message = f"At least two columns of counts are needed, one for each category, but found {found}."
    if left_out:
        message += f" Left out as not numeric: {listed(list(left_out))}."
    if not positions:
        return (
            f"{message} If each row is one event, count them first, as with pd.crosstab(df[sample], df[category]). "
            "If the table comes from a file, check sep=, header= and skiprows=."
        )
    return (
        f"{message} For successes out of trials, pass successes= and trials=; for long data, use pivot_table first, "
        "or pd.crosstab if each row is one event."
    )


def _outcomes(table: RawTable, selection: Selection) -> Dense:
    keyword = "failures" if selection.trials is None else "trials"
    second = getattr(selection, keyword)
    name, successes = numbers_per_row(table, selection.successes, "successes")
    if keyword == "trials" and isinstance(second, numbers.Real):
        other_name, other = Argument(keyword), _constant_trials(table, second, successes)
    else:
        other_name, other = numbers_per_row(table, second, keyword)
    if not isinstance(other_name, Argument):
        if not isinstance(name, Argument) and name == other_name:
            raise CountsError(f"successes= and {keyword}= both name column {shown(name)}.")
        if keyword == "trials" and table.has(selection.weights) and selection.weights == other_name:
            raise CountsError(WEIGHTS_ARE_TOTALS)
    return Dense([name, other_name], table.index, [successes, other], with_trials=keyword == "trials")


def _constant_trials(table: RawTable, trials: Any, successes: Any) -> Array:
    if table.has(trials):
        raise CountsError(
            f"trials={shown(trials)} could be the column with that label or that many trials a row. For the column, "
            f"pass its values, as data[{shown(trials)}] or array[:, {shown(trials)}]; for the number, "
            f"np.full(len(data), {shown(trials)})."
        )
    if isinstance(trials, bool) or not 0 <= trials <= values.MAX_TOTAL or trials != int(trials):
        raise CountsError(f"trials={shown(trials)} is no column, and no whole number from 0 to 2**53.")
    missing = values.are_missing(successes)
    return np.where(missing, np.nan, trials) if missing.any() else np.broadcast_to(np.int64(trials), len(missing))
