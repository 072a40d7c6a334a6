"""Solvers that prove their error, and the Bellman equations that they solve."""
