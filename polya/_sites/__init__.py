"""A model and a test at each of many sites: `regress_by` and `regress_features`."""
