"""One fit for each column of a matrix, with a shared response and shared covariates."""
