"""Iteratively reweighted least squares: one loop, and the rules that models give it."""
