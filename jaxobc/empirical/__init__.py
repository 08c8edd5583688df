"""The prior learned from one sample, and its cross-fitted error."""
