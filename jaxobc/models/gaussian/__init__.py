"""The Gaussian model, with known, spherical, diagonal or general covariance."""
