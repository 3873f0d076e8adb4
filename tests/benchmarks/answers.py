"""Coverage under unequal spread, and the level of A/B tests whose rates depend on their totals."""

from tests.benchmarks.calibration import percents
from tests.benchmarks.harness import figure
from tests.simulations.answers import ab_rate, slope_coverage


def rows():
    found = percents(map(slope_coverage, (30, 300, 3000)))
    yield figure("A slope's coverage under unequal spread; 30, 300 and 3,000 rows an arm", found, "92 to 98%")
    found = percents(map(ab_rate, (200, 2000, 20_000)))
    yield figure("An A/B test in which only the visits change; 200, 2,000 and 20,000 users an arm", found, "7%")
