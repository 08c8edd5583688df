"""Learning from a related data set: the power prior, and the joint Wishart model."""
