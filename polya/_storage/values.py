"""Labels, arrays and records as data that JSON can hold. Reading them back runs no code that the data choose.

Whatever JSON has no form for becomes {tag: parts}. The tags and parts are the file format: see docs/saving.md.
"""

import datetime
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd

from polya._aliases import Argument
from polya._extras import require


class Record(dict[str, Any]):
    """Values by name, which are saved as a JSON object and come back as a plain dict.

    One with a single field must not name it as a tag is named.
    """


class _Kind(NamedTuple):
    types: Any
    parts: Callable[[Any], Any]
    value: Callable[..., Any]  # of those parts


def _ticks(length: Any) -> list[Any]:
    ticks = pd.Timedelta(length).asm8
    return [int(ticks.view(np.int64)), np.datetime_data(ticks.dtype)[0]]


def _dtype_name(labels: pd.Index) -> str | None:
    """None for text in the usual type, which is "object" in pandas 2 and "str" in 3. Each version picks its own."""
    usual = labels.dtype == pd.Index([""]).dtype and labels.inferred_type == "string" and not labels.hasnans
    name = str(labels.dtype)
    if name == "string" and labels.dtype != pd.StringDtype():
        return f"string[{labels.dtype.storage}]"
    # pandas reads the name of Arrow's text as that of its own.
    return None if usual or name == "str" else {"string[pyarrow]": "utf8[pyarrow]"}.get(name, name)


def _dtype(name: str | None) -> Any:
    """pandas reads no name of an Arrow type that has numbers in it."""
    if decimal := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)\[pyarrow]", str(name)):
        return pd.ArrowDtype(getattr(require("pyarrow", "arrow"), decimal[1])(int(decimal[2]), int(decimal[3])))
    return name


def _zoned(moment: datetime.datetime) -> list[str]:
    """zoneinfo calls a zone's name its key, and pytz its zone."""
    if (zone := getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)) is None:
        raise TypeError(f"{moment!r} cannot be saved, since its zone has no name. Use tz_convert, or a ZoneInfo.")
    return [pd.Timestamp(moment).tz_convert("UTC").isoformat(), zone]


# Subclasses come before their parents.
_KINDS = {
    "float": _Kind(float, lambda v: [str(v)], float),
    "argument": _Kind(Argument, lambda v: [str(v)], Argument),
    "na": _Kind(type(pd.NA), lambda v: [], lambda: pd.NA),
    "dict": _Kind(dict, lambda v: map(list, v.items()), lambda *items: dict(items)),
    "tuple": _Kind(tuple, list, lambda *items: items),
    "set": _Kind(set | frozenset, list, lambda *items: frozenset(items)),
    "range": _Kind(range, lambda v: [v.start, v.stop, v.step], range),
    "bytes": _Kind(bytes, lambda v: [v.hex()], bytes.fromhex),
    "timestamp": _Kind(datetime.datetime | np.datetime64, lambda v: [pd.Timestamp(v).isoformat()], pd.Timestamp),
    # No type picks this one: see `to_plain`.
    "zoned": _Kind((), _zoned, lambda moment, zone: pd.Timestamp(moment).tz_convert(zone)),
    "timedelta": _Kind(datetime.timedelta | np.timedelta64, _ticks, lambda *t: pd.Timedelta(np.timedelta64(*t))),
    "date": _Kind(datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": _Kind(datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "period": _Kind(pd.Period, lambda v: [str(v), v.freqstr], pd.Period),
    "interval": _Kind(pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "decimal": _Kind(Decimal, lambda v: [str(v)], Decimal),
    "uuid": _Kind(UUID, lambda v: [str(v)], UUID),
    "range_index": _Kind(
        pd.RangeIndex, lambda v: [v.start, v.stop, v.step, v.name], lambda *p: pd.RangeIndex(*p[:3], name=p[3])
    ),
    "multi_index": _Kind(
        pd.MultiIndex,
        lambda v: [list(v.levels), list(v.codes), list(v.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "categorical_index": _Kind(
        pd.CategoricalIndex,
        lambda v: [v.codes, v.categories, bool(v.ordered), v.name],
        lambda *p: pd.CategoricalIndex(pd.Categorical.from_codes(*p[:3]), name=p[3]),
    ),
    "index": _Kind(
        pd.Index,
        lambda v: [v.tolist(), _dtype_name(v), v.name],
        lambda labels, dtype, name: pd.Index(labels, dtype=_dtype(dtype), name=name, tupleize_cols=False),
    ),
    "series": _Kind(
        pd.Series,
        lambda v: [pd.Index(v, dtype=v.dtype, tupleize_cols=False), v.index],
        lambda values, index: pd.Series(values, index),
    ),
}


def to_plain(value: Any) -> Any:
    """Raises TypeError for what would not come back as itself."""
    if isinstance(value, Record):
        return {name: to_plain(part) for name, part in value.items()}
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    is_text = isinstance(value, str) and not isinstance(value, Argument)
    if value is None or is_text or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return list(map(to_plain, value))
    if isinstance(value, np.ndarray):
        return {"array": _array_parts(value)}
    if isinstance(value, datetime.datetime) and value.tzinfo and value.tzinfo.utcoffset(None) is None:
        # The zone's offset depends on the date.
        return {"zoned": _zoned(value)}
    for tag, kind in _KINDS.items():
        if isinstance(value, kind.types):
            plain = {tag: list(map(to_plain, kind.parts(value)))}
            if tag == "index":
                _require_same(value, plain)
            return plain
    raise TypeError(f"{value!r} cannot be saved, being a {type(value).__name__}. Use text, numbers or dates as labels.")


def is_plain(value: Any) -> bool:
    try:
        to_plain(value)
    except (TypeError, NotImplementedError):
        return False
    return True


def from_plain(data: Any) -> Any:
    if not isinstance(data, dict):
        return list(map(from_plain, data)) if isinstance(data, list) else data
    tag = next(iter(data)) if len(data) == 1 else None
    if tag == "array":
        return _array(**data[tag])
    if tag in _KINDS:
        return _KINDS[tag].value(*map(from_plain, data[tag]))
    return {name: from_plain(part) for name, part in data.items()}


def _array_parts(array: np.ndarray) -> dict[str, Any]:
    # The order in memory decides that of a sum, and so its last digit.
    order: Any = "F" if array.ndim > 1 and array.T.flags.c_contiguous else "C"
    flat = array.ravel(order)
    values = flat.tolist() if array.dtype.kind in "biufU" else to_plain(list(flat))
    if array.dtype.kind == "f":
        for place in np.flatnonzero(~np.isfinite(flat)):
            values[place] = str(values[place])
    dtype = "str" if array.dtype.kind == "U" else str(array.dtype)
    return {"dtype": dtype, "shape": list(array.shape), "order": order, "values": values}


def _array(dtype: str, shape: list[int], order: Any, values: list[Any]) -> np.ndarray:
    flat = np.array(values if np.dtype(dtype).kind in "biufU" else from_plain(values), dtype)
    return flat.reshape(shape, order=order)


def _require_same(labels: pd.Index, plain: Any) -> None:
    """pandas has more types of label than have a name, such as dates in a home-made time zone."""
    try:
        # As objects, since each version of pandas picks its own class for a zone's name.
        same = labels.astype(object).equals(from_plain(plain).astype(object))
    except (TypeError, ValueError, KeyError, NotImplementedError):
        same = False
    if not same:
        raise TypeError(f"Labels of type {labels.dtype} cannot be saved. Use text, numbers or dates as labels.")
