"""Refuse numbers that are not counts: stray columns, and a row of totals. Either would give a plausible, wrong fit."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from polya._blocks import slices
from polya._data.sources import CountStorage
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._report import listed, shown
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies

_IDENTIFIER = re.compile(
    r"(?i:(.*[\s_.#-])?(id|index)|(sample|row|subject|patient|record)[\s_.]?(id|no|num|number)\.?|level_0"
    r"|unnamed: \d+.*|year)|.*[a-z](ID|Id)"
)
_TRIALS = re.compile(r"(?i)n|ab|n(um)?trials|samplesize|(.*[\s_.])?(trials|totals?|size|depth|coverage)([\s_.].*)?")
# Beside these, "AB" is a blood group or a genotype, and "N" is an unread base.
_NAMESAKES = {"AB": ({"A", "B"}, {"AA", "BB"}), "N": ({"A", "C", "G", "T"},)}
# Nearly every table is cleared by its first rows, and only the suspects are read to the end.
_HEAD = 32
_FEWEST_ROWS = 6
_NEIGHBOURS = 7  # the sorted values over which their density is measured
_FEWEST_DISTINCT_ROWS = 4
_FIRST_YEAR = 1000


@dataclass(frozen=True, eq=False)
class Footer:
    """The check for a last row of column sums, as spreadsheets and `margins=True` write it.

    It holds what the check needs of the rows read so far. Footers add, in the order of their rows.
    """

    rows: int = 0
    filled: int = 0  # rows that hold counts
    sums: Array | int = 0
    last: Array | None = None  # the last row that holds counts
    label: Any = None

    @classmethod
    def of(cls, block: Block, index: pd.Index, start: int, tallies: Tallies | None = None) -> "Footer":
        """Of a block that starts at this position in `index`. Its unweighted `tallies` save a pass over it."""
        totals = block.totals
        filled = int(np.count_nonzero(totals) if tallies is None else tallies.occurrences[:, -1].sum())
        if not filled:
            return cls(len(totals))
        row = len(totals) - 1 if totals[-1] else int(totals.nonzero()[0][-1])
        sums = block.sums() if tallies is None else np.add.reduce(tallies.sums)[:-1]
        return cls(len(totals), filled, sums, block.take(np.array([row])).dense()[:, 0], index[start + row])

    def __add__(self, below: "Footer") -> "Footer":
        end = self if below.last is None else below
        return Footer(self.rows + below.rows, self.filled + below.filled, self.sums + below.sums, end.last, end.label)

    def check(self) -> None:
        if self.last is not None and self.filled >= _FEWEST_ROWS and np.array_equal(self.sums, 2 * self.last):
            raise CountsError(
                f"The last row of counts, {shown(self.label)}, is the sum of all the rows above it "
                f"({int(self.last.sum()):,} counts). If it is a row of totals, drop it, as with df.iloc[:-1]. "
                "If it is a real observation, move it up."
            )


def check_columns(source: CountStorage) -> None:
    names = list(map(_name, np.asarray(source.names, object)))
    # Values too wild to add are refused later, by name.
    with np.errstate(all="ignore"):
        head, totals = _opening(source, _HEAD)
        strays = _unlike_counts(source, head, totals)
        strays |= {k: "is named like an identifier" for k, name in enumerate(names) if _IDENTIFIER.fullmatch(name)}
        trials = {k: below for k in _named_like_trials(names) if (below := _below(source, head, k))}
        sums = _row_sums(source, head, totals, [])
        if strays and not sums:
            sums = _row_sums(source, head, totals - head[list(strays)].sum(axis=0), list(strays))
    strays |= dict.fromkeys(trials, "looks like the number of trials")
    strays |= dict.fromkeys(sums, "is the sum of the other columns")
    if strays:
        raise CountsError(_explain(source, strays, {k: below for k, below in trials.items() if k not in sums}))


def _opening(source: CountStorage, size: int) -> tuple[Array, Array]:
    """Those of the first rows that hold counts, and their totals."""
    totals = np.add.reduce(rows := source.raw(slice(0, size)))
    return rows[:, totals > 0], totals[totals > 0]


def _name(label: Any) -> str:
    """A column of `groupby().agg()` is named by its first level."""
    name = label[0] if isinstance(label, tuple) and label else label
    return name.strip() if isinstance(name, str) else ""


def _named_like_trials(names: list[str]) -> list[int]:
    """Several names with one such word, as in "male_total" and "female_total", are those of categories."""
    matches = {k: match for k, name in enumerate(names) if (match := _TRIALS.fullmatch(name))}
    words = [match[3] and match[3].lower() for match in matches.values()]
    return [
        k
        for (k, match), word in zip(matches.items(), words, strict=True)
        if not ((match[2] or match[4]) and words.count(word) > 1)
        and not any(others <= set(names) for others in _NAMESAKES.get(names[k], ()))
    ]


def _unlike_counts(source: CountStorage, head: Array, totals: Array) -> dict[int, str]:
    """Columns that show a sign of being no counts. Equal totals clear all, and fractions alone are refused later."""
    suspects = _may_show_a_sign(head, totals, is_whole=len(source.index) <= _HEAD).nonzero()[0]
    size = _HEAD
    while len(suspects) and size < len(source.index) and (size := size * 32) * len(head) < 2**22:
        more, sums = _opening(source, size)
        suspects = suspects[_may_show_a_sign(more[suspects], sums)]
    if not len(suspects):
        return {}
    totals = source.raw_totals()
    columns = np.array([source.raw_column(k)[totals > 0] for k in suspects.tolist()])
    totals = totals[totals > 0]
    if len(totals) < _FEWEST_ROWS or totals.min() == totals.max():
        return {}
    steps, low, span = np.diff(columns), columns.min(axis=1), np.ptp(columns, axis=1)
    signs = {
        "dwarfs the rest, like a position or a date": len(head) > 2 and _outgrows(columns, steps, totals),
        # The chance of no tie is about exp(−ties), and every column has that chance.
        "is too evenly spaced, like a row number or a code": _ties_due(np.sort(columns)) > 5 + np.log(len(head)),
        # A count varies by at least its square root, unless the totals hold it fast.
        "varies too little, like a date or a code": (4 * span**2 < low - 100) & (5 * span < np.ptp(totals)),
        "counts up by one, like a row number": (steps == 1).all(axis=1),
        "holds {:.15g} in every row": (span == 0) & (low != 0),
    }
    found = {k: sign.format(low[k]) for sign, shows in signs.items() for k in np.flatnonzero(shows)}
    return {} if (columns[list(found)] % 1).any(axis=1).all() else {suspects[k]: sign for k, sign in found.items()}


def _may_show_a_sign(columns: Array, totals: Array, is_whole: bool = False) -> Array:
    """By the first rows. Counts soon fall and soon repeat a value, so few columns are read far."""
    ordered = np.sort(columns)
    if (may := (ordered == columns).all(axis=1)).any():
        span = columns[:, -1:] - columns[:, :1]
        may &= ((span == len(totals) - 1) | (span**2 < columns[:, :1])).all(axis=1) | _dwarfs(columns, totals)
    if (narrow := _is_narrow(columns)).any():
        may |= narrow & _dwarfs(columns, totals)
    if len(totals) <= 2 * _NEIGHBOURS or not (distinct := np.diff(ordered).all(axis=1)).any():
        return may
    # Only from all the rows can it be told that distinct values are too far apart to be a sign.
    return may | distinct & (not is_whole or (_ties_due(ordered) > 5) | _dwarfs(columns, totals))


def _ties_due(ordered: Array) -> Array:
    """For a column with no ties, how many there would be in random counts that lay as close together."""
    unit = np.diff(ordered).min(axis=1, keepdims=True)
    density = _NEIGHBOURS * unit / (ordered[:, _NEIGHBOURS:] - ordered[:, :-_NEIGHBOURS] + unit)
    return ordered.shape[1] / 2 * density.sum(axis=1) / density.shape[1]


def _rest(columns: Array, totals: Array) -> Array:
    """The rest of each row, beside each column. The largest columns go together, or a start would hide its end."""
    largest = (sums := columns.sum(axis=1)) > 0.99 * sums.max()
    return totals - np.where(largest[:, None], columns[largest].sum(axis=0), columns)


def _is_narrow(columns: Array) -> Array:
    """Whether a column stays within 5% of one value that is at least as large as a year, as dates do."""
    least = columns.min(axis=-1, initial=np.inf)
    return (least >= _FIRST_YEAR) & (columns.max(axis=-1, initial=0) < 1.05 * least)


def _dwarfs(columns: Array, totals: Array) -> Array:
    return columns.sum(axis=1) > 10 * _rest(columns, totals).sum(axis=1)


def _outgrows(columns: Array, steps: Array, totals: Array) -> Array:
    """The rest of a row grows with a real count: their elasticity is near 1. Short of 100 to 1, doubt clears it."""
    ratio = columns.sum(axis=1) / (rest := _rest(columns, totals)).sum(axis=1)
    x, y = (part / part.mean(axis=1, keepdims=True) - 1 for part in (columns, rest))
    slope = (x * y).sum(axis=1) / (x * x).sum(axis=1)
    margin = 3 * np.sqrt((y.var(axis=1) / x.var(axis=1) - slope**2) / (len(totals) - 2))
    is_large = (ratio > 100) | ((ratio > 10) & (slope + margin < 1) & (x.std(axis=1) > 0.3))
    rises = (steps < 0).mean(axis=1) < 0.1
    return ((is_large & rises) | ((ratio > 10) & _is_narrow(columns))) & (abs(slope) < np.fmax(margin, 0.3))


def _row_sums(source: CountStorage, head: Array, totals: Array, without: list[int]) -> list[int]:
    """Columns that are the sum of the rest, the columns `without` aside."""
    suspects = (2 * head == totals).all(axis=1).nonzero()[0]
    if len(head) - len(without) < 3 or not len(suspects):
        return []
    totals = source.raw_totals() - sum(map(source.raw_column, without))
    filled = np.flatnonzero(totals > 0)
    for row in filled[:1]:
        suspects = suspects[2 * source.raw(slice(row, row + 1))[suspects, 0] == totals[row]]
    sums = [k for k in suspects if k not in without and (2 * source.raw_column(k) == totals)[filled].all()]
    return sums if sums and _has_distinct_rows(source) else []


def _has_distinct_rows(source: CountStorage) -> bool:
    seen: set[bytes] = set()
    for part in slices(len(source.index), max(_HEAD, 2**16 // len(source.names))):
        rows = source.raw(part).T
        seen.update(row.tobytes() for row in np.unique(rows[rows.sum(axis=1) > 0], axis=0))
        if len(seen) >= _FEWEST_DISTINCT_ROWS:
            return True
    return False


def _below(source: CountStorage, head: Array, trials: int) -> list[int]:
    """A few of the non-zero columns that never exceed this one."""
    limit, suspects = source.raw_column(trials), np.flatnonzero((head <= head[trials]).all(axis=1)).tolist()
    columns = ((k, source.raw_column(k)) for k in suspects if k != trials)
    return list(islice((k for k, column in columns if (column > 0).any() and not (column > limit).any()), 4))


def _explain(source: CountStorage, strays: dict[int, str], trials: dict[int, list[int]]) -> str:
    names, order = source.names, sorted(strays)
    findings = "; ".join(f"column {shown(names[k])} {strays[k]}" for k in order[:8])
    message = f"It is not clear which columns are counts: {findings}."
    for k, below in trials.items():
        # Successes vary if their trials do.
        narrow = {j for j in (k, *below) if _is_narrow(source.raw_column(j))}
        if successes := [names[j] for j in below if j not in strays and (k in narrow or j not in narrow)]:
            others = f" (or successes= one of {listed(successes[1:])})" if successes[1:] else ""
            call = f"successes={shown(successes[0])}, trials={shown(names[k])}{others}"
            return f"{message} For successes out of trials, pass {call}. Otherwise name the counts with columns=."
    rest = [name for k, name in enumerate(names) if k not in strays]
    if len(rest) < 2:
        remedy = "Name the counts with columns=[...], or with successes= and trials="
    elif len(rest) <= 8:
        remedy = f"To fit the rest, pass columns=[{listed(rest)}]"
    else:
        dropped = listed([names[k] for k in order], most=50)
        remedy = f"To fit the rest, leave {'them' if order[1:] else 'it'} out with df.drop(columns=[{dropped}])"
    return f"{message} {remedy}. Columns that you name in columns= are taken as they are."
