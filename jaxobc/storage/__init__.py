"""netCDF files of results, models and classifiers."""
