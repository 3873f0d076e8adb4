"""Names for the array types."""

from typing import Any

from numpy.typing import NDArray

# Shapes and element types are stated in docstrings: NumPy's stubs lose them in arithmetic.
Array = NDArray[Any]
