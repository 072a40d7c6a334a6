"""Tabular and linear learners: a target, a way to assign credit, and a store of values."""
