"""Small-matrix algebra, special functions and random draws. Nothing here knows of classes."""
