"""Refuse numbers that are not counts: stray columns, and a row of totals. Either would give a plausible, wrong fit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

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
_FEWEST_SHUFFLED_ROWS = 16
_FEWEST_DISTINCT_ROWS = 4
_FEWEST_ROWS_ABOVE = 5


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

    def extended(self, block: Block, index: pd.Index, tallies: Tallies | None = None) -> "Footer":
        """With the next block of the table that has this `index`. Unweighted `tallies` of it save a pass over it."""
        totals = block.totals
        filled = int(np.count_nonzero(totals) if tallies is None else tallies.occurrences[:, -1].sum())
        if not filled:
            return self + Footer(len(totals))
        row = len(totals) - 1 if totals[-1] else int(totals.nonzero()[0][-1])
        sums = block.sums() if tallies is None else np.add.reduce(tallies.sums)[:-1]
        own = Footer(len(totals), filled, sums, block.counts_in(row), index[self.rows + row])
        return self + own if self.rows else own

    def __add__(self, below: "Footer") -> "Footer":
        end = self if below.last is None else below
        return Footer(self.rows + below.rows, self.filled + below.filled, self.sums + below.sums, end.last, end.label)

    def check(self) -> None:
        if self.last is not None and self.filled > _FEWEST_ROWS_ABOVE and np.array_equal(self.sums, 2 * self.last):
            raise CountsError(
                f"The last row of counts, {shown(self.label)}, is the sum of all the rows above it "
                f"({int(self.last.sum()):,} counts). If it is a row of totals, drop it, as with df.iloc[:-1]. "
                "If it is a real observation, move it up."
            )


def check_columns(source: CountStorage) -> None:
    names = list(map(_name, np.asarray(source.names, object)))
    head = source.raw(slice(0, _HEAD))
    # Values too wild to add are refused later, by name.
    with np.errstate(all="ignore"):
        totals = np.add.reduce(head)
        head, totals = head[:, totals > 0], totals[totals > 0]
        strays = {}
        if _may_be_patterned(head):
            strays = dict.fromkeys(_numbering(source, head), "has a different number for each row, like a row number")
            strays |= dict(_patterned(source, head))
        strays |= {k: "is named like an identifier" for k, name in enumerate(names) if _IDENTIFIER.fullmatch(name)}
        trials = {k: below for k in _named_like_trials(names) if (below := _below(source, head, k))}
        sums = _row_sums(source, head, totals, [])
        if strays and not sums:
            sums = _row_sums(source, head, totals - head[list(strays)].sum(axis=0), list(strays))
    strays |= dict.fromkeys(trials, "looks like the number of trials")
    strays |= dict.fromkeys(sums, "is the sum of the other columns")
    if strays:
        raise CountsError(_explain(source, strays, {k: below for k, below in trials.items() if k not in sums}))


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


def _may_be_patterned(head: Array) -> bool:
    """Whether some column's values are all the same, or all different."""
    ordered = np.sort(head)
    repeats = np.add.reduce(ordered[:, 1:] == ordered[:, :-1], axis=1)
    return not (repeats * (head.shape[1] - 1 - repeats)).all()


def _numbering(source: CountStorage, head: Array) -> list[int]:
    """Row numbers after sorting or filtering: all different, and too close together for that to be chance."""
    rows = len(source.index)
    if head.shape[1] < _FEWEST_SHUFFLED_ROWS:
        return []
    room, size = rows * (1.2 if rows < 30 else 2.5), _HEAD
    suspects = np.flatnonzero(_are_numbers(head, room))
    # Counts soon repeat a value, so few columns are read far.
    while len(suspects) and size < rows and (size := size * 32) * len(head) < 2**25:
        suspects = suspects[_are_numbers(source.raw(slice(0, size))[suspects], room)]
    found = [k for k in suspects.tolist() if _are_numbers(source.raw_column(k)[None], room)[0]]
    return found if found and np.nanmax(totals := source.raw_totals()) > np.nanmin(totals) else []


def _are_numbers(columns: Array, room: float) -> Array:
    ordered = np.sort(columns, axis=1)
    different = ~(ordered[:, 1:] == ordered[:, :-1]).any(axis=1)
    return different & (np.fmax.reduce(ordered, axis=1) - ordered[:, 0] < room) if different.any() else different


def _patterned(source: CountStorage, head: Array) -> Iterator[tuple[int, str]]:
    if head.shape[1] < _FEWEST_ROWS and len(source.index) <= _HEAD:
        return
    rise = head[:, 1:] - head[:, :-1]
    first = rise[:, :1]
    steady = (rise == first).all(axis=1)
    if not steady.any():
        return
    constant = (first == 0).all(axis=1) & (head != 0).all(axis=1)
    suspects = np.flatnonzero(steady & ((first == 1).all(axis=1) | constant))
    if not len(suspects):
        return
    totals = source.raw_totals()
    filled = totals > 0
    if filled.sum() < _FEWEST_ROWS or np.ptp(totals[filled]) == 0:
        return
    ends = np.flatnonzero(filled)[[0, -1]]
    low, high = (source.raw(slice(row, row + 1))[suspects, 0] for row in ends)
    for k in suspects[((high == low) & (low != 0)) | (high - low == filled.sum() - 1)]:
        column = source.raw_column(k)[filled]
        if (np.diff(column) == 1).all():
            yield k, "counts up by one, like a row number"
        elif (column == column[0]).all():
            yield k, f"holds {column[0]:.15g} in every row"


def _row_sums(source: CountStorage, head: Array, totals: Array, without: list[int]) -> list[int]:
    """Columns that are the sum of the rest, the columns `without` aside."""
    suspects = (2 * head == totals).all(axis=1).nonzero()[0]
    if len(head) - len(without) < 3 or not len(suspects):
        return []
    totals = source.raw_totals() - sum(map(source.raw_column, without))
    filled = np.flatnonzero(totals > 0)
    if len(filled) < _FEWEST_DISTINCT_ROWS:
        return []
    first = source.raw(slice(filled[0], filled[0] + 1))[suspects, 0]
    suspects = suspects[2 * first == totals[filled[0]]]
    sums = [k for k in suspects if k not in without and (2 * source.raw_column(k) == totals)[filled].all()]
    return sums if sums and _has_distinct_rows(source) else []


def _has_distinct_rows(source: CountStorage) -> bool:
    seen: set[bytes] = set()
    size = max(_HEAD, 2**16 // len(source.names))
    for start in range(0, len(source.index), size):
        rows = source.raw(slice(start, start + size)).T
        seen.update(row.tobytes() for row in np.unique(rows[rows.sum(axis=1) > 0], axis=0))
        if len(seen) >= _FEWEST_DISTINCT_ROWS:
            return True
    return False


def _below(source: CountStorage, head: Array, trials: int) -> list[int]:
    """A few of the non-zero columns that never exceed this one."""
    found, limit = [], source.raw_column(trials)
    for k in np.flatnonzero((head <= head[trials]).all(axis=1)).tolist():
        if k != trials and ((column := source.raw_column(k)) > 0).any() and not (column > limit).any():
            found.append(k)
            if len(found) == 4:
                break
    return found


def _explain(source: CountStorage, strays: dict[int, str], trials: dict[int, list[int]]) -> str:
    names, order = source.names, sorted(strays)
    findings = "; ".join(f"column {shown(names[k])} {strays[k]}" for k in order[:8])
    message = f"It is not clear which columns are counts: {findings}."
    for k, below in trials.items():
        if successes := [names[j] for j in below if j not in strays]:
            others = f" (or successes= one of {listed(successes[1:])})" if successes[1:] else ""
            message += (
                f" For successes out of trials, pass successes={shown(successes[0])}, trials={shown(names[k])}{others}."
            )
            if len(names) == 2:
                return f"{message} Otherwise name the counts with columns=."
            break
    rest = [name for k, name in enumerate(names) if k not in strays]
    if len(rest) < 2:
        remedy = "Name the counts with columns=[...], or with successes= and trials="
    elif len(rest) <= 8:
        remedy = f"To fit the rest, pass columns=[{listed(rest)}]"
    else:
        dropped = listed([names[k] for k in order], most=50)
        remedy = f"To fit the rest, leave {'them' if order[1:] else 'it'} out with df.drop(columns=[{dropped}])"
    return f"{message} {remedy}. Columns that you name in columns= are taken as they are."
