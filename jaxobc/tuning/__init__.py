"""Objectives, constraints and the optax loop that tune a prior."""
