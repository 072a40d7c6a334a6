"""Feature maps for linear function approximation."""
