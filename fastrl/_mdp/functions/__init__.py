"""Models that are given by a function from a state and an action to their outcomes."""
