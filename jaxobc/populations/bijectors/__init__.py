"""Invertible maps of the features."""
