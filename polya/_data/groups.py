"""Rows' group labels as integer codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._data import arrow
from polya._data.arguments import is_array, keys_in, name_given, per_row
from polya._data.sources import Argument
from polya._data.spelling import check_single, check_spelling
from polya._data.tables import RawTable, is_dask
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._report import shown


class Groups(NamedTuple):
    codes: Array  # each row's position in `keys`
    keys: pd.Index  # sorted, with a missing key last


def groups_of(table: RawTable, by: Any, keyword: str = "by") -> Groups:
    if by is None or (isinstance(by, list) and not by):
        raise CountsError(f"{keyword}= is empty. Pass a column label, a list of them, or an array with a label a row.")
    return encode([_key_column(table, key, keyword) for key in keys_in(table, by, keyword)])


def labels_of(table: RawTable, argument: Any, keyword: str, rows: Array | slice) -> Groups:
    """For the `rows` that hold counts, which must each have a label. Only the labels of those rows are kept."""
    codes, keys = groups_of(table, argument, keyword)
    codes, levels = codes[rows], map(keys.get_level_values, range(keys.nlevels))
    if (missing := np.any([level.isna() for level in levels], axis=0)[codes]).any():
        row = shown(table.index[rows][missing.argmax()])
        raise CountsError(
            f"Row {row} has no {'site' if keyword == 'by' else keyword}. Give it a label, or drop it with dropna()."
        )
    used = np.bincount(codes, minlength=len(keys)) > 0
    for level in map(keys[used].get_level_values, range(keys.nlevels)) if keyword != "by" else ():
        if not isinstance(level, pd.CategoricalIndex) and level.dtype.kind in "OU":
            check_spelling(level.unique().tolist(), f"{keyword}=")
    return Groups((used.cumsum() - 1)[codes], keys[used])


def encode(columns: Sequence[pd.Series | pd.Index]) -> Groups:
    """One group for each distinct combination of the columns' values."""
    parts = [_factorize(column) for column in columns]
    if len(parts) == 1:
        return parts[0]
    codes = parts[0].codes
    for part in parts[1:]:
        codes, combinations = pd.factorize(codes * len(part.keys) + part.codes, sort=True)
    example = np.empty_like(combinations)
    example[codes] = np.arange(len(codes))
    return Groups(codes, pd.MultiIndex.from_arrays([part.keys[part.codes[example]] for part in parts]))


def unite(keys: list[pd.Index]) -> tuple[list[Array], pd.Index]:
    """Where each index's keys lie among those of all."""
    filled = [index for index in keys if len(index)] or keys[:1]
    levels = []
    for level in range(keys[0].nlevels):
        parts = [index.get_level_values(level) for index in filled]
        # Categorical types can be equal though their categories' types differ, and then pandas will not join them.
        if len({(part.dtype, getattr(part, "categories", part).dtype) for part in parts}) > 1:
            parts = _alike(parts)
        levels.append(parts[0].append(parts[1:]))
    codes, united = encode(levels)
    return np.split(codes, np.cumsum([len(index) for index in keys[:-1]])), united


def position_of(keys: pd.Index, key: Any) -> int:
    """Any spelling of a missing value finds the group with a missing key."""
    parts = key if keys.nlevels > 1 else (key,)
    if not isinstance(parts, tuple) or len(parts) != keys.nlevels:
        raise KeyError(key)
    missing = [part is None or (pd.api.types.is_scalar(part) and pd.isna(part)) for part in parts]
    if any(missing):
        levels = map(keys.get_level_values, range(keys.nlevels))
        tests = [
            level.isna() if gap else level.isin([part]) for level, part, gap in zip(levels, parts, missing, strict=True)
        ]
        found = np.flatnonzero(np.all(tests, axis=0))
    else:
        place = keys.get_loc(key)
        found = np.array([place]) if isinstance(place, int | np.integer) else np.arange(len(keys))[place]
    if len(found) != 1:
        raise KeyError(key)
    return int(found[0])


def _alike(parts: list[pd.Index]) -> list[pd.Index]:
    """pandas infers a type for each chunk of a file, so one key can come as 7 and as "7"."""
    if all(isinstance(part.dtype, np.dtype) and part.dtype.kind in "iuf" for part in parts):
        return parts
    known = [part for part in parts if part.notna().any()]
    if len({pd.api.types.is_numeric_dtype(part.dropna().astype(object).infer_objects()) for part in known}) > 1:
        raise CountsError(
            f"The keys in {shown(parts[0].name)} are numbers in some pieces and text in others, so a group could be "
            "split in two. Read that column with dtype=str."
        )
    ends: list[Any] = [getattr(getattr(part, "categories", part).dtype, "subtype", None) for part in parts]
    if all(isinstance(end, pd.DatetimeTZDtype) for end in ends):
        # pandas cannot join intervals in two zones, nor in pytz's and zoneinfo's forms of one.
        parts = [_in_zone(pd.IntervalIndex(part), ends[0].tz) for part in parts]
    return [part.astype(object) for part in parts]


def _in_zone(spans: pd.IntervalIndex, zone: Any) -> pd.IntervalIndex:
    ends = spans.left.tz_convert(zone), spans.right.tz_convert(zone)
    return pd.IntervalIndex.from_arrays(*ends, spans.closed, spans.name)


def _key_column(table: RawTable, key: Any, keyword: str) -> pd.Series | pd.Index:
    if not (is_array(key) or is_dask(key)) and key is not None and not table.has(key) and key in table.index.names:
        return arrow.readable(table.index.get_level_values(key))
    name, column = per_row(table, key, keyword)
    check_single(column, f"{keyword}=")
    return column.rename(name_given(key) if isinstance(name, Argument) else name)


def _factorize(column: pd.Series | pd.Index) -> Groups:
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Index(np.asarray(column), name=column.name)
    try:
        codes, keys = pd.factorize(column, sort=True, use_na_sentinel=False)
    except TypeError:
        # Such as dates beside text, which have no order.
        codes, keys = pd.factorize(column, use_na_sentinel=False)
    return Groups(codes, pd.Index(keys, tupleize_cols=False).rename(column.name))
