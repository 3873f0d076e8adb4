"""Polars and Arrow data as pandas sees them. They come by the Arrow PyCapsule interface, and pyarrow converts them."""

from typing import Any

import pandas as pd

from polya._extras import require

_NESTED = ("list", "large_list", "fixed_size_list", "struct", "map")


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
    if not isinstance(column.dtype, pd.ArrowDtype) or is_nested(column.dtype):
        return column
    index = column.index if isinstance(column, pd.Series) else None
    chunks = column.array.__arrow_array__()
    types = require("pyarrow", "arrow").types
    if types.is_dictionary(chunks.type):
        array = _categorical(chunks)
    elif chunks.null_count and types.is_integer(chunks.type):
        # As floats, large integers beside a null would be rounded.
        array = column.array
    else:
        array = chunks.to_pandas(date_as_object=False).array
    return pd.Series(array, index=index, name=column.name, copy=False)


def readable(column: Any, from_arrow: bool = False) -> Any:
    """Convert what pandas handles poorly, and all but the numbers of data that were not pandas'."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    is_awkward = column.dtype.name.startswith(("dictionary", "string_view", "binary_view", "run_end_encoded"))
    return converted(column) if is_awkward or (from_arrow and column.dtype.kind not in "iuf") else column


def is_nested(dtype: Any) -> bool:
    """Whether each cell is an Arrow list or record. Those are never converted, since they are no counts."""
    return isinstance(dtype, pd.ArrowDtype) and dtype.name.startswith(_NESTED)


def copied(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas takes Arrow's memory to be immutable and never copies it, but it may be a NumPy array's."""
    frame = frame.copy()
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            pyarrow = require("pyarrow", "arrow")
            parts = map(pyarrow.concat_arrays, zip(frame.iloc[:, position].array.__arrow_array__().chunks))
            frame.isetitem(position, series_of(pyarrow.chunked_array(parts)).array)
    return frame


def _categorical(chunks: Any) -> pd.Categorical:
    """Each chunk has its own dictionary, which may hold nulls and repeats.

    An unordered one lists its values as they were met, so it is sorted: the rows' order must pick no reference.
    """
    pyarrow = require("pyarrow", "arrow")
    entries = pyarrow.chunked_array([chunk.dictionary for chunk in chunks.chunks], chunks.type.value_type)
    places, levels = pd.factorize(converted(series_of(entries)), sort=not chunks.type.ordered)
    places = pyarrow.array(places)
    codes = []
    for chunk in chunks.chunks:
        codes.append(places.take(chunk.indices))
        places = places[len(chunk.dictionary) :]
    rows = pyarrow.chunked_array(codes, places.type).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(rows, levels, chunks.type.ordered)


def _chunks(column: Any) -> Any:
    pyarrow = require("pyarrow", "arrow")
    if isinstance(column, pyarrow.ChunkedArray):
        return column
    polars_type = is_polars(column) and type(column.dtype).__name__
    if polars_type == "Enum":
        # Polars 1 does not mark it as ordered.
        levels = column.dtype.categories.to_arrow()
        column = pyarrow.DictionaryArray.from_arrays(column.to_physical().to_arrow(), levels, ordered=True)
    if polars_type in ("Int128", "UInt128"):
        # Arrow has no such type. Values too wide for 64 bits are no counts, and as text they still serve as keys.
        narrow = column.cast(int, strict=False)
        column = narrow if narrow.null_count() == column.null_count() else column.cast(str)
    is_stream = hasattr(column, "__arrow_c_stream__")
    return pyarrow.chunked_array(column if is_stream else [pyarrow.array(column)])
