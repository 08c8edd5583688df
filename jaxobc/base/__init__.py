"""Protocols, result types and input checks."""
