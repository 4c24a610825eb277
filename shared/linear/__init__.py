"""Linear models on a few numbers: covariates, and the calibration of a model's scores."""
