"""The library's version, which results record."""

VERSION = "0.3.0"
