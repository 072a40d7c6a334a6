"""Targets, losses and Adam for a network on the CPU."""
