"""The covariance of a fit's coefficients."""
