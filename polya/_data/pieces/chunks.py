"""A table that comes in pieces. The first piece settles the columns, and the others are matched to it by label."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import pandas as pd

from polya._data import strays, values
from polya._data.arguments import is_array, other_columns
from polya._data.counts import Counts, TalliedTable, TallyRequest
from polya._data.selection import Selection, pick, settle
from polya._data.sources import CountStorage
from polya._data.tables import RawTable, as_table
from polya._errors import CountsError
from polya._report import shown
from polya._tallies.tallies import fold

# The checks for stray columns see at least this many rows, however small the pieces.
OPENING_ROWS = 1000


def read_chunks(chunks: Iterator[Any], request: TallyRequest) -> TalliedTable:
    opening, rows = [], 0
    for chunk in chunks:
        table = as_table(chunk)
        rows += len(table.index)
        # A generator may fill the same buffer again.
        opening.append(table.copy() if len(table.index) and rows < OPENING_ROWS else chunk)
        if rows >= OPENING_ROWS:
            break
    if not rows:
        raise CountsError("There are no counts: the iterator gave no rows. An iterator can be read only once.")
    selection = settle_pieces(opening, request)
    pieces = _tallied_pieces(chain(opening, chunks), selection, request)
    tallied = fold(pieces, TalliedTable.join, TalliedTable.thinned)
    for argument in request.row_arguments:
        if _by_position(argument, tallied.labelled) and len(argument) != tallied.footer.rows:
            raise CountsError(f"An array of {len(argument):,} values was given for {tallied.footer.rows:,} rows.")
    return tallied


def settle_pieces(opening: list[Any], request: TallyRequest) -> Selection:
    """The selection for all pieces, from the first few."""
    tables = list(map(as_table, opening))
    first, *later = [table for table in tables if len(table.index)] or tables[:1]
    own = _for_rows(request, first, 0)
    selection, source = settle(first, own.selection, own.others)
    if selection.automatic:
        strays.check_columns(_joined([first, *later], selection) if later else source)
    return selection.without_rows()


def read_piece(piece: Any, number: int, selection: Selection, request: TallyRequest, start: int = 0) -> TalliedTable:
    """`start` is the number of rows before this piece, for arguments that go by position."""
    try:
        table = as_table(piece)
        if table.is_numbered:
            table = replace(table, index=pd.RangeIndex(start, start + len(table.index)))
        request = _for_rows(request, table, start)
        selection = replace(selection, **request.selection.arguments)
        if selection.automatic and table.labelled:
            _check_unpicked(table, selection, request.by)
        return TalliedTable.of(Counts(table, selection, pick(table, selection)), request)
    except CountsError as error:
        raise CountsError(f"In piece {number} of the data (counting from 0): {error}") from None


def _tallied_pieces(pieces: Iterator[Any], selection: Selection, request: TallyRequest) -> Iterator[TalliedTable]:
    start = 0
    for number, piece in enumerate(pieces):
        if getattr(piece, "shape", (1,))[:1] != (0,):
            tallied = read_piece(piece, number, selection, request, start)
            start += tallied.footer.rows
            yield tallied


def _joined(tables: list[RawTable], selection: Selection) -> CountStorage:
    """The unchecked counts of several pieces. One that cannot be read is refused later, with its number."""
    frames = []
    for table in tables:
        with suppress(CountsError):
            frames.append(pd.DataFrame(pick(table, selection).raw(slice(None)).T, table.index, selection.columns))
    return pick(as_table(pd.concat(frames)), selection)


def _check_unpicked(table: RawTable, selection: Selection, by: Any) -> None:
    """Numbers in a column that the first piece lacked would be dropped unseen."""
    for label, content in other_columns(table, selection.columns, by=by, weights=selection.weights):
        if content in (values.NUMBERS, values.NUMBERS_AS_TEXT):
            raise CountsError(
                f"Column {shown(label)} holds numbers here, but was {selection.left_out.get(label, 'absent')} in the "
                "first piece, which settles the columns. Name the counts with columns=, and give every piece all of "
                "them."
            )


def _by_position(argument: Any, labelled: bool) -> bool:
    if isinstance(argument, list):
        return len(argument) > 1
    return is_array(argument) and not (labelled and isinstance(argument, pd.Series))


def _for_rows(request: TallyRequest, table: RawTable, start: int) -> TallyRequest:
    """Cut arguments that cover the whole table down to one piece."""

    def cut(argument: Any) -> Any:
        if not _by_position(argument, table.labelled):
            return argument
        return getattr(argument, "iloc", argument)[start : start + len(table.index)]

    return request.map(cut)
