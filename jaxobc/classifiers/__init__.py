"""Maps from points to classes."""
