"""The drivers of the batch kernels, one `Fitter` for each model. Results import none of those."""
