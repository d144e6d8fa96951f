"""A `Fitter` for each model. These call the batch kernels, so that the results need not."""
