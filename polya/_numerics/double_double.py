"""Arithmetic to about 25 digits on pairs of floats, for sums whose terms cancel.

Dekker (1971), "A floating-point technique for extending the available precision", Numerische Mathematik 18, 224–242.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from polya._numerics.types import Array

_ANCHORS = 256


@dataclass(frozen=True, eq=False)
class Pair:
    """The unrounded sum high + low."""

    high: Array
    low: Array | float = 0.0

    def __add__(self, other: "Pair") -> "Pair":
        high = self.high + other.high
        part = high - self.high
        return _normalised(high, (self.high - (high - part)) + (other.high - part) + self.low + other.low)

    def __mul__(self, other: "Pair") -> "Pair":
        high = self.high * other.high
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        lost = ((a * c - high) + a * d + b * c) + b * d
        return _normalised(high, lost + self.high * other.low + self.low * other.high)

    def __truediv__(self, other: "Pair") -> "Pair":
        high = self.high / other.high
        return _normalised(high, (self + other * Pair(-high)).high / other.high)


def log1p_ratio(top: Pair, bottom: Pair) -> Pair:
    """log(1 + top / bottom), for positive arguments: a tabulated anchor, and a series from there."""
    fraction, exponent = np.frexp(1 + top.high / bottom.high)
    exponent = exponent - 1
    index = np.rint((2 * fraction - 1) * _ANCHORS).astype(np.intp)
    anchor = Pair(np.ldexp(1 + index / _ANCHORS, exponent))
    one = Pair(np.ones(1))
    z = (top + bottom * (one + Pair(-anchor.high))) / (top + bottom * (one + anchor))
    square = z.high * z.high
    series = Pair(2 * z.high, 2 * z.low) + Pair(z.high * square * (2 / 3 + square * (2 / 5 + square * 2 / 7)))
    high, low = _anchor_logs()
    return series + Pair(high[index], low[index]) + Pair(high[-1:], low[-1:]) * Pair(exponent.astype(float))


def _normalised(high: Array, low: Array) -> Pair:
    total = high + low
    return Pair(total, low - (total - high))


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


@cache
def _anchor_logs() -> tuple[Array, Array]:
    """log(1 + i / 256) for i from 0 to 256."""
    from decimal import Context, Decimal

    context = Context(prec=40)
    logs = [context.ln(Decimal.from_float(1 + index / _ANCHORS)) for index in range(_ANCHORS + 1)]
    low = [context.subtract(log, Decimal.from_float(float(log))) for log in logs]
    return np.array(logs, float), np.array(low, float)
