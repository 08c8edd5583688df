"""The error of a classifier under a population: exact where possible, else sampled."""
