"""Posterior distributions under normal priors, on coefficients or on functions."""
