"""Any table to checked counts or tallies. The way in is `read.py`."""
