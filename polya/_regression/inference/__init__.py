"""What follows the estimates: intervals, bands, contrasts, tests and residuals."""
