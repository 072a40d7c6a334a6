"""Random numbers, schedules and trigonometry for use inside compiled loops."""
