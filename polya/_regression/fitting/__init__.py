"""From counts and designs to estimates, on arrays alone."""
