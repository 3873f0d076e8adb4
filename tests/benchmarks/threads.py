"""Each call that takes `workers=`, on every core against one thread. The results must be the same to the bit."""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Race
from tests.jobs import JOBS


def rows():
    for word, size, goal, seconds in (("large", 1, 1.6, 5), ("small", 0.002, 0.95, 1)):
        for name, make in JOBS.items():
            job = make(size)
            same = np.testing.assert_array_equal
            yield Race(
                f"{name}, {word}", partial(job, None), "`workers=1`", partial(job, 1), goal, same, seconds=seconds
            )
