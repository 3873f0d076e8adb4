"""A table that comes in pieces. The first piece settles the columns, and the others are matched to it by label."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from polya._data import strays, values
from polya._data.arguments import columns_used, is_array
from polya._data.counts import Counts, TalliedTable, TallyRequest
from polya._data.selection import Selection, pick, settle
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
        if _by_position(argument, selection.from_array is None) and len(argument) != tallied.footer.rows:
            raise CountsError(f"An array of {len(argument):,} values was given for {tallied.footer.rows:,} rows.")
    return tallied


def settle_pieces(opening: list[Any], request: TallyRequest) -> Selection:
    """The selection for all pieces, from the first few."""
    tables = [as_table(piece) for piece in opening]
    first = next((table for table in tables if len(table.index)), tables[0])
    own = _for_rows(request, first, 0)
    selection, source = settle(first, own.selection, own.others)
    if selection.automatic:
        filled = [table for table in tables if len(table.index) and _has_all(table, selection)]
        if len(filled) > 1:
            source = pick(as_table(pd.concat([_as_floats(table, selection) for table in filled])), selection)
        strays.check_columns(source)
    return replace(selection, **request.selection.arguments)


def read_piece(piece: Any, number: int, selection: Selection, request: TallyRequest, start: int = 0) -> TalliedTable:
    """`start` is the number of rows before this piece, for arguments that go by position."""
    try:
        table = as_table(piece)
        if table.is_numbered:
            table = replace(table, index=pd.RangeIndex(start, start + len(table.index)))
        request = _for_rows(replace(request, selection=selection), table, start)
        if selection.automatic and table.labelled:
            _check_unpicked(table, request)
        return TalliedTable.of(Counts(table, request.selection, pick(table, request.selection)), request)
    except CountsError as error:
        raise CountsError(f"In piece {number} of the data (counting from 0): {error}") from None


def _tallied_pieces(pieces: Iterator[Any], selection: Selection, request: TallyRequest) -> Iterator[TalliedTable]:
    start = 0
    for number, piece in enumerate(pieces):
        if getattr(piece, "shape", (1,))[:1] != (0,):
            tallied = read_piece(piece, number, selection, request, start)
            start += tallied.footer.rows
            yield tallied


def _has_all(table: RawTable, selection: Selection) -> bool:
    return table.labelled and table.columns.is_unique and bool(selection.columns.isin(table.columns).all())


def _as_floats(table: RawTable, selection: Selection) -> pd.DataFrame:
    """What is no number is refused later, with its piece."""
    columns = [pd.to_numeric(table.column(k), errors="coerce") for k in table.positions(selection.columns)]
    return pd.DataFrame(
        np.array([values.to_numpy(column.array) for column in columns], float).T, columns=selection.columns
    )


def _check_unpicked(table: RawTable, request: TallyRequest) -> None:
    """Numbers in a column that the first piece lacked would be dropped unseen."""
    selection = request.selection
    used = columns_used(table, {**request.others, "weights": selection.weights})
    for position in (~table.columns.isin(selection.columns)).nonzero()[0]:
        label = table.columns[position]
        if label not in used and values.content(table.column(position)) in (values.NUMBERS, values.NUMBERS_AS_TEXT):
            before = selection.left_out.get(label, "absent")
            raise CountsError(
                f"Column {shown(label)} holds numbers here, but was {before} in the first piece, which settles the "
                "columns. Name the counts with columns=, and give every piece all of them."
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
