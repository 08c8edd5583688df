"""Gaussian models after training rows with gaps. `GaussianModel.for_pattern` chooses among them."""
