"""The domain of each parameter, and errors that name it."""

import operator
from typing import Any

import numpy as np
import pandas as pd

from polya._data.tables import as_table, is_sparse
from polya._data.values import MAX_TOTAL
from polya._numerics.types import Array

MOST_DENSE_CATEGORIES = 10_000
# Within these, no product or ratio of parameters leaves the range of a float.
SMALLEST, LARGEST = 1e-100, 1e100

Size = int | tuple[int, ...] | None


def numbers(name: str, values: Any) -> Array:
    """As int64 or float64, so that small types cannot overflow. Missing values become NaN."""
    if not isinstance(values, np.ndarray | int | float) and is_sparse(values):
        values = (as_table(values).data if values.ndim == 2 else values).toarray()
    try:
        array = values.astype(float).filled(np.nan) if type(values).__name__ == "MaskedArray" else np.asarray(values)
        if array.dtype.kind == "O" and not any(isinstance(value, str | bytes) for value in array.flat):
            array = np.where(pd.isna(array), np.nan, array).astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} must be a number or a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {values!r:.80}. Convert it first.")
    if array.dtype.kind == "f" or (array.dtype.kind == "u" and array.max(initial=0) > 2**63 - 1):
        return array.astype(float, copy=False)
    return array.astype(np.int64, copy=False)


def require(name: str, values: Array, valid: Array, expected: str) -> None:
    """Raise for the first of `values` that is not `valid`."""
    if np.count_nonzero(valid) == valid.size:
        return
    place = np.unravel_index(np.argmin(valid), valid.shape)
    where = f" at position {', '.join(map(str, place))}" if place else ""
    raise ValueError(f"{name} must be {expected}; got {np.broadcast_to(values, valid.shape)[place]}{where}.")


def is_count(values: Array) -> Array:
    in_range = (values >= 0) & (values <= MAX_TOTAL)
    return in_range if values.dtype.kind == "i" else in_range & (values == np.floor(values))


def whole(name: str, values: Any) -> Array:
    # The [()] turns a 0-d array into a NumPy scalar, whose arithmetic is ten times as quick.
    array = numbers(name, values)[()]
    require(name, array, is_count(array), "a whole number from 0 to 2**53")
    return array.astype(np.int64)


def one_whole(name: str, value: Any) -> int:
    array = whole(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one whole number; got an array of shape {array.shape}.")
    return int(array)


def pseudocount(name: str, values: Any) -> Array:
    array = numbers(name, values).astype(float)[()]
    valid = (array == 0) | ((array >= SMALLEST) & (array <= LARGEST))
    require(name, array, valid, "0, or from 1e-100 to 1e100 (the limit at infinity is rho=0)")
    return array


def probability(name: str, values: Any) -> Array:
    array = numbers(name, values).astype(float)[()]
    require(name, array, (array >= 0) & (array <= 1), "from 0 to 1")
    return array


def proportion(name: str, values: Any) -> Array:
    array = probability(name, values)
    require(name, array, (array == 0) | (array >= SMALLEST), "0, or at least 1e-100")
    return array


def concentration_from(rho: Any, concentration: Any, *, beside: str) -> Array:
    if (rho is None) == (concentration is None):
        raise TypeError(f"With {beside}=, give exactly one of rho= and concentration=.")
    if rho is not None:
        rho = probability("rho", rho)
        with np.errstate(divide="ignore", over="ignore"):
            return (1 - rho) / abs(rho)
    array = numbers("concentration", concentration).astype(float)[()]
    require("concentration", array, (array == 0) | (array >= SMALLEST), "0, or from 1e-100 to inf")
    return abs(array)


def shares(values: Array) -> Array:
    """Proportions, along the last axis."""
    values = proportion("proportions", values)
    total = values.sum(axis=-1)
    require("The sum of proportions", total, abs(total - 1) < 1e-6, "1 (divide them by their sum)")
    return values


def require_matrix(width: int, remedy: str) -> None:
    if width > MOST_DENSE_CATEGORIES:
        raise ValueError(
            f"A matrix for {width:,} categories would take {8e-9 * width**2:.1f} GB, and the limit is "
            f"{MOST_DENSE_CATEGORIES:,} categories. {remedy}"
        )


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    if not any(shapes.values()):
        return ()
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"These shapes do not broadcast: {listed}. Give one value, or one a row.") from None


def sample_shape(size: Size, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the draws, for parameters of the given shape."""
    if size is None:
        return shape
    try:
        wanted = tuple(map(operator.index, size if isinstance(size, tuple | list) else (size,)))
    except TypeError:
        raise TypeError(f"size must be an integer or a tuple of integers; got {size!r}.") from None
    if min(wanted, default=0) < 0:
        raise ValueError(f"size must not be negative; got {size}.")
    if len(wanted) < len(shape) or any(s not in (1, w) for s, w in zip(shape[::-1], wanted[::-1], strict=False)):
        raise ValueError(f"size must end with the parameters' shape {shape}; got {size}.")
    return wanted
