"""Iteratively reweighted least squares, and the searches that are built on it."""
