"""The choice of a law for a table, and `posterior` and `shrink`, which use it."""
