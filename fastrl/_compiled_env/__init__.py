"""Environments that are the user's own compiled code."""
