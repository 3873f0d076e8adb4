"""The forms that checked counts take: blocks of rows, their tallies, and a sample of the rows."""
