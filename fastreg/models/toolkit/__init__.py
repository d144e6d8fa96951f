"""Correlation, and the smaller models that are built on the others."""
