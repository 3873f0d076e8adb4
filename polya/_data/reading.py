"""A table's tallies with their labels: what is left of the data once it has been read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polya._data.counts import Counts, require_counts
from polya._data.footer import Footer
from polya._data.groups import groups_of, unite
from polya._data.selection import Selection
from polya._tallies.row_sample import RowSample, Sampler, Seen
from polya._tallies.tallies import Tallies, pool

# Results by group are dense frames of groups by categories.
MOST_GROUP_CELLS = 10**8


@dataclass(frozen=True, eq=False)
class Request:
    selection: Selection
    grouped: bool = False
    by: Any = None
    squares: bool = False
    sample_after: Seen | None = None  # to keep a sample of rows: how much of the table precedes them

    @property
    def row_arguments(self) -> list[Any]:
        """Every argument that stands for one value a row."""
        keys = self.by if isinstance(self.by, list) else [self.by] * self.grouped
        return [*self.selection.arguments.values(), *keys]

    def map(self, change: Callable[[Any], Any]) -> "Request":
        """With `change` applied to each of `row_arguments`."""
        arguments = {name: change(value) for name, value in self.selection.arguments.items()}
        by = list(map(change, self.by)) if isinstance(self.by, list) else change(self.by)
        return replace(self, selection=replace(self.selection, **arguments), by=by)

    @property
    def others(self) -> dict[str, Any]:
        """Arguments with a value a row, beyond those of the selection."""
        return {"by": self.by} if self.grouped else {}


@dataclass(frozen=True, eq=False)
class Reading:
    selection: Selection
    tallies: Tallies
    keys: pd.Index | None
    footer: Footer
    labelled: bool
    sample: RowSample | None = None

    @classmethod
    def of(cls, counts: Counts, request: Request) -> "Reading":
        codes, keys = groups_of(counts.table, request.by) if request.grouped else (None, None)
        n_groups = 1 if keys is None else len(keys)
        require_room(n_groups, len(counts.source.names))
        sampler = None if request.sample_after is None else Sampler(request.sample_after)
        tallies, footer = counts.tally(request.squares, codes, n_groups, sampler)
        sample = None if sampler is None else sampler.sample()
        return cls(counts.selection.without_rows(), tallies, keys, footer, counts.table.labelled, sample)

    @classmethod
    def join(cls, pieces: list["Reading"]) -> "Reading":
        """Consecutive pieces of one table."""
        first = pieces[0]
        targets, keys = [np.zeros(1, np.intp)] * len(pieces), None
        if first.keys is not None:
            targets, keys = unite([piece.keys for piece in pieces])
            require_room(len(keys), first.tallies.n_categories)
        tallies = pool([piece.tallies for piece in pieces], targets, 1 if keys is None else len(keys))
        footer = sum((piece.footer for piece in pieces[1:]), first.footer)
        samples = [piece.sample for piece in pieces if piece.sample is not None]
        return cls(first.selection, tallies, keys, footer, first.labelled, RowSample.join(samples) if samples else None)

    @property
    def size(self) -> int:
        """Roughly, the memory held, in entries of the tallies. A sampled count takes far less than one."""
        return self.tallies.size + (0 if self.sample is None else self.sample.counts.size // 8)

    def finished(self) -> "Reading":
        """Make the checks that need every row."""
        if self.labelled:
            self.footer.check()
        require_counts(len(self.tallies.cell))
        return self


def require_room(n_groups: int, n_categories: int) -> None:
    if n_groups * n_categories > MOST_GROUP_CELLS:
        raise ValueError(
            f"{n_groups:,} groups by {n_categories:,} categories is over the limit of {MOST_GROUP_CELLS:,} estimates. "
            "Fit some of the groups at a time, or merge rare categories."
        )
