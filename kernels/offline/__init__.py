"""Updates and returns on recorded transitions."""
