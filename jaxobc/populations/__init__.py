"""Fixed joint distributions of features and labels."""
