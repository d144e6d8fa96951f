"""The exact finish of a quantile regression."""
