"""Passes over rows: reading tiles, updating R with them, and solving with R."""
