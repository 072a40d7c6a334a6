"""A learner's `act` and `observe` for a loop that the user owns, in Python, Numba or C."""
