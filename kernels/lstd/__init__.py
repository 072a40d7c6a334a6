"""The sums of least-squares TD."""
