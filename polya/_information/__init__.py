"""How well the parameters are known: Fisher information, the Cramér-Rao bound, and intervals."""
