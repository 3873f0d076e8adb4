"""Names for the kinds of argument that public functions take, and the help that they share.

A module that uses them postpones its annotations, so that `help()` shows these names and not what they stand for.
"""

import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from dask.typing import DaskCollection
    from scipy.sparse import sparray, spmatrix


class ArrowData(Protocol):
    """A Polars or Arrow table, record batch or column."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Table: TypeAlias = "pd.DataFrame | ArrowData | np.ndarray | Sequence[Sequence[float]] | sparray | spmatrix"
TableOrChunks: TypeAlias = "Table | Iterator[Table] | DaskCollection"
Columns: TypeAlias = Iterable[Hashable]
# A column's label, or one value a row.
PerRow: TypeAlias = Hashable | np.ndarray | pd.Series | pd.Index | list | ArrowData
ByCategory: TypeAlias = ArrayLike | pd.Series | Mapping[Hashable, float]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
Category: TypeAlias = Hashable | None
Proportions: TypeAlias = ByCategory | Literal["uniform"]
_Function = TypeVar("_Function", bound=Callable)


class CountArgs(TypedDict, total=False):
    """The keywords by which a method picks other counts than its fit did."""

    columns: Columns | None
    successes: PerRow | None
    trials: PerRow | None
    failures: PerRow | None


class WeightedArgs(CountArgs, total=False):
    """The count arguments. `with_shared_help` shows what follows in the help of each function that takes them.

    columns
        The columns of counts, one for each category. By default, every numeric column that the call uses for nothing
        else.
    successes, trials, failures
        For two categories, in place of `columns`: `successes` with one of the other two. Each is a column's label, an
        array, or a Series that is aligned by index. `trials` may also be one whole number.
    weights
        How many times each row occurs: a column's label, an array or a Series.
    """

    weights: PerRow | None


_WORKERS = """workers
    The most threads to use: by default one for each core, up to OMP_NUM_THREADS. No result depends on it."""

_PER = """per
    What a mean proportion is. "row" is the mean of the rows' shares, such as the rate per user. "draw" is the pooled
    share, such as the rate per visit. "auto" takes the most efficient weights, which estimate both where a row's share
    does not depend on its total; where it clearly does, "row"."""


class Argument(str):
    """The name of a keyword argument, as opposed to a column label."""


def with_shared_help(function: _Function) -> _Function:
    """Fill in the docstring's lines `{counts}`, `{per}` and `{workers}`. The function is not wrapped."""
    # Python -OO drops docstrings, and from 3.13 they come without their indent.
    shared = {
        "counts": inspect.cleandoc(WeightedArgs.__doc__ or "").partition("\n\n")[2],
        "per": _PER,
        "workers": _WORKERS,
    }
    function.__doc__ = function.__doc__ and re.sub(
        r"(\n *)\{(counts|per|workers)\}",
        lambda found: f"\n{shared[found[2]]}".replace("\n", found[1]),
        function.__doc__,
    )
    return function
