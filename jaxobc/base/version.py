"""The library's version, which results record."""

VERSION = "0.2.0"
