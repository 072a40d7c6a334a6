"""Credit assignment: which earlier steps a TD target updates, and when."""
