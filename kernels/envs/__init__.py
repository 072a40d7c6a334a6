"""Environments that the compiled loop can step."""
