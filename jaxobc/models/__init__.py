"""Beliefs about which population is true: conjugate updates, effective populations and evidence."""
