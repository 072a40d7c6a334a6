"""Batch methods for linear value functions."""
