"""Polars and Arrow data as pandas sees them. They come by the Arrow PyCapsule interface, and pyarrow converts them."""

from typing import Any

import pandas as pd

from polya._extras import require


def _is_arrow(data: Any) -> bool:
    """Whether this is a table or a column that offers its memory as Arrow, other than those of pandas."""
    kind = type(data)
    offered = hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")
    return offered and not isinstance(data, pd.DataFrame | pd.Series)


def is_arrow_column(data: Any) -> bool:
    return _is_arrow(data) and hasattr(data, "__len__") and not (hasattr(data, "schema") or hasattr(data, "columns"))


def is_arrow_table(data: Any) -> bool:
    return _is_arrow(data) and not is_arrow_column(data)


def is_polars(data: Any) -> bool:
    return type(data).__module__.startswith("polars.")


def frame_of(data: Any) -> pd.DataFrame:
    """Every column stays in the caller's memory. A table that pandas wrote gets its index back."""
    pyarrow = require("pyarrow", "arrow")
    if is_polars(data):
        # As a whole, Polars would first copy columns whose chunks do not line up.
        table = pyarrow.table({column.name: _chunks(column) for column in data.get_columns()})
    else:
        table = data if isinstance(data, pyarrow.Table) else pyarrow.table(data)
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
    if not isinstance(frame.index, pd.RangeIndex):
        levels = [pd.Index(converted(frame.index.get_level_values(k))) for k in range(frame.index.nlevels)]
        frame.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
    return frame


def series_of(column: Any) -> pd.Series:
    """The values stay in the caller's memory."""
    return pd.Series(pd.arrays.ArrowExtensionArray(_chunks(column)), copy=False)


def name_of(column: Any) -> str | None:
    # pyarrow shows the name of a table's column only through `to_pandas`, which would copy the chunks.
    return (column.name if is_polars(column) else getattr(column, "_name", None)) or None


def converted(column: Any) -> pd.Series:
    """An Arrow-backed Series or Index in pandas' usual types: a dictionary becomes a categorical."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    index = column.index if isinstance(column, pd.Series) else None
    chunks = column.array.__arrow_array__()
    pyarrow = require("pyarrow", "arrow")
    if pyarrow.types.is_dictionary(kind := chunks.type):
        # Polars' codes are unsigned, which older versions of pyarrow do not convert.
        chunks = chunks.cast(pyarrow.dictionary(pyarrow.int32(), kind.value_type, kind.ordered))
    # As floats, large integers beside a null would be rounded.
    keep = chunks.null_count and pyarrow.types.is_integer(kind)
    array = column.array if keep else chunks.to_pandas(date_as_object=False).array
    return pd.Series(array, index=index, name=column.name, copy=False)


def readable(column: Any, from_arrow: bool = False) -> Any:
    """Convert what pandas handles poorly: a dictionary, and all but the numbers of data that were not pandas'."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    types, kind = require("pyarrow", "arrow").types, column.dtype.pyarrow_dtype
    is_number = types.is_integer(kind) or types.is_floating(kind)
    return converted(column) if types.is_dictionary(kind) or (from_arrow and not is_number) else column


def _chunks(column: Any) -> Any:
    pyarrow = require("pyarrow", "arrow")
    if isinstance(column, pyarrow.ChunkedArray):
        return column
    if is_polars(column) and type(column.dtype).__name__ == "Categorical":
        # Polars sorts such a column as text, but lists its categories as it happened to meet them.
        from polars import Enum

        column = column.cast(Enum(column.drop_nulls().unique().cast(str).sort()))
    if is_polars(column) and type(column.dtype).__name__ in ("Int128", "UInt128"):
        # Arrow has no such type. Values too wide for 64 bits are no counts, and as text they still serve as keys.
        narrow = column.cast(int, strict=False)
        column = narrow if narrow.null_count() == column.null_count() else column.cast(str)
    is_stream = hasattr(column, "__arrow_c_stream__")
    return pyarrow.chunked_array(column if is_stream else [pyarrow.array(column)])
