"""Drawing bootstrap resamples, and solving least squares for several at once."""
