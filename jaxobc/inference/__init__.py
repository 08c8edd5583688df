"""What a model says: the optimal classifier, class probabilities and error estimates."""
