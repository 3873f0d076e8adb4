"""The array type, and the least divisor."""

from typing import Any

from numpy.typing import NDArray

# Shapes and element types are stated in docstrings: NumPy's stubs lose them in arithmetic.
Array = NDArray[Any]
# Added to a divisor that can be 0 only with its numerator, this makes the quotient 0 and changes no other.
TINY = 1e-300
