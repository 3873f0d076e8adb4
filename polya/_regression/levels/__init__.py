"""Random intercepts: the levels of a factor, each with an effect that is drawn from one normal law."""
