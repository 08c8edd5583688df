"""A trial as stages: programs that are known by what they compute, and so are compiled once."""
