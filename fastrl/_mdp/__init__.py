"""Finite models: reading, checking and storing them."""
