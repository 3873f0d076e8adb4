"""What a column holds, and its values as checked whole numbers."""

import numbers
import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from polya._data import arrow
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._report import shown

MAX_TOTAL = 2**53
NUMBERS, NUMBERS_AS_TEXT, EMPTY = "numbers", "numbers as text", "empty"

_NUMERAL = re.compile(r"['<>~+-]?\s*(\d{1,3}([,.'’\s]\d{3})+|\d+)([.,]\d+)?([eE][+-]?\d+)?\s*[%*]?|\d+(,\d+)+")
# Numbers with commas between them, which cannot be marking thousands.
_SEVERAL = re.compile(r"(?![1-9]\d{0,2}(,\d{3})+$)\d+(,\d+)+")
_BLANKS = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "nd", "none", "null", "missing"}
_OBJECT_KINDS = {"empty": EMPTY, "boolean": "true or false", "date": "dates", "datetime": "dates"}
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal"}
_TEXT_SAMPLE = 1000


def content(column: pd.Series) -> str:
    """NUMBERS, NUMBERS_AS_TEXT, EMPTY, or a word for what else the column holds."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "labels"
    if arrow.is_nested(dtype):
        return "lists"
    if are_missing(column.array[:1]).all() and are_missing(column.array).all():
        return EMPTY
    if dtype.kind in "bmMc":
        return {"b": "true or false", "c": "complex numbers"}.get(dtype.kind, "dates")
    if pd.api.types.is_numeric_dtype(dtype):
        return NUMBERS
    if dtype == object:  # noqa: E721
        inferred = pd.api.types.infer_dtype(column, skipna=True)
        if inferred in _OBJECT_KINDS:
            return _OBJECT_KINDS[inferred]
        if inferred in _NUMERIC_OBJECTS or (inferred != "string" and all(map(_is_number, column.dropna()))):
            return NUMBERS
    sample = column.iloc[:: len(column) // _TEXT_SAMPLE + 1].dropna()
    words = [str(value).strip() for value in (sample if len(sample) else column.dropna().iloc[:_TEXT_SAMPLE])]
    numerals = [is_numeral(word) for word in words if word.lower() not in _BLANKS]
    return NUMBERS_AS_TEXT if 2 * sum(numerals) > len(numerals) else "text"


def is_plain(dtype: Any) -> bool:
    """Whether NumPy holds the values as numbers, or as true and false."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iufb"


def are_missing(values: Any) -> Array:
    """Arrow tells NaN from null, but both are missing."""
    is_arrow_float = isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "f"
    return pd.isna(to_numpy(values) if is_arrow_float else values)


def is_numeral(word: str) -> bool:
    return _NUMERAL.fullmatch(word.strip()) is not None


def first_text_row(column: pd.Series) -> int:
    """The position of the value that most likely kept a column from being read as numbers."""
    present, objects = column.notna().to_numpy(), column.astype(object)
    unreadable = present & pd.to_numeric(objects, errors="coerce").isna().to_numpy()
    return int((unreadable if unreadable.any() else present & ~objects.map(_is_number).to_numpy(bool)).argmax())


def how_to_convert(column: pd.Series) -> str:
    """For a column of text that should be numbers. `thousands=` would read 139,152,42 as one number, in silence."""
    if several := next(filter(_SEVERAL.fullmatch, map(str.strip, map(str, column))), None):
        return (
            f"A cell such as {several!r} seems to hold several counts. Give each a row, with str.split(',') and "
            "explode(), and then use pd.to_numeric. If the comma is a decimal mark, read the file with decimal=','."
        )
    return "Convert it with pd.to_numeric, or read the file again with thousands=, decimal= or na_values=."


def numeric(column: pd.Series, name: str) -> Any:
    """The array behind a column that was named as numbers. True and False are 1 and 0."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if is_plain(column.dtype):
        return column.to_numpy()
    if arrow.is_nested(column.dtype):
        raise CountsError(f"{name} holds lists or records. Give each count a cell of its own, as with explode().")
    if content(column) not in (NUMBERS, EMPTY, "true or false"):
        row = first_text_row(column)
        raise CountsError(
            f"{name} holds {shown(column.iloc[row])} in row {shown(column.index[row])}, not stored as a number. "
            f"{how_to_convert(column)}"
        )
    return column.array


def to_numpy(values: Any) -> Array:
    """Integers or floats, with NaN for a missing value."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufb":
        return values
    if isinstance(values, pd.arrays.ArrowExtensionArray) and values.dtype.kind in "iuf":
        # Within one chunk, and without nulls, this is a view.
        return values.__arrow_array__().to_numpy()
    missing = np.asarray(pd.isna(values))
    if values.dtype.kind in "iu" and not missing.any():
        return values.to_numpy(np.uint64 if values.dtype.kind == "u" else np.int64)
    if values.dtype.kind in "iuf":
        return values.to_numpy(float, na_value=np.nan)
    floats = np.full(len(values), np.nan)
    floats[~missing] = [_as_float(value) for value in np.asarray(values, object)[~missing]]
    return floats


def copy_as_integers(target: Array, source: Array) -> None:
    """Into int64, with −1 for what is not a whole number."""
    with np.errstate(invalid="ignore"):
        target[...] = source
    if source.dtype.kind == "f":
        target[target != source] = -1


def are_not_counts(integers: Array) -> Array:
    # Seen as unsigned, a negative number is huge: one pass checks both ends.
    return integers.view(np.uint64) > MAX_TOTAL


def not_a_count(value: Any, place: str) -> CountsError:
    if np.isnan(value):
        return CountsError(
            f"{place} is missing, though the row has other counts. If missing means none, as it may in a sparse column "
            "whose fill value is NaN, use fillna(0); if the count is unknown, drop the row with dropna()."
        )
    if value < 0:
        problem = "is negative. If it is a code for a missing value, drop the row"
    elif np.isinf(value):
        problem = "is infinite. Correct it, or drop the row"
    elif value > MAX_TOTAL:
        problem = (
            "is over 2**53, the limit for a row's total. If the column holds no counts, leave it out with columns="
        )
    else:
        problem = (
            "is not a whole number. If these are estimated counts, round them, as with df.round(). Otherwise pass "
            "raw counts, not proportions or normalised values. If a dot marks thousands, read the file with "
            "thousands='.'. If the column holds no counts, leave it out with columns="
        )
    return CountsError(f"{place} holds {shown(value)}, which {problem}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)


def _as_float(value: Any) -> float:
    """Never rounds a value into a valid count."""
    if abs(value) > MAX_TOTAL:
        return float(np.sign(value)) * (np.inf if abs(value) > 1e308 else max(float(abs(value)), MAX_TOTAL + 2.0))
    rounded = float(value)
    return float(np.nextafter(rounded, np.inf)) if rounded.is_integer() and rounded != value else rounded
