"""A table that is read a piece at a time: chunks from an iterator, and the partitions of Dask data."""
