"""Simulation studies: rules, estimators, the kernel and the sweep driver."""
