"""Rows from whose columns the effects of some factors are removed as they are read."""
