"""Models that are given by a compiled function: exploring them, and sweeping without storing."""
