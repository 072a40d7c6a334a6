"""Tabular learners: their methods, their policies, and the loops that run them."""
