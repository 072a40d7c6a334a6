"""Compiled environments, and the loops that run a learner in them."""
