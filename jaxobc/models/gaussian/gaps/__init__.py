"""Gaussian models after training rows with gaps. `routes` chooses among them."""
