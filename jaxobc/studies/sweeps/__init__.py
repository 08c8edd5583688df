"""The sweep driver, and the results that it gathers."""
