"""Linear algebra, special functions, sums and random draws. Nothing here knows of models or classifiers."""
