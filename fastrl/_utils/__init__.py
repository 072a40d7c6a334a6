"""Input checks and other helpers that belong to no one subject."""
