"""Curves and likelihoods."""
