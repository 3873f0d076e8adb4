"""A formula's levels, constants and state as data that JSON can hold. Reading them back runs no code."""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

# By tag: the types, a value's parts, and the value of those parts. Subclasses come before their parents.
_KINDS: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "float": (float, lambda v: [str(v)], float),
    "dict": (dict, lambda v: map(list, v.items()), lambda *items: dict(items)),
    "tuple": (tuple, list, lambda *items: items),
    "set": (set | frozenset, list, lambda *items: set(items)),
    "range": (range, lambda v: [v.start, v.stop, v.step], range),
    "array": (np.ndarray, lambda v: [v.tolist(), v.dtype.str], np.array),
    "timestamp": (datetime.datetime | np.datetime64, lambda v: [pd.Timestamp(v).isoformat()], pd.Timestamp),
    "timedelta": (datetime.timedelta | np.timedelta64, lambda v: [pd.Timedelta(v).isoformat()], pd.Timedelta),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "period": (pd.Period, lambda v: [str(v), v.freqstr], pd.Period),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
}


def to_plain(value: Any) -> Any:
    """Whatever JSON has no form for becomes {tag: parts}. Raises TypeError for a type without a tag."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return list(map(to_plain, value))
    for tag, (kind, parts, _) in _KINDS.items():
        if isinstance(value, kind):
            return {tag: list(map(to_plain, parts(value)))}
    raise TypeError(f"A {type(value).__name__} cannot be saved. Use text, numbers or dates for a formula's levels.")


def from_plain(data: Any) -> Any:
    if isinstance(data, dict):
        [(tag, parts)] = data.items()
        return _KINDS[tag][2](*map(from_plain, parts))
    return list(map(from_plain, data)) if isinstance(data, list) else data
