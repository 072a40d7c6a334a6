"""Learn and evaluate policies from a table of logged episodes."""
