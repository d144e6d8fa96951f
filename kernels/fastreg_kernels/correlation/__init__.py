"""Sums of products and ranks, for correlations."""
