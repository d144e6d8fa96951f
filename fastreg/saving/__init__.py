"""Saved fits: stored format 1, as docs/saving.md describes it.

`archive` is the container, and `values` turns objects into its records and back, as their `saved`
declarations say. Results declare themselves. The other modules here declare what results hold.
"""
