"""Special functions, extended precision, quadrature and least squares. Nothing here knows of counts."""
