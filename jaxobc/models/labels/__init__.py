"""Learning from rows whose labels are missing, or may be wrong."""
