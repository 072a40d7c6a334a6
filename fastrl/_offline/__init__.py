"""Updates and returns on the caller's own arrays."""
