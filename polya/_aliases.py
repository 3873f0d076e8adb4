"""Names for the kinds of argument that public functions take.

A module that uses them postpones its annotations, so that `help()` shows these names and not what they stand for.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from dask.typing import DaskCollection
    from scipy.sparse import sparray, spmatrix

Table: TypeAlias = "pd.DataFrame | np.ndarray | Sequence[Sequence[float]] | sparray | spmatrix"
TableOrChunks: TypeAlias = "Table | Iterator[Table] | DaskCollection"
Columns: TypeAlias = Iterable[Hashable]
# A column's label, or one value a row.
PerRow: TypeAlias = Hashable | np.ndarray | pd.Series | pd.Index | list
ByCategory: TypeAlias = ArrayLike | pd.Series | Mapping[Hashable, float]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
