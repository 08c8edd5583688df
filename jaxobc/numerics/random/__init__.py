"""Random draws, as pure functions of counter-based noise."""
