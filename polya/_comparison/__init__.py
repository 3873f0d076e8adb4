"""The one test of whether mean proportions differ, and the comparisons built on it."""
