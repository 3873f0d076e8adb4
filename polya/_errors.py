"""The errors and warnings that users can catch."""

import os
import sys
import warnings


class CountsError(ValueError):
    """The data are not counts, or it is not clear which of them are. The message says what to do.

    Examples
    --------
    >>> import polya
    >>> try:
    ...     polya.fit([[3, -1], [2, 2]])
    ... except polya.CountsError:
    ...     print("not counts")
    not counts
    """

    __module__ = "polya"


class ConvergenceWarning(UserWarning):
    """A fit ran out of iterations. Its estimates are those of the last one.

    Examples
    --------
    >>> import polya
    >>> import warnings
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", polya.ConvergenceWarning)
    ...     fit = polya.fit([[9, 1], [2, 8], [5, 4], [1, 12]], max_iter=1)
    >>> caught[0].category.__name__, fit.converged
    ('ConvergenceWarning', False)
    """

    __module__ = "polya"


def warn_unconverged(message: str) -> None:
    """Warn at the caller's own line, however deep in the package this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
