"""Sweeps over settings and seeds, and plots."""
