"""Checks that a population, model or classifier obeys the laws that the library's answers rest on."""

from jaxobc.testing._check import check

__all__ = ["check"]
