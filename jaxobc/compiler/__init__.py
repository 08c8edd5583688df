"""Tracing, caching and batching: what is aimed at JAX and XLA, and knows nothing of statistics."""
