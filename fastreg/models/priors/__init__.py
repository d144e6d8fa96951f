"""Models with normal priors, on their coefficients or on the whole regression function."""
