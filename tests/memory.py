"""The memory that a call takes."""

import tracemalloc


def peak_memory(call):
    """The most that NumPy and Python hold at once during the call, in MiB, beyond what they held before."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20
