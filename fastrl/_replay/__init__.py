"""Replay buffers: the checks, the settings and the saved state around the compiled ring."""
