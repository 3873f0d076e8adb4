"""The methods that `estimators` chooses among, and the scan that gives them their starting values."""
