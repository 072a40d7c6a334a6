"""What surrounds a run: sweeps over settings and seeds, and plots."""
