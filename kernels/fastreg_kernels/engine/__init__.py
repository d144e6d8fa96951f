"""Passes over rows: reading tiles, folding them into R, and solving with R."""
