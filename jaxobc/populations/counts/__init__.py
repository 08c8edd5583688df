"""Populations of counts."""
